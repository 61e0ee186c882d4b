"""Reads the two operators that resize an image."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.operands import sizes_of
from irbridge.frontends.tflite.registry import reads
from irbridge.ir import Array, Shape, Value, dims
from irbridge.ir.dtypes import FLOAT32
from irbridge.ir.types import require
from irbridge.ops.resize import Coordinates


def _new_shape(b: Builder, x: Value, size: Value) -> Shape:
    sizes = sizes_of(b, size, "the size", 1)
    require(x.rank == 4 and len(sizes) == 2, "it takes [N, H, W, C], and a new height and width")
    require(not any(dims.is_less(n, 1) for n in (*sizes, *x.shape[1:3])), "an image is empty")
    return x.shape[0], *sizes, x.shape[3]


def _coordinates(align_corners: bool, half_pixel_centers: bool) -> Coordinates:
    return "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"


@reads("RESIZE_BILINEAR", keeps_scale=True)
def bilinear(
    b: Builder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool, new_height: int, new_width: int
) -> Value:
    """Old files repeat the size in the options, which no kernel reads."""
    require(not (align_corners and half_pixel_centers), "align_corners and half_pixel_centers exclude each other")
    op = ops.Resize(_new_shape(b, x, size), "linear", _coordinates(align_corners, half_pixel_centers))
    return b.apply(op, x) if x.dtype.is_float else b.cast(b.apply(op, b.cast(x, FLOAT32)), x.dtype, rounding="nearest")


@reads("RESIZE_NEAREST_NEIGHBOR", keeps_scale=True)
def nearest(b: Builder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool) -> Value:
    """The kernel finds its pixels in float32. Where that picks others than exact arithmetic does, they are gathered."""
    shape, is_rounded = _new_shape(b, x, size), align_corners or half_pixel_centers
    op = ops.Resize(
        shape, "nearest", _coordinates(align_corners, half_pixel_centers), "half_up" if is_rounded else "floor"
    )
    for axis in (1, 2):
        old, new = x.shape[axis], shape[axis]
        if isinstance(old, int) and isinstance(new, int):
            exact, picked = op.taps(axis, old)[0][:, 0], _picked(old, new, align_corners, half_pixel_centers)
            x = x if np.array_equal(exact, picked) else b.gather(x, picked, axis)
        elif align_corners and half_pixel_centers:
            raise UnsupportedError(
                f"resizing with both kinds of alignment needs fixed sizes; {dims.way_to_fix([old, new])}"
            )
    return b.apply(op, x)


def _picked(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    shorter = int(align_corners and new > 1)
    scale = np.float32(old - shorter) / np.float32(new - shorter)
    places = ((np.arange(new, dtype=np.float32) + np.float32(0.5 * half_pixel_centers)) * scale).astype(np.float64)
    return np.minimum(np.floor(places + 0.5 * align_corners), old - 1).astype(np.int32)
