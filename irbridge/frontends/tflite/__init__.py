"""Reads TFLite files of any age. Start with `reader.py` for a whole file, and `registry.py` for one operator."""

from __future__ import annotations

from irbridge.frontends.source import Source
from irbridge.ir import Model
from irbridge.options import ReadOptions

__all__ = ["operator_names", "read"]


def read(source: Source, options: ReadOptions) -> Model:
    from irbridge.frontends.tflite import reader

    return reader.read(source, options)


def operator_names() -> list[str]:
    from irbridge.frontends.tflite.operators import RULES

    return list(RULES)
