"""Writes TFLite models with builtin operators.

Start with `backend.py`. The modules in `operators` say how each op is written, `integer` turns the float ops between
Dequantize and Quantize into TFLite's quantised operators, and `model_writer.py` assembles the file.
"""

from __future__ import annotations

from irbridge.backends.backend import Backend
from irbridge.backends.tflite import legality, operators  # noqa: F401  (importing them registers their rules)
from irbridge.backends.tflite.backend import TfliteBackend
from irbridge.backends.tflite.rules import RULES
from irbridge.ir import Model
from irbridge.options import WriteOptions

__all__ = ["RULES", "create_backend"]


def create_backend(model: Model, options: WriteOptions) -> Backend:
    return TfliteBackend(model, options)
