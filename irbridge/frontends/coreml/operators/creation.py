"""Reads constants, fills, ranges and masks."""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.coreml.items import Item
from irbridge.frontends.coreml.registry import Items, reads
from irbridge.ir import Dim, Shape, Value, dims
from irbridge.ir.dtypes import FLOAT32, INT32
from irbridge.ir.types import require, wrap_axis


def _only(items: Items) -> Item:
    require(len(items) == 1, "it takes one value")
    return items[0]


@reads("const")
def const(b: Builder, val: Items) -> Item:
    return _only(val)


@reads("identity")
def identity(b: Builder, x: Items) -> Item:
    return _only(x)


def _filled(b: Builder, shape: Shape, value: Value | None) -> Value:
    return b.broadcast(b.scalar(0, FLOAT32) if value is None else b.reshape(value, ()), shape)


@reads("fill")
def fill(b: Builder, shape: Value, value: Value | None = None) -> Value:
    return _filled(b, b.dims_of(shape, 0), value)


@reads("fill_like", since=16)
def fill_like(b: Builder, ref_tensor: Value, value: Value | None = None) -> Value:
    return _filled(b, ref_tensor.shape, value)


@reads("range_1d")
def range_1d(b: Builder, start: Value, end: Value, step: Value) -> Value:
    start, end, step = (b.reshape(x, ()) for x in (start, end, step))
    require(start.dtype is end.dtype is step.dtype and step.scalar() != 0, "a range needs one type, and a step")
    inner = start.dtype if start.dtype.is_integer else FLOAT32
    places = b.iota(_range_length(b, start, end, step), inner)
    return b.cast(b.add(b.mul(places, b.cast(step, inner)), b.cast(start, inner)), start.dtype)


def _range_length(b: Builder, start: Value, end: Value, step: Value) -> Dim:
    first, last, stride = start.scalar(), end.scalar(), step.scalar()
    if first is not None and last is not None and stride is not None:
        require(math.isfinite((last - first) / stride), "the range has no end")
        return max(math.ceil((last - first) / stride), 0)
    if start.dtype.is_integer:
        count = b.neg(b.floordiv(b.sub(start, end), step)) if stride != 1 else b.sub(end, start)
    else:
        start, end, step = (b.cast(x, FLOAT32) for x in (start, end, step))
        count = b.cast(b.ceil(b.div(b.sub(end, start), step)), INT32)
    return b.dims_of(b.maximum(count, 0), 0)[0]


@reads("one_hot")
def one_hot(
    b: Builder,
    indices: Value,
    one_hot_vector_size: Value,
    axis: int = -1,
    on_value: Value | None = None,
    off_value: Value | None = None,
) -> Value:
    rank, (size,) = indices.rank + 1, b.dims_of(b.reshape(one_hot_vector_size, ()), 0)
    axis, dtype = wrap_axis(axis, rank), (on_value or off_value or b.scalar(0, INT32)).dtype
    hot = b.equal(b.unsqueeze(b.cast(indices, INT32), axis), b.iota(size, axis=axis, rank=rank))
    return b.select(hot, on_value or b.scalar(1, dtype), off_value or b.scalar(0, dtype))


@reads("band_part")
def band_part(b: Builder, x: Value, lower: int = -1, upper: int = -1) -> Value:
    require(x.rank >= 2, "the input must have rank 2 or more")
    rows, columns = (b.iota(x.shape[axis], axis=axis, rank=2) for axis in (-2, -1))
    for width, ahead, behind in ((lower, rows, columns), (upper, columns, rows)):
        if 0 <= width < dims.LARGEST_SIZE:
            x = b.select(b.apply(ops.Greater(), b.sub(ahead, width), behind), 0, x)
    return x
