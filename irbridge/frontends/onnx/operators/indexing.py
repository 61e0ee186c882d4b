"""Reads gathers, scatters, and selection by the data."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends import formulas
from irbridge.frontends.onnx.registry import NodeFacts, reads
from irbridge.frontends.operands import as_scalar
from irbridge.frontends.rules import choice
from irbridge.ir import Dim, Op, Value, dims, dtypes
from irbridge.ir.dtypes import INT32, INT64
from irbridge.ir.types import TypeRuleError, replaced, require, wrap_axis
from irbridge.lowering.decompositions.precision import widen

_COMBINATIONS = {"none": "replace", "add": "add", "mul": "mul", "max": "max", "min": "min", "mean": "add"}
_MOST_CHECKED_INDICES = 1 << 20


def _from_the_start(b: Builder, indices: Value, size: Dim) -> Value:
    """Checks constant indices and makes the negative ones count from the start. Other indices stay as they are."""
    require(indices.dtype.kind == "i", "indices must be signed integers")
    if indices.const is None or not isinstance(size, int) or not 0 < indices.const.size <= _MOST_CHECKED_INDICES:
        return indices
    array = indices.array()
    least, most = int(array.min()), int(array.max())
    if least < -size or most >= size:
        raise TypeRuleError(f"the index {most if most >= size else least} lies outside an axis of {size}")
    return indices if least >= 0 else b.constant(np.where(array < 0, array + size, array), indices.dtype)


@reads("Gather")
def gather(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = wrap_axis(axis, x.rank)
    indices = _from_the_start(b, indices, x.shape[axis])
    if indices.size == 1 and (index := indices.scalar()) is not None:  # A slice is cheaper in every format.
        start = int(index) + x.shape[axis] if index < 0 else int(index)
        return b.reshape(b.slice(x, axis, start, 1), replaced(x.shape, axis, *indices.shape))
    return b.gather(x, indices, axis, wraps=True)


@reads("GatherElements")
def gather_elements(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = wrap_axis(axis, x.rank)
    return b.apply(ops.GatherElements(axis, wraps=True), x, _from_the_start(b, indices, x.shape[axis]))


@reads("GatherND")
def gather_nd(b: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return b.apply(ops.GatherND(batch_dims, wraps=True), x, indices)


@reads("Scatter", "ScatterElements")
def scatter_elements(
    b: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis = wrap_axis(axis, x.rank)
    indices = _from_the_start(b, indices, x.shape[axis])
    return _scatter(b, ops.ScatterElements(axis, wraps=True), reduction, x, indices, updates)


@reads("ScatterND")
def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return _scatter(b, ops.ScatterND(wraps=True), reduction, x, indices, updates)


def _scatter(b: Builder, op: Op, reduction: str, x: Value, indices: Value, updates: Value) -> Value:
    """A mean counts the element that was there, and for integers rounds down."""
    op = op.replace(combine=choice("reduction", reduction, _COMBINATIONS))
    if reduction != "mean":
        return b.apply(op, x, indices, updates)
    wide = [widen(b, part) if x.dtype.is_float else b.cast(part, INT64) for part in (x, updates)]
    ones = [b.full(part.shape, 1, part.dtype) for part in wide]
    total, count = (b.apply(op, data, indices, new) for data, new in (wide, ones))
    return b.cast((b.div if x.dtype.is_float else b.floordiv)(total, count), x.dtype)


@reads("OneHot")
def one_hot(b: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1, node: NodeFacts) -> Value:
    """An index out of range marks nothing. Since opset 11, a negative one counts from the end."""
    require(values.size == 2, "it needs an off value and an on value")
    (count,) = b.dims_of(b.cast(as_scalar(b, depth, "the depth"), INT64), 0)
    axis = wrap_axis(axis, indices.rank + 1)
    places = b.unsqueeze(indices if indices.dtype is dtypes.INT32 else b.cast(indices, INT64), axis)
    if node.opset >= 11:
        places = b.select(b.less(places, 0), b.add(b.minimum(places, 0), count), places)  # No sum overflows.
    off, on = b.split(b.reshape(values, [2]), 0, 2)
    return b.select(b.equal(places, b.iota(count, places.dtype, axis=axis, rank=places.rank)), on, off)


def _places_of_non_zeros(b: Builder, x: Value) -> Value:
    count = b.new_symbol("count", 0, min(dims.bounds(x.size)[1], dims.LARGEST_SIZE))
    return b.apply(ops.NonZero(count, INT64), x)


@reads("NonZero")
def non_zero(b: Builder, x: Value) -> Value:
    return b.transpose(_places_of_non_zeros(b, b.with_rank(x, 1)), (1, 0))


@reads("Compress")
def compress(b: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    require(condition.rank == 1 and condition.dtype is dtypes.BOOL, "the condition must be a vector of bools")
    x, axis = (b.reshape(x, [x.size]), 0) if axis is None else (x, wrap_axis(axis, x.rank))
    if dims.is_less(x.shape[axis], condition.shape[0]):
        condition = b.slice(condition, 0, 0, x.shape[axis])
    return b.gather(x, b.squeeze(_places_of_non_zeros(b, condition), 1), axis)


@reads("ReverseSequence", since=10)
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    require({batch_axis, time_axis} == {0, 1} and x.rank > 1, "the batch and time axes must be the first two")
    return formulas.reversed_sequences(b, x, lengths, batch_axis=batch_axis, time_axis=time_axis)


@reads("TensorScatter", since=24)
def write_to_cache(
    b: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    axis = wrap_axis(axis, cache.rank)
    require(axis > 0 and update.rank == cache.rank, "the update does not suit the cache")
    size = cache.shape[axis]
    places = b.iota(size, axis=1, rank=2)
    ahead = b.sub(places, b.unsqueeze(b.cast(starts, INT32), 1)) if starts else places
    ahead = b.mod(ahead, size) if choice("mode", mode, {"linear": False, "circular": True}) else ahead
    is_new = b.logical_and(b.greater_equal(ahead, 0), b.less(ahead, update.shape[axis]))
    sources = b.broadcast(b.select(is_new, b.add(ahead, size), places), (cache.shape[0], size))
    return b.apply(ops.Gather(axis, 1), b.concat([cache, update], axis), sources)
