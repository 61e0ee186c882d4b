"""Resizes the last two axes. Apple documents no rounding for nearest neighbours, so they only repeat elements."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np

from irbridge import ops
from irbridge.backends.coreml import versions
from irbridge.backends.coreml.graph_writer import GraphWriter
from irbridge.backends.coreml.program import Variable
from irbridge.backends.coreml.rules import RULES, Lowerer, NodeContext
from irbridge.ir import Dim, Value, dims
from irbridge.ir.types import inverse_permutation, replaced

_SAMPLING = {
    "half_pixel": "UNALIGN_CORNERS",
    "half_pixel_or_origin": "UNALIGN_CORNERS",
    "half_pixel_symmetric": "UNALIGN_CORNERS",
    "align_corners": "STRICT_ALIGN_CORNERS",
    "asymmetric": "DEFAULT",
}
_PROBE = 720720
_LARGEST_DENOMINATOR = 16


def _factor(n: Dim, m: Dim) -> Fraction | None:
    """Returns the fraction for which m is floor(n * fraction) at every size."""
    probes = dict.fromkeys(dims.symbols_in([n, m]), _PROBE)
    before, after = (dims.fixed(dims.substitute(size, probes)) for size in (n, m))
    if before <= 0 or after <= 0:
        return None
    factor = Fraction(after, before).limit_denominator(_LARGEST_DENOMINATOR)
    return factor if n * factor.numerator // factor.denominator == m else None


def _repeats(op: ops.Resize, axis: int, n: Dim) -> bool:
    factor = _factor(n, op.shape[axis])
    if factor is None or n * int(factor) != op.shape[axis]:
        return False
    if not isinstance(n, int) and op.coordinates == "align_corners":
        return factor == 1
    size = n if isinstance(n, int) else 3
    indices, _ = op.replace(shape=replaced(op.shape, axis, size * int(factor))).taps(axis, size)
    return np.array_equal(indices[:, 0], np.arange(size).repeat(int(factor)))


def _samples_by_sizes(op: ops.Resize, axis: int, n: Dim) -> bool:
    """Says whether the positions follow from the two sizes alone, as they do in Core ML."""
    m, scale = op.shape[axis], op.given_scale(axis)
    if op.coordinates == "half_pixel_or_origin" and n != m and (m == 1 or dims.is_less(m, n) is not False):
        return dims.is_less(1, m) is True and scale is None
    if scale is None or op.coordinates == "align_corners":
        return True
    if isinstance(n, int) and isinstance(m, int):
        return bool(np.float32(m / n) == np.float32(scale))
    return scale == int(scale) and n * int(scale) == m


def _upsampling_factors(op: ops.Resize, x: Value) -> list[Fraction] | None:
    """`upsample_bilinear` takes factors, which suits sizes that are not fixed."""
    factors = [factor for n, m in zip(x.shape[-2:], op.shape[-2:]) if (factor := _factor(n, m))]
    return factors if len(factors) == 2 and op.coordinates != "asymmetric" else None


@RULES.rejects(ops.Resize)
def resize_form(at: NodeContext, op: ops.Resize, x: Value) -> str | None:
    axes = op.resized_axes(x.shape)
    if not x.dtype.is_float or x.rank < 3 or min(axes, default=x.rank) < x.rank - 2:
        return "Core ML resizes floats of rank 3 or more, along their last two axes"
    if op.mode == "nearest":
        repeats = all(_repeats(op, axis, x.shape[axis]) for axis in axes)
        return None if repeats else "Core ML defines nearest neighbours only for enlargements by whole numbers"
    widens = op.antialias and any(dims.is_less(op.shape[axis], x.shape[axis]) is not False for axis in axes)
    if op.mode != "linear" or widens or not all(_samples_by_sizes(op, axis, x.shape[axis]) for axis in axes):
        return "Core ML has no such interpolation"
    if not dims.symbols_in(op.shape[-2:]) or _upsampling_factors(op, x):
        return None
    return versions.too_old("resizing to a computed size", 17, at.dialect.ios)


@RULES.lowers(ops.Resize)
def resized_axes_last(b: Lowerer, op: ops.Resize, x: Value) -> Value | None:
    axes = op.resized_axes(x.shape)
    perm = (*(axis for axis in range(x.rank) if axis not in axes), *axes)
    if perm == tuple(range(x.rank)):
        return None
    moved, operand = op.permuted(perm), b.transpose(x, perm)
    if not isinstance(moved, ops.Resize) or resize_form(b.context, moved, operand) is not None:
        return None
    return b.transpose(b.apply(moved, operand), inverse_permutation(perm))


@RULES.writes({ops.Resize: "resize_bilinear"})
def resize(w: GraphWriter, op: ops.Resize, x: Value) -> Variable:
    operand, sizes, sampling = w.get(x), op.shape[-2:], _SAMPLING[op.coordinates]
    if op.mode == "nearest":
        height, width = (m // n for n, m in zip(x.shape[-2:], sizes))
        return w.moved("upsample_nearest_neighbor", operand, scale_factor_height=height, scale_factor_width=width)
    if not dims.symbols_in(sizes):
        targets = {"target_size_height": sizes[0], "target_size_width": sizes[1]}
        return w.moved("resize_bilinear", operand, sampling_mode=sampling, **targets)
    if factors := _upsampling_factors(op, x):
        aligned = op.coordinates == "align_corners"
        arguments: dict[str, Any] = dict(zip(("scale_factor_height", "scale_factor_width"), map(_not_below, factors)))
        arguments |= {"half_pixel_centers": not aligned} if w.ios >= 16 else {}
        return w.moved("upsample_bilinear", operand, align_corners=aligned, **arguments)
    modes = {"interpolation_mode": "LINEAR", "sampling_mode": sampling}
    return w.moved("resize", operand, shape=w.vector(sizes), resized_dims=np.uint32(2), **modes)


def _not_below(factor: Fraction) -> np.float32:
    """The size is the floor of a product with this, which must not fall short of a whole number."""
    nearest = np.float32(factor)
    return nearest if Fraction(float(nearest)) >= factor else np.nextafter(nearest, np.float32(np.inf))
