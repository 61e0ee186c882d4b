"""Writes what the ONNX standard allows and ONNX Runtime's CPU provider can run. Start reading in `backend.py`."""

from __future__ import annotations

from irbridge.backends.backend import Backend
from irbridge.backends.onnx.backend import OnnxBackend
from irbridge.backends.onnx.rules import RULES
from irbridge.ir import Model
from irbridge.options import WriteOptions

__all__ = ["RULES", "create_backend"]


def create_backend(model: Model, options: WriteOptions) -> Backend:
    return OnnxBackend(model, options)
