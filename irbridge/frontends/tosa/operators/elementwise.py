"""Reads elementwise operators, casts and reductions."""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.tosa.call import Call
from irbridge.frontends.tosa.declarations import first_element
from irbridge.frontends.tosa.registry import reads
from irbridge.ir import Value, dtypes
from irbridge.ir.op import Op
from irbridge.ir.types import require

_SMALLEST_WEIGHT = 256
"""Bytes that are widened at run time are a compressed weight from this many on, and are not folded."""
_PLAIN: dict[str, Op] = {
    "ABS": ops.Abs(),
    "ADD": ops.Add(),
    "BITWISE_AND": ops.BitAnd(),
    "BITWISE_NOT": ops.BitNot(),
    "BITWISE_OR": ops.BitOr(),
    "BITWISE_XOR": ops.BitXor(),
    "CEIL": ops.Ceil(),
    "CLZ": ops.CountLeadingZeros(),
    "COS": ops.Cos(),
    "EQUAL": ops.Equal(),
    "ERF": ops.Erf(),
    "EXP": ops.Exp(),
    "FLOOR": ops.Floor(),
    "GREATER": ops.Greater(),
    "GREATER_EQUAL": ops.GreaterEqual(),
    "IDENTITY": ops.Identity(),
    "INTDIV": ops.Div(),
    "LOG": ops.Log(),
    "LOGICAL_AND": ops.And(),
    "LOGICAL_LEFT_SHIFT": ops.ShiftLeft(),
    "LOGICAL_NOT": ops.Not(),
    "LOGICAL_OR": ops.Or(),
    "LOGICAL_RIGHT_SHIFT": ops.LogicalShiftRight(),
    "LOGICAL_XOR": ops.Xor(),
    "POW": ops.Pow(),
    "RECIPROCAL": ops.Reciprocal(),
    "RSQRT": ops.Rsqrt(),
    "SELECT": ops.Select(),
    "SIGMOID": ops.Sigmoid(),
    "SIN": ops.Sin(),
    "SUB": ops.Sub(),
    "TANH": ops.Tanh(),
}
_REDUCTIONS = {
    "REDUCE_ALL": ops.ReduceAll,
    "REDUCE_ANY": ops.ReduceAny,
    "REDUCE_PRODUCT": ops.ReduceProd,
    "REDUCE_SUM": ops.ReduceSum,
}


def broadcasting(b: Builder, call: Call, op: Op, *operands: Value) -> Value:
    """Early converters left it to the runtime to add leading axes, as NumPy does."""
    call.require_since_1_0(all(x.rank == operands[0].rank for x in operands), "its inputs must have one rank")
    return b.apply(op, *operands)


@reads(*_PLAIN)
def plain(b: Builder, call: Call, *operands: Value) -> Value:
    return broadcasting(b, call, _PLAIN[call.op], *operands)


@reads("MAXIMUM", "MINIMUM")
def extreme(b: Builder, call: Call, x: Value, y: Value) -> Value:
    kind = ops.Maximum if call.op == "MAXIMUM" else ops.Minimum
    return broadcasting(b, call, kind(call.ignores_nan(x)), x, y)


@reads("ARITHMETIC_RIGHT_SHIFT")
def arithmetic_right_shift(b: Builder, call: Call, x: Value, y: Value) -> Value:
    return broadcasting(b, call, ops.ShiftRight(call.attributes["round"]), x, y)


@reads("CLAMP")
def clamp(b: Builder, call: Call, x: Value) -> Value:
    low, high = (first_element(call.attributes[key], x.dtype, key) for key in ("min_val", "max_val"))
    require(not math.isnan(low) and not math.isnan(high), "min_val and max_val must not be NaN")
    require(low <= high, f"max_val must not be below min_val, but they are {high} and {low}")
    bounds = None if low == -math.inf else low, None if high == math.inf else high
    return b.apply(ops.Clamp(*bounds, call.ignores_nan(x)), x)


@reads("CAST")
def cast(b: Builder, call: Call, x: Value) -> Value:
    if call.attributes.get("input_unsigned"):
        require(x.dtype.is_integer and x.dtype.bits != 48, "input_unsigned needs an integer input")
        x = b.bitcast(x, dtypes.integer(x.dtype.bits, signed=False))
    rounds = x.dtype.is_float and call.result_dtype.is_integer
    is_weight = x.const is not None and x.dtype is dtypes.INT8 and x.const.size >= _SMALLEST_WEIGHT
    stays = is_weight and call.result_dtype.bits > 8
    return b.apply(ops.Cast(call.result_dtype, "nearest" if rounds else "trunc", keeps_storage=stays), x)


@reads(*_REDUCTIONS)
def reduce(b: Builder, call: Call, x: Value) -> Value:
    return b.apply(_REDUCTIONS[call.op]((call.axis(x),)), x)


@reads("REDUCE_MAX", "REDUCE_MIN")
def reduce_extreme(b: Builder, call: Call, x: Value) -> Value:
    kind = ops.ReduceMax if call.op == "REDUCE_MAX" else ops.ReduceMin
    return b.apply(kind((call.axis(x),), call.ignores_nan(x)), x)


@reads("ARGMAX", "ARGMIN")
def arg_extreme(b: Builder, call: Call, x: Value) -> Value:
    kind = ops.ArgMax if call.op == "ARGMAX" else ops.ArgMin
    return b.apply(kind(call.axis(x), call.result_dtype, call.ignores_nan(x)), x)
