"""Computes powers by products where the exponent allows, and else from the power of the base's magnitude."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir.dtypes import Array
from irbridge.ir.graph import Value
from irbridge.ir.op import Op
from irbridge.ir.types import broadcast_shapes
from irbridge.lowering.decompositions.precision import in_float32, widen, widen_integer
from irbridge.lowering.decompositions.registry import decomposes

_LONGEST_PRODUCT = 64


def _repeated_product(b: Builder, x: Value, count: int) -> Value:
    result = x
    for bit in bin(count)[3:]:
        result = b.mul(result, result)
        result = b.mul(result, x) if bit == "1" else result
    return result


@decomposes(ops.Pow)
def simple_power(b: Builder, op: ops.Pow, x: Value, y: Value) -> Value | None:
    """Handles a constant exponent that is small and whole, or a half. Returns None for any other."""
    if (exponent := y.scalar()) is None or not abs(exponent) <= _LONGEST_PRODUCT:
        return None
    shape = broadcast_shapes(x.shape, y.shape)
    if exponent == 0:
        return b.full(shape, 1, x.dtype)
    if abs(exponent) == 0.5:
        return b.broadcast(b.sqrt(x) if exponent > 0 else b.rsqrt(x), shape)
    if exponent != int(exponent) or (exponent < 0 and x.dtype.is_integer):
        return None
    base = x if 0 < exponent <= 3 else widen(b, x)
    result = _repeated_product(b, base if exponent > 0 else b.reciprocal(base), abs(int(exponent)))
    return b.broadcast(b.cast(result, x.dtype), shape)


@decomposes(ops.Pow)
def integer_power(b: Builder, op: ops.Pow, x: Value, y: Value) -> Value | None:
    """Squares and multiplies. An exponent beyond the type's width overflows, unless only its parity matters."""
    if not x.dtype.is_integer:
        return None
    base, given, width = widen_integer(b, x), widen_integer(b, y), x.dtype.bits
    left = b.select(b.less(given, 0), b.mod(given, 2), b.minimum(given, b.add(b.mod(given, 2), width - 2)))
    result = b.scalar(1, base.dtype, x.rank)
    for bit in reversed(range((width - 1).bit_length())):
        is_set = b.greater_equal(left, 1 << bit)
        left = b.select(is_set, b.sub(left, 1 << bit), left)
        result = b.mul(b.mul(result, result), b.select(is_set, base, 1))
    return b.cast(b.select(b.logical_and(b.less(given, 0), b.not_equal(b.abs(base), 1)), 0, result), x.dtype)


def _is_everywhere(x: Value, test: Callable[[Array], Array]) -> bool:
    return x.const is not None and bool(test(x.array()).all())


def _by_logarithm(b: Builder, size: Value, y: Value) -> Value:
    exponent = b.mul(y, b.log(size))
    if _is_everywhere(y, lambda y: np.isfinite(y) & (y != 0)):
        return b.exp(exponent)
    return b.select(b.logical_or(b.equal(y, 0), b.equal(size, 1)), 1, b.exp(exponent))


def _with_sign(b: Builder, magnitude: Value, x: Value, y: Value) -> Value:
    """Computes x ** y from abs(x) ** y."""
    if _is_everywhere(x, lambda x: x >= 0):
        return magnitude
    whole, half = b.equal(y, b.floor(y)), b.mul(y, 0.5)
    if not _is_everywhere(y, lambda y: y % 2 != 1):
        odd = b.logical_and(whole, b.greater(half, b.floor(half)))
        negative = b.less(b.add(x, b.reciprocal(x)), 0)  # True of -0 as well.
        magnitude = b.select(b.logical_and(negative, odd), b.neg(magnitude), magnitude)
    if _is_everywhere(y, lambda y: y == np.floor(y)):
        return magnitude
    undefined = b.logical_and(b.logical_and(b.less(x, 0), b.greater(x, -math.inf)), b.logical_not(whole))
    return b.select(undefined, math.nan, magnitude)


@decomposes(ops.Pow)
@in_float32
def power_by_logarithm(b: Builder, op: ops.Pow, x: Value, y: Value) -> Value:
    return _with_sign(b, _by_logarithm(b, b.abs(x), y), x, y)


def power_of_positive_base(b: Builder, x: Value, y: Value, power: Op) -> Value:
    """Computes float x ** y, for a target whose own `power` op takes only a positive finite base and a finite exponent.

    Unlike exp(y * log(x)), that op gives whole powers of whole numbers exactly.
    """
    size = b.abs(x)
    ordinary = b.logical_and(b.logical_and(b.greater(size, 0), b.less(size, math.inf)), b.less(b.abs(y), math.inf))
    exponent = y if _is_everywhere(y, np.isfinite) else b.select(ordinary, y, 1)
    usual = b.apply(power, b.select(ordinary, size, 1), exponent)
    return _with_sign(b, b.select(ordinary, usual, _by_logarithm(b, size, y)), x, y)
