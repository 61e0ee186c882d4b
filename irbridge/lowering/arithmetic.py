"""Arithmetic in forms that several targets choose over the generic decompositions."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Op, Value
from irbridge.ir.dtypes import INT32, UINT32
from irbridge.lowering.retype import Conversion

WITH_NAN_MODE = (ops.Maximum, ops.Minimum, ops.Clamp, ops.ReduceMax, ops.ReduceMin, ops.ArgExtreme, ops.MaxPool)
"""These ops have the attribute `ignore_nan`."""


def floor_of_quotient(b: Builder, x: Value, y: Value) -> Value | None:
    """FloorDiv of floats, for a target whose division is correctly rounded."""
    return b.floor(b.div(x, y)) if x.dtype.is_float else None


def uint32_quotient(b: Builder, x: Value, y: Value, with_same_bits: Conversion) -> Value:
    """Twice the signed quotient of half the dividend is at most 1 short. A huge divisor goes once or not at all."""
    half, divisor = (with_same_bits(b, value, INT32) for value in (b.apply(ops.LogicalShiftRight(), x, 1), y))
    estimate = b.mul(with_same_bits(b, b.select(b.less(divisor, 0), 0, b.div(half, divisor)), UINT32), 2)
    is_short = b.greater_equal(b.sub(x, b.mul(estimate, y)), y)
    # The estimate is even, so one more does not overflow as a signed number either.
    return with_same_bits(b, b.add(with_same_bits(b, estimate, INT32), b.cast(is_short, INT32)), UINT32)


def in_result_type(b: Builder, op: Op, *operands: Value, keeps_storage: bool = False) -> Value | None:
    """A MatMul or convolution with a wider result, on operands of that type. `keeps_storage` is as in Cast."""
    if (dtype := vars(op)["result"]) is None:
        return None
    widened = (x if x.dtype is dtype else b.cast(x, dtype, keeps_storage=keeps_storage) for x in operands)
    return b.apply(op.replace(result=None), *widened)


def is_whole(x: Value, depth: int = 5) -> bool:
    """Whether the floats are known to have no fraction."""
    op = x.producer.op if x.producer and depth else None
    if isinstance(op, ops.Clamp) and any(bound % 1 for bound in (op.low, op.high) if bound is not None):
        return False
    if isinstance(op, ops.Clamp | ops.Reshape | ops.Add | ops.Sub):
        return all(is_whole(operand, depth - 1) for operand in x.operands)
    return isinstance(op, ops.Floor | ops.Ceil)


def ignores_nan(op: Op, x: Value) -> bool:
    return x.dtype.is_float and vars(op).get("ignore_nan", False)
