"""Offers arithmetic in forms that several targets choose over the generic decompositions."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import DType, Op, Value
from irbridge.ir.dtypes import FLOAT32, INT32, INT64, UINT32
from irbridge.lowering.retype import Conversion, Retag

WITH_NAN_MODE = (ops.Maximum, ops.Minimum, ops.Clamp, ops.ReduceMax, ops.ReduceMin, ops.ArgExtreme, ops.MaxPool)
"""These ops have the attribute `ignore_nan`."""


def floor_of_quotient(b: Builder, x: Value, y: Value) -> Value | None:
    """Spells FloorDiv of floats, for a target whose division is correctly rounded."""
    return b.floor(b.div(x, y)) if x.dtype.is_float else None


def uint32_quotient(b: Builder, x: Value, y: Value, with_same_bits: Conversion) -> Value:
    """Divides uint32 by signed steps. Twice the quotient of half the dividend is at most 1 short of the answer."""
    half, divisor = (with_same_bits(b, value, INT32) for value in (b.apply(ops.LogicalShiftRight(), x, 1), y))
    estimate = b.mul(with_same_bits(b, b.select(b.less(divisor, 0), 0, b.div(half, divisor)), UINT32), 2)
    is_short = b.greater_equal(b.sub(x, b.mul(estimate, y)), y)
    # The estimate is even, so one more does not overflow as a signed number either.
    return with_same_bits(b, b.add(with_same_bits(b, estimate, INT32), b.cast(is_short, INT32)), UINT32)


def in_result_type(b: Builder, op: Op, *operands: Value, keeps_storage: bool = False) -> Value | None:
    """Casts a product's operands to its wider result type. `keeps_storage` means what it does in Cast."""
    if (dtype := vars(op)["result"]) is None:
        return None
    widened = (x if x.dtype is dtype else b.cast(x, dtype, keeps_storage=keeps_storage) for x in operands)
    return b.apply(op.replace(result=None), *widened)


def is_whole(x: Value, depth: int = 5) -> bool:
    """Says whether the floats are known to have no fraction."""
    op = x.producer.op if x.producer and depth else None
    if isinstance(op, ops.Clamp) and any(bound % 1 for bound in (op.low, op.high) if bound is not None):
        return False
    if isinstance(op, ops.Clamp | ops.Reshape | ops.Add | ops.Sub):
        return all(is_whole(operand, depth - 1) for operand in x.operands)
    return isinstance(op, ops.Floor | ops.Ceil)


def ignores_nan(op: Op, x: Value) -> bool:
    return x.dtype.is_float and vars(op).get("ignore_nan", False)


def wrapped_into(b: Builder, x: Value, to: DType) -> Value:
    """Casts an integer to a type that a target only carries in a wider one, by keeping its low bits."""
    span, wide = 1 << to.bits, b.cast(x, INT32)
    low_bits = b.mod(wide, span)
    if to.kind == "i":
        low_bits = b.sub(low_bits, b.mul(b.floordiv(low_bits, span // 2), span))
    return b.apply(Retag(to), low_bits)


def int64_floored_quotient(b: Builder, x: Value, y: Value) -> Value:
    """Divides exactly on a target that has the remainder of int64, but quotients only in float32.

    Without its remainder the dividend is a multiple of the divisor. Each estimate of what is left of the quotient is
    right to 22 bits, so the third is exact.
    """
    rest, divisor, largest = b.sub(x, b.mod(x, y)), b.cast(y, FLOAT32), 2.0**63 - 2.0**39
    estimates = []
    for _ in range(3):
        estimates.append(b.cast(b.clamp(b.round(b.div(b.cast(rest, FLOAT32), divisor)), -largest, largest), INT64))
        rest = b.sub(rest, b.mul(estimates[-1], y))
    return b.add(b.add(estimates[0], estimates[1]), estimates[2])
