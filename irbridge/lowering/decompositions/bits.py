"""Spells bit operations and shifts as integer arithmetic in which nothing overflows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir.dtypes import INT32, DType
from irbridge.ir.graph import Value
from irbridge.ir.op import Op
from irbridge.ir.types import broadcast_shapes
from irbridge.lowering.decompositions.precision import widen_integer
from irbridge.lowering.decompositions.registry import decomposes


def _place_values(dtype: DType) -> list[int]:
    """Returns what each bit is worth. In two's complement the top one is negative."""
    return [1 << bit for bit in range(dtype.bits - 1)] + [(-1 if dtype.kind == "i" else 1) << dtype.bits - 1]


@decomposes(ops.BitNot)
def complement(b: Builder, op: ops.BitNot, x: Value) -> Value:
    return b.cast(b.sub(sum(x.dtype.range), widen_integer(b, x)), x.dtype)


def _bits_of(b: Builder, x: Value) -> Value:
    """Returns the bits of each element, as a matrix [elements, bits] of zeros and ones."""
    column, values = b.reshape(widen_integer(b, x), (x.size, 1)), _place_values(x.dtype)
    low = b.mod(b.floordiv(column, b.constant([values[:-1]], column.dtype)), 2)
    top = b.less(column, 0) if values[-1] < 0 else b.greater_equal(column, values[-1])
    return b.concat([low, b.cast(top, column.dtype)], 1)


@decomposes(ops.BitAnd)
def common_bits(b: Builder, op: ops.BitAnd, x: Value, y: Value) -> Value:
    for value, other in ((x, y), (y, x)):
        mask = int(other.scalar() or 0)
        if 0 < mask < x.dtype.range[1] and not mask & (mask + 1):
            low_bits = b.cast(b.mod(widen_integer(b, value), mask + 1), x.dtype)
            return b.broadcast(low_bits, broadcast_shapes(x.shape, y.shape))
    x, y = b.broadcast_all(x, y)
    both = b.mul(_bits_of(b, x), _bits_of(b, y))
    worth = b.constant(np.array([_place_values(x.dtype)], both.dtype.numpy), both.dtype)
    return b.cast(b.reshape(b.sum(b.mul(both, worth), [1]), x.shape), x.dtype)


@decomposes(ops.BitOr, ops.BitXor)
def from_common_bits(b: Builder, op: Op, x: Value, y: Value) -> Value:
    left, right, both = (widen_integer(b, value) for value in (x, y, b.apply(ops.BitAnd(), x, y)))
    return b.cast(b.add(b.sub(left, both), right if isinstance(op, ops.BitOr) else b.sub(right, both)), x.dtype)


def _by_amount(b: Builder, amount: Value, dtype: DType, entry: Callable[[int], int]) -> Value:
    table = np.array([entry(shift) for shift in range(amount.dtype.bits)], dtype.numpy)
    return b.gather(b.constant(table, dtype), b.cast(amount, INT32), 0)


@decomposes(ops.ShiftRight)
def shift_right(b: Builder, op: ops.ShiftRight, x: Value, y: Value) -> Value | None:
    if op.round:
        return None
    wide = widen_integer(b, x)
    most = wide.dtype.bits - 2  # The type may not hold the last power of two.
    wide = b.floordiv(wide, _by_amount(b, y, wide.dtype, lambda shift: 1 << min(shift, most)))
    if x.dtype.bits - 1 > most and (y.const is None or y.array().max() > most):
        wide = b.floordiv(wide, _by_amount(b, y, wide.dtype, lambda shift: 1 + (shift > most)))
    return b.cast(wide, x.dtype)


@decomposes(ops.ShiftLeft)
def shift_left(b: Builder, op: ops.ShiftLeft, x: Value, y: Value) -> Value:
    """The bits that end below the top one are multiplied, and the one that ends on top brings its place value."""
    wide, top = widen_integer(b, x), x.dtype.bits - 1
    modulus = _by_amount(b, y, wide.dtype, lambda shift: 1 << (top - shift) if shift else 1)
    factor = _by_amount(b, y, wide.dtype, lambda shift: 1 << shift if shift < top else 0)
    top_bit = b.mul(b.mod(b.floordiv(wide, modulus), 2), _place_values(x.dtype)[-1])
    shifted = b.add(b.mul(b.mod(wide, modulus), factor), top_bit)
    return b.cast(b.select(b.equal(widen_integer(b, y), 0), wide, shifted), x.dtype)
