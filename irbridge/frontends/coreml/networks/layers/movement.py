"""Reads the layers that rearrange whole blobs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import Remedy, UnsupportedError
from irbridge.frontends.coreml.networks.blobs import (
    as_images,
    floats,
    integers,
    of_one_type,
)
from irbridge.frontends.coreml.networks.layers.windows import borders
from irbridge.frontends.coreml.networks.registry import Parameters, member, reads
from irbridge.frontends.coreml.operators import shapes as mil
from irbridge.ir import Dim, Value, dims
from irbridge.ir.types import require, wrap_axis

_PADDINGS = {"constant": "constant", "reflection": "reflect", "replication": "edge"}


@reads("copy", any_type=True)
def copy(b: Builder, x: Value) -> Value:
    return x


def _with_sequence(b: Builder, x: Value) -> Value:
    require(x.rank <= 5, "the input must have rank 5")
    return b.with_rank(x, 5)


@reads("flatten", any_type=True)
def flatten(b: Builder, x: Value, *, p: Parameters) -> Value:
    x = b.move_axis(x, -3, -1 if member(p, "mode") == "CHANNEL_LAST" else -3)
    return b.reshape(x, (*x.shape[:-3], dims.product(x.shape[-3:]), 1, 1))


@reads("reshape", any_type=True)
def reshape_image(b: Builder, x: Value, *, p: Parameters) -> Value:
    require(len(p.targetShape) in (3, 4), "its target shape must have 3 or 4 sizes")
    x, (*sequence, channels, height, width) = _with_sequence(b, x), p.targetShape
    front = (*(sequence or x.shape[:1]), x.shape[1])
    if sequence and x.shape[1] != 1:
        raise UnsupportedError("Core ML does not document a new sequence length for a batch")
    if member(p, "mode") == "CHANNEL_FIRST":
        return b.reshape(x, (*front, channels, height, width))
    return b.move_axis(b.reshape(b.move_axis(x, 2, 4), (*front, height, width, channels)), 4, 2)


@reads("permute", any_type=True)
def permute(b: Builder, x: Value, *, p: Parameters) -> Value:
    """The permutation counts the axes without the batch."""
    order = list(p.axis or range(4))
    require(sorted(order) == [0, 1, 2, 3], "its axes must be 0 to 3 in any order")
    if x.rank == 4 and order[0] == 0:
        return b.transpose(x, order)
    first, *rest = (axis + bool(axis) for axis in order)
    return b.transpose(_with_sequence(b, x), (first, 1, *rest))


@reads("concat", any_type=True)
def concat_images(b: Builder, first: Value, *rest: Value, p: Parameters) -> Value:
    parts = of_one_type(b, [first, *rest])
    rank = max(5 * p.sequenceConcat, *(x.rank for x in parts))
    return b.concat([b.with_rank(x, rank) for x in parts], -5 if p.sequenceConcat else -3)


@reads("concatND", any_type=True)
def concat(b: Builder, *parts: Value, p: Parameters) -> Value:
    return mil.concat(b, of_one_type(b, parts), p.axis, p.interleave)


@reads("stack", any_type=True)
def stack(b: Builder, *parts: Value, p: Parameters) -> Value:
    return b.stack(of_one_type(b, parts), p.axis)


@reads("split", "splitND", any_type=True)
def split(b: Builder, x: Value, *, p: Parameters) -> Sequence[Value]:
    axis, count = wrap_axis(-3 if p.kind == "split" else p.axis, x.rank), max(p.output_count, 1)
    sizes: Sequence[Dim] = (p.kind == "splitND" and p.splitSizes[:]) or [x.shape[axis] // count] * count
    fills = len(sizes) == count and dims.is_equal(sum(sizes), x.shape[axis]) is not False
    require(fills, f"{count} parts of these sizes do not fill an axis of {x.shape[axis]}")
    return b.split(x, axis, sizes)


@reads("sequenceRepeat", any_type=True)
def repeat_sequence(b: Builder, x: Value, *, p: Parameters) -> Value:
    return b.apply(ops.Tile((p.nRepetitions or 1, 1, 1, 1, 1)), _with_sequence(b, x))


@reads("tile", any_type=True)
def tile(b: Builder, x: Value, given: Value | None = None, *, p: Parameters) -> Value:
    counts = b.dims_of(integers(b, given), 0) if given else tuple(p.reps)
    require(all(dims.is_less(dims.LARGEST_SIZE, count) is not True for count in counts), "a count is too large")
    return mil.tile(b, x, b.dims((1,) * (x.rank - len(counts)) + counts))


@reads("reorganizeData", any_type=True)
def reorganize(b: Builder, x: Value, *, p: Parameters) -> Value:
    by_mode = {
        "SPACE_TO_DEPTH": mil.space_to_depth,
        "DEPTH_TO_SPACE": mil.depth_to_space,
        "PIXEL_SHUFFLE": mil.pixel_shuffle,
    }
    function: Any = by_mode[member(p, "mode")]
    return as_images(b, x, lambda images: function(b, images, p.blockSize))


@reads("padding")
def pad_image(b: Builder, x: Value, *, p: Parameters) -> Value:
    require(p.WhichOneof("PaddingType"), "it names no kind of padding")
    top, bottom, left, right = borders(p.paddingAmounts)
    return b.pad(x, {-2: (top, bottom), -1: (left, right)}, _PADDINGS[p.WhichOneof("PaddingType")], p.constant.value)


@reads("constantPad", any_type=True)
def pad(b: Builder, x: Value, given: Value | None = None, *, p: Parameters) -> Value:
    amounts = b.dims_of(integers(b, given), 0) if given else tuple(p.padAmounts)
    require(len(amounts) == 2 * x.rank, "it needs two amounts for each axis")
    if p.padToGivenOutputSizeMode:
        amounts = tuple(dims.maximum(size - x.shape[place // 2], 0) for place, size in enumerate(amounts))
    return b.pad(floats(b, x), dict(enumerate(zip(amounts[0::2], amounts[1::2]))), value=p.value)


@reads("crop", any_type=True)
def crop(b: Builder, x: Value, like: Value | None = None, *, p: Parameters) -> Value:
    if like is None:
        amounts = borders(p.cropAmounts)
        return mil.crop(b, x, amounts[:2], amounts[2:])
    require(len(p.offset) == 2 <= like.rank, "it needs two offsets, and an image to take the size from")
    return b.slice(b.slice(x, -2, p.offset[0], like.shape[-2]), -1, p.offset[1], like.shape[-1])


@reads("transpose", any_type=True)
def transpose(b: Builder, x: Value, *, p: Parameters) -> Value:
    return mil.transpose(b, x, p.axes)


@reads("reverse", any_type=True)
def reverse(b: Builder, x: Value, *, p: Parameters) -> Value:
    require(len(p.reverseDim) == x.rank, "it needs a flag for each axis")
    return b.reverse(x, *(axis for axis, flipped in enumerate(p.reverseDim) if flipped))


@reads("squeeze", any_type=True)
def squeeze(b: Builder, x: Value, *, p: Parameters) -> Value:
    """A listed axis whose size is not 1 stays."""
    if p.squeezeAll:
        return b.squeeze(x, *(axis for axis, size in enumerate(x.shape) if _is_one(size)))
    return b.squeeze(x, *(axis for axis in p.axes if dims.is_equal(x.shape[wrap_axis(axis, x.rank)], 1) is not False))


def _is_one(size: Dim) -> bool:
    if (answer := dims.is_equal(size, 1)) is None:
        raise UnsupportedError(f"the rank of its result depends on the size {size}; pass {Remedy('shapes')}")
    return answer


@reads("expandDims", any_type=True)
def expand_dims(b: Builder, x: Value, *, p: Parameters) -> Value:
    return b.unsqueeze(x, *p.axes)


@reads("flattenTo2D", any_type=True)
def flatten_to_matrix(b: Builder, x: Value, *, p: Parameters) -> Value:
    return b.flatten(x, p.axis)


@reads("reshapeStatic", "rankPreservingReshape", any_type=True)
def reshape_static(b: Builder, x: Value, *, p: Parameters) -> Value:
    if p.kind == "reshapeStatic":
        return b.reshape(x, p.targetShape)
    require(len(p.targetShape) == x.rank, "its target shape must have the input's rank")
    return b.reshape(x, [new or old for new, old in zip(p.targetShape, x.shape)])


@reads("reshapeLike", any_type=True)
def reshape_like(b: Builder, x: Value, like: Value) -> Value:
    return b.reshape(x, like.shape)


@reads("reshapeDynamic", any_type=True)
def reshape_dynamic(b: Builder, x: Value, shape: Value) -> Value:
    return mil.reshape(b, x, integers(b, shape))
