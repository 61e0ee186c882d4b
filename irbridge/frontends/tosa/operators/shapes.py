"""Evaluates the arithmetic on shapes of 0.80 to 0.100 and the draft of 1.1 while reading, on symbols if need be."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable

from irbridge.build.builder import Builder
from irbridge.frontends.tosa.call import Call, sizes
from irbridge.frontends.tosa.declarations import SHAPE
from irbridge.frontends.tosa.registry import reads
from irbridge.ir import Dim, Value, dims
from irbridge.ir.types import dims_fit, require

_DIVISIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "DIV_SHAPE": operator.floordiv,
    "DIV_FLOOR_SHAPE": operator.floordiv,
    "DIV_CEIL_SHAPE": dims.ceildiv,
    "MOD_SHAPE": operator.mod,
}
_BINARY: dict[str, Callable[[Dim, Dim], Dim]] = {
    "ADD_SHAPE": operator.add,
    "SUB_SHAPE": operator.sub,
    "MUL_SHAPE": operator.mul,
    "MAX_SHAPE": dims.maximum,
    "MIN_SHAPE": dims.minimum,
    **_DIVISIONS,
}


def _shape(b: Builder, call: Call, values: Iterable[Dim]) -> Value:
    """Up to 0.100, a single size could be a scalar."""
    values = tuple(values)
    require(all(abs(value) < 1 << 63 for value in values if isinstance(value, int)), "a size overflows")
    return b.dims(values, SHAPE, () if len(values) == 1 and call.results[0].shape == () else None)


def _both(b: Builder, x: Value, y: Value) -> list[tuple[Dim, Dim]]:
    first = sizes(b, x, "input1")
    return list(zip(first, sizes(b, y, "input2", len(first))))


@reads("DIM")
def dim(b: Builder, call: Call, x: Value) -> Value:
    return _shape(b, call, [x.shape[call.axis(x)]])


@reads(*_BINARY)
def arithmetic(b: Builder, call: Call, x: Value, y: Value) -> Value:
    both = _both(b, x, y)
    if call.op in _DIVISIONS:
        is_undefined = any(dims.is_less(dividend, 0) or dims.is_less(divisor, 1) for dividend, divisor in both)
        require(not is_undefined, "the dividend must be at least 0, and the divisor at least 1")
    return _shape(b, call, (_BINARY[call.op](*pair) for pair in both))


@reads("EXP2_SHAPE")
def exp2(b: Builder, call: Call, x: Value) -> Value:
    exponents = dims.fixed_shape(sizes(b, x, "input"))
    require(all(0 <= exponent < 63 for exponent in exponents), "each exponent must lie in 0..62")
    return _shape(b, call, (1 << exponent for exponent in exponents))


@reads("LOG2_CEIL_SHAPE", "LOG2_FLOOR_SHAPE")
def log2(b: Builder, call: Call, x: Value) -> Value:
    values, rounds_up = dims.fixed_shape(sizes(b, x, "input")), call.op == "LOG2_CEIL_SHAPE"
    require(min(values, default=1) >= 1, "each value must be at least 1")
    return _shape(b, call, ((n - 1).bit_length() if rounds_up else n.bit_length() - 1 for n in values))


@reads("CONCAT_SHAPE")
def concat(b: Builder, call: Call, *parts: Value) -> Value:
    return _shape(b, call, (size for part in parts for size in sizes(b, part, "input")))


@reads("SLICE_SHAPE")
def slice_(b: Builder, call: Call, x: Value, start: Value, size: Value) -> Value:
    values = sizes(b, x, "input")
    first, count = dims.fixed_shape(sizes(b, start, "start", 1) + sizes(b, size, "size", 1))
    require(first >= 0 and count > 0 and first + count <= len(values), "start and size must lie within the shape")
    return _shape(b, call, values[first : first + count])


@reads("ASSERT_EQUAL_SHAPE")
def assert_equal(b: Builder, call: Call, x: Value, y: Value) -> list[Value]:
    stretches = call.attributes["allow_broadcast"]
    require(all(dims_fit(*pair) or (stretches and 1 in pair) for pair in _both(b, x, y)), "the shapes must be equal")
    return []


@reads("VARIABLE")
def variable(b: Builder, call: Call) -> list[Value]:
    """The tensor's own declaration says all there is to say."""
    return []
