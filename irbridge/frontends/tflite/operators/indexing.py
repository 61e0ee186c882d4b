"""Reads gathers, scatters, and selections by the data."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.operands import as_scalar, sizes_of
from irbridge.frontends.tflite.call import Call
from irbridge.frontends.tflite.registry import reads
from irbridge.ir import DType, Value, dims
from irbridge.ir.dtypes import BOOL, INT32
from irbridge.ir.types import require, wrap_axis

_SEGMENT_COMBINATIONS = {
    f"UNSORTED_SEGMENT_{name}": how for name, how in (("SUM", "add"), ("PROD", "mul"), ("MAX", "max"), ("MIN", "min"))
}


@reads("GATHER", keeps_scale=True)
def gather(b: Builder, x: Value, indices: Value, *, axis: int, batch_dims: int) -> Value:
    return b.apply(ops.Gather(wrap_axis(axis, x.rank), batch_dims + indices.rank * (batch_dims < 0)), x, indices)


@reads("GATHER_ND", keeps_scale=True)
def gather_nd(b: Builder, x: Value, indices: Value) -> Value:
    return b.apply(ops.GatherND(), x, indices)


@reads("EMBEDDING_LOOKUP", keeps_scale=True, has_weights=True)
def embedding_lookup(b: Builder, indices: Value, table: Value) -> Value:
    return b.gather(table, indices, 0)


@reads("SCATTER_ND", unscaled=True)
def scatter_nd(b: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    """Updates with the same index add up."""
    zeros = b.full(sizes_of(b, shape, "the shape", 0), 0, updates.dtype)
    if updates.dtype is BOOL:
        return b.greater(b.apply(ops.ScatterND("add"), b.cast(zeros, INT32), indices, b.cast(updates, INT32)), 0)
    return b.apply(ops.ScatterND("add"), zeros, indices, updates)


@reads("SPARSE_TO_DENSE", keeps_scale=True)
def sparse_to_dense(b: Builder, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    indices = indices if indices.rank == 2 else b.reshape(indices, (indices.size, 1))
    dense = b.broadcast(as_scalar(b, default, "the default"), sizes_of(b, shape, "the shape", 0))
    return b.apply(ops.ScatterND(), dense, indices, b.broadcast(values, indices.shape[:1]))


@reads("SEGMENT_SUM")
def segment_sum(b: Builder, x: Value, segments: Value) -> Value:
    (count,) = b.dims_of(b.add(b.reduce(ops.ReduceMax, b.reshape(segments, [-1]), [0]), 1), 0)
    return b.apply(ops.ScatterND("add"), b.full((count, *x.shape[1:]), 0, x.dtype), b.unsqueeze(segments, -1), x)


@reads(*_SEGMENT_COMBINATIONS)
def unsorted_segments(b: Builder, x: Value, segments: Value, count: Value, *, call: Call) -> Value:
    """An element with a negative segment goes to one more row, which is dropped."""
    (size,), combine = b.dims_of(as_scalar(b, count, "the count"), 0), _SEGMENT_COMBINATIONS[call.operator.code]
    neutral = {"add": 0, "mul": 1, "max": x.dtype.range[0], "min": x.dtype.range[1]}[combine]
    rows = b.unsqueeze(b.select(b.less(segments, 0), size, segments), -1)
    empty = b.full((size + 1, *x.shape[segments.rank :]), neutral, x.dtype)
    return b.slice(b.apply(ops.ScatterND().replace(combine=combine), empty, rows, x), 0, 0, size)


@reads("ONE_HOT", keeps_scale=True)
def one_hot(b: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    (count,), places = b.dims_of(as_scalar(b, depth, "the depth"), 0), b.unsqueeze(indices, axis)
    is_on = b.equal(places, b.iota(count, places.dtype, axis=axis, rank=places.rank))
    return b.select(is_on, as_scalar(b, on, "the on value"), as_scalar(b, off, "the off value"))


def _places_of_non_zeros(b: Builder, x: Value, dtype: DType) -> Value:
    return b.apply(ops.NonZero(b.new_symbol("count", 0, min(dims.bounds(x.size)[1], dims.LARGEST_SIZE)), dtype), x)


@reads("WHERE", stored=True)
def where(call: Call) -> Value:
    return _places_of_non_zeros(call.b, call.stored(0), call.result_dtype())


@reads("UNIQUE", keeps_scale=True)
def unique(b: Builder, x: Value, *, call: Call) -> list[Value]:
    """The distinct values come in the order of their first occurrence."""
    require(x.rank == 1, "the input must be a vector")
    first = b.apply(ops.ArgMax(1), b.cast(b.equal(b.unsqueeze(x, 1), x), INT32))
    is_first = b.equal(first, b.iota(x.size))
    ranks = b.sub(b.apply(ops.CumSum(0), b.cast(is_first, INT32)), 1)
    distinct = b.gather(x, b.squeeze(_places_of_non_zeros(b, is_first, INT32), 1), 0)
    return [distinct, b.cast(b.gather(ranks, first, 0), call.result_dtype(1))]


@reads("MATRIX_DIAG", unscaled=True)
def matrix_of_diagonal(b: Builder, x: Value) -> Value:
    require(x.rank, "a scalar is no diagonal")
    return b.select(b.equal(b.iota(x.shape[-1], rank=2), b.iota(x.shape[-1])), b.unsqueeze(x, -1), 0)


@reads("MATRIX_SET_DIAG", keeps_scale=True)
def set_diagonal(b: Builder, x: Value, diagonal: Value) -> Value:
    require(x.rank == diagonal.rank + 1 >= 2, "it takes matrices and their diagonals")
    rows, columns = x.shape[-2:]
    for_each_row = b.unsqueeze(b.pad(diagonal, {-1: (0, rows - diagonal.shape[-1])}), -1)
    return b.select(b.equal(b.iota(rows, rank=2), b.iota(columns)), for_each_row, x)
