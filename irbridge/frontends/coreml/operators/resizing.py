"""Reads the operations that resize the last axes."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np

from irbridge import limits, ops
from irbridge.build.builder import Builder
from irbridge.errors import Remedy, UnsupportedError
from irbridge.formats.coreml.types import Sizes
from irbridge.frontends.coreml.operators.operands import along
from irbridge.frontends.coreml.registry import Context, reads
from irbridge.frontends.rules import choice
from irbridge.ir import Dim, Shape, Value, dims
from irbridge.ir.types import replaced, require
from irbridge.ops.resize import Coordinates

_COORDINATES: dict[str, Coordinates | None] = {
    "DEFAULT": "asymmetric",
    "UNALIGN_CORNERS": "half_pixel",
    "STRICT_ALIGN_CORNERS": "align_corners",
    "ALIGN_CORNERS": "align_corners",
    "OFFSET_CORNERS": None,
}
_LARGEST_CHECKED_SIZE = 16384


def _with_last(x: Value, sizes: Shape) -> Shape:
    require(len(sizes) <= x.rank, "there are more sizes than axes")
    require(not any(dims.is_less(size, 1) for size in sizes), "a size is not positive")
    require(0 not in x.shape[x.rank - len(sizes) :], "an empty axis cannot be resized")
    return (*x.shape[: x.rank - len(sizes)], *sizes)


def linear(b: Builder, x: Value, sizes: Shape, mode: str) -> Value:
    shape, coordinates = _with_last(x, sizes), choice("'sampling_mode'", mode, _COORDINATES)
    if coordinates is None:
        for axis in range(x.rank - len(sizes), x.rank):
            x = _offset_corners(b, x, axis, dims.fixed(shape[axis]))
        return x
    if mode == "ALIGN_CORNERS":  # A lone sample lies at the centre.
        centred = tuple(1 if dims.fixed(new) == 1 else old for old, new in zip(x.shape[x.rank - len(sizes) :], sizes))
        x = b.apply(ops.Resize(_with_last(x, centred), "linear", "half_pixel"), x)
    return b.apply(ops.Resize(shape, "linear", coordinates), x)


def _offset_corners(b: Builder, x: Value, axis: int, count: int) -> Value:
    if count > limits.MAX_TABLE_ELEMENTS:
        raise UnsupportedError(f"resizing an axis to {count} elements is beyond the limit")
    last = dims.fixed(x.shape[axis]) - 1
    places = np.minimum((np.arange(count) + 0.5) * max(last, 1) / count, last)
    low = places.astype(np.int32)
    below, above = b.gather(x, low, axis), b.gather(x, np.minimum(low + 1, last), axis)
    return b.add(below, b.mul(b.sub(above, below), along(b, b.constant(places - low, x.dtype), axis, x.rank)))


def _nearest(b: Builder, x: Value, sizes: Shape, *, any_factor: bool = False) -> Value:
    shape = _with_last(x, sizes)
    if not any_factor and not all(old == new or (old != 0 and new % old == 0) for old, new in zip(x.shape, shape)):
        raise UnsupportedError("Core ML does not document which neighbour is the nearest unless the factor is whole")
    return b.apply(ops.Resize(shape, "nearest", "asymmetric", "floor"), x)


@lru_cache(maxsize=64)
def _ratio(scale: float) -> Fraction:
    """Finds the simplest fraction that gives the same sizes as a scale that was rounded, or nudged up, to float32."""
    sizes = np.arange(1, _LARGEST_CHECKED_SIZE + 1)
    scaled = np.floor(sizes.astype(np.float32) * np.float32(scale))
    for bits in range(_LARGEST_CHECKED_SIZE.bit_length()):
        ratio = Fraction(scale).limit_denominator(1 << bits)
        if np.array_equal(sizes * ratio.numerator // ratio.denominator, scaled):
            return ratio
    raise UnsupportedError(f"the scale {scale} needs a fixed input size; pass {Remedy('shapes')}")


def _declared_sizes(context: Context) -> Sizes:
    declared = context.interpreter.declared_type(context.operation.outputs[0]) if context.operation.outputs else None
    return (declared and declared[1]) or ()


def scaled_sizes(x: Value, scales: tuple[float, float], declared: Sizes = ()) -> Shape:
    """Returns floor(size * scale). Where that is within rounding of the declared size, the declaration decides."""
    require(x.rank >= 2 and all(0 < scale < dims.LARGEST_SIZE for scale in scales), "needs two axes and scales above 0")
    wanted = (None, None, *declared)[-2:]
    sizes: list[Dim] = []
    for size, scale, known in zip(x.shape[-2:], scales, wanted):
        if not isinstance(size, int):
            sizes.append(size * _ratio(scale).numerator // _ratio(scale).denominator)
        elif known is not None and known == math.floor(size * scale):
            sizes.append(known)
        else:
            sizes.append(math.floor(np.float32(size) * np.float32(scale)))
    return tuple(sizes)


@reads("upsample_bilinear")
def upsample_bilinear(
    b: Builder,
    context: Context,
    x: Value,
    scale_factor_height: float = 1,
    scale_factor_width: float = 1,
    align_corners: bool = True,
    half_pixel_centers: bool | None = None,
) -> Value:
    """The scales only give the sizes; sampling then goes by the ratio of the sizes."""
    require(not (align_corners and half_pixel_centers), "corners cannot be aligned with half-pixel centres")
    unaligned = "DEFAULT" if half_pixel_centers is False else "UNALIGN_CORNERS"
    sizes = scaled_sizes(x, (scale_factor_height, scale_factor_width), _declared_sizes(context))
    return linear(b, x, sizes, "STRICT_ALIGN_CORNERS" if align_corners else unaligned)


@reads("upsample_nearest_neighbor")
def upsample_nearest_neighbor(
    b: Builder, context: Context, x: Value, scale_factor_height: float = 1, scale_factor_width: float = 1
) -> Value:
    return nearest_by_scales(b, x, (scale_factor_height, scale_factor_width), _declared_sizes(context))


def nearest_by_scales(b: Builder, x: Value, scales: tuple[float, float], declared: Sizes = ()) -> Value:
    """coremltools' own tests hold an enlargement that gives a whole size, such as 10 by 4.5, to PyTorch's result."""
    sizes = scaled_sizes(x, scales, declared)
    exact = all(
        scale >= 1 and isinstance(old, int) and old * scale == new
        for old, new, scale in zip(x.shape[-2:], sizes, scales)
    )
    return _nearest(b, x, sizes, any_factor=exact)


@reads("resize_bilinear")
def resize_bilinear(
    b: Builder, x: Value, target_size_height: int = 1, target_size_width: int = 1, sampling_mode: str = "DEFAULT"
) -> Value:
    return linear(b, x, (target_size_height, target_size_width), sampling_mode)


@reads("resize_nearest_neighbor")
def resize_nearest_neighbor(b: Builder, x: Value, target_size_height: int, target_size_width: int) -> Value:
    return _nearest(b, x, (target_size_height, target_size_width))


@reads("resize", since=17)
def resize(
    b: Builder,
    x: Value,
    shape: Value,
    resized_dims: int,
    interpolation_mode: str = "LINEAR",
    sampling_mode: str = "DEFAULT",
) -> Value:
    """The last `resized_dims` sizes count, and a 0 keeps the input's."""
    sizes = b.dims_of(shape, 0)
    require(0 <= resized_dims <= min(len(sizes), x.rank), "'resized_dims' is out of range")
    sizes = sizes[len(sizes) - resized_dims :]
    for place, (size, old) in enumerate(zip(sizes, x.shape[x.rank - resized_dims :])):
        may_be_zero = size == 0 or (b.known_dims(shape) is None and dims.is_equal(size, 0) is None)
        sizes = replaced(sizes, place, size + old * (1 - dims.minimum(size, 1))) if may_be_zero else sizes
    if choice("'interpolation_mode'", interpolation_mode, {"LINEAR": True, "NEAREST_NEIGHBOR": False}):
        return linear(b, x, sizes, sampling_mode)
    if sampling_mode not in ("DEFAULT", "UNALIGN_CORNERS"):
        raise UnsupportedError("Core ML does not document the nearest neighbour in this sampling mode")
    return _nearest(b, x, sizes)
