"""Reads operators with shifts, tables and zero points, which the extension "dynamic" allows at run time."""

from __future__ import annotations

from typing import Any

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.tosa.call import Call, zero_point
from irbridge.frontends.tosa.operators.elementwise import broadcasting
from irbridge.frontends.tosa.registry import reads
from irbridge.ir import DType, Value, dtypes
from irbridge.ir.dtypes import INT16, INT32, INT48, INT64, UINT16
from irbridge.ir.types import require

_LARGEST_SHIFT = 62
_ROUNDINGS: dict[str, Any] = {"SINGLE_ROUND": "single", "DOUBLE_ROUND": "double", "INEXACT_ROUND": "inexact"}


def _spread(b: Builder, scalar: Value, dtype: DType, rank: int) -> Value:
    return b.reshape(b.cast(scalar, dtype), (1,) * rank)


def less_zero_point(b: Builder, x: Value, zero: Value) -> Value:
    """Subtracts the zero point, in int32."""
    return b.sub(b.cast(x, INT32), _spread(b, zero, INT32, x.rank))


def plus_zero_point(b: Builder, x: Value, zero: Value) -> Value:
    """Adds the zero point, and saturates the sum to the zero point's type."""
    total = b.add(b.cast(x, INT32), _spread(b, zero, INT32, x.rank))
    return b.cast(b.clamp(total, *zero.dtype.range), zero.dtype)


@reads("MUL")
def mul(b: Builder, call: Call, x: Value, y: Value, shift: Value) -> Value:
    require(shift.shape == (1,), "shift must have the shape [1]")
    amount = shift.scalar()
    require(not amount or x.dtype is INT32, f"shift must be 0 unless the inputs are int32, but it is {amount}")
    if x.dtype.is_float or x.dtype is INT64:
        return broadcasting(b, call, ops.Mul(), x, y)
    if amount is not None or x.dtype is not INT32:
        return broadcasting(b, call, ops.FixedMul(int(amount or 0)), x, y)
    product = broadcasting(b, call, ops.Mul(), b.cast(x, INT64), b.cast(y, INT64))
    return b.cast(b.apply(ops.ShiftRight(round=True), product, _spread(b, shift, INT64, product.rank)), INT32)


@reads("NEGATE")
def negate(b: Builder, call: Call, x: Value, input_zp: Value, output_zp: Value) -> Value:
    before, after = zero_point(input_zp, "input_zp"), zero_point(output_zp, "output_zp")
    if x.dtype.is_float or x.dtype.bits >= 32:
        return b.neg(x)
    if before is None or after is None:
        return plus_zero_point(b, b.neg(less_zero_point(b, x, input_zp)), output_zp)
    return b.apply(ops.QuantizedNegate(before, after), x)


@reads("TABLE")
def table(b: Builder, call: Call, x: Value, entries: Value) -> Value:
    return b.apply(ops.Table(), x, entries)


@reads("RESCALE")
def rescale(b: Builder, call: Call, x: Value, multiplier: Value, shift: Value, *zero_points: Value) -> Value:
    """Before 1.0 a tensor could be unsigned itself. Since then flags say that a signed tensor holds such bits."""
    source, result = _rescaled_types(call, x, multiplier)
    axis = x.rank - 1 if call.attributes["per_channel"] else None
    require(axis != -1, "per_channel needs an input of rank 1 or more")
    rounding = _ROUNDINGS[call.attributes["rounding_mode"]]
    before, after = map(_rescale_zero_point, zero_points, (source, result), ("input_zp", "output_zp"))
    x, (multiplier, shift) = b.bitcast(x, source), _within_range(b, multiplier, shift)
    if before is None:
        x = less_zero_point(b, x, b.bitcast(zero_points[0], source))
    y = b.apply(
        ops.Rescale(INT32 if after is None else result, before or 0, after or 0, rounding, axis), x, multiplier, shift
    )
    if after is None:
        y = plus_zero_point(b, y, b.bitcast(zero_points[1], result))
    return b.bitcast(y, call.result_dtype)


def _within_range(b: Builder, multiplier: Value, shift: Value) -> tuple[Value, Value]:
    """Replaces a shift above 62, which some converters give a dead channel, by legal values that also give 0."""
    require(multiplier.shape == shift.shape != (0,), "multiplier and shift must have one length, of at least 1")
    if multiplier.const is None or shift.const is None:
        return multiplier, shift
    factors, amounts = multiplier.array(), shift.array()
    require(factors.min() >= 0 and amounts.min() >= 2, "each multiplier must be at least 0, and each shift at least 2")
    if amounts.max() <= _LARGEST_SHIFT:
        return multiplier, shift
    return b.constant(factors * (amounts <= _LARGEST_SHIFT)), b.constant(amounts.clip(max=_LARGEST_SHIFT))


def _rescaled_types(call: Call, x: Value, multiplier: Value) -> tuple[DType, DType]:
    given, result = call.attributes, call.result_dtype
    scale32, from_unsigned, to_unsigned = given["scale32"], given["input_unsigned"], given["output_unsigned"]
    require(given["rounding_mode"] in _ROUNDINGS, "rounding_mode must be given")
    require(multiplier.dtype is (INT32 if scale32 else INT16), "multiplier must be int32 with scale32, else int16")
    require(not scale32 or x.dtype is not INT48, "scale32 must be false for an int48 input")
    require(scale32 or given["rounding_mode"] != "DOUBLE_ROUND", "DOUBLE_ROUND needs scale32")
    narrow = (not from_unsigned or x.dtype.bits in (8, 16)) and (not to_unsigned or result.bits in (8, 16))
    require(narrow, "only 8 and 16 bits may be unsigned")
    call.require_since_1_0(not (from_unsigned and to_unsigned), "the input and the output must not both be unsigned")
    is_mixed = (from_unsigned and result.bits > 16) or (to_unsigned and x.dtype.bits > 16)
    call.require_since_1_0(not is_mixed, "an unsigned tensor may be rescaled only to or from 8 or 16 bits")
    return (
        dtypes.integer(x.dtype.bits, signed=False) if from_unsigned else x.dtype,
        dtypes.integer(result.bits, signed=False) if to_unsigned else result,
    )


def _rescale_zero_point(operand: Value, dtype: DType, name: str) -> int | None:
    if dtype.kind != "u":
        return zero_point(operand, name)
    require(operand.shape == (1,), f"{name} must have the shape [1]")
    if (stored := operand.scalar()) is None:
        return None
    value = int(stored) % (1 << dtype.bits)
    require(dtype is not UINT16 or value in (0, 32768), f"{name} of uint16 must be 0 or 32768, but it is {value}")
    return value
