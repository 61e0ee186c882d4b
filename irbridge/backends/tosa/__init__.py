"""Writes TOSA 1.0.0 at level 8K, as a FlatBuffer or as JSON."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.backend import Backend
from irbridge.backends.tosa.backend import TosaBackend
from irbridge.backends.tosa.lowering import LOWERINGS
from irbridge.backends.tosa.selection import OPERATORS
from irbridge.ir import Model, Op
from irbridge.options import WriteOptions

__all__ = ["create_backend", "op_support"]


def create_backend(model: Model, options: WriteOptions) -> Backend:
    return TosaBackend(model, options)


def op_support() -> dict[type[Op], str]:
    """The operator that each op is written as, or "" for one that only this backend's lowering handles."""
    support = dict.fromkeys((kind for kind in LOWERINGS.registered if not kind.__subclasses__()), "") | OPERATORS
    return {kind: name for kind, name in support.items() if kind.__name__ in ops.__all__}
