"""Reads gathers and scatters. `validate_indices` only asks for an error where the result would be undefined."""

from __future__ import annotations

from collections.abc import Callable

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.coreml.operators.operands import along
from irbridge.frontends.coreml.registry import Context, reads
from irbridge.frontends.rules import choice
from irbridge.ir import Op, Value, dtypes
from irbridge.ir.types import inverse_permutation, require, wrap_axis
from irbridge.ops.indexing import Combine

_COMBINATIONS: dict[str, Combine] = {
    "update": "replace",
    "add": "add",
    "sub": "add",
    "mul": "mul",
    "div": "mul",
    "max": "max",
    "min": "min",
}


def _wraps(context: Context, indices: Value) -> bool:
    """From iOS 17, a negative index is out of range. coremltools still folds constant ones as NumPy does."""
    return indices.dtype.kind == "i" and (context.ios < 17 or indices.const is not None)


def _wide(b: Builder, indices: Value) -> Value:
    require(indices.dtype.is_integer, "indices must be integers")
    return b.cast(indices, dtypes.INT32) if indices.dtype.bits < 32 else indices


@reads("gather")
def gather(
    b: Builder,
    context: Context,
    x: Value,
    indices: Value,
    axis: int = 0,
    batch_dims: int = 0,
    validate_indices: bool = False,
) -> Value:
    return b.apply(ops.Gather(wrap_axis(axis, x.rank), batch_dims, _wraps(context, indices)), x, _wide(b, indices))


@reads("gather_along_axis")
def gather_along_axis(
    b: Builder, context: Context, x: Value, indices: Value, axis: int = 0, validate_indices: bool = False
) -> Value:
    return b.apply(ops.GatherElements(wrap_axis(axis, x.rank), _wraps(context, indices)), x, _wide(b, indices))


@reads("gather_nd")
def gather_nd(
    b: Builder, context: Context, x: Value, indices: Value, batch_dims: int = 0, validate_indices: bool = False
) -> Value:
    return b.apply(ops.GatherND(batch_dims, _wraps(context, indices)), x, _wide(b, indices))


def scatter_slices(b: Builder, data: Value, indices: Value, updates: Value, axis: int, op: Op) -> Value:
    """Builds the converse of Gather, as a ScatterND along the first axis."""
    require(updates.rank == data.rank - 1 + indices.rank, "the updates do not suit the indices")
    perm = (axis, *range(axis), *range(axis + 1, data.rank))
    picked = range(axis, axis + indices.rank)
    updates = b.transpose(updates, (*picked, *range(axis), *range(picked.stop, updates.rank)))
    places = b.reshape(indices, (indices.size, 1))
    updates = b.reshape(updates, (indices.size, *updates.shape[indices.rank :]))
    return b.transpose(b.apply(op, b.transpose(data, perm), places, updates), inverse_permutation(perm))


def in_mode(b: Builder, mode: str, data: Value, updates: Value, scatter: Callable[..., Value]) -> Value:
    combine = choice("'mode'", mode, _COMBINATIONS)
    if mode == "div":
        return b.div(data, scatter(b.full(data.shape, 1, data.dtype), updates, combine))
    return scatter(data, b.neg(updates) if mode == "sub" else updates, combine)


@reads("scatter", "scatter_along_axis")
def scatter_on_axis(
    b: Builder,
    context: Context,
    data: Value,
    indices: Value,
    updates: Value,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Value:
    axis, wraps, indices = wrap_axis(axis, data.rank), _wraps(context, indices), _wide(b, indices)

    def scatter(into: Value, updates: Value, combine: Combine) -> Value:
        if context.operation.type == "scatter":
            return scatter_slices(b, into, indices, updates, axis, ops.ScatterND(combine, wraps))
        return b.apply(ops.ScatterElements(axis, combine, wraps), into, indices, updates)

    return in_mode(b, mode, data, updates, scatter)


@reads("scatter_nd")
def scatter_nd(
    b: Builder,
    context: Context,
    data: Value,
    indices: Value,
    updates: Value,
    mode: str = "add",
    validate_indices: bool = False,
) -> Value:
    def scatter(into: Value, updates: Value, combine: Combine) -> Value:
        return b.apply(ops.ScatterND(combine, _wraps(context, indices)), into, _wide(b, indices), updates)

    return in_mode(b, mode, data, updates, scatter)


@reads("reverse_sequence")
def reverse_sequence(b: Builder, x: Value, lengths: Value, seq_axis: int = 0, batch_axis: int = 0) -> Value:
    axis = wrap_axis(seq_axis, x.rank)
    require(axis != wrap_axis(batch_axis, x.rank), "the sequence axis and the batch axis are the same")
    places, ends = b.iota(x.shape[axis], axis=axis, rank=x.rank), along(b, _wide(b, lengths), batch_axis, x.rank)
    sources = b.select(b.less(places, ends), b.sub(b.sub(ends, 1), places), places)
    return b.apply(ops.GatherElements(axis), x, b.broadcast(sources, x.shape))


@reads("non_zero")
def non_zero(b: Builder, x: Value) -> Value:
    return b.apply(ops.NonZero(b.new_symbol("count")), x)
