"""Computes integer convolutions and matrix products through float32, which adds whole numbers exactly up to 2**24.

Where a sum could pass that, the operands are cut into digits, and the products of digits are added as integers.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import NamedTuple

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import Remedy, UnsupportedError
from irbridge.ir import dims
from irbridge.ir.dims import Dim
from irbridge.ir.dtypes import FLOAT32, DType
from irbridge.ir.graph import Value
from irbridge.lowering.decompositions.registry import decomposes
from irbridge.ops.windows import Layout

_EXACT = 1 << 24
_LARGEST_INSPECTED = 1 << 12


class _Centred(NamedTuple):
    """Holds an operand less its zero point, as float32, and a bound on its size."""

    value: Value
    bound: int


def _extremes(x: Value) -> tuple[int, int]:
    if x.const is None or not 0 < x.const.size <= _LARGEST_INSPECTED:
        return x.dtype.range
    values = x.array()
    return int(values.min()), int(values.max())


def _centred(b: Builder, x: Value, zero_point: Value) -> _Centred:
    if x.dtype.bits > 16:
        raise UnsupportedError(f"exact products are limited to operands of 16 bits, and this one is {x.dtype}")
    (low, high), (least, most) = _extremes(x), _extremes(zero_point)
    wide = b.cast(x, FLOAT32, keeps_storage=x.const is not None)
    return _Centred(b.sub(wide, b.cast(zero_point, FLOAT32)), max(high - least, most - low, 1))


def _digit_width(bound: int, count: int) -> int:
    return -(-bound.bit_length() // count)


def _digit_bound(bound: int, count: int) -> int:
    return min(bound, 1 << _digit_width(bound, count))


def _digits(b: Builder, operand: _Centred, count: int) -> list[tuple[Value, int]]:
    """Returns each digit with the power of two that it is worth. The last digit has the sign."""
    width, rest, digits = _digit_width(operand.bound, count), operand.value, []
    for place in range(count - 1):
        above = b.floor(b.mul(rest, 0.5**width))
        digits.append((b.sub(rest, b.mul(above, 1 << width)), place * width))
        rest = above
    return [*digits, (rest, (count - 1) * width)]


def _exact_product(
    b: Builder, multiply: Callable[[Value, Value], Value], x: _Centred, y: _Centred, terms: Dim, dtype: DType
) -> Value:
    """Multiplies two operands with no rounding. `terms` is the length of each sum."""
    if (most := dims.bounds(terms)[1]) > _EXACT // 4:
        raise UnsupportedError(
            f"cannot add {terms} integer products exactly; pin or bound the sizes with {Remedy('dims')}"
        )
    choices = product(range(1, x.bound.bit_length() + 1), range(1, y.bound.bit_length() + 1))
    exact = ((m, n) for m, n in choices if most * _digit_bound(x.bound, m) * _digit_bound(y.bound, n) <= _EXACT)
    x_count, y_count = min(exact, key=lambda pair: (pair[0] * pair[1], pair[1]))
    parts = (
        b.mul(b.cast(multiply(left, right), dtype), 1 << (i + j))
        for (left, i), (right, j) in product(_digits(b, x, x_count), _digits(b, y, y_count))
    )
    return reduce(b.add, parts)


@decomposes(ops.IntegerMatMul)
def integer_matmul(b: Builder, op: ops.IntegerMatMul, x: Value, y: Value, x_zp: Value, y_zp: Value) -> Value:
    terms = y.shape[-2] if isinstance(y.shape[-2], int) else x.shape[-1]
    return _exact_product(b, b.matmul, _centred(b, x, x_zp), _centred(b, y, y_zp), terms, op.result)


def _by_output_channel(b: Builder, conv: ops.Convolution, weight: Value, vector: Value) -> Value:
    """Shapes a vector with one element for each output channel so that it broadcasts against the weight."""
    ones = (1,) * (weight.rank - 2)
    if vector.size == 1:
        return vector
    if conv.layout is Layout.DEPTHWISE_LAST:
        return b.reshape(vector, weight.shape[-2:])
    if conv.channels_last or not isinstance(conv, ops.ConvTranspose):
        return b.reshape(vector, (vector.size, 1, *ones))
    inputs, outputs = weight.shape[:2]
    rows = b.broadcast(b.reshape(vector, (conv.groups, 1, outputs)), (conv.groups, inputs // conv.groups, outputs))
    return b.reshape(rows, (inputs, outputs, *ones))


@decomposes(ops.IntegerConv)
def integer_conv(
    b: Builder, op: ops.IntegerConv, x: Value, weight: Value, x_zp: Value, weight_zp: Value, bias: Value | None = None
) -> Value:
    conv = op.conv.replace(result=None, accumulator=None)
    _, inputs, kernel = conv.split_weight(weight.shape)
    operands = _centred(b, x, x_zp), _centred(b, weight, _by_output_channel(b, conv, weight, weight_zp))
    total = _exact_product(b, lambda *pair: b.apply(conv, *pair), *operands, inputs * dims.product(kernel), op.result)
    if bias is None:
        return total
    return b.add(total, b.reshape(bias, conv.join_shape(1, bias.size, (1,) * len(kernel))))
