"""The generic decompositions, by op family. Importing a family registers it."""

from __future__ import annotations

from collections.abc import Sequence

from irbridge.ir.builder import Builder
from irbridge.ir.graph import Value
from irbridge.ir.op import Op
from irbridge.ops.decompositions.registry import DECOMPOSITIONS

__all__ = ["DECOMPOSITIONS", "decompose"]


def decompose(b: Builder, op: Op, *operands: Value) -> Value | Sequence[Value] | None:
    for function in DECOMPOSITIONS.get(type(op), ()):
        if (results := function(b, op, *operands)) is not None:
            return results
    return None
