"""Experimental operators that ONNX dropped with opset 10. Old image models hold them, and ONNX Runtime runs them."""

from __future__ import annotations

from irbridge.build.builder import Builder
from irbridge.frontends.onnx.registry import Floats, Ints, reads
from irbridge.ir import Value
from irbridge.ir.types import require


@reads("Affine")
def affine(b: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return b.add(b.mul(x, alpha), beta)


@reads("ImageScaler")
def image_scaler(b: Builder, x: Value, *, bias: Floats = (), scale: float = 1.0) -> Value:
    require(x.rank == 4, "it takes [N, C, H, W]")
    return b.add(b.mul(x, scale), b.reshape(b.constant(bias, x.dtype), (-1, 1, 1)) if bias else 0)


@reads("Crop")
def crop(b: Builder, x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    """`border` is (left, top, right, bottom). `scale`, a height and a width, overrides the last two."""
    require(x.rank == 4 and len(border) == 4 and len(scale) in (0, 2), "it takes [N, C, H, W] and four borders")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return b.slice(b.slice(x, 2, top, height), 3, left, width)
