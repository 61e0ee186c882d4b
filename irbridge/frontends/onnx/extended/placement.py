"""Operators that put elements in other places."""

from __future__ import annotations

import math

import numpy as np

from irbridge import limits, ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.operators.windows import explicit_window
from irbridge.frontends.onnx.registry import Ints, choice, reads
from irbridge.ir import dims
from irbridge.ir.dtypes import INT32
from irbridge.ir.graph import Value
from irbridge.ir.types import require, wrap_axis


@reads("CenterCropPad", since=18)
def centre_crop_or_pad(b: Builder, x: Value, shape: Value, *, axes: Ints | None = None) -> Value:
    sizes, chosen = b.dims_of(shape, 0), range(x.rank) if axes is None else axes
    require(len(sizes) == len(chosen), "the shape does not have a size for each axis")
    for axis, size in zip(chosen, sizes):
        whole = x.shape[wrap_axis(axis, x.rank)]
        missing = dims.maximum(size - whole, 0)
        padded = b.pad(x, {axis: (missing // 2, missing - missing // 2)})
        x = b.slice(padded, axis, dims.maximum(whole - size, 0) // 2, size)
    return x


@reads("ReverseSequence", since=10)
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    require({batch_axis, time_axis} == {0, 1} and x.rank > 1, "the batch and time axes must be the first two")
    ends, places = b.unsqueeze(b.cast(lengths, INT32), 1), b.iota(x.shape[time_axis])
    sources = b.select(b.less(places, ends), b.sub(b.sub(ends, 1), places), places)
    return b.move_axis(b.apply(ops.Gather(1, 1), b.move_axis(x, batch_axis, 0), sources), 0, batch_axis)


@reads("TensorScatter", since=24)
def write_to_cache(
    b: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    axis = wrap_axis(axis, cache.rank)
    require(axis > 0 and update.rank == cache.rank, "the update does not suit the cache")
    size = cache.shape[axis]
    places = b.iota(size, axis=1, rank=2)
    ahead = b.sub(places, b.unsqueeze(b.cast(starts, INT32), 1)) if starts else places
    ahead = b.mod(ahead, size) if choice("mode", mode, {"linear": False, "circular": True}) else ahead
    is_new = b.logical_and(b.greater_equal(ahead, 0), b.less(ahead, update.shape[axis]))
    sources = b.broadcast(b.select(is_new, b.add(ahead, size), places), (cache.shape[0], size))
    return b.apply(ops.Gather(axis, 1), b.concat([cache, update], axis), sources)


@reads("Col2Im", since=18)
def columns_to_image(
    b: Builder, x: Value, image: Value, block: Value, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Value:
    """A transposed convolution whose weight sends each channel to its own place in the block."""
    sizes, kernel = b.dims_of(image, 0), dims.fixed_shape(b.dims_of(block, 1))
    require(
        x.rank == 3 and len(sizes) == len(kernel) and min(kernel, default=0) > 0, "the block does not suit the image"
    )
    window, places = ops.ConvTranspose(*explicit_window(len(kernel), pads, strides, dilations)), math.prod(kernel)
    if not x.dtype.is_float or places * places > limits.MAX_TABLE_ELEMENTS:
        raise UnsupportedError(f"Col2Im of {x.dtype} in blocks of {list(kernel)} is not supported")
    batch, channels, counts = x.shape[0], x.shape[1] // places, window.window_counts(sizes, kernel)
    reached = zip(window.pads, window.spatial_sizes(counts, kernel), sizes)
    window = window.replace(pads=tuple((before, after + end - size) for (before, after), end, size in reached))
    weight = b.constant(np.eye(places, dtype=bool).reshape(places, 1, *kernel), x.dtype)
    y = b.apply(window, b.reshape(x, (batch * channels, places, *counts)), weight)
    return b.reshape(y, (batch, channels, *sizes))


@reads("MaxUnpool", since=9)
def max_unpool(
    b: Builder,
    x: Value,
    indices: Value,
    shape: Value | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """As in ONNX Runtime, the indices are offsets in the whole result, whether or not its shape is given."""
    require(len(kernel_shape) == x.rank - 2 > 0, "the kernel does not suit the input")
    window = ops.ConvTranspose(*explicit_window(x.rank - 2, pads, strides, None))
    spatial = window.spatial_sizes(x.shape[2:], kernel_shape)
    sizes = b.dims_of(shape, 0) if shape else (*x.shape[:2], *spatial)
    zeros, (places, values) = (
        b.full((dims.product(sizes),), 0, x.dtype),
        (b.reshape(v, (x.size,)) for v in (indices, x)),
    )
    return b.reshape(b.apply(ops.ScatterElements(0), zeros, places, values), sizes)
