"""Spells every scatter as a ScatterRows, whose indices never repeat, and that in turn as a ScatterND."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import dims
from irbridge.ir.dtypes import BOOL, INT32
from irbridge.ir.graph import Value
from irbridge.ir.op import Op
from irbridge.ir.types import replaced
from irbridge.lowering.decompositions.gathers import covered_part, flat_indices, plain_indices
from irbridge.lowering.decompositions.reductions import delayed, doubling_distances
from irbridge.lowering.decompositions.registry import decomposes
from irbridge.ops.indexing import Combine

_COMBINERS = {"add": ops.Add(), "mul": ops.Mul(), "max": ops.Maximum(), "min": ops.Minimum()}
_TRUTH_COMBINERS = {"add": ops.Or(), "mul": ops.And(), "max": ops.Or(), "min": ops.And()}


def _rows_at(b: Builder, rows: Value, indices: Value) -> Value:
    return b.apply(ops.Gather(1, 1), rows, indices)


def _most_repeats(indices: Value) -> int:
    """Returns a bound on how often one index occurs in a row of them."""
    if indices.const is None:
        return dims.fixed(indices.shape[1])
    array = indices.array().astype(np.int64)
    return int(np.unique(array + np.arange(len(array))[:, None] * (array.max() + 1), return_counts=True)[1].max())


def _accumulated(b: Builder, combiner: Op, indices: Value, updates: Value, longest_run: int) -> Value:
    """Scans each run of equal indices, so that the last update of a run stands for all of it."""
    for distance in doubling_distances(longest_run):
        same_run = b.unsqueeze(b.equal(indices, delayed(b, indices, 1, distance, -1)), 2)
        updates = b.select(same_run, b.apply(combiner, delayed(b, updates, 1, distance), updates), updates)
    return updates


def scatter_rows(b: Builder, data: Value, indices: Value, updates: Value, combine: Combine) -> Value:
    """Scatters rows whose indices may repeat. They are sorted, and all but the last of each run go to spare rows."""
    indices = b.cast(indices, INT32)
    indices = b.dense(indices) or indices
    combiner = (_TRUTH_COMBINERS if data.dtype is BOOL else _COMBINERS).get(combine)
    size, count = data.shape[1], indices.shape[1]
    if (repeats := _most_repeats(indices)) > 1:
        indices, order = b.emit(ops.TopK(1, count, largest=False), indices)
        updates = _rows_at(b, updates, order)
    if combiner:
        updates = b.apply(combiner, _rows_at(b, data, indices), _accumulated(b, combiner, indices, updates, repeats))
    if repeats == 1:
        return b.apply(ops.ScatterRows(), data, indices, updates)
    following = b.pad(b.slice(indices, 1, 1, count - 1), {1: (0, 1)}, value=-1)
    targets = b.select(b.equal(indices, following), b.add(b.iota(count), size), indices)
    return b.slice(b.apply(ops.ScatterRows(), b.concat([data, updates], 1), targets, updates), 1, 0, size)


@decomposes(ops.ScatterElements)
def scatter_elements(b: Builder, op: ops.ScatterElements, data: Value, indices: Value, updates: Value) -> Value:
    covered = covered_part(b, data, indices, op.axis)
    indices = plain_indices(b, indices, data.shape[op.axis], op.wraps)
    rows, picks, new = (b.flatten(b.move_axis(x, op.axis, -1), -1) for x in (covered, indices, updates))
    rows = scatter_rows(b, b.unsqueeze(rows, 2), picks, b.unsqueeze(new, 2), op.combine)
    result = b.move_axis(b.reshape(rows, (*replaced(covered.shape, op.axis), rows.shape[1])), -1, op.axis)
    for axis, (size, whole) in enumerate(zip(covered.shape, data.shape)):
        if size != whole:
            starts, sizes = replaced((0,) * data.rank, axis, size), replaced(result.shape, axis, whole - size)
            result = b.concat([result, b.apply(ops.Slice(starts, sizes, (1,) * data.rank), data)], axis)
    return result


@decomposes(ops.ScatterND)
def scatter_by_coordinates(b: Builder, op: ops.ScatterND, data: Value, indices: Value, updates: Value) -> Value:
    depth, count = dims.fixed(indices.shape[-1]), dims.product(indices.shape[:-1])
    rows = b.unsqueeze(b.flatten(data, depth), 0)
    picks = b.reshape(flat_indices(b, indices, data.shape[:depth], op.wraps), (1, count))
    return b.reshape(
        scatter_rows(b, rows, picks, b.reshape(updates, (1, count, rows.shape[2])), op.combine), data.shape
    )


@decomposes(ops.ScatterRows)
def rows_by_coordinates(b: Builder, op: ops.ScatterRows, data: Value, indices: Value, updates: Value) -> Value:
    batches = b.broadcast(b.iota(indices.shape[0], indices.dtype, rank=2), indices.shape)
    return b.apply(ops.ScatterND(), data, b.stack([batches, indices], 2), updates)


@decomposes(ops.SliceUpdate)
def slice_update(b: Builder, op: ops.SliceUpdate, x: Value, update: Value, *starts: Value) -> Value:
    """Updates one axis at a time. A scatter keeps the result's shape fixed where the place is computed."""
    axis, start, others = op.axes[0], starts[0].scalar(), ops.SliceUpdate(op.axes[1:])
    whole, size = x.shape[axis], update.shape[axis]
    if isinstance(start, int) and isinstance(size, int):
        before, inside, after = b.split(x, axis, [start, size, whole - start - size])
        return b.concat([before, b.apply(others, inside, update, *starts[1:]), after], axis)
    places = b.add(b.iota(size), b.cast(starts[0], INT32))
    if others.axes:
        update = b.apply(others, b.gather(x, places, axis), update, *starts[1:])
    outer, inner = dims.product(x.shape[:axis]), dims.product(x.shape[axis + 1 :])
    rows, new = b.reshape(x, (outer, whole, inner)), b.reshape(update, (outer, size, inner))
    return b.reshape(b.apply(ops.ScatterRows(), rows, b.broadcast(places, (outer, size)), new), x.shape)
