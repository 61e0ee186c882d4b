"""Lowers Resize to RESIZE, where that reads the very same places with the very same weights."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from irbridge import ops
from irbridge.backends.tosa import level
from irbridge.backends.tosa.legality import is_resize_axis
from irbridge.backends.tosa.rules import RULES, Lowerer
from irbridge.formats.tosa.signatures import is_legal
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import BFLOAT16, UINT8, UINT16
from irbridge.ops.windows import to_channels_first, to_channels_last

Axis = tuple[int, int, int, int]
"""An axis has a numerator, a denominator, an offset and a border."""
_UNCHANGED: Axis = (1, 1, 0, 0)


@RULES.lowers(ops.Resize)
def _resize(b: Lowerer, op: ops.Resize, x: Value) -> Value | None:
    shape = b.node.output.shape
    axes = op.resized_axes(x.shape)
    is_typed = is_legal("RESIZE", x.dtype, x.dtype) or x.dtype in (UINT8, UINT16)
    if op.mode == "cubic" or not is_typed or not axes or axes[-1] - axes[0] > 1:
        return None
    found = [_rational(op, axis, dims.fixed(x.shape[axis])) for axis in axes]
    plans = [plan for plan in found if plan]
    # bfloat16 would round a fraction just below one half up to it.
    if len(plans) < len(axes) or (x.dtype is BFLOAT16 and max(plan[0] for plan in plans) > 256):
        return None
    if x.rank == 4 and axes[0] >= 2:  # The transposes cancel against those of the convolutions around it.
        by_axis = dict(zip(axes, plans))
        resize = _operator(op, by_axis.get(2, _UNCHANGED), by_axis.get(3, _UNCHANGED))
        return b.transpose(b.apply(resize, b.transpose(x, to_channels_last(4))), to_channels_first(4))
    before, after = dims.product(x.shape[: axes[0]]), dims.product(x.shape[axes[-1] + 1 :])
    image = b.reshape(x, (before, x.shape[axes[0]], x.shape[axes[1]] if axes[1:] else 1, after))
    return b.reshape(b.apply(_operator(op, *[*plans, _UNCHANGED][:2]), image), shape)


def _operator(op: ops.Resize, *axes: Axis) -> ops.RationalResize:
    numerators, denominators, offsets, borders = zip(*axes)
    return ops.RationalResize(numerators, denominators, offsets, borders, op.mode == "linear")


def _rational(op: ops.Resize, axis: int, size: int) -> Axis | None:
    if max(size, dims.fixed(op.shape[axis])) > level.MAX_RESIZE_SIDE:
        return None
    factor, rest = divmod(dims.fixed(op.shape[axis]), size)
    # Of the spellings of repeating each element, Vela takes only this one for an Ethos-U55.
    repeating = 2 * factor, 2, 1 - factor, factor - 1
    if op.mode == "nearest" and factor > 1 and not rest and _serves(op, axis, size, repeating):
        return repeating
    places = op.positions(axis, size)
    first, step = places[0], places[1] - places[0] if len(places) > 1 else 1
    start, stride = (Fraction(float(x)).limit_denominator(level.MAX_RESIZE_NUMERATOR) for x in (first, step))
    numerator = math.lcm(start.denominator, stride.denominator)
    if op.mode == "nearest":  # RESIZE rounds halves up. Places are whole multiples of 1 / numerator.
        tick = Fraction(1, numerator)
        half = Fraction(numerator // 2, numerator)
        start += {"floor": -half, "ceil": 1 - tick - half, "half_down": -tick * (1 - numerator % 2)}.get(op.rounding, 0)
    denominator, offset = int(stride * numerator), int(start * numerator)
    plan = numerator, denominator, offset, (len(places) - 1) * denominator - (size - 1) * numerator + offset
    return plan if denominator > 0 and _serves(op, axis, size, plan) else None


def _serves(op: ops.Resize, axis: int, size: int, plan: Axis) -> bool:
    if not is_resize_axis(size, *plan):
        return False
    (indices, weights), (own_indices, own_weights) = op.taps(axis, size), _operator(op, plan, plan).taps(1, size)
    if indices.shape != own_indices.shape:
        return False
    # Two neighbouring taps are told by the place that they average to.
    places = (own_indices * own_weights).sum(1) / own_weights.sum(1)
    return bool(np.allclose((indices * weights).sum(1), places, rtol=1e-7, atol=1e-6))
