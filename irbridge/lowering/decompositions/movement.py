"""Builds rearrangements from unit-step slices, concatenations, tiles and gathers."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import dims
from irbridge.ir.dims import Dim
from irbridge.ir.dtypes import INT32
from irbridge.ir.graph import Value
from irbridge.ir.types import replaced
from irbridge.lowering.decompositions.registry import decomposes


def spaced_out(b: Builder, x: Value, axis: int, step: int) -> Value:
    """Inserts step - 1 zeros after each element along the axis."""
    if step == 1:
        return x
    size = x.shape[axis]
    padded = b.pad(b.with_axis_apart(x, axis, size, 1), {2: (0, step - 1)})
    return b.reshape(padded, replaced(x.shape, axis, size * step))


def repeated(b: Builder, x: Value, axis: int, count: Dim) -> Value:
    """Repeats each element `count` times in a row along the axis."""
    if count == 1:
        return x
    size = x.shape[axis]
    apart = b.with_axis_apart(x, axis, size, 1)
    return b.reshape(b.broadcast(apart, replaced(apart.shape, 2, count)), replaced(x.shape, axis, size * count))


@decomposes(ops.Identity)
def identity(b: Builder, op: ops.Identity, x: Value) -> Value:
    return x


def _every_nth(b: Builder, x: Value, axis: int, start: Dim, size: Dim, step: int) -> Value:
    """Takes one column of rows of `step` elements. The rows begin as far before `start` as they must to stay inside."""
    beyond = dims.maximum(start + size * step - x.shape[axis], 0)
    column = dims.minimum(beyond, start)
    rows = b.slice(b.pad(x, {axis: (0, beyond - column)}), axis, start - column, size * step)
    return b.reshape(b.slice(b.with_axis_apart(rows, axis, size, step), 2, column, 1), replaced(x.shape, axis, size))


@decomposes(ops.Slice)
def strided_slice(b: Builder, op: ops.Slice, x: Value) -> Value | None:
    if all(step == 1 for step in op.steps):
        return None
    strided = [axis for axis, step in enumerate(op.steps) if step > 1 and op.sizes[axis] != 1]
    starts = tuple(0 if axis in strided else start for axis, start in enumerate(op.starts))
    sizes = tuple(x.shape[axis] if axis in strided else size for axis, size in enumerate(op.sizes))
    x = b.apply(ops.Slice(starts, sizes, (1,) * x.rank), x)
    for axis in strided:
        x = _every_nth(b, x, axis, op.starts[axis], op.sizes[axis], op.steps[axis])
    return x


def _borders(b: Builder, op: ops.Pad, x: Value, axis: int) -> list[Value] | None:
    """Returns the padding before and after the input, unless that takes more than one pass over it."""
    size, (before, after) = x.shape[axis], op.pads[axis]
    shapes = [replaced(x.shape, axis, amount) for amount in (before, after)]
    if op.mode == "constant":
        return [b.full(shape, op.value, x.dtype) for shape in shapes]
    if op.mode == "edge":
        return [b.broadcast(b.slice(x, axis, edge, 1), shape) for edge, shape in zip((0, size - 1), shapes)]
    if not dims.is_less(dims.maximum(before, after), size):
        return None
    if op.mode == "wrap":
        return [b.slice(x, axis, size - before, before), b.slice(x, axis, 0, after)]
    return [
        b.reverse(b.slice(x, axis, start, count), axis) for start, count in ((1, before), (size - 1 - after, after))
    ]


@decomposes(ops.Pad)
def pad(b: Builder, op: ops.Pad, x: Value) -> Value:
    for axis, (before, after) in enumerate(op.pads):
        if (before, after) == (0, 0):
            continue
        if borders := _borders(b, op, x, axis):
            x = b.concat([borders[0], x, borders[1]], axis)
            continue
        size = x.shape[axis]
        period = size if op.mode == "wrap" else dims.maximum(2 * size - 2, 1)
        places = b.mod(b.sub(b.iota(before + size + after), before), period)
        x = b.gather(x, places if op.mode == "wrap" else b.minimum(places, b.sub(period, places)), axis)
    return x


@decomposes(ops.Broadcast)
def broadcast(b: Builder, op: ops.Broadcast, x: Value) -> Value:
    """A symbolic size that differs from the result's is either equal to it or 1."""
    repeats = (1 if have == want else want // dims.maximum(have, 1) for have, want in zip(x.shape, op.shape))
    return b.reshape(b.apply(ops.Tile(tuple(repeats)), x), op.shape)


@decomposes(ops.Tile)
def tile(b: Builder, op: ops.Tile, x: Value) -> Value | None:
    if op.symbols():  # The indices would need a run-time Iota, which is made from a Tile.
        return None
    for axis, count in enumerate(op.repeats):
        if count != 1:
            x = b.gather(x, b.mod(b.iota(x.shape[axis] * count), x.shape[axis]), axis)
    return x


@decomposes(ops.Reverse)
def reverse(b: Builder, op: ops.Reverse, x: Value) -> Value:
    return b.gather(x, b.sub(x.shape[op.axis] - 1, b.iota(x.shape[op.axis])), op.axis)


@decomposes(ops.DepthToSpace, ops.SpaceToDepth)
def block_shuffle(b: Builder, op: ops.BlockShuffle, x: Value) -> Value:
    split, perm, shape = op.steps(x.shape)
    return b.reshape(b.transpose(b.reshape(x, split), perm), shape)


@decomposes(ops.Iota)
def iota(b: Builder, op: ops.Iota) -> Value | None:
    """A fixed size is left to become a constant."""
    if isinstance(op.size, int):
        return None
    if op.dtype is not INT32:
        return b.cast(b.iota(op.size), op.dtype)
    return b.sub(b.apply(ops.CumSum(0), b.full((op.size,), 1, INT32)), 1)
