"""Reads the operators that rearrange elements by fixed rules."""

from __future__ import annotations

import math
from collections.abc import Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends import formulas
from irbridge.frontends.operands import as_scalar, distinct_axes, fixed_integers, sizes_of
from irbridge.frontends.tflite.call import Call
from irbridge.frontends.tflite.operators.slicing import replaced_item
from irbridge.frontends.tflite.registry import reads
from irbridge.ir import Dim, Value, dims
from irbridge.ir.types import dims_fit, replaced, require, wrap_axis
from irbridge.ops.windows import to_channels_first, to_channels_last


def one_axis(b: Builder, axis: Value, rank: int) -> int:
    return wrap_axis(fixed_integers(b, as_scalar(b, axis, "the axis"), "the axis")[0], rank)


@reads("RESHAPE", keeps_scale=True)
def reshape(b: Builder, x: Value, shape: Value | None = None, *, new_shape: Sequence[int], call: Call) -> Value:
    """The option counts unless the shape is a vector. In old files, an option of [0] stands for a scalar."""
    if shape is None or shape.rank != 1:
        return b.reshape(x, () if tuple(new_shape) == (0,) else new_shape)
    sizes = sizes_of(b, shape, "the shape", -1)
    if axes := formulas.axes_from_data(shape, sizes):
        return b.reshape(x, formulas.resolved_at_run_time(b, x, sizes, axes, zero_copies=False))
    return b.reshape(x, sizes)


@reads("SQUEEZE", keeps_scale=True)
def squeeze(b: Builder, x: Value, *, squeeze_dims: Sequence[int]) -> Value:
    if not squeeze_dims and (doubtful := [size for size in x.shape if dims.is_equal(size, 1) is None]):
        raise UnsupportedError(f"SQUEEZE names no axes, so its rank depends on a size; {dims.way_to_fix(doubtful)}")
    return b.squeeze(x, *(squeeze_dims or [axis for axis, size in enumerate(x.shape) if size == 1]))


@reads("EXPAND_DIMS", keeps_scale=True)
def expand_dims(b: Builder, x: Value, axis: Value) -> Value:
    return b.unsqueeze(x, one_axis(b, axis, x.rank + 1))


@reads("TRANSPOSE", keeps_scale=True)
def transpose(b: Builder, x: Value, perm: Value) -> Value:
    return b.transpose(x, distinct_axes(fixed_integers(b, perm, "the permutation"), x.rank))


@reads("CONCATENATION", keeps_scale="INT16")
def concatenate(b: Builder, first: Value, *rest: Value, axis: int, call: Call) -> Value:
    if axis == 0 and len(rest) == 2 and (updated := replaced_item(call, rest[0])):
        return updated
    return b.concat([b.with_rank(x, 1) for x in (first, *rest)], axis)


@reads("PACK", keeps_scale=True)
def pack(b: Builder, first: Value, *rest: Value, axis: int) -> Value:
    return b.stack([first, *rest], axis)


@reads("UNPACK", keeps_scale=True)
def unpack(b: Builder, x: Value, *, axis: int, call: Call) -> list[Value]:
    return [b.squeeze(part, axis) for part in _parts(b, x, wrap_axis(axis, x.rank), [1] * len(call.output_records))]


def _parts(b: Builder, x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    require(dims_fit(sum(sizes), x.shape[axis]), f"its parts do not add up to the {x.shape[axis]} of the axis")
    return b.split(x, axis, sizes)


@reads("SPLIT", keeps_scale=True)
def split(b: Builder, axis: Value, x: Value, *, call: Call) -> list[Value]:
    along, count = one_axis(b, axis, x.rank), len(call.output_records)
    return _parts(b, x, along, [x.shape[along] // count] * count)


@reads("SPLIT_V", keeps_scale=True)
def split_by_sizes(b: Builder, x: Value, sizes: Value, axis: Value, *, call: Call) -> list[Value]:
    """One size may be -1, for the rest."""
    require(sizes.size == len(call.output_records), "it needs one size for each output")
    along, given = one_axis(b, axis, x.rank), b.dims_of(sizes, 0)
    return _parts(b, x, along, [x.shape[along] - sum(given) - 1 if size == -1 else size for size in given])


@reads("REVERSE_V2", keeps_scale=True)
def reverse(b: Builder, x: Value, axes: Value) -> Value:
    return b.reverse(x, *distinct_axes(fixed_integers(b, axes, "the axes"), x.rank))


@reads("REVERSE_SEQUENCE", keeps_scale=True)
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
    time_axis, batch_axis = distinct_axes((seq_dim, batch_dim), x.rank)
    return formulas.reversed_sequences(b, x, lengths, batch_axis=batch_axis, time_axis=time_axis)


@reads("TILE", keeps_scale=True)
def tile(b: Builder, x: Value, repeats: Value) -> Value:
    return b.apply(ops.Tile(sizes_of(b, repeats, "the repeats", 0)), x)


@reads("BROADCAST_TO", keeps_scale=True)
def broadcast_to(b: Builder, x: Value, shape: Value) -> Value:
    return b.broadcast(x, sizes_of(b, shape, "the shape", 0))


def _pairs(b: Builder, amounts: Value, count: int, first_axis: int = 0) -> dict[int, tuple[Dim, Dim]]:
    require(amounts.shape == (count, 2), f"it needs two amounts for each of {count} axes, not {amounts.type}")
    flat = b.dims_of(amounts, 0)
    return dict(enumerate(zip(flat[::2], flat[1::2]), first_axis))


@reads("PAD", "PADV2", keeps_scale=True)
def pad(b: Builder, x: Value, amounts: Value, filler: Value | None = None) -> Value:
    filler = as_scalar(b, b.dense(filler) or filler, "the constant") if filler else b.scalar(0, x.dtype)
    return formulas.padded_with(b, x, _pairs(b, amounts, x.rank), filler)


@reads("MIRROR_PAD", keeps_scale=True)
def mirror_pad(b: Builder, x: Value, amounts: Value, *, mode: str) -> Value:
    pads = _pairs(b, amounts, x.rank)
    if mode == "REFLECT":
        return b.pad(x, pads, "reflect")
    if all(amount in (0, 1) for pair in pads.values() for amount in pair):
        return b.pad(x, pads, "edge")
    for axis, (before, after) in pads.items():
        ends = [(0, before), (x.shape[axis] - after, after)]
        head, tail = ([b.reverse(b.slice(x, axis, start, size), axis)] if size != 0 else [] for start, size in ends)
        x = b.concat([*head, x, *tail], axis)
    return x


@reads("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", keeps_scale=True)
def shuffle_blocks(b: Builder, x: Value, *, block_size: int, call: Call) -> Value:
    op = (ops.DepthToSpace if call.operator.code == "DEPTH_TO_SPACE" else ops.SpaceToDepth)(block_size)
    return b.transpose(b.apply(op, b.transpose(x, to_channels_first(4))), to_channels_last(4))


def _block_shape(b: Builder, x: Value, given: Value) -> tuple[int, ...]:
    blocks = fixed_integers(b, given, "the block shape")
    require(0 < len(blocks) < x.rank and min(blocks) > 0, "the block shape does not suit the input")
    return blocks


@reads("SPACE_TO_BATCH_ND", keeps_scale=True)
def space_to_batch(b: Builder, x: Value, block_shape: Value, amounts: Value) -> Value:
    """The new batch axis is ordered by the position in a block, and then by the old batch."""
    blocks = _block_shape(b, x, block_shape)
    count, x = len(blocks), b.pad(x, _pairs(b, amounts, len(blocks), 1))
    coarse, rest = [size // block for size, block in zip(x.shape[1:], blocks)], x.shape[count + 1 :]
    split = b.reshape(x, (x.shape[0], *(size for pair in zip(coarse, blocks) for size in pair), *rest))
    perm = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, split.rank))
    return b.reshape(b.transpose(split, perm), (x.shape[0] * math.prod(blocks), *coarse, *rest))


@reads("BATCH_TO_SPACE_ND", keeps_scale=True)
def batch_to_space(b: Builder, x: Value, block_shape: Value, crops: Value) -> Value:
    blocks = _block_shape(b, x, block_shape)
    count, batch = len(blocks), x.shape[0] // math.prod(blocks)
    split = b.reshape(x, (*blocks, batch, *x.shape[1:]))
    interleaved = (axis for at in range(count) for axis in (count + 1 + at, at))
    fine = [size * block for size, block in zip(x.shape[1:], blocks)]
    y = b.transpose(split, (count, *interleaved, *range(2 * count + 1, split.rank)))
    y = b.reshape(y, (batch, *fine, *x.shape[count + 1 :]))
    for axis, (before, after) in _pairs(b, crops, count, 1).items():
        y = b.slice(y, axis, before, y.shape[axis] - before - after)
    return y


@reads("DILATE", keeps_scale=True)
def dilate(b: Builder, x: Value, dilations: Value, filler: Value) -> Value:
    """Puts the filler between neighbouring elements."""
    steps, filler = fixed_integers(b, dilations, "the dilations"), as_scalar(b, filler, "the filler")
    require(len(steps) == x.rank and min(steps, default=1) > 0, "it needs a positive dilation for each axis")
    for axis, step in enumerate(steps):
        spread = formulas.padded_with(b, b.unsqueeze(x, axis + 1), {axis + 1: (0, step - 1)}, filler)
        size = x.shape[axis] * step
        x = b.slice(b.reshape(spread, replaced(x.shape, axis, size)), axis, 0, size - step + 1)
    return x
