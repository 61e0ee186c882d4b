"""Reasons about sizes and indices, given that the past and the new tokens of every call fit the cache."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.build import symbolic
from irbridge.build.compressed import is_weight
from irbridge.ir import Dim, Expr, Shape, Value, dims
from irbridge.ir.dims import Atom
from irbridge.ir.types import replaced

_ARITHMETIC: dict[type, Callable[[Dim, Dim], Dim]] = {
    ops.Add: lambda x, y: x + y,
    ops.Sub: lambda x, y: x - y,
    ops.Mul: lambda x, y: x * y,
    ops.Minimum: dims.minimum,
    ops.Maximum: dims.maximum,
}
_DEEPEST_FORMULA = 12
_LARGEST_TABLE = 1 << 16


class Lengths(NamedTuple):
    """The symbols range over a convex region, so what is linear in them has its extremes at the `corners`."""

    past: Expr
    tokens: Dim
    capacity: int
    corners: Sequence[Mapping[str, int]]

    @classmethod
    def of(cls, past: Expr, tokens: Dim, capacity: int) -> Lengths:
        named = dims.symbols_in([tokens])
        corners = [{str(past): p, **dict.fromkeys(named, n)} for n in dims.bounds(tokens) for p in (0, capacity - n)]
        return cls(past, tokens, capacity, corners)

    def grows(self, size: Dim) -> bool:
        return isinstance(size, Expr) and str(self.past) in dims.symbols_in([size])

    def extremes(self, size: Dim) -> tuple[int, int] | None:
        terms = size.terms if isinstance(size, Expr) else ()
        if any(len(factors) > 1 or (factors and factors[0].kind != "symbol") for factors, _ in terms):
            return None
        at_corners = [dims.substitute(size, corner) for corner in self.corners]
        numbers = [number for number in at_corners if isinstance(number, int)]
        return (min(numbers), max(numbers)) if len(numbers) == len(at_corners) else None

    def settled(self, size: Dim) -> Dim:
        """Removes the minima and maxima that always come out the same way."""
        if not isinstance(size, Expr):
            return size
        return sum(times * dims.product(map(self._settled_atom, factors)) for factors, times in size.terms)

    def _settled_atom(self, atom: Atom) -> Dim:
        if atom.kind == "symbol":
            return dims.symbol(atom.text, atom.low, atom.high)
        x, y = map(self.settled, atom.operands)
        if atom.kind == "floordiv":
            return x // y
        if (gap := self.extremes(x - y)) and (gap[0] >= 0 or gap[1] <= 0):
            return x if (gap[0] >= 0) == (atom.kind == "max") else y
        return dims.minimum(x, y) if atom.kind == "min" else dims.maximum(x, y)

    def indexing(self, shape: Shape) -> tuple[Lengths, Shape]:
        """Returns a region that also bounds an index along each axis, and the symbols of those indices."""
        corners, index = self.corners, list[Dim]()
        for axis, size in enumerate(shape):
            index.append(0 if size == 1 else dims.symbol(f"index {axis} of the cache"))
            if size != 1 and self.extremes(size):
                ends = [(corner, max(dims.fixed(dims.substitute(size, corner)) - 1, 0)) for corner in corners]
                corners = [{**corner, str(index[-1]): at} for corner, last in ends for at in (0, last)]
        return self._replace(corners=corners), tuple(index)


def is_token_axis(value: Value, axis: int, lengths: Lengths) -> bool:
    """Tells whether the axis runs over a call's tokens. A fixed size may be a coincidence, so it is traced back."""
    if value.shape[axis] != lengths.tokens or lengths.tokens == 1:
        return False
    if isinstance(lengths.tokens, Expr):
        return True
    op, operands = value.op, value.operands
    is_projection = isinstance(op, ops.Linear | ops.MatMul | ops.IntegerMatMul) and is_weight(operands[1])
    if is_projection and dims.product(value.shape[:-1]) == lengths.tokens:
        return axis < value.rank - 1
    if isinstance(op, ops.Transpose):
        return is_token_axis(operands[0], op.perm[axis], lengths)
    if isinstance(op, ops.Reshape):
        (x,), outer = operands, dims.product(value.shape[:axis])
        return any(is_token_axis(x, at, lengths) for at in range(x.rank) if dims.product(x.shape[:at]) == outer)
    if isinstance(op, ops.Elementwise | ops.Concat):
        return any(is_token_axis(x, axis, lengths) for x in operands)
    keeps_axes = isinstance(op, ops.Slice | ops.Broadcast | ops.LayerNorm | ops.RmsNorm | ops.MatMul | ops.Linear)
    return keeps_axes and axis < value.rank - 1 and is_token_axis(operands[0], axis, lengths)


class Formulas:
    """Expresses the elements of integer tensors in their indices, where they are made from sizes and ranges."""

    def __init__(self, lengths: Lengths, positions: Value) -> None:
        self._lengths, self._positions = lengths, positions

    def element(self, value: Value, index: Shape, depth: int = _DEEPEST_FORMULA) -> Dim | None:
        if not value.dtype.is_integer or not depth:
            return None
        index = tuple(0 if size == 1 else at for at, size in zip(index, value.shape))
        if value is self._positions:
            return self._lengths.past + index[-1]
        if value.const is not None or value.made_by(ops.Dims):
            return _table_element(value, index)
        if isinstance(op := value.op, ops.Iota):
            return index[0]
        if moved := _moved(value, index):
            return self.element(*moved, depth - 1)
        if not ((function := _ARITHMETIC.get(type(op))) or isinstance(op, ops.Select)):
            return None
        x, y = (self.element(operand, index, depth - 1) for operand in value.operands[-2:])
        if x is None or y is None:
            return None
        return self._lengths.settled(function(x, y)) if function else x if x == y else None


def _table_element(value: Value, index: Shape) -> Dim | None:
    if value.size == 1:
        known = symbolic.elements(value)
        return None if known is None else known.item()
    if value.const is None or not 0 < value.const.size <= _LARGEST_TABLE:
        return None
    table = value.array().astype(np.int64)[tuple(slice(at, at + 1) if type(at) is int else slice(None) for at in index)]
    first = int(table.flat[0])
    steps = [int(np.diff(table, axis=axis).flat[0]) if size > 1 else 0 for axis, size in enumerate(table.shape)]
    is_linear = np.all(table == first + sum(step * at for step, at in zip(steps, np.indices(table.shape))))
    return first + sum(step * at for step, at in zip(steps, index)) if is_linear else None


def _moved(value: Value, index: Shape) -> tuple[Value, Shape] | None:
    """Returns the operand that an element is copied from, and its index there."""
    op = value.op
    if isinstance(op, ops.Broadcast) or (isinstance(op, ops.Cast) and op.to.bits >= 32):
        return value.operands[0], index
    if isinstance(op, ops.Slice):
        return value.operands[0], tuple(start + at * step for start, at, step in zip(op.starts, index, op.steps))
    if isinstance(op, ops.Reshape):
        (x,), kept = value.operands, [(size, at) for size, at in zip(value.shape, index) if size != 1]
        if [size for size in x.shape if size != 1] == [size for size, _ in kept]:
            return x, tuple(0 if size == 1 else kept.pop(0)[1] for size in x.shape)
    if isinstance(op, ops.Concat) and isinstance(place := index[op.axis], int):
        for part in value.operands:
            if not isinstance(size := part.shape[op.axis], int):
                break
            if place < size:
                return part, replaced(index, op.axis, place)
            place -= size
    return None
