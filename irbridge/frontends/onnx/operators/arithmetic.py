"""Reads elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.onnx.registry import (
    MICROSOFT,
    NodeFacts,
    reads,
)
from irbridge.frontends.operands import as_float
from irbridge.frontends.rules import choice
from irbridge.ir import Op, Value, dtypes
from irbridge.ir.types import require, wrap_axis
from irbridge.lowering.decompositions.precision import widen

_UNARY: dict[str, Op] = {
    "Abs": ops.Abs(), "Acos": ops.Acos(), "Acosh": ops.Acosh(), "Asin": ops.Asin(), "Asinh": ops.Asinh(),
    "Atan": ops.Atan(), "Atanh": ops.Atanh(), "BitwiseNot": ops.BitNot(), "Ceil": ops.Ceil(), "Cos": ops.Cos(),
    "Cosh": ops.Cosh(), "Exp": ops.Exp(), "Floor": ops.Floor(), "HardSwish": ops.HardSwish(), "Log": ops.Log(),
    "Neg": ops.Neg(), "Not": ops.Not(), "Reciprocal": ops.Reciprocal(), "Round": ops.Round(),
    "Sigmoid": ops.Sigmoid(), "Sign": ops.Sign(), "Sin": ops.Sin(), "Sinh": ops.Sinh(), "Softplus": ops.Softplus(),
    "Softsign": ops.Softsign(), "Sqrt": ops.Sqrt(), "Tan": ops.Tan(), "Tanh": ops.Tanh(),
}  # fmt: skip


def _read_as_unary(operator: str, op: Op) -> None:
    @reads(operator)
    def unary(b: Builder, x: Value) -> Value:
        return b.apply(op, x)


def _read_as_binary(operator: str, function: Callable[[Builder, Value, Value], Value]) -> None:
    @reads(operator, since=7)
    def binary(b: Builder, x: Value, y: Value) -> Value:
        return function(b, x, y)

    @reads(operator)
    def aligned_at_axis(b: Builder, x: Value, y: Value, *, broadcast: int = 0, axis: int | None = None) -> Value:
        if broadcast and axis is not None:
            y = b.reshape(y, y.shape + (1,) * (x.rank - y.rank - wrap_axis(axis, x.rank)))
        return function(b, x, y)


def _power(b: Builder, x: Value, y: Value) -> Value:
    """The result has the base's type, whatever the exponent's."""
    if x.dtype is y.dtype:
        return b.pow(x, y)
    exponent = y.scalar()
    is_small_integer = exponent is not None and abs(exponent) < 128 and exponent == int(exponent)
    if is_small_integer or (x.dtype.is_integer and y.dtype.is_integer):
        return b.pow(x, b.cast(y, x.dtype))
    base = b.cast(x, y.dtype) if y.dtype is dtypes.FLOAT64 else as_float(b, x)
    return b.cast(b.pow(base, b.cast(y, base.dtype)), x.dtype)


_BINARY: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "Add": Builder.add, "Sub": Builder.sub, "Mul": Builder.mul, "Div": Builder.div, "Pow": _power,
    "And": Builder.logical_and, "Or": Builder.logical_or, "Xor": Builder.logical_xor, "Equal": Builder.equal,
    "Greater": Builder.greater, "GreaterOrEqual": Builder.greater_equal,
    "Less": Builder.less, "LessOrEqual": Builder.less_equal,
}  # fmt: skip

for _operator, _op in _UNARY.items():
    _read_as_unary(_operator, _op)
for _operator, _function in _BINARY.items():
    _read_as_binary(_operator, _function)


@reads("Erf")
def erf(b: Builder, x: Value) -> Value:
    return b.erf(x) if x.dtype.is_float else b.cast(b.erf(as_float(b, x)), x.dtype)


@reads("Log1p")
def log1p(b: Builder, x: Value) -> Value:
    """The quotient undoes the rounding of 1 + x."""
    wide = widen(b, x)
    total = b.add(wide, 1)
    corrected = b.mul(b.log(total), b.div(wide, b.sub(total, 1)))
    return b.cast(b.select(b.logical_or(b.equal(total, 1), b.equal(total, math.inf)), wide, corrected), x.dtype)


@reads("Expm1")
def expm1(b: Builder, x: Value) -> Value:
    """Near 0, where exp(x) - 1 loses its digits, it is 2t / (1 - t) for t = tanh(x / 2)."""
    wide = widen(b, x)
    t = b.tanh(b.mul(wide, 0.5))
    near_zero = b.div(b.mul(t, 2), b.sub(1, t))
    return b.cast(b.select(b.less(b.abs(wide), 1), near_zero, b.sub(b.exp(wide), 1)), x.dtype)


@reads("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(b: Builder, x: Value, y: Value, *, node: NodeFacts) -> Value:
    kind = {"BitwiseAnd": ops.BitAnd, "BitwiseOr": ops.BitOr, "BitwiseXor": ops.BitXor}[node.operator]
    return b.apply(kind(), x, y)


@reads("BitShift")
def bit_shift(b: Builder, x: Value, y: Value, *, direction: str) -> Value:
    """An amount that is negative, or the type's width or more, shifts every bit out. Opset 28 first says so."""
    shift, last = choice("direction", direction, {"LEFT": ops.ShiftLeft(), "RIGHT": ops.ShiftRight()}), x.dtype.bits - 1
    if y.const is not None and 0 <= y.array().min(initial=0) <= y.array().max(initial=0) <= last:
        return b.apply(shift, x, y)
    limited = b.clamp(y, 0, last)
    emptied = b.apply(shift, x, last) if direction == "RIGHT" and x.dtype.kind == "i" else 0
    return b.select(b.equal(limited, y), b.apply(shift, x, limited), emptied)


@reads("Mod")
def mod(b: Builder, x: Value, y: Value, *, fmod: int = 0) -> Value:
    return b.apply(ops.Remainder() if fmod else ops.Mod(), x, y)


@reads("Max", "Min", "Sum")
def variadic(b: Builder, first: Value, *rest: Value, node: NodeFacts) -> Value:
    return reduce({"Max": b.maximum, "Min": b.minimum, "Sum": b.add}[node.operator], rest, first)


@reads("Mean")
def mean(b: Builder, first: Value, *rest: Value) -> Value:
    require(first.dtype.is_float, "it takes floats")
    total = reduce(b.add, (widen(b, x) for x in (first, *rest)))
    return b.cast(b.div(total, 1 + len(rest)), first.dtype)


@reads("Where")
def where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.select(condition, x, y)


@reads("IsNaN")
def is_nan(b: Builder, x: Value) -> Value:
    return b.apply(ops.IsNan(), widen(b, x) if x.dtype.bits < 16 else x)


@reads("IsInf")
def is_inf(b: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    require(x.dtype.is_float, "it takes floats")
    x = widen(b, x) if x.dtype.bits < 16 else x
    if detect_negative and detect_positive:
        return b.equal(b.abs(x), math.inf)
    if detect_negative or detect_positive:
        return b.equal(x, math.inf if detect_positive else -math.inf)
    return b.full(x.shape, False, dtypes.BOOL)


@reads("BiasAdd", domain=MICROSOFT)
def bias_add(b: Builder, x: Value, bias: Value, skip: Value) -> Value:
    return b.add(b.add(x, bias), skip)
