"""Reads the operations that take or replace a slice of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.coreml.operators.indexing import scatter_slices
from irbridge.frontends.coreml.registry import Bools, Context, Ints, Values, reads
from irbridge.ir import Dim, Shape, Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.ir.types import require, shapes_fit, wrap_axis


class _Bounds(NamedTuple):
    """Holds the bounds of a Python slice. A squeezed axis takes the one element at `start`."""

    start: Dim | None
    stop: Dim | None
    step: int
    squeezed: bool


def _bounds(b: Builder, x: Value, begin: Value, end: Value, stride: Ints | None, *masks: Bools | None) -> list[_Bounds]:
    columns: list[Sequence[object]] = [b.dims_of(begin), b.dims_of(end), (1,) * x.rank if stride is None else stride]
    columns += [(False,) * x.rank if mask is None else mask for mask in masks]
    require(all(len(column) == x.rank for column in columns), "the bounds and masks need an entry for each axis")
    require(0 not in columns[2], "a stride is 0")
    rows: list[tuple[Dim, Dim, int, bool, bool, bool]] = list(zip(*columns))
    return [
        _Bounds(None if from_edge else start, None if to_edge else stop, step, squeezed)
        for start, stop, step, from_edge, to_edge, squeezed in rows
    ]


def _from_front(index: Dim, size: Dim) -> Dim:
    """Resolves an index that may count from the end."""
    if (negative := dims.is_less(index, 0)) is None:
        return index + size * dims.minimum(dims.maximum(-index, 0), 1)
    return index + size if negative else index


@reads("slice_by_index")
def slice_by_index(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    stride: Ints | None = None,
    begin_mask: Bools | None = None,
    end_mask: Bools | None = None,
    squeeze_mask: Bools | None = None,
) -> Value:
    bounds = _bounds(b, x, begin, end, stride, begin_mask, end_mask, squeeze_mask)
    squeezed = [axis for axis, item in enumerate(bounds) if item.squeezed]
    for axis in squeezed:
        x = b.slice(x, axis, _from_front(bounds[axis].start or 0, x.shape[axis]), 1)
    ranges = {axis: (item.start, item.stop, item.step) for axis, item in enumerate(bounds) if not item.squeezed}
    return b.squeeze(b.python_slice(x, ranges), *squeezed)


@reads("slice_by_size")
def slice_by_size(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    """A size of -1 reaches to the end."""
    begins, lengths = b.dims_of(begin), b.dims_of(size, -1)
    require(len(begins) == len(lengths) == x.rank, "'begin' and 'size' need an entry for each axis")
    starts, sizes = tuple(map(_from_front, begins, x.shape)), []
    for whole, start, length in zip(x.shape, starts, lengths):
        sizes.append(_from_front(length, whole - start + 1))
    return b.apply(ops.Slice(starts, tuple(sizes), (1,) * x.rank), x)


@reads("slice_update", since=18)
def slice_update(
    b: Builder,
    x: Value,
    update: Value,
    begin: Value,
    end: Value,
    stride: Ints | None = None,
    begin_mask: Bools | None = None,
    end_mask: Bools | None = None,
    squeeze_mask: Bools | None = None,
) -> Value:
    bounds = _bounds(b, x, begin, end, stride, begin_mask, end_mask, squeeze_mask)
    starts, sizes = [], []
    for whole, (start, stop, step, squeezed) in zip(x.shape, bounds):
        first, count = (_from_front(start or 0, whole), 1) if squeezed else dims.slice_bounds(whole, start, stop, step)
        starts.append(first)
        sizes.append(count)
    update = b.unsqueeze(update, *(axis for axis, item in enumerate(bounds) if item.squeezed))
    require(shapes_fit(update.shape, sizes) and update.dtype is x.dtype, f"the update does not fill {sizes}")
    partial = [axis for axis in range(x.rank) if x.shape[axis] not in (sizes[axis], update.shape[axis])]
    backwards = [axis for axis in range(x.rank) if axis not in partial and bounds[axis].step < 0]
    update = b.reverse(update, *backwards)
    if any(bounds[axis].step != 1 for axis in partial):
        return _replace(b, x, update, [(axis, starts[axis], bounds[axis].step) for axis in partial])
    places = (_first_place(b, starts[axis], begin, axis, x.shape[axis]) for axis in partial)
    return b.apply(ops.SliceUpdate(tuple(partial)), x, update, *places)


def _first_place(b: Builder, start: Dim, begin: Value, axis: int, whole: Dim) -> Value:
    """Finds where a slice starts. A computed start stays data, so that no size depends on it."""
    if isinstance(start, int):
        return b.scalar(start, INT32)
    given = b.cast(b.reshape(b.slice(begin, 0, axis, 1), ()), INT32)
    return b.select(b.less(given, 0), b.maximum(b.add(given, whole), 0), given)


def _replace(b: Builder, x: Value, update: Value, runs: Sequence[tuple[int, Dim, int]]) -> Value:
    """`runs` has (axis, start, step) for each axis along which the update is the shorter."""
    if not runs:
        return update
    (axis, start, step), size = runs[0], update.shape[runs[0][0]]
    # Scattering keeps the result's shape fixed where the place is known only at run time.
    places = b.add(b.mul(b.iota(size), step), start)
    inside = _replace(b, b.gather(x, places, axis), update, runs[1:]) if runs[1:] else update
    return scatter_slices(b, x, places, inside, axis, ops.ScatterND())


@reads("split")
def split(
    b: Builder, context: Context, x: Value, axis: int, num_splits: int | None = None, split_sizes: Value | None = None
) -> Values:
    axis, count = wrap_axis(axis, x.rank), len(context.operation.outputs)
    require(count and num_splits in (None, count), f"it declares {count} results")
    require(num_splits or split_sizes is not None, "'num_splits' or 'split_sizes' must be given")
    sizes: Shape = (x.shape[axis] // count,) * count if split_sizes is None else b.dims_of(split_sizes, 0)
    fills = len(sizes) == count and dims.is_equal(sum(sizes), x.shape[axis]) is not False
    require(fills, f"{count} parts of these sizes do not fill an axis of {x.shape[axis]}")
    return b.split(x, axis, sizes)


@reads("sliding_windows")
def sliding_windows(b: Builder, x: Value, axis: int, size: int, stride: int = 1) -> Value:
    axis = wrap_axis(axis, x.rank)
    require(min(size, stride) > 0 and not dims.is_less(x.shape[axis], size), "the window does not suit the axis")
    starts = b.mul(b.iota((x.shape[axis] - size) // stride + 1, rank=2), stride)
    return b.gather(x, b.add(starts, b.iota(size, axis=1, rank=2)), axis)
