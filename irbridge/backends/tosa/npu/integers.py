"""Rewrites shifts and narrowing casts, since an Ethos-U55 rounds every right shift and saturates every result.

Vela compiles a truncating shift and a cast that should wrap with no message, so neither may be written.
"""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tosa.lowering.unsigned import with_zero_points
from irbridge.backends.tosa.npu.units import lacking, u55_lower, u55_reject
from irbridge.backends.tosa.rules import Lowerer, NodeContext
from irbridge.build.builder import Builder
from irbridge.ir import DType, Op, Value, dtypes
from irbridge.ir.dtypes import INT32
from irbridge.lowering.by_op import Priority

_ROUNDING_SHIFT = ops.ShiftRight(round=True)
_DEEPEST_SEARCH = 6


def saturated(b: Builder, x: Value, dtype: DType) -> Value:
    """Converts to another signed type. Values beyond its range become its least or its greatest value."""
    return x if x.dtype is dtype else with_zero_points(b, x, dtype, 0, 0)


def _bounds(x: Value, depth: int = _DEEPEST_SEARCH) -> tuple[int, int]:
    """Returns the least and the greatest value that an integer tensor can hold."""
    if x.const is not None:
        return int(x.array().min()), int(x.array().max())
    low, high = x.dtype.range
    if not depth or x.producer is None or not all(each.dtype.is_integer for each in x.operands):
        return low, high
    op = x.producer.op
    if not isinstance(op, ops.Cast | ops.Concat | ops.Reshape | ops.Transpose | ops.Slice | ops.Maximum | ops.Minimum):
        return low, high
    lows, highs = zip(*(_bounds(each, depth - 1) for each in x.operands))
    least = max(lows) if isinstance(op, ops.Maximum) else min(lows)
    greatest = min(highs) if isinstance(op, ops.Minimum) else max(highs)
    return (least, greatest) if low <= least and greatest <= high else (low, high)


@u55_reject(ops.ShiftLeft, ops.ShiftRight)
def _narrow_shift(at: NodeContext, op: Op, x: Value, amount: Value) -> str | None:
    return lacking(at, "shift of fewer than 32 bits") if x.dtype.bits < 32 else None


@u55_lower(ops.ShiftLeft, ops.ShiftRight)
def _wide_shift(b: Lowerer, op: Op, x: Value, amount: Value) -> Value | None:
    return b.cast(b.apply(op, b.cast(x, INT32), b.cast(amount, INT32)), x.dtype) if x.dtype.bits < 32 else None


@u55_reject(ops.ShiftRight)
def _truncating_shift(at: NodeContext, op: ops.ShiftRight, x: Value, amount: Value) -> str | None:
    return None if op.round else lacking(at, "right shift that rounds down")


@u55_lower(ops.ShiftRight)
def _less_half(b: Lowerer, op: ops.ShiftRight, x: Value, amount: Value) -> Value | None:
    """Subtracts the half that rounding will add.

    The values for which that would overflow all have the same result as the least one for which it does not.
    """
    if op.round or x.dtype is not INT32:
        return None
    is_shifted = b.minimum(amount, 1)
    half = b.apply(ops.ShiftLeft(), is_shifted, b.sub(amount, is_shifted))
    if _bounds(x)[0] < INT32.range[0] // 2:
        x = b.maximum(x, b.add(half, INT32.range[0]))
    return b.apply(_ROUNDING_SHIFT, b.sub(x, half), amount)


@u55_reject(ops.Cast, priority=Priority.TYPES)
def _narrowing(at: NodeContext, op: ops.Cast, x: Value) -> str | None:
    is_narrowing = x.dtype.is_integer and op.to.is_integer and op.to.bits in (8, 16) and op.to.bits < x.dtype.bits <= 32
    return lacking(at, "cast to a narrower type") if is_narrowing else None


@u55_lower(ops.Cast, priority=Priority.TYPES)
def _wrapped(b: Lowerer, op: ops.Cast, x: Value) -> Value | None:
    """Subtracts the nearest multiple of the type's period, in two halves since the whole may be 2**31."""
    if _narrowing(b.context, op, x) is None:
        return None
    signed, x = dtypes.integer(op.to.bits, signed=True), b.bitcast(x, dtypes.integer(x.dtype.bits, signed=True))
    low, high = _bounds(x)
    if low < signed.range[0] or high > signed.range[1]:
        x = b.cast(x, INT32)
        half = b.apply(ops.ShiftLeft(), b.apply(_ROUNDING_SHIFT, x, signed.bits), signed.bits - 1)
        x = b.sub(b.sub(x, half), half)
    return b.bitcast(saturated(b, x, signed), op.to)
