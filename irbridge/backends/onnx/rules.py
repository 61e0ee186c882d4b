"""Holds the rules of ONNX as a target. `legality` and the modules in `operators` fill them."""

from __future__ import annotations

from collections.abc import Callable

from irbridge.backends.onnx.dialect import Dialect
from irbridge.ir import Op
from irbridge.lowering import rules
from irbridge.lowering.by_op import ByOp, Function

RULES = rules.TargetRules[Dialect]()
NodeContext = rules.NodeContext[Dialect]
Lowerer = rules.Lowerer[Dialect]

needs_opset = ByOp()
"""A rule gives the opset that the op's attributes need, or None for any. Its context is a NodeContext."""

TYPED_BY: dict[type[Op], int] = {}
"""This gives the operand whose element type the operator's kernels must have."""


def writes(kind: type[Op], operator: str, typed_by: int | None = 0) -> Callable[[Function], Function]:
    """Calls `RULES.writes` for an operator with typed kernels. `typed_by` is None if the function takes any type."""
    if typed_by is not None:
        TYPED_BY[kind] = typed_by
    return RULES.writes({kind: operator})
