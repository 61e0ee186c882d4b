"""Writes TOSA 1.0.0 at level 8K, as a FlatBuffer or as JSON. Start with `backend.py`, and then `rules.py`."""

from __future__ import annotations

from irbridge.backends.backend import Backend
from irbridge.backends.tosa.backend import TosaBackend
from irbridge.backends.tosa.rules import RULES
from irbridge.ir import Model
from irbridge.options import WriteOptions

__all__ = ["RULES", "create_backend"]


def create_backend(model: Model, options: WriteOptions) -> Backend:
    if options.npu:
        from irbridge.backends.tosa.npu.backend import NpuBackend

        return NpuBackend(model, options)
    return TosaBackend(model, options)
