"""Writes the ops that resample a tensor."""

from __future__ import annotations

from itertools import product

import numpy as np

from irbridge import ops
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.rules import RULES, Lowerer, NodeContext, needs_opset, writes
from irbridge.ir import Dim, Shape, Value, dims
from irbridge.ir.dtypes import FLOAT32

_COORDINATES = {"half_pixel_or_origin": "pytorch_half_pixel"}
_ROUNDINGS = {"half_down": "round_prefer_floor", "half_up": "round_prefer_ceil"}


def _whole_ratio(old: Dim, new: Dim) -> int | None:
    ratio = new // old if old != 0 else None
    return ratio if isinstance(ratio, int) and ratio > 0 and ratio * old == new else None


def _scales(op: ops.Resize, shape: Shape) -> list[float] | None:
    """Returns scales from which ONNX gets both the result's sizes and its positions, if there are any."""
    scales = []
    for axis, (old, new) in enumerate(zip(shape, op.shape)):
        scale = op.given_scale(axis) or _whole_ratio(old, new)
        if scale is None or (isinstance(old, int) and int(np.float32(old) * np.float32(scale)) != new):
            return None
        scales.append(float(scale))
    return scales


def _sizes_suffice(op: ops.Resize, shape: Shape) -> bool:
    if op.coordinates == "align_corners" and not op.antialias:
        return True
    given = ((op.given_scale(axis), old, op.shape[axis]) for axis, old in enumerate(shape))
    return all(scale is None or (isinstance(old, int) and scale * old == new) for scale, old, new in given)


@writes(ops.Resize, "Resize")
def resize(w: GraphWriter, op: ops.Resize, x: Value) -> Wire:
    absent = w.constant([], FLOAT32) if w.opset < 13 else None
    scales = _scales(op, x.shape)
    return w.node(
        "Resize",
        x,
        absent,
        *([absent, w.sizes.vector(op.shape)] if scales is None else [w.constant(scales, FLOAT32)]),
        mode=op.mode,
        coordinate_transformation_mode=_COORDINATES.get(op.coordinates, op.coordinates),
        nearest_mode=_ROUNDINGS.get(op.rounding, op.rounding) if op.mode == "nearest" else None,
        cubic_coeff_a=float(op.cubic_a) if op.mode == "cubic" else None,
        exclude_outside=1 if op.exclude_outside and (op.mode == "cubic" or _antialiases(op)) else None,
        antialias=1 if _antialiases(op) else None,
    )


def _antialiases(op: ops.Resize) -> bool:
    return op.antialias and op.mode != "nearest"


@needs_opset(ops.Resize)
def resize_opset(at: NodeContext, op: ops.Resize, x: Value) -> int | None:
    return 19 if op.coordinates == "half_pixel_symmetric" else 18 if _antialiases(op) else None


def _interpolates(op: ops.Resize, x: Value) -> bool:
    """Says whether ONNX Runtime has a kernel for these axes."""
    axes = set(op.resized_axes(x.shape))
    if op.mode == "cubic":
        return x.rank == 2 or (x.rank == 4 and axes <= {2, 3})
    is_image = x.rank in (4, 5) and axes.isdisjoint({0, 1})
    return x.rank in (2, 3) or is_image or (x.rank == 4 and axes <= {1, 2} and not op.antialias)


def _may_pick_another_neighbour(op: ops.Resize, x: Value) -> bool:
    """ONNX Runtime finds positions in float32, so it may round either way one that lies on a border."""
    for axis in op.resized_axes(x.shape):
        old, new = x.shape[axis], op.shape[axis]
        if isinstance(old, int) and isinstance(new, int) and old and not _divides_exactly(op, axis, old, new):
            places = op.positions(axis, old) + (0.5 if op.rounding.startswith("half") else 0)
            if (np.abs(places - np.rint(places))[places > 0] < 1e-6 * old).any():
                return True
    return False


def _divides_exactly(op: ops.Resize, axis: int, old: int, new: int) -> bool:
    scale = op.given_scale(axis) or new / old
    return op.coordinates == "align_corners" or float(np.float32(scale)) == scale


@RULES.rejects(ops.Resize)
def unusual_resize(at: NodeContext, op: ops.Resize, x: Value) -> str | None:
    if _scales(op, x.shape) is None and not _sizes_suffice(op, x.shape):
        return "Resize takes scales or sizes, and these differ"
    if (
        any(dims.is_equal(x.shape[axis], op.shape[axis]) for axis in op.resized_axes(x.shape))
        and not at.dialect.from_onnx
    ):
        return "ONNX Runtime does not resample an axis that keeps its size"
    if op.mode != "nearest":
        return None if _interpolates(op, x) else f"ONNX Runtime has no {op.mode} Resize over these axes"
    if not at.dialect.from_onnx and _may_pick_another_neighbour(op, x):
        return "ONNX Runtime rounds these positions differently"
    return None


def _same_sampling(op: ops.RationalResize, other: ops.Resize, axis: int, size: int) -> bool:
    """Says whether each result element lies at the same place, once that is clamped to the input."""
    (mine, shares), (theirs, weights) = op.taps(axis, size), other.taps(axis + 1, size)
    return bool(np.allclose((mine * shares).sum(1) / shares.sum(1), (theirs * weights).sum(1), rtol=0, atol=1e-9))


@RULES.lowers(ops.RationalResize)
def as_resize(b: Lowerer, op: ops.RationalResize, x: Value) -> Value | None:
    (batch, height, width, channels) = b.node.output.shape
    if not (x.type.is_static and (x.dtype.is_float or not op.bilinear)):
        return None
    plain = ops.Resize((batch, channels, height, width), "linear" if op.bilinear else "nearest")
    for coordinates, rounding in product(("asymmetric", "half_pixel", "align_corners"), ("floor", "half_up")):
        other = plain.replace(coordinates=coordinates, rounding=rounding)
        if all(_same_sampling(op, other, axis, dims.fixed(x.shape[axis])) for axis in (1, 2)):
            return b.move_axis(b.apply(other, b.move_axis(x, -1, 1)), 1, -1)
    return None
