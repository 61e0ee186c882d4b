"""Decomposes signs, rounding, quotients, remainders, extremes and logic."""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir.dtypes import BOOL, FLOAT64
from irbridge.ir.graph import Value
from irbridge.ir.op import Op
from irbridge.lowering.decompositions.precision import in_float32, is_nan, widen, widen_integer
from irbridge.lowering.decompositions.registry import decomposes


@decomposes(ops.Neg)
def negative(b: Builder, op: ops.Neg, x: Value) -> Value:
    return b.mul(x, -1) if x.dtype.is_float else b.sub(0, x)


@decomposes(ops.Abs)
def absolute(b: Builder, op: ops.Abs, x: Value) -> Value:
    return x if x.dtype.kind == "u" else b.select(b.greater(x, 0), x, b.sub(0, x))


@decomposes(ops.Sign)
def sign(b: Builder, op: ops.Sign, x: Value) -> Value:
    if x.dtype.is_integer:
        return b.clamp(x, -1 if x.dtype.kind == "i" else None, 1)
    return b.select(b.greater(x, 0), 1, b.select(b.less(x, 0), -1, x))


@decomposes(ops.Trunc)
def trunc(b: Builder, op: ops.Trunc, x: Value) -> Value:
    return b.select(b.less(x, 0), b.ceil(x), b.floor(x))


@decomposes(ops.Round)
def round_half_even(b: Builder, op: ops.Round, x: Value) -> Value:
    below = b.floor(x)
    half, fraction = b.mul(below, 0.5), b.sub(x, below)
    rises = b.logical_and(b.equal(fraction, 0.5), b.greater(half, b.floor(half)))
    return b.select(b.logical_or(b.greater(fraction, 0.5), rises), b.ceil(x), below)


@decomposes(ops.IsNan)
def unequal_to_itself(b: Builder, op: ops.IsNan, x: Value) -> Value:
    return b.not_equal(x, x)


@decomposes(ops.Sqrt)
def square_root(b: Builder, op: ops.Sqrt, x: Value) -> Value:
    """Unlike x * rsqrt(x), this is right at zero and infinity."""
    return b.reciprocal(b.rsqrt(x))


@decomposes(ops.Rsqrt)
def reciprocal_root(b: Builder, op: ops.Rsqrt, x: Value) -> Value:
    return b.reciprocal(b.sqrt(x))


@decomposes(ops.Div)
def float_quotient(b: Builder, op: ops.Div, x: Value, y: Value) -> Value | None:
    if not x.dtype.is_float:
        return None
    if y.made_by(ops.Sqrt):
        return b.mul(x, b.rsqrt(y.operands[0]))
    if y.made_by(ops.Reciprocal):
        return b.mul(x, y.operands[0])
    if (divisor := y.scalar()) is not None and 2**-14 <= abs(divisor) <= 2**14:
        return b.mul(x, b.reciprocal(y))
    # The reciprocal of a float16 may overflow where the quotient does not.
    return b.cast(b.mul(widen(b, x), b.reciprocal(widen(b, y))), x.dtype)


@decomposes(ops.Div, ops.FloorDiv, ops.Mod, ops.Remainder)
def narrow_integer_division(b: Builder, op: Op, x: Value, y: Value) -> Value | None:
    if not x.dtype.is_integer or x.dtype.bits >= 32:
        return None
    return b.cast(b.apply(op, widen_integer(b, x), widen_integer(b, y)), x.dtype)


@decomposes(ops.Div)
def truncated_quotient(b: Builder, op: ops.Div, x: Value, y: Value) -> Value | None:
    if x.dtype.kind == "u":
        return None
    floor = b.floordiv(x, y)
    return b.add(floor, b.cast(b.logical_and(b.less(floor, 0), b.not_equal(b.mul(floor, y), x)), x.dtype))


def _opposes(b: Builder, remainder: Value, y: Value) -> Value:
    """Says whether a remainder is not zero, and has the other sign than the divisor."""
    if (divisor := y.scalar()) is not None:
        return b.less(remainder, 0) if divisor > 0 else b.greater(remainder, 0)
    return b.logical_and(b.logical_xor(b.less(remainder, 0), b.less(y, 0)), b.not_equal(remainder, 0))


@decomposes(ops.FloorDiv)
def floored_quotient(b: Builder, op: ops.FloorDiv, x: Value, y: Value) -> Value:
    quotient = b.div(x, y)
    if x.dtype.is_float:  # A quotient by way of the reciprocal may fall just short of a whole number.
        above = b.ceil(quotient)
        return b.select(b.equal(b.mul(above, y), x), above, b.floor(quotient))
    if x.dtype.kind == "u":
        return quotient
    return b.sub(quotient, b.cast(_opposes(b, b.sub(x, b.mul(quotient, y)), y), x.dtype))


@decomposes(ops.Mod)
def floored_remainder(b: Builder, op: ops.Mod, x: Value, y: Value) -> Value:
    remainder = b.apply(ops.Remainder(), x, y)
    return remainder if x.dtype.kind == "u" else b.add(remainder, b.select(_opposes(b, remainder, y), y, 0))


def _halves(b: Builder, x: Value) -> tuple[Value, Value]:
    """Splits a float into two of half the digits, whose products are exact (Veltkamp's method)."""
    scaled = b.mul(x, 2**27 + 1 if x.dtype is FLOAT64 else 2**12 + 1)
    high = b.sub(scaled, b.sub(scaled, x))
    return high, b.sub(x, high)


def exact_residual(b: Builder, x: Value, quotient: Value, y: Value) -> Value:
    """Computes x - quotient * y without the rounding error of the product (Dekker's method)."""
    (q_high, q_low), (y_high, y_low), product = _halves(b, quotient), _halves(b, y), b.mul(quotient, y)
    error = b.sub(b.mul(q_high, y_high), product)
    for left, right in ((q_high, y_low), (q_low, y_high), (q_low, y_low)):
        error = b.add(error, b.mul(left, right))
    return b.sub(b.sub(x, product), error)


@in_float32
def correctly_rounded(b: Builder, op: ops.Div | ops.Sqrt, x: Value, *divisor: Value) -> Value:
    """Computes a float quotient or root exactly enough to be rounded to a whole number afterwards.

    Their plain decompositions round twice, so that 41 / 41 is just under 1. A Newton step mends that.
    """
    if divisor:
        slope = b.reciprocal(divisor[0])
        rough = b.mul(x, slope)
    else:
        rough, slope = b.reciprocal(inverse := b.rsqrt(x)), b.mul(inverse, 0.5)
    mended = b.add(rough, b.mul(exact_residual(b, x, rough, divisor[0] if divisor else rough), slope))
    return b.select(is_nan(b, mended), rough, mended)


@decomposes(ops.Remainder)
@in_float32
def truncated_remainder(b: Builder, op: ops.Remainder, x: Value, y: Value) -> Value:
    if x.dtype.is_integer:
        return b.sub(x, b.mul(b.div(x, y), y))
    size, modulus = b.abs(x), b.abs(y)
    rest = size
    for _ in range(2):  # Each turn takes off as many digits of the quotient as the type has.
        rest = exact_residual(b, rest, b.floor(b.add(b.div(rest, modulus), 0.5)), modulus)
    rest = b.select(b.less(rest, 0), b.add(rest, modulus), rest)
    return b.select(b.less(size, modulus), x, b.select(b.less(x, 0), b.neg(rest), rest))


@decomposes(ops.Maximum, ops.Minimum)
def extreme(b: Builder, op: ops.Maximum | ops.Minimum, x: Value, y: Value) -> Value:
    if op.ignore_nan and x.dtype.is_float:
        return b.select(is_nan(b, x), y, b.select(is_nan(b, y), x, b.apply(type(op)(), x, y)))
    if op.ignore_nan:
        return b.apply(type(op)(), x, y)
    wins = b.greater(x, y) if isinstance(op, ops.Maximum) else b.less(x, y)
    return b.select(b.logical_or(wins, is_nan(b, x)) if x.dtype.is_float else wins, x, y)


@decomposes(ops.Clamp)
def clamp(b: Builder, op: ops.Clamp, x: Value) -> Value:
    low, high = op.limits
    if op.ignore_nan:
        return b.clamp(b.select(is_nan(b, x), low, x) if x.dtype.is_float else x, op.low, op.high)
    least, most = x.dtype.range if x.dtype.is_integer else (-math.inf, math.inf)
    x = b.maximum(x, min(low, most)) if low > least else x
    return b.minimum(x, max(high, least)) if high < most else x


@decomposes(ops.Equal)
def equal_truths(b: Builder, op: ops.Equal, x: Value, y: Value) -> Value | None:
    return b.logical_not(b.logical_xor(x, y)) if x.dtype is BOOL else None


@decomposes(ops.Select)
def select_truths(b: Builder, op: ops.Select, condition: Value, x: Value, y: Value) -> Value | None:
    if x.dtype is not BOOL:
        return None
    return b.logical_or(b.logical_and(condition, x), b.logical_and(b.logical_not(condition), y))
