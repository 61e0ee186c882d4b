"""Decides whether a value is constant. Folding leaves compact forms as nodes, so `const` alone does not tell."""

from __future__ import annotations

from collections.abc import Callable

from irbridge import ops
from irbridge.ir.graph import Value
from irbridge.ir.op import Op


def _is_foldable(op: Op) -> bool:
    return not isinstance(op, ops.Unfoldable)


def is_constant(value: Value, through: Callable[[Op], bool] = _is_foldable, depth: int = 6) -> bool:
    """Says whether the value follows from constants by at most `depth` ops, each of which `through` accepts."""
    if value.const is not None:
        return True
    if not (depth and (node := value.producer) and node.inputs and through(node.op)):
        return False
    return all(is_constant(operand, through, depth - 1) for operand in node.inputs)


def is_zero(value: Value) -> bool:
    """Says whether the value is a constant of zeros. A large one is read only as far as it takes to tell."""
    return value.const is not None and not any(piece.any() for piece in value.const.pieces())
