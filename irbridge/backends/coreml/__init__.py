"""Writes Core ML programs, as a package or as MIL text. Start with `backend.py`; `operators/` has each op's rules."""

from __future__ import annotations

from irbridge.backends.backend import Backend
from irbridge.backends.coreml.backend import CoreMLBackend
from irbridge.backends.coreml.rules import RULES
from irbridge.ir import Model
from irbridge.options import WriteOptions

__all__ = ["RULES", "create_backend"]


def create_backend(model: Model, options: WriteOptions) -> Backend:
    return CoreMLBackend(model, options)
