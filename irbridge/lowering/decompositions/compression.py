"""Decodes quantised, palettised and sparse data by plain arithmetic. Constants stay narrow in the file."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import dims
from irbridge.ir.dims import Dim
from irbridge.ir.dtypes import FLOAT32, INT32, UINT8, DType
from irbridge.ir.graph import Value
from irbridge.lowering.decompositions.precision import widen
from irbridge.lowering.decompositions.registry import decomposes

_LARGEST_WIDENED_PARAMETER = 256


def _widened_at_run_time(b: Builder, x: Value, dtype: DType) -> Value:
    return (
        b.cast(x, dtype, keeps_storage=True) if x.const is not None and x.dtype.bits < dtype.bits else b.cast(x, dtype)
    )


def _by_blocks(b: Builder, op: ops.BlockScaled, x: Value, parameters: Sequence[Value]) -> tuple[Value, list[Value]]:
    """Returns the data with each blocked axis split in two, and parameters that broadcast against it."""
    shape: list[Dim] = []
    counts: list[Dim] = []
    for axis, (size, block) in enumerate(zip(x.shape, op.blocks)):
        count = parameters[0].shape[axis]
        if block > 1 and count != 1 and count * block == size:
            shape, counts = [*shape, count, block], [*counts, count, 1]
            continue
        if block > 1 and count != 1:
            owners = b.div(b.iota(size), block)
            parameters, count = [b.gather(parameter, owners, axis) for parameter in parameters], size
        shape, counts = [*shape, size], [*counts, count]
    return b.reshape(x, shape), [b.reshape(parameter, counts) for parameter in parameters]


@decomposes(ops.Dequantize)
def dequantize(b: Builder, op: ops.Dequantize, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    dtype = scale.dtype if scale.dtype.bits >= 32 or x.dtype.bits <= 8 < scale.dtype.bits else FLOAT32
    parameters = [
        b.cast(parameter, dtype)
        if dims.is_less(parameter.size, _LARGEST_WIDENED_PARAMETER)
        else _widened_at_run_time(b, parameter, dtype)
        for parameter in (scale, zero_point)
        if parameter is not None and (parameter is scale or parameter.scalar() != 0)
    ]
    data, (factor, *offsets) = _by_blocks(b, op, x, parameters)
    centred = reduce(b.sub, offsets, _widened_at_run_time(b, data, dtype))
    return b.cast(b.reshape(b.mul(centred, factor), x.shape), scale.dtype)


@decomposes(ops.Quantize)
def quantize(b: Builder, op: ops.Quantize, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    wide = widen(b, x)
    given = [scale] if zero_point is None or zero_point.scalar() == 0 else [scale, zero_point]
    data, (divisor, *offsets) = _by_blocks(b, op, wide, [b.cast(parameter, wide.dtype) for parameter in given])
    steps = b.div(data, divisor)
    if op.to.is_float:
        return b.cast(b.reshape(reduce(b.add, offsets, steps), x.shape), op.to, saturate=True)
    if offsets:  # An odd zero point would move ties, so rounding comes first.
        steps = b.add(b.round(steps), offsets[0])
    return b.cast(b.reshape(steps, x.shape), op.to, rounding="nearest")


@decomposes(ops.DynamicQuantize)
def dynamic_quantize(b: Builder, op: ops.DynamicQuantize, x: Value) -> tuple[Value, Value, Value]:
    """Halves round up. That is within the one step that quantising may differ by, and to even takes ten more ops."""
    axes = range(x.rank)
    low, high = b.minimum(b.reduce(ops.ReduceMin, x, axes), 0), b.maximum(b.reduce(ops.ReduceMax, x, axes), 0)
    scale = b.select(b.greater(high, low), b.div(b.sub(high, low), 255), 1)
    zero_point = b.clamp(b.floor(b.sub(0.5, b.div(low, scale))), 0, 255)
    data = b.clamp(b.add(b.floor(b.add(b.div(x, scale), 0.5)), zero_point), 0, 255)
    return b.cast(data, UINT8), b.reshape(scale, ()), b.reshape(b.cast(zero_point, UINT8), ())


@decomposes(ops.Palette)
def palette(b: Builder, op: ops.Palette, indices: Value, table: Value) -> Value:
    places, (*groups, entries, width) = _widened_at_run_time(b, indices, INT32), table.shape
    for axis, count in enumerate(groups):
        if count != 1:
            owners = b.div(b.iota(indices.shape[axis], axis=axis, rank=indices.rank), indices.shape[axis] // count)
            places = b.add(places, b.mul(owners, dims.product(groups[axis + 1 :]) * entries))
    if width == 1:
        return b.gather(b.reshape(table, (table.size,)), places, 0)
    vectors = b.gather(b.flatten(table, -1), b.flatten(places, op.vector_axis + 1), 0)
    return b.reshape(b.transpose(vectors, (0, 2, 1)), op.infer(indices.type, table.type).shape)


@decomposes(ops.Densify)
def densify(b: Builder, op: ops.Densify, mask: Value, values: Value) -> Value | None:
    """Constants are left to become one dense constant, which spares each run a scan over the whole weight."""
    if b.dense(mask) is not None and b.dense(values) is not None:
        return None
    flags = b.reshape(b.cast(mask, INT32), (mask.size,))
    places = b.mul(b.apply(ops.CumSum(0), flags), flags)
    return b.reshape(b.gather(b.pad(values, {0: (1, 0)}), places, 0), mask.shape)
