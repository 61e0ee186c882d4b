"""Reads arithmetic, comparisons, activations, casts and quantisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.tflite import quantization
from irbridge.frontends.tflite.call import Call
from irbridge.frontends.tflite.registry import reads
from irbridge.ir import Op, Value
from irbridge.ir.dtypes import FLOAT32, INT32
from irbridge.ir.types import require

_UNARY: dict[str, Op] = {
    "ABS": ops.Abs(), "CEIL": ops.Ceil(), "COS": ops.Cos(), "ELU": ops.Elu(), "EXP": ops.Exp(), "FLOOR": ops.Floor(),
    "HARD_SWISH": ops.HardSwish(), "LOG": ops.Log(), "LOGICAL_NOT": ops.Not(), "LOGISTIC": ops.Sigmoid(),
    "RELU": ops.Clamp(0), "RELU6": ops.Clamp(0, 6), "RELU_0_TO_1": ops.Clamp(0, 1),
    "RELU_N1_TO_1": ops.Clamp(-1, 1), "ROUND": ops.Round(), "RSQRT": ops.Rsqrt(), "SIGN": ops.Sign(), "SIN": ops.Sin(),
    "SQRT": ops.Sqrt(), "TANH": ops.Tanh(),
}  # fmt: skip
_BINARY: dict[str, Op] = {
    "ADD": ops.Add(), "BITWISE_XOR": ops.BitXor(), "DIV": ops.Div(), "EQUAL": ops.Equal(), "FLOOR_DIV": ops.FloorDiv(),
    "FLOOR_MOD": ops.Mod(), "GREATER": ops.Greater(), "GREATER_EQUAL": ops.GreaterEqual(), "LOGICAL_AND": ops.And(),
    "LOGICAL_OR": ops.Or(), "MAXIMUM": ops.Maximum(), "MINIMUM": ops.Minimum(), "MUL": ops.Mul(), "POW": ops.Pow(),
    "PRELU": ops.PRelu(), "SUB": ops.Sub(), "STABLEHLO_ADD": ops.Add(), "STABLEHLO_MAXIMUM": ops.Maximum(),
    "STABLEHLO_MINIMUM": ops.Minimum(), "STABLEHLO_MULTIPLY": ops.Mul(),
}  # fmt: skip
_SELECTING = {"MAXIMUM", "MINIMUM", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"}
_ORDERING = {"GREATER", "GREATER_EQUAL"}
_UNSCALED = {"FLOOR_DIV", "FLOOR_MOD", "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "BITWISE_XOR"}


@reads(*_UNARY)
def unary(b: Builder, x: Value, *, call: Call) -> Value:
    return b.apply(_UNARY[call.operator.code], x)


@reads("NEG", unscaled=True)
def negative(b: Builder, x: Value) -> Value:
    return b.apply(ops.Neg(), x)


@reads(*_SELECTING, keeps_scale=True)
@reads(*_ORDERING, keeps_scale="INT16")
@reads(*_UNSCALED, unscaled=True)
@reads(*_BINARY.keys() - _SELECTING - _ORDERING - _UNSCALED)
def binary(b: Builder, x: Value, y: Value, *, call: Call) -> Value:
    return b.apply(_BINARY[call.operator.code], x, y)


@reads("LESS", keeps_scale="INT16")
def less(b: Builder, x: Value, y: Value) -> Value:
    return b.less(x, y)


@reads("LESS_EQUAL", keeps_scale="INT16")
def less_equal(b: Builder, x: Value, y: Value) -> Value:
    return b.less_equal(x, y)


@reads("NOT_EQUAL")
def not_equal(b: Builder, x: Value, y: Value) -> Value:
    return b.not_equal(x, y)


@reads("ADD_N")
def add_all(b: Builder, first: Value, *rest: Value) -> Value:
    return reduce(b.add, rest, first)


@reads("SQUARE")
def square(b: Builder, x: Value) -> Value:
    return b.mul(x, x)


@reads("SQUARED_DIFFERENCE")
def squared_difference(b: Builder, x: Value, y: Value) -> Value:
    return square(b, b.sub(x, y))


@reads("RIGHT_SHIFT", unscaled=True)
def right_shift(b: Builder, x: Value, amount: Value) -> Value:
    """The kernel clips the amount to the width of the type."""
    require(x.dtype.is_integer, "only integers are shifted")
    return b.apply(ops.ShiftRight(), x, b.clamp(amount, 0, x.dtype.bits - 1))


@reads("ATAN2")
def angle(b: Builder, y: Value, x: Value) -> Value:
    """The sign of a zero counts, as in C, and only its reciprocal shows it."""
    y_is_negative, x_is_negative = (b.less(b.add(part, b.reciprocal(part)), 0) for part in (y, x))
    within_half_plane = b.apply(ops.Atan(), b.select(b.equal(y, 0), y, b.div(y, x)))
    half_turn = b.select(y_is_negative, b.scalar(-math.pi, y.dtype), math.pi)
    return b.select(x_is_negative, b.add(within_half_plane, half_turn), within_half_plane)


@reads("GELU")
def gelu(b: Builder, x: Value, *, approximate: bool) -> Value:
    return b.apply(ops.Gelu(approximate), x)


@reads("LEAKY_RELU")
def leaky_relu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.apply(ops.LeakyRelu(alpha), x)


@reads("SELECT", keeps_scale=True)
def select_rows(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """A vector of conditions picks along the first axis."""
    if condition.rank == 1 < x.rank:
        condition = b.unsqueeze(condition, *range(1, x.rank))
    return b.select(condition, x, y)


@reads("SELECT_V2", keeps_scale=True)
def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.select(condition, x, y)


@reads("BUCKETIZE")
def bucketize(b: Builder, x: Value, *, boundaries: Sequence[float]) -> Value:
    wide = b.unsqueeze(x if x.dtype.is_float else b.cast(x, FLOAT32), -1)
    return b.sum(b.cast(b.greater_equal(wide, b.constant(boundaries, wide.dtype)), INT32), [-1], keep=False)


@reads("CAST", stored=True)
def cast(call: Call) -> Value:
    """The kernel converts the stored numbers, even where they are quantised."""
    return call.b.cast(call.stored(0), call.result_dtype())


@reads("BITCAST", stored=True)
def bitcast(call: Call) -> Value:
    x, dtype = call.stored(0), call.result_dtype()
    if x.dtype.bits != dtype.bits:
        raise UnsupportedError("BITCAST between types of different widths is not supported")
    return call.b.bitcast(x, dtype)


@reads("QUANTIZE", "DEQUANTIZE")
def change_of_scale(b: Builder, x: Value, *, call: Call) -> Value:
    """Each rule's operands are dequantised and its results quantised, which leaves only wide integers to do here."""
    given = quantization.quantization_of(call.record(0))
    return quantization.dequantized(b, x, given) if given and x.dtype.is_integer else x


@reads("DENSIFY", stored=True)
def densify(call: Call) -> Value:
    """Any use of a sparse constant expands it."""
    return call.stored(0)


@reads("FAKE_QUANT")
def fake_quantize(b: Builder, x: Value, *, min: float, max: float, num_bits: int) -> Value:
    """The range is moved so that 0 is one of its steps, and halves round up."""
    require(1 < num_bits <= 16 and -math.inf < min < max < math.inf, "it needs a range, and 2 to 16 bits")
    steps = 2**num_bits - 1
    scale = np.float32((max - min) / steps)
    require(scale > 0, "its range is too small")
    zero_point = np.floor(np.clip(-np.float32(min) / scale, 0, steps) + 0.5)
    low, high = float(-zero_point * scale), float((steps - zero_point) * scale)
    rounded = b.floor(b.add(b.mul(b.sub(b.clamp(x, low, high), low), float(1 / scale)), 0.5))
    return b.add(b.mul(rounded, float(scale)), low)
