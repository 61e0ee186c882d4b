"""ONNX Runtime's own operators over blockwise weights."""

from __future__ import annotations

from irbridge.backends.onnx.dialect import Dialect
from irbridge.ir import Model


def use_packed_operators(model: Model, dialect: Dialect) -> None:
    pass
