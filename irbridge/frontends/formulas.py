"""Builds the operators that several formats have and the IR lacks, from the ops that it has."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Dim, Value, dims
from irbridge.ir.dtypes import BOOL, INT32
from irbridge.ir.types import require


def same_padding(size: Dim, span: int, stride: int) -> Dim:
    """Returns the total padding of an axis that gives one window for each `stride` elements, rounded up."""
    return dims.maximum((dims.ceildiv(size, stride) - 1) * stride + span - size, 0)


def padded_with(b: Builder, x: Value, pads: Mapping[int, tuple[Dim, Dim]], filler: Value) -> Value:
    """Pads with a scalar that may be computed at run time."""
    require(filler.dtype is x.dtype, "the constant has another type than the input")
    if (number := filler.scalar()) is not None:
        return b.pad(x, pads, "constant", number)
    extent = [size if pads.get(axis, (0, 0)) != (0, 0) else 1 for axis, size in enumerate(x.shape)]
    return b.select(b.pad(b.full(extent, True, BOOL), pads), b.pad(x, pads), filler)


def running_sum(b: Builder, x: Value, axis: int, *, exclusive: bool, reverse: bool) -> Value:
    x = b.reverse(x, *[axis] * reverse)
    if exclusive:
        x = b.slice(b.pad(x, {axis: (1, 0)}), axis, 0, x.shape[axis])
    return b.reverse(b.apply(ops.CumSum(axis), x), *[axis] * reverse)


def reversed_sequences(b: Builder, x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    """Reverses the start of each sequence, as far as its length."""
    ends, places = b.unsqueeze(b.cast(lengths, INT32), 1), b.iota(x.shape[time_axis])
    sources = b.select(b.less(places, ends), b.sub(b.sub(ends, 1), places), places)
    along = time_axis + (time_axis < batch_axis)
    return b.move_axis(b.apply(ops.Gather(along, 1), b.move_axis(x, batch_axis, 0), sources), 0, batch_axis)


def axes_from_data(shape: Value, sizes: Sequence[Dim]) -> list[int]:
    """Lists the axes of a new shape whose sizes come from data, and so may turn out to be -1."""
    axes = [axis for axis, size in enumerate(sizes) if dims.symbol_name(size) and dims.bounds(size)[0] < 0]
    return [] if shape.made_by(ops.Dims) else axes


def resolved_at_run_time(
    b: Builder, x: Value, sizes: Sequence[Dim], axes: Sequence[int], *, zero_copies: bool
) -> list[Dim]:
    """Resolves a new shape in the graph itself, since only the run can tell whether these axes have 0 or -1."""
    given = b.dims(sizes)
    if zero_copies:
        given = b.select(b.equal(given, 0), b.dims((*x.shape, *[0] * len(sizes))[: len(sizes)]), given)
    if -1 not in sizes:
        rest = b.div(b.dims([x.size]), b.maximum(b.reduce(ops.ReduceProd, b.abs(given), [0]), 1))
        given = b.select(b.less(given, 0), rest, given)
    return [b.dims_of(b.slice(given, 0, axis, 1), 0)[0] if axis in axes else size for axis, size in enumerate(sizes)]


def counted_range(b: Builder, start: Value, limit: Value, delta: Value) -> Value:
    """Counts from `start` in steps of `delta`, up to but without `limit`. All three are scalars."""
    require(start.dtype is limit.dtype is delta.dtype and delta.scalar() != 0, "it needs one type, and a step")
    steps = b.iota(dims.maximum(_range_length(b, start, limit, delta), 0), start.dtype)
    return b.add(b.mul(steps, delta), start)


def _range_length(b: Builder, start: Value, limit: Value, delta: Value) -> Dim:
    first, last, step = (_whole_number(b, operand) for operand in (start, limit, delta))
    if first is not None and last is not None and step is not None:
        return -((first - last) // step)
    numbers = [number for operand in (start, limit, delta) if (number := operand.scalar()) is not None]
    if len(numbers) == 3:
        require(all(map(math.isfinite, numbers)), "its operands must be finite")
        return math.ceil((numbers[1] - numbers[0]) / numbers[2])
    if start.dtype.is_float:
        length = b.cast(b.ceil(b.div(b.sub(limit, start), delta)), INT32)
    else:
        length = b.neg(b.floordiv(b.sub(start, limit), delta))
    return b.dims_of(b.maximum(length, 0), 0)[0]


def _whole_number(b: Builder, scalar: Value) -> Dim | None:
    """Returns the scalar as a dimension if it is one, also where a size was cast to a float."""
    if scalar.dtype.is_integer:
        known = b.known_dims(scalar)
        return known[0] if known else None
    if scalar.made_by(ops.Cast) and scalar.operands[0].made_by(ops.Dims) and scalar.dtype.bits >= 32:
        return _whole_number(b, scalar.operands[0])
    number = scalar.scalar()
    return int(number) if number is not None and float(number).is_integer() else None


def mean(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """Averages along the axes. The mean of integers is truncated, and that of none is 0."""
    if x.dtype.is_float:
        return b.mean(x, axes)
    return b.div(b.sum(x, axes), dims.maximum(dims.product(x.shape[axis] for axis in axes), 1))


def sum_of_squares(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    return b.sum(b.mul(x, x), axes)
