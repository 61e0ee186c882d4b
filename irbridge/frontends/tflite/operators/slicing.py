"""Reads slices, and the update of one."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.build.differences import known_differences
from irbridge.frontends.operands import fixed_integers, sizes_of
from irbridge.frontends.tflite.call import Call
from irbridge.frontends.tflite.registry import reads
from irbridge.ir import Dim, Value, dims
from irbridge.ir.types import require


@reads("SLICE", keeps_scale=True)
def slice_by_sizes(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    """A size of -1 reaches to the end."""
    starts, given = sizes_of(b, begin, "the begin", 0), sizes_of(b, size, "the size", -1)
    require(len(starts) == len(given) == x.rank, "it needs a begin and a size for each axis")
    sizes = (n - dims.minimum(n, 0) * (whole - start + 1) for whole, start, n in zip(x.shape, starts, given))
    return b.apply(ops.Slice(starts, tuple(sizes), (1,) * x.rank), x)


@reads("STRIDED_SLICE", keeps_scale=True)
def strided_slice(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
    offset: bool,
) -> Value:
    """Indexes as NumPy does. Bit i of each mask concerns entry i of the three vectors.

    With `offset`, an end is a distance from its begin, so the result's size is fixed even where the begin is not.
    """
    steps = fixed_integers(b, strides, "the strides")
    require(begin.shape == end.shape == (len(steps),), "its begin, end and strides differ in length")
    entries = range(len(steps))
    ellipses = [at for at in entries if ellipsis_mask >> at & 1]
    inserted = [at for at in entries if new_axis_mask >> at & 1 and at not in ellipses]
    skipped = x.rank - len(steps) + len(inserted) + len(ellipses)
    require(len(ellipses) <= 1 and skipped >= 0, "it has more entries than the input has axes")

    starts, stops = b.dims_of(begin), b.dims_of(end)
    bounds: dict[int, tuple[Dim | None, Dim | None, int]] = {}
    kept: list[int | None] = []  # Holds the input's axis for each of the result, or None for a new one.
    axis = 0
    for at in entries:
        if at in ellipses or at in inserted:
            kept += [None] if at in inserted else range(axis, axis + skipped)
            axis += skipped * (at in ellipses)
            continue
        start = None if begin_mask >> at & 1 else starts[at]
        if shrink_axis_mask >> at & 1:
            x = _element(b, x, axis, 0 if start is None else start)
        elif offset:
            x = _span(b, x, axis, start, stops[at], steps[at])
            kept.append(axis)
        else:
            bounds[axis] = start, None if end_mask >> at & 1 else stops[at], steps[at]
            kept.append(axis)
        axis += 1
    y = b.python_slice(x, bounds)
    return b.reshape(y, [1 if axis is None else y.shape[axis] for axis in (*kept, *range(axis, x.rank))])


def _element(b: Builder, x: Value, axis: int, index: Dim) -> Value:
    """Takes one element along an axis, which keeps size 1 even where the index is known only at run time."""
    return _span(b, x, axis, index, 1, 1)


def _span(b: Builder, x: Value, axis: int, start: Dim | None, length: Dim, step: int) -> Value:
    """Takes every `step`th of `length` elements. Both are negative to go backwards. A negative start wraps."""
    require(step != 0, "a stride is 0")
    if step < 0:
        return _span(b, b.reverse(x, axis), axis, None if start is None else -1 - start, -length, -step)
    first = 0 if start is None else start - dims.maximum(dims.minimum(start, 0), -1) * x.shape[axis]
    return b.slice(x, axis, first, dims.maximum(dims.ceildiv(length, step), 0), step)


@reads("DYNAMIC_UPDATE_SLICE", keeps_scale=True)
def update_slice(b: Builder, x: Value, update: Value, starts: Value) -> Value:
    """The box is moved back until it lies within the input."""
    require(starts.shape == (x.rank,) and update.rank == x.rank, "it needs an update and a start for each axis")
    axes = tuple(axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis])
    given = [b.reshape(b.slice(starts, 0, axis, 1), ()) for axis in axes]
    inside = [b.minimum(b.maximum(start, 0), x.shape[axis] - update.shape[axis]) for axis, start in zip(axes, given)]
    return b.apply(ops.SliceUpdate(axes), x, update, *inside) if axes else update


def replaced_item(call: Call, item: Value) -> Value | None:
    """Recognises the concatenation of `x[:i]`, an item and `x[i + 1:]` as an update of x, which has a fixed size.

    That is how TensorFlow's converter collects the results of a loop, as for a GRU.
    """
    b, reader, declared = call.b, call.reader, call.output_records[0]
    head, tail = (reader.producers.get(tensor) for tensor in call.operator.inputs[::2])
    if not (head and tail and head.code == tail.code == "SLICE" and head.inputs[0] == tail.inputs[0]):
        return None
    x, head_begin, head_size, _, tail_begin, tail_size = map(reader.value, (*head.inputs[:3], *tail.inputs[:3]))
    has_fixed_length = (declared.shape_signature or declared.shape)[:1] == x.shape[:1]
    if not (x.rank and has_fixed_length and x.dtype is item.dtype and item.shape[1:] == x.shape[1:]):
        return None
    if (
        (head_begin.scalar(), tail_size.scalar()) != (0, -1)
        or head_size.const
        or head_size.dtype is not tail_begin.dtype
    ):
        return None
    zeros, others = b.full((x.rank,), 0, head_size.dtype), x.rank - 1
    spans_other_axes = known_differences(head_size, zeros)[1:] == [-1] * others
    if not spans_other_axes or known_differences(tail_begin, head_size) != [item.shape[0], *[1] * others]:
        return None
    return b.apply(ops.SliceUpdate((0,)), x, item, b.reshape(b.slice(head_size, 0, 0, 1), ()))
