"""Reads the operations that rearrange whole tensors."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.coreml.registry import Bools, Context, Ints, Values, reads
from irbridge.frontends.rules import choice
from irbridge.ir import Dim, Shape, Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.ir.types import replaced, require, wrap_axis


@reads("shape")
def shape_of(b: Builder, x: Value) -> Value:
    return b.dims(x.shape)


@reads("reshape")
def reshape(b: Builder, x: Value, shape: Value) -> Value:
    """A 0 copies the size at the same place, counted from the end, or is 1 where the input has none."""
    sizes = b.dims_of(shape)
    copied = ((1,) * len(sizes) + x.shape)[x.rank :]
    open_sign = [b.known_dims(shape) is None and dims.is_less(size, 0) is None for size in sizes]
    sizes = tuple(old if size == 0 else size for size, old in zip(sizes, copied))
    if any(open_sign):
        found = _resolved_at_run_time(b, x, b.cast(b.reshape(shape, (len(sizes),)), INT32), copied)
        sizes = tuple(new if is_open else size for size, new, is_open in zip(sizes, found, open_sign))
    return b.reshape(x, sizes)


def _resolved_at_run_time(b: Builder, x: Value, shape: Value, copied: Shape) -> Shape:
    """Sizes that come from data may turn out to be 0 or -1."""
    shape = b.select(b.equal(shape, 0), b.dims(copied), shape)
    others = b.reduce(ops.ReduceProd, b.abs(shape), [0])
    return b.dims_of(b.select(b.greater(0, shape), b.div(b.dims([x.size]), b.maximum(others, 1)), shape), 0)


@reads("reshape_like", since=16)
def reshape_like(b: Builder, x: Value, ref_tensors: Values, begins: Ints, ends: Ints, end_masks: Bools) -> Value:
    require(len(ref_tensors) == len(begins) == len(ends) == len(end_masks), "each tensor needs a begin and an end")
    parts = zip(ref_tensors, begins, ends, end_masks)
    return b.reshape(x, [size for ref, begin, end, mask in parts for size in ref.shape[begin : None if mask else end]])


@reads("flatten2d")
def flatten2d(b: Builder, x: Value, axis: int = 1) -> Value:
    return b.flatten(x, axis)


@reads("expand_dims")
def expand_dims(b: Builder, x: Value, axes: Ints) -> Value:
    return b.unsqueeze(x, *axes)


@reads("squeeze")
def squeeze(b: Builder, context: Context, x: Value, axes: Ints | None = None) -> Value:
    """A listed axis whose size is not 1 stays. For a flexible size, the declared rank says whether it does."""
    listed = range(x.rank) if axes is None else sorted({wrap_axis(axis, x.rank) for axis in axes})
    certain = [axis for axis in listed if x.shape[axis] == 1]
    possible = [axis for axis in listed if dims.is_equal(x.shape[axis], 1) is not False]
    rank = context.operation.outputs[0].type.tensorType.rank if context.operation.outputs else x.rank
    if rank == x.rank or (rank < 0 and not certain):
        return x
    return b.squeeze(x, *(certain if rank == x.rank - len(certain) else possible))


@reads("transpose")
def transpose(b: Builder, x: Value, perm: Ints) -> Value:
    return b.transpose(x, [wrap_axis(axis, x.rank) for axis in perm])


@reads("reverse")
def reverse(b: Builder, x: Value, axes: Ints | None = None) -> Value:
    return b.reverse(x, *(range(x.rank) if axes is None else axes))


@reads("concat")
def concat(b: Builder, values: Values, axis: int, interleave: bool = False) -> Value:
    require(values, "nothing to concatenate")
    parts = [b.with_rank(x, max(x.rank, 1)) for x in values]
    if not interleave:
        return b.concat(parts, axis)
    axis, shape = wrap_axis(axis, parts[0].rank), parts[0].shape
    return b.reshape(b.stack(parts, axis + 1), replaced(shape, axis, shape[axis] * len(parts)))


@reads("stack")
def stack(b: Builder, values: Values, axis: int) -> Value:
    return b.stack(values, axis)


@reads("tile")
def tile(b: Builder, x: Value, reps: Value) -> Value:
    counts = b.dims_of(reps, 0)
    require(len(counts) == x.rank, "'reps' needs a count for each axis")
    if any(dims.is_less(count, 1) for count in counts):  # Older coremltools made such counts of PyTorch's `expand`.
        raise UnsupportedError("a count is below 1, which has no meaning in Core ML; export the model again")
    if all(size == 1 or count == 1 for size, count in zip(x.shape, counts)):
        return b.broadcast(x, [size * count for size, count in zip(x.shape, counts)])
    return b.apply(ops.Tile(counts), x)


@reads("pad")
def pad(b: Builder, x: Value, pad: Value, mode: str = "constant", constant_val: float = 0.0) -> Value:
    amounts = b.dims_of(pad, 0)
    require(len(amounts) % 2 == 0 and len(amounts) <= 2 * x.rank, "'pad' needs two amounts for each padded axis")
    pads = dict(enumerate(zip(amounts[0::2], amounts[1::2]), x.rank - len(amounts) // 2))
    mode = choice("'mode'", mode, {"constant": "constant", "reflect": "reflect", "replicate": "edge"})
    if mode == "constant" and not x.dtype.is_float:
        require(x.dtype.range[0] <= constant_val <= x.dtype.range[1], f"'constant_val' is no value of {x.dtype}")
        constant_val = int(constant_val)
    return b.pad(x, pads, mode, constant_val if mode == "constant" else 0)


@reads("depth_to_space")
def depth_to_space(b: Builder, x: Value, block_size: int) -> Value:
    return b.apply(ops.DepthToSpace(block_size), x)


@reads("space_to_depth")
def space_to_depth(b: Builder, x: Value, block_size: int) -> Value:
    return b.apply(ops.SpaceToDepth(block_size), x)


@reads("pixel_shuffle")
def pixel_shuffle(b: Builder, x: Value, upscale_factor: int) -> Value:
    return b.apply(ops.DepthToSpace(upscale_factor, channel_major=True), x)


@reads("pixel_unshuffle", since=16)
def pixel_unshuffle(b: Builder, x: Value, downscale_factor: int) -> Value:
    n, c, h, w = _image_shape(x, (k := downscale_factor, k))
    blocks = b.transpose(b.reshape(x, (n, c, h // k, k, w // k, k)), (0, 1, 3, 5, 2, 4))
    return b.reshape(blocks, (n, c * k * k, h // k, w // k))


@reads("space_to_batch")
def space_to_batch(b: Builder, x: Value, block_shape: Ints, paddings: Ints) -> Value:
    x = b.pad(x, _margins(paddings))
    (n, c, h, w), (p, q) = _image_shape(x, block_shape), block_shape
    blocks = b.transpose(b.reshape(x, (n, c, h // p, p, w // q, q)), (3, 5, 0, 1, 2, 4))
    return b.reshape(blocks, (p * q * n, c, h // p, w // q))


@reads("batch_to_space")
def batch_to_space(b: Builder, x: Value, block_shape: Ints, crops: Ints) -> Value:
    (n, c, h, w), (p, q) = _image_shape(x, block_shape), block_shape
    blocks = b.transpose(b.reshape(x, (p, q, n // (p * q), c, h, w)), (2, 3, 4, 0, 5, 1))
    return _cropped(b, b.reshape(blocks, (n // (p * q), c, h * p, w * q)), crops)


@reads("crop")
def crop(b: Builder, x: Value, crop_height: Ints, crop_width: Ints) -> Value:
    require(len(crop_height) == len(crop_width), "each axis needs two amounts")
    return _cropped(b, x, (*crop_height, *crop_width))


def _image_shape(x: Value, block: Ints) -> Shape:
    require(x.rank == 4 and len(block) == 2 and min(block) > 0, "blocks need an input of rank 4 and two positive sizes")
    return x.shape


def _margins(amounts: Ints) -> dict[int, tuple[Dim, Dim]]:
    require(len(amounts) == 4 and min(amounts) >= 0, "each of the last two axes needs two amounts, none negative")
    return {-2: (amounts[0], amounts[1]), -1: (amounts[2], amounts[3])}


def _cropped(b: Builder, x: Value, amounts: Ints) -> Value:
    for axis, (before, after) in _margins(amounts).items():
        x = b.slice(x, axis, before, x.shape[wrap_axis(axis, x.rank)] - before - after)
    return x
