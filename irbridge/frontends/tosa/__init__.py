"""Reads TOSA 0.41 to the draft of 1.1, as a FlatBuffer, JSON or MLIR text. Start reading at `reader.py`."""

from __future__ import annotations

from irbridge.frontends.source import Source
from irbridge.ir import Model
from irbridge.options import ReadOptions

__all__ = ["operator_names", "read"]


def read(source: Source, options: ReadOptions) -> Model:
    from irbridge.frontends.tosa import reader

    return reader.read(source, options)


def operator_names() -> list[str]:
    from irbridge.frontends.tosa import reader

    return reader.operator_names()
