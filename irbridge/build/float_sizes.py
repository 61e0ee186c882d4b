"""Turns sizes that an exporter computes in floats, such as ceil(height / 2), into integer expressions.

Below 2**24, float32 is exact for fractions over a power of two, and no other quotient rounds to a whole number.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from irbridge import ops
from irbridge.build import symbolic
from irbridge.errors import UnsupportedError
from irbridge.ir import dims
from irbridge.ir.dims import Dim
from irbridge.ir.dtypes import Array
from irbridge.ir.graph import Value
from irbridge.ir.op import Op

_DEEPEST = 48
_EXACT_DENOMINATORS = (1, 2, 4, 8, 16, 32, 64)
_LARGEST_CONSTANT = 1 << 16
_LONGEST_EXPRESSION = 256


class _UnknownError(Exception):
    """The value depends on data, or on how floats round."""


class _Ratio:
    """A fraction of two dimensions, whose denominator is positive."""

    def __init__(self, top: Dim, bottom: Dim = 1) -> None:
        self.top, self.bottom = top, bottom

    def exact(self) -> _Ratio:
        if self.bottom not in _EXACT_DENOMINATORS:
            raise _UnknownError
        return self


class _Pair(NamedTuple):
    left: Dim
    right: Dim
    bottom: int


def _over_one_denominator(a: _Ratio, b: _Ratio) -> _Pair:
    first, second = (dims.fixed(x.exact().bottom) for x in (a, b))
    bottom = max(first, second)
    return _Pair(a.top * (bottom // first), b.top * (bottom // second), bottom)


def _termwise(function: Callable[[Dim, Dim], Dim]) -> Callable[[_Ratio, _Ratio], _Ratio]:
    def combined(a: _Ratio, b: _Ratio) -> _Ratio:
        pair = _over_one_denominator(a, b)
        return _Ratio(function(pair.left, pair.right), pair.bottom)

    return combined


def _quotient(a: _Ratio, b: _Ratio) -> _Ratio:
    pair = _over_one_denominator(a, b)
    if pair.right == 0 or dims.is_less(pair.right, 0) is not False:
        raise _UnknownError
    return _Ratio(pair.left, pair.right)


def _truncated(x: _Ratio) -> Dim:
    if x.bottom != 1 and dims.is_less(x.top, 0) is not False:
        raise _UnknownError
    return x.top // x.bottom


def _number(number: float) -> _Ratio:
    if not (math.isfinite(number) and abs(number) <= _LARGEST_CONSTANT):
        raise _UnknownError
    return _Ratio(*float(number).as_integer_ratio()).exact()


def _clamped(op: ops.Clamp, x: _Ratio) -> _Ratio:
    for bound, function in ((op.low, dims.maximum), (op.high, dims.minimum)):
        x = x if bound is None else _termwise(function)(x, _number(bound))
    return x


_ARITHMETIC: dict[type[Op], Callable[..., _Ratio]] = {
    ops.Add: _termwise(lambda a, b: a + b),
    ops.Sub: _termwise(lambda a, b: a - b),
    ops.Minimum: _termwise(dims.minimum),
    ops.Maximum: _termwise(dims.maximum),
    ops.Mul: lambda a, b: _Ratio(a.exact().top * b.exact().top, a.bottom * b.bottom),
    ops.Div: _quotient,
    ops.Neg: lambda x: _Ratio(-x.top, x.bottom),
    ops.Floor: lambda x: _Ratio(x.top // x.bottom),
    ops.Ceil: lambda x: _Ratio(dims.ceildiv(x.top, x.bottom)),
}
_TRACED = (*_ARITHMETIC, ops.Clamp, ops.Cast, ops.Reshape, ops.Concat, ops.Slice)


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _ratios(value: Value, known: dict[Value, Array], depth: int) -> Array:
    if value not in known:
        known[value] = _traced(value, known, depth)
    return known[value]


def _traced(value: Value, known: dict[Value, Array], depth: int) -> Array:
    if not value.dtype.is_float:
        if (sizes := symbolic.elements(value)) is None:
            raise _UnknownError
        return _each(lambda size: _number(size) if isinstance(size, int) else _Ratio(size), sizes)
    if value.dtype.bits < 32 or not value.type.is_static or dims.fixed(value.size) > symbolic.MOST_ELEMENTS:
        raise _UnknownError
    if value.const is not None:
        return _each(_number, value.array())
    op = value.op
    if op is None or type(op) not in _TRACED or depth > _DEEPEST or op.symbols():
        raise _UnknownError
    operands = [_ratios(operand, known, depth + 1) for operand in value.operands]
    if isinstance(op, ops.Cast):
        return operands[0]
    if isinstance(op, ops.Clamp):
        return _each(lambda x: _clamped(op, x), *operands)
    return np.asarray(op.evaluate(*operands), object) if op.moves_data else _each(_ARITHMETIC[type(op)], *operands)


def truncated_sizes(value: Value) -> list[Dim] | None:
    """Returns a float value's elements rounded towards zero, if they are short expressions of sizes alone."""
    try:
        sizes = [_truncated(ratio) for ratio in _ratios(value, {}, 0).flat]
    except (_UnknownError, UnsupportedError):
        return None
    return sizes if all(len(str(size)) <= _LONGEST_EXPRESSION for size in sizes) else None
