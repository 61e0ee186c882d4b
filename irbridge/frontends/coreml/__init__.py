"""Reads Core ML programs, pipelines and legacy networks: packages, compiled bundles, .mlmodel files and MIL text.

Start reading at `reader.py`, and at `registry.py` to add a MIL operation.
"""

from __future__ import annotations

from irbridge.frontends.source import Source
from irbridge.ir import Model
from irbridge.options import ReadOptions

__all__ = ["operator_names", "read"]


def read(source: Source, options: ReadOptions) -> Model:
    from irbridge.frontends.coreml import reader

    return reader.read(source, options)


def operator_names() -> list[str]:
    """Lists the MIL operations that are read, and then the layers of legacy networks."""
    from irbridge.frontends.coreml import operators  # noqa: F401
    from irbridge.frontends.coreml.networks import layers, registry  # noqa: F401
    from irbridge.frontends.coreml.registry import RULES

    return sorted(RULES) + sorted(f"NeuralNetwork.{kind}" for kind in (*registry.RULES, *registry.CONTROL_FLOW))
