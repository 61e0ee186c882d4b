"""Spells every gather as a Gather along one axis, with no batch axes and no negative indices."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.build.emitter import Operand
from irbridge.ir import dims
from irbridge.ir.dims import Shape
from irbridge.ir.graph import Value
from irbridge.ir.types import replaced
from irbridge.lowering.decompositions.precision import widen_integer
from irbridge.lowering.decompositions.registry import decomposes


def plain_indices(b: Builder, indices: Value, size: Operand, wraps: bool) -> Value:
    """Returns the indices counted from the start, in a type that holds flat offsets."""
    indices = widen_integer(b, indices)
    return (
        b.select(b.less(indices, 0), b.add(indices, size), indices) if wraps and indices.dtype.kind == "i" else indices
    )


def flat_indices(b: Builder, indices: Value, sizes: Shape, wraps: bool) -> Value:
    """Turns coordinates along the last axis into row-major offsets among `sizes`."""
    dtype = widen_integer(b, indices).dtype
    strides = [dims.product(sizes[axis + 1 :]) for axis in range(len(sizes))]
    coordinates = plain_indices(b, indices, b.dims(sizes, dtype), wraps)
    return b.sum(b.mul(coordinates, b.dims(strides, dtype)), [-1], keep=False)


@decomposes(ops.Gather)
def gather(b: Builder, op: ops.Gather, data: Value, indices: Value) -> Value | None:
    size = data.shape[op.axis]
    if op.wraps:
        return b.apply(op.replace(wraps=False), data, plain_indices(b, indices, size, True))
    if not op.batch_dims:
        return None
    batch, between = dims.product(data.shape[: op.batch_dims]), dims.product(data.shape[op.batch_dims : op.axis])
    picks = b.reshape(widen_integer(b, indices), (batch, 1, dims.product(indices.shape[op.batch_dims :])))
    starts = b.reshape(b.mul(b.iota(batch * between, picks.dtype), size), (batch, between, 1))
    picked = b.gather(b.flatten(data, op.axis + 1), b.add(starts, picks), 0)
    return b.reshape(picked, op.infer(data.type, indices.type).shape)


def covered_part(b: Builder, data: Value, indices: Value, axis: int) -> Value:
    """On all axes but one, element indices may be shorter than the data."""
    return b.apply(ops.Slice((0,) * data.rank, replaced(indices.shape, axis, data.shape[axis]), (1,) * data.rank), data)


@decomposes(ops.GatherElements)
def gather_elements(b: Builder, op: ops.GatherElements, data: Value, indices: Value) -> Value:
    rows, picks = (b.move_axis(x, op.axis, -1) for x in (covered_part(b, data, indices, op.axis), indices))
    picked = b.apply(ops.Gather(1, 1, op.wraps), b.flatten(rows, -1), b.flatten(picks, -1))
    return b.move_axis(b.reshape(picked, picks.shape), -1, op.axis)


@decomposes(ops.GatherND)
def gather_by_coordinates(b: Builder, op: ops.GatherND, data: Value, indices: Value) -> Value:
    first, end = op.batch_dims, op.batch_dims + dims.fixed(indices.shape[-1])
    merged = b.reshape(data, (*data.shape[:first], dims.product(data.shape[first:end]), *data.shape[end:]))
    return b.apply(ops.Gather(first, first), merged, flat_indices(b, indices, data.shape[first:end], op.wraps))
