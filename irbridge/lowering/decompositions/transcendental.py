"""Builds the inverse trigonometric and hyperbolic functions and Erf from exp, log, tanh and polynomials."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir.dtypes import FLOAT64
from irbridge.ir.graph import Value
from irbridge.ir.op import Op
from irbridge.lowering.decompositions.precision import in_float32
from irbridge.lowering.decompositions.registry import decomposes

_HUGE = 2.0**28
"""Beyond this, x * x + 1 is x * x even in float64."""
_ERF_END = 6


@cache
def _interpolant(function: Callable[[float], float], degree: int) -> tuple[float, ...]:
    """Returns the polynomial through the function's Chebyshev points on [-1, 1], highest power first."""
    from numpy.polynomial import chebyshev

    return tuple(map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(function), degree))[::-1]))


def _polynomial(b: Builder, coefficients: Sequence[float], x: Value) -> Value:
    return reduce(
        lambda total, next: b.add(b.mul(total, x), next), coefficients[1:], b.scalar(coefficients[0], x.dtype)
    )


def log1p(b: Builder, x: Value) -> Value:
    """Computes log(1 + x), with a first-order correction for what the sum rounds away."""
    total = b.add(x, 1)
    rough = b.log(total)
    return b.select(b.less(b.abs(x), 0.5), b.add(rough, b.div(b.sub(x, b.sub(total, 1)), total)), rough)


def _signed_as(b: Builder, size: Value, x: Value) -> Value:
    return b.select(b.less(x, 0), b.neg(size), size)


@decomposes(ops.Tan)
@in_float32
def tan(b: Builder, op: Op, x: Value) -> Value:
    return b.div(b.sin(x), b.cos(x))


def _atan_ratio(place: float) -> float:
    x = math.sqrt((place + 1) / 2)
    return math.atan(x) / x


@decomposes(ops.Atan)
@in_float32
def atan(b: Builder, op: Op, x: Value) -> Value:
    size = b.abs(x)
    small = b.minimum(size, b.reciprocal(size))
    place = b.sub(b.mul(b.mul(small, small), 2), 1)
    angle = b.mul(small, _polynomial(b, _interpolant(_atan_ratio, 19 if x.dtype is FLOAT64 else 8), place))
    return _signed_as(b, b.select(b.greater(size, 1), b.sub(math.pi / 2, angle), angle), x)


@decomposes(ops.Asin)
@in_float32
def asin(b: Builder, op: Op, x: Value) -> Value:
    return b.apply(ops.Atan(), b.mul(x, b.rsqrt(b.mul(b.sub(1, x), b.add(1, x)))))


@decomposes(ops.Acos)
@in_float32
def acos(b: Builder, op: Op, x: Value) -> Value:
    return b.mul(b.apply(ops.Atan(), b.sqrt(b.div(b.sub(1, x), b.add(1, x)))), 2)


@decomposes(ops.Cosh)
@in_float32
def cosh(b: Builder, op: Op, x: Value) -> Value:
    """Starts from the square root of exp(x), which overflows only where the result does."""
    root = b.exp(b.mul(b.abs(x), 0.5))
    half = b.mul(b.mul(root, 0.5), root)
    return b.add(half, b.mul(b.reciprocal(half), 0.25))


@decomposes(ops.Sinh)
@in_float32
def sinh(b: Builder, op: Op, x: Value) -> Value:
    """Unlike a difference of exponentials, this does not cancel near zero."""
    return b.mul(b.tanh(x), b.apply(ops.Cosh(), x))


def _or_log_of_double(b: Builder, x: Value, moderate: Value) -> Value:
    return b.select(b.greater(x, _HUGE), b.add(b.log(x), math.log(2)), moderate)


@decomposes(ops.Asinh)
@in_float32
def asinh(b: Builder, op: Op, x: Value) -> Value:
    size, square = b.abs(x), b.mul(x, x)
    moderate = log1p(b, b.add(size, b.div(square, b.add(b.sqrt(b.add(square, 1)), 1))))
    return _signed_as(b, _or_log_of_double(b, size, moderate), x)


@decomposes(ops.Acosh)
@in_float32
def acosh(b: Builder, op: Op, x: Value) -> Value:
    excess = b.sub(x, 1)
    return _or_log_of_double(b, x, log1p(b, b.add(excess, b.mul(b.sqrt(excess), b.sqrt(b.add(x, 1))))))


@decomposes(ops.Atanh)
@in_float32
def atanh(b: Builder, op: Op, x: Value) -> Value:
    size = b.abs(x)
    ratio = b.select(b.greater(size, 1), math.nan, b.div(b.mul(size, 2), b.sub(1, size)))
    return _signed_as(b, b.mul(log1p(b, ratio), 0.5), x)


def _erf_ratio(place: float) -> float:
    x = (place + 1) * _ERF_END / 2
    return math.log1p(2 * math.erf(x) / math.erfc(x)) / 2 / x


@decomposes(ops.Erf)
@in_float32
def erf(b: Builder, op: Op, x: Value) -> Value:
    """atanh(erf(x)) / x is smooth, and tanh supplies the tails."""
    place = b.sub(b.mul(b.clamp(b.abs(x), None, _ERF_END), 2 / _ERF_END), 1)
    return b.tanh(b.mul(x, _polynomial(b, _interpolant(_erf_ratio, 32 if x.dtype is FLOAT64 else 18), place)))
