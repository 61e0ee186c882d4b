"""Turns pools into plainer pools where that helps, and else into slices. A window is pooled one axis at a time."""

from __future__ import annotations

import math
from functools import reduce

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.build.emitter import Operand
from irbridge.ir.graph import Value
from irbridge.ir.types import replaced
from irbridge.lowering.decompositions.precision import is_nan, lowest, widen, widen_integer
from irbridge.lowering.decompositions.registry import decomposes
from irbridge.lowering.windows import lifted_to_2d, padded_input, taps_along


@decomposes(ops.MaxPool)
def ignoring_nan(b: Builder, op: ops.MaxPool, x: Value) -> Value | None:
    if not op.ignore_nan:
        return None
    plain = op.replace(ignore_nan=False)
    if not x.dtype.is_float:
        return b.apply(plain, x)
    missing = is_nan(b, x)
    has_number = b.greater(b.apply(plain, b.cast(b.logical_not(missing), x.dtype)), 0)
    return b.select(has_number, b.apply(plain, b.select(missing, -math.inf, x)), math.nan)


@decomposes(ops.MaxPool, ops.AvgPool)
def plainer_pool(b: Builder, op: ops.Pool, x: Value) -> Value | None:
    is_average = isinstance(op, ops.AvgPool)
    if is_average and not x.dtype.is_float:
        return None
    if isinstance(op, ops.AvgPool) and op.count_pads:
        return b.apply(op.without_pads().replace(count_pads=False), padded_input(b, op, x))
    if max(op.dilations) > 1:
        return None
    if len(op.kernel) == 1:
        return lifted_to_2d(b, op, x)
    if op.is_global(x.shape):
        return b.reduce(ops.ReduceMean if is_average else ops.ReduceMax, x, op.spatial_axes)
    if op.is_padded and not is_average:
        return b.apply(op.without_pads(), padded_input(b, op, x, lowest(x.dtype)))
    return None


@decomposes(ops.MaxPool)
def maximum_of_slices(b: Builder, op: ops.MaxPool, x: Value) -> Value:
    y = widen_integer(b, x)
    for index, kernel in enumerate(op.kernel):
        y = reduce(b.maximum, taps_along(b, op, y, index, kernel, lowest(x.dtype)))
    return b.cast(y, x.dtype)


@decomposes(ops.AvgPool)
def average_of_slices(b: Builder, op: ops.AvgPool, x: Value) -> Value | None:
    if not x.dtype.is_float:
        return None
    y = widen(b, x)
    for index, kernel in enumerate(op.kernel):
        count: Operand = kernel
        if op.pads[index] != (0, 0):
            axis = op.spatial_axes[index]
            ones = b.full(replaced((1,) * x.rank, axis, x.shape[axis]), 1, y.dtype)
            count = reduce(b.add, taps_along(b, op, ones, index, kernel))
        y = b.div(reduce(b.add, taps_along(b, op, y, index, kernel)), count)
    return b.cast(y, x.dtype)
