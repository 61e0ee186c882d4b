"""Writes Core ML programs, as a package or as MIL text."""

from __future__ import annotations

from irbridge.backends.backend import Backend
from irbridge.backends.coreml.backend import CoreMLBackend
from irbridge.backends.coreml.registry import OPERATORS, lowers
from irbridge.backends.coreml.storage import Retag
from irbridge.ir import Model, Op
from irbridge.options import WriteOptions

__all__ = ["create_backend", "op_support"]


def create_backend(model: Model, options: WriteOptions) -> Backend:
    return CoreMLBackend(model, options)


def op_support() -> dict[type[Op], str]:
    support = dict.fromkeys(lowers.registered, "") | OPERATORS
    return {kind: operator for kind, operator in support.items() if kind is not Retag}
