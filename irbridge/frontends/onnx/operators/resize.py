"""Reads Resize and Upsample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.onnx.registry import Floats, Ints, reads
from irbridge.frontends.operands import as_float, check_per_axis, distinct_axes, is_given, sizes_of
from irbridge.frontends.rules import choice
from irbridge.ir import Array, Dim, Value, dims, dtypes
from irbridge.ir.types import replaced, require

_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic"}
_ROUNDINGS = {"round_prefer_floor": "half_down", "round_prefer_ceil": "half_up", "floor": "floor", "ceil": "ceil"}
_COORDINATES = {
    "half_pixel": "half_pixel",
    "half_pixel_symmetric": "half_pixel_symmetric",
    "pytorch_half_pixel": "half_pixel_or_origin",
    "align_corners": "align_corners",
    "asymmetric": "asymmetric",
    "tf_half_pixel_for_nn": "half_pixel",
    "tf_crop_and_resize": "align_corners",
}
"""The last two move or stretch the positions of the IR's mode."""
_POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}
_LARGEST_DENOMINATOR = 1024
_CHECKED_SIZES = 1 << 13
_MOST_COMPARED_TAPS = 1 << 20

_Target = tuple[Dim, float | None]
"""This is an axis' new size, and its scale where that is not the ratio of the sizes."""


def _scaled(size: Dim, scale: float) -> _Target:
    """The size is floor(size * scale) in float32, as ONNX Runtime computes it."""
    require(0 < scale < 2**31, "a scale is out of range")
    if isinstance(size, int):
        new = int(np.float32(size) * np.float32(scale))
        return new, None if size and np.float32(new / size) == np.float32(scale) else scale
    if scale.is_integer():
        return size * int(scale), None
    sizes = np.arange(_CHECKED_SIZES)
    expected = (sizes.astype(np.float32) * np.float32(scale)).astype(np.int64)
    for denominator in range(2, _LARGEST_DENOMINATOR + 1):
        numerator = round(scale * denominator)
        if np.float32(numerator / denominator) == np.float32(scale):
            if (sizes * numerator // denominator == expected).all():
                return size * numerator // denominator, scale
            break
    return _scaled(dims.fixed(size), scale)


def _numbers(operand: Value, role: str, count: int) -> list[float]:
    check_per_axis(operand, role)
    require(operand.size == count, f"{role} must have {count} elements")
    return operand.array(role).astype(np.float64).reshape(-1).tolist()


def _targets(b: Builder, old: Sequence[Dim], scales: Value | None, sizes: Value | None, policy: Any) -> list[_Target]:
    require(is_given(scales) != is_given(sizes), "it needs either scales or sizes")
    if scales and is_given(scales):
        return list(map(_scaled, old, _numbers(scales, "'scales'", len(old))))
    new = sizes_of(b, sizes, "'sizes'", 0) if sizes else ()
    require(len(new) == len(old), "it needs a size for each axis")
    if policy is None:
        return [(size, None) for size in new]
    require(0 not in old, "an empty tensor has no aspect ratio")
    scale = policy(dims.fixed(wanted) / dims.fixed(size) for wanted, size in zip(new, old))
    return [(math.floor(dims.fixed(size) * scale + 0.5), scale) for size in old]


def _resize_op(x: Value, targets: dict[int, _Target], **attributes: Any) -> ops.Resize:
    shape, scales = zip(*(targets.get(axis, (size, None)) for axis, size in enumerate(x.shape)))
    require(all(old != 0 or new == 0 for old, new in zip(x.shape, shape)), "an empty axis cannot be resized")
    op = ops.Resize(shape, **attributes)
    if shape == x.shape:  # ONNX Runtime then copies, whatever the scales.
        return op
    if op.mode == "nearest":
        scales = tuple(scale or _rounded_ratio(op, axis, x.shape[axis]) for axis, scale in enumerate(scales))
    return op.replace(scales=scales) if any(scales) else op


def _rounded_ratio(op: ops.Resize, axis: int, old: Dim) -> float | None:
    """Returns ONNX Runtime's float32 scale, where that picks other elements than the exact ratio of the sizes."""
    new = op.shape[axis]
    if not (isinstance(old, int) and isinstance(new, int) and 0 < new <= _MOST_COMPARED_TAPS) or new == old:
        return None
    scale = float(np.float32(new) / np.float32(old))
    rounded = op.replace(scales=(scale,) * len(op.shape))
    return None if np.array_equal(op.taps(axis, old)[0], rounded.taps(axis, old)[0]) else scale


@reads("Resize", since=11)
def resize(
    b: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    resized, coordinates = distinct_axes(axes or range(x.rank), x.rank), coordinate_transformation_mode
    policy = choice("keep_aspect_ratio_policy", keep_aspect_ratio_policy, _POLICIES)
    targets = dict(zip(resized, _targets(b, [x.shape[axis] for axis in resized], scales, sizes, policy)))
    attributes = _filter_attributes(mode, nearest_mode, cubic_coeff_a, exclude_outside, antialias)
    op = _resize_op(x, targets, coordinates=choice("the coordinate mode", coordinates, _COORDINATES), **attributes)
    real = x if op.mode == "nearest" or x.dtype.is_float else as_float(b, x)
    if coordinates == "tf_crop_and_resize":
        require(roi, "cropping needs a region")
        corners = _numbers(roi or x, "'roi'", 2 * len(resized))
        y = _crop_and_resize(
            b, op, real, dict(zip(resized, zip(corners, corners[len(resized) :]))), extrapolation_value
        )
    else:
        y = _resize_without_centring(b, op, real) if coordinates == "tf_half_pixel_for_nn" else b.apply(op, real)
    return _like_input(b, op, y, x)


def _filter_attributes(mode: str, nearest_mode: str, a: float, exclude_outside: int, antialias: int) -> dict[str, Any]:
    """Returns only the attributes that matter in this mode, so that writers do not object to the others."""
    mode = choice("mode", mode, _MODES)
    if mode == "nearest":
        return {"mode": mode, "rounding": choice("nearest_mode", nearest_mode, _ROUNDINGS)}
    excludes = bool(exclude_outside) and (mode == "cubic" or bool(antialias))
    attributes = {"mode": mode, "exclude_outside": excludes, "antialias": bool(antialias)}
    return attributes | {"cubic_a": a} if mode == "cubic" else attributes


def _like_input(b: Builder, op: ops.Resize, y: Value, x: Value) -> Value:
    """The specification leaves integers open. ONNX Runtime truncates plain linear results and rounds the others."""
    if y.dtype is x.dtype or (op.mode == "linear" and not op.antialias):
        return b.cast(y, x.dtype)
    return b.cast(y, x.dtype, rounding="nearest")


def _sampled(b: Builder, op: ops.Resize, x: Value, axis: int, positions: Array) -> Value:
    indices, weights = op.taps(axis, dims.fixed(x.shape[axis]), positions)
    if op.mode == "nearest":
        return b.gather(x, indices[:, 0], axis)
    shape = replaced((1,) * x.rank, axis, len(positions))
    shares = (b.reshape(b.constant(share, x.dtype), shape) for share in weights.T)
    return reduce(b.add, (b.mul(b.gather(x, places, axis), share) for places, share in zip(indices.T, shares)))


def _resize_without_centring(b: Builder, op: ops.Resize, x: Value) -> Value:
    """Result i lies at (i + 0.5) / scale, and the nearest below that is the nearest to half_pixel's position."""
    if op.mode == "nearest" and op.rounding == "floor":
        return b.apply(op.replace(rounding="half_up"), x)
    for axis in op.resized_axes(x.shape):
        x = _sampled(b, op, x, axis, op.positions(axis, dims.fixed(x.shape[axis])) + 0.5)
    return x


def _crop_and_resize(
    b: Builder, op: ops.Resize, x: Value, region: dict[int, tuple[float, float]], filler: float
) -> Value:
    masks = []
    for axis, (start, end) in region.items():
        require(math.isfinite(start + end), "the region must be finite")
        if (start, end) == (0, 1) and x.shape[axis] == op.shape[axis]:
            continue
        last = dims.fixed(x.shape[axis]) - 1
        shares = op.positions(axis, 2) if op.shape[axis] != 1 else np.array([0.5])
        positions = ((start + shares * (end - start)) * last).astype(np.float32).astype(np.float64)
        x = _sampled(b, op, x, axis, positions)
        outside = b.constant((positions < 0) | (positions > last))
        masks.append(b.reshape(outside, replaced((1,) * x.rank, axis, -1)))
    for mask in masks:
        x = b.select(mask, filler, x)
    return x


@reads("Upsample", since=7)
def upsample_by_attribute(b: Builder, x: Value, *, scales: Floats, mode: str = "nearest") -> Value:
    return upsample(b, x, b.constant(scales, dtypes.FLOAT32), mode=mode)


@reads("Upsample", since=9)
@reads("Resize", since=10)
def upsample(b: Builder, x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """Before opset 11, positions are asymmetric. ONNX Runtime's nearest rounds down to enlarge, and up to shrink."""
    factors = _numbers(scales, "'scales'", x.rank)
    targets = dict(enumerate(map(_scaled, x.shape, factors)))
    if (mode := choice("mode", mode, _MODES)) != "nearest":
        op = _resize_op(x, targets, mode=mode, coordinates="asymmetric")
        return _like_input(b, op, b.apply(op, x if x.dtype.is_float else as_float(b, x)), x)
    for rounding, shrinks in (("ceil", True), ("floor", False)):
        chosen = {axis: target for axis, target in targets.items() if (factors[axis] < 1) == shrinks}
        x = b.apply(_resize_op(x, chosen, mode=mode, coordinates="asymmetric", rounding=rounding), x)
    return x
