"""Reads ONNX models, as protobuf or its text. Start reading at `reader.py`, and at `registry.py` to add an operator."""

from __future__ import annotations

from irbridge.frontends.source import Source
from irbridge.ir import Model
from irbridge.options import ReadOptions

__all__ = ["operator_names", "read"]


def read(source: Source, options: ReadOptions) -> Model:
    from irbridge.frontends.onnx import reader

    return reader.read(source, options)


def operator_names() -> list[str]:
    from irbridge.frontends.onnx import operators

    return operators.operator_names()
