"""Decomposes reductions along one axis at a time, and running sums."""

from __future__ import annotations

import math
from collections.abc import Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import dims
from irbridge.ir.dtypes import INT32
from irbridge.ir.graph import Value
from irbridge.lowering.decompositions.precision import in_float32, is_nan, widen, widen_integer
from irbridge.lowering.decompositions.registry import decomposes


def mean_over(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    return b.div(b.sum(x, axes), dims.product(x.shape[axis] for axis in axes))


@decomposes(ops.ReduceMean)
@in_float32
def mean(b: Builder, op: ops.ReduceMean, x: Value) -> Value:
    return mean_over(b, x, op.axes)


@decomposes(ops.ReduceAny, ops.ReduceAll, ops.ReduceMax, ops.ReduceMin, ops.ReduceSum, ops.ReduceProd)
def axis_by_axis(b: Builder, op: ops.Reduce, x: Value) -> Value | None:
    if len(op.axes) == 1:
        return None
    total = widen(b, x) if isinstance(op, ops.ReduceSum | ops.ReduceProd) else x
    for axis in op.axes:
        total = b.apply(op.replace(axes=(axis,)), total)
    return b.cast(total, x.dtype)


@decomposes(ops.ReduceAny, ops.ReduceAll)
def by_counting(b: Builder, op: ops.Reduce, x: Value) -> Value:
    if isinstance(op, ops.ReduceAny):
        return b.greater(b.sum(b.cast(x, INT32), op.axes), 0)
    return b.equal(b.sum(b.cast(b.logical_not(x), INT32), op.axes), 0)


@decomposes(ops.ReduceMax, ops.ReduceMin)
def ignoring_nan(b: Builder, op: ops.ReduceMax | ops.ReduceMin, x: Value) -> Value | None:
    if not op.ignore_nan:
        return None
    plain = op.replace(ignore_nan=False)
    if not x.dtype.is_float:
        return b.apply(plain, x)
    missing = is_nan(b, x)
    found = b.apply(plain, b.select(missing, -math.inf if isinstance(op, ops.ReduceMax) else math.inf, x))
    return b.select(b.apply(ops.ReduceAll(op.axes), missing), math.nan, found)


_PAIRWISE = {
    ops.ReduceSum: ops.Add(),
    ops.ReduceProd: ops.Mul(),
    ops.ReduceMax: ops.Maximum(),
    ops.ReduceMin: ops.Minimum(),
}


@decomposes(*_PAIRWISE)
def by_halving(b: Builder, op: ops.Reduce, x: Value) -> Value:
    (axis,), total = op.axes, widen(b, x)
    while (size := dims.fixed(total.shape[axis])) > 1:
        left, right, odd = b.split(total, axis, [size // 2, size // 2, size % 2])
        total = b.concat([b.apply(_PAIRWISE[type(op)], left, right), odd], axis)
    return b.cast(total, x.dtype)


def in_opposite_order(b: Builder, x: Value) -> Value:
    """Maps the elements so that the least becomes the greatest. Negating an integer could overflow."""
    return b.neg(x) if x.dtype.is_float else b.sub(sum(x.dtype.range), x)


@decomposes(ops.ArgMin)
def arg_min(b: Builder, op: ops.ArgMin, x: Value) -> Value:
    return b.apply(ops.ArgMax(op.axis, op.dtype, op.ignore_nan), in_opposite_order(b, widen_integer(b, x)))


@decomposes(ops.ArgMax)
def arg_max(b: Builder, op: ops.ArgMax, x: Value) -> Value:
    if op.dtype is not INT32:
        return b.cast(b.apply(op.replace(dtype=INT32), x), op.dtype)
    hits = b.equal(x, b.apply(ops.ReduceMax((op.axis,), op.ignore_nan), x))
    size = x.shape[op.axis]
    places = b.iota(size, axis=op.axis, rank=x.rank)
    candidates = b.select(hits, places, size)
    if x.dtype.is_float and not op.ignore_nan:
        candidates = b.select(is_nan(b, x), b.sub(places, size), candidates)
    first = b.reduce(ops.ReduceMin, candidates, [op.axis], keep=False)
    return b.select(b.less(first, 0), b.add(first, size), b.select(b.less(first, size), first, 0))


def delayed(b: Builder, x: Value, axis: int, distance: int, fill: float = 0) -> Value:
    """Replaces each element by the one that lies `distance` before it."""
    return b.pad(b.slice(x, axis, 0, x.shape[axis] - distance), {axis: (distance, 0)}, value=fill)


def doubling_distances(size: int) -> list[int]:
    return [1 << step for step in range(max(size - 1, 0).bit_length())]


@decomposes(ops.CumSum)
@in_float32
def running_sum(b: Builder, op: ops.CumSum, x: Value) -> Value:
    """Uses the Hillis-Steele scan. A product with a triangle of ones would be quadratic, and spread infinities back."""
    x = widen_integer(b, x)
    for distance in doubling_distances(dims.fixed(x.shape[op.axis])):
        x = b.add(x, delayed(b, x, op.axis, distance))
    return x
