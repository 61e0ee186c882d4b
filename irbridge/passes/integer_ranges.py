"""How large the integers in a graph can get, as far as constants and narrow types show it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from irbridge import ops
from irbridge.ir import Node, Op, Value

_ARITHMETIC: dict[type[Op], Callable[[int, int], int]] = {
    ops.Add: operator.add,
    ops.Sub: operator.sub,
    ops.Mul: operator.mul,
    ops.ShiftLeft: lambda x, count: x << min(max(count, 0), 63),
}
_KEEPING_VALUES = (ops.Cast, ops.Reshape, ops.Transpose, ops.Slice, ops.Broadcast)
_LARGEST_READ = 1 << 16


class Reach(NamedTuple):
    low: int
    high: int
    is_guess: bool = False


_AN_INDEX = Reach(0, 1 << 15, is_guess=True)
"""What a wide integer of unknown origin usually is: a position, a count or a token."""


class IntegerRanges:
    """Visit the nodes in the order in which they run."""

    def __init__(self) -> None:
        self._known: dict[Value, Reach] = {}

    def of(self, value: Value) -> Reach:
        if value.const is not None and 0 < value.const.size <= _LARGEST_READ:
            array = value.array()
            return Reach(int(array.min()), int(array.max()))
        return self._known.get(value) or (Reach(*value.dtype.range) if value.dtype.bits <= 16 else _AN_INDEX)

    def visit(self, node: Node) -> Reach | None:
        """The reach of the node's result, if the node is integer arithmetic."""
        if not node.inputs or not all(value.dtype.kind in "biu" for value in (*node.inputs, *node.outputs)):
            return None
        if function := _ARITHMETIC.get(type(node.op)):
            left, right = map(self.of, node.inputs)
            if not (left.is_guess and right.is_guess and isinstance(node.op, ops.Mul | ops.ShiftLeft)):
                corners = [max(-(1 << 64), min(function(x, y), 1 << 64)) for x, y in product(left[:2], right[:2])]
                reach = Reach(min(corners), max(corners), left.is_guess or right.is_guess)
                return self._known.setdefault(node.output, reach)
        elif isinstance(node.op, _KEEPING_VALUES) and node.output.dtype.bits >= node.inputs[0].dtype.bits:
            self._known[node.output] = self.of(node.inputs[0])
        return None
