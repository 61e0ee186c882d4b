"""Does fixed-point arithmetic on scaled tensors. Each function keeps the bounds on size and on error true."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Array, DType, Value
from irbridge.ir.dtypes import INT8, INT16, INT32, INT48
from irbridge.passes.quantization.to_integers.scaled import Scaled, StaysFloat, compact, varying_axes

RESCALE_LIMIT = 1 << 29
"""Rescale needs |x| < 2**(shift-1). With a multiplier of 2**30 or more, that holds if the result is below this."""

_ROOM = RESCALE_LIMIT // 2
_MOST_SHIFT = 62
_SHIFT_OF_TERMS = {INT8: 19, INT16: 14}
_MOST_WHOLE_FACTOR = (1 << 15) - 1


def multiplier_and_shift(factor: Array, bits: int) -> tuple[Array, Array]:
    """Splits a factor into multiplier / 2**shift. The multiplier has `bits` bits, where the shift allows that."""
    shift = np.where(factor > 0, np.minimum(bits - np.frexp(factor)[1], _MOST_SHIFT), _MOST_SHIFT)
    return np.minimum(np.rint(np.ldexp(factor, shift)), (1 << bits) - 1), shift


def rescale(b: Builder, x: Scaled, factor: Array, to: DType, zero_point: int = 0) -> Value:
    """Multiplies the data by a factor that `suits_rescale`. The caller keeps the product below RESCALE_LIMIT."""
    multiplier_type = INT16 if x.data.dtype is INT48 else INT32
    multiplier, shift = multiplier_and_shift(factor.reshape(-1), multiplier_type.bits - 1)
    op = ops.Rescale(to, x.zero_point, zero_point, axis=min(varying_axes(factor), default=None))
    return b.apply(op, x.data, b.constant(multiplier, multiplier_type), b.constant(shift, INT8))


def suits_rescale(factor: Array) -> bool:
    return len(varying_axes(factor)) <= 1 and bool((factor >= 0).all())


def without_wide_zero_point(x: Scaled) -> Scaled:
    """Integer hardware subtracts zero points from int8 alone, so that of int16 becomes part of the offset."""
    if x.data.dtype is INT8 or not x.zero_point:
        return x
    return replace(x.plus(-x.zero_point * x.scale), zero_point=0, peak=np.full_like(x.peak, 1 << 15))


def as_int32(b: Builder, x: Scaled) -> Scaled:
    """Converts the data to int32 with no zero point. Only int48 loses anything."""
    if x.data.dtype is INT32:
        return x
    if x.data.dtype is INT48:
        divisor = compact(2 ** np.ceil(np.log2(np.maximum(x.peak / _ROOM, 1))))
        data, scale = rescale(b, x, 1 / divisor, INT32), x.scale * divisor
        narrow = replace(x, data=data, scale=scale, peak=np.ceil(x.peak / divisor))
        return narrow.with_error(np.where(divisor > 1, np.abs(scale) / 2, 0))
    source = without_wide_zero_point(x)
    data = b.sub(rescale(b, source, np.ones(1), INT32), x.zero_point - source.zero_point)
    return replace(x, data=data, zero_point=0)


def aligned(b: Builder, terms: Sequence[Scaled], room: float = _ROOM, cover: float = 0) -> list[Scaled]:
    """Brings the terms to int32 within `room`, with no offsets, and one positive scale that can express `cover`."""
    terms = [as_int32(b, x) if x.data.dtype is INT48 else without_wide_zero_point(x) for x in terms]
    room = min(room, _ROOM)
    if not cover and (unit := _common_divisor(terms, room)):
        return [_in_whole_units(b, x, unit) for x in terms]
    unit = max(cover, *(float((x.reach + np.abs(x.offset)).max()) for x in terms)) / (room - 2) or 1.0
    if not all(np.isfinite(array).all() for x in terms for array in x.arrays):
        raise StaysFloat("a constant is not finite")
    return [_in_units(b, x, unit) for x in terms]


def _common_divisor(terms: Sequence[Scaled], room: float) -> float | None:
    """Finds a unit of which each scale is all but exactly a small multiple.

    Whole factors need no rounding.
    """
    if any(x.scale.size > 1 or x.offset.any() or not 0 < x.scale.item() < math.inf for x in terms):
        return None
    scales = sorted({x.scale.item() for x in terms})
    most = min(int(room / max(1, *(x.peak.max() for x in terms))), _MOST_WHOLE_FACTOR)
    if len(scales) > 2 or most < 1:
        return None
    ratio = Fraction(scales[0] / scales[-1]).limit_denominator(most)
    return scales[-1] / ratio.denominator if math.isclose(ratio, scales[0] / scales[-1], rel_tol=2**-20) else None


def _in_whole_units(b: Builder, x: Scaled, unit: float) -> Scaled:
    factor = np.rint(x.scale / unit)
    data = x.data if x.data.dtype is INT32 and factor == 1 else rescale(b, x, factor, INT32)
    return Scaled.of(data, unit, x.peak * factor).with_error(x.error + x.peak * np.abs(x.scale - factor * unit))


def _in_units(b: Builder, x: Scaled, unit: float) -> Scaled:
    factor, addend = compact(np.where(x.peak > 0, x.scale / unit, 0)), np.rint(x.offset / unit)
    if suits_rescale(factor):
        data, error = rescale(b, x, factor, INT32), 0.75
    else:
        shift = min(30 - math.frexp(np.abs(factor).max())[1], _MOST_SHIFT)
        multiplier = b.constant(np.rint(np.ldexp(factor, shift)), INT32)
        data = b.apply(ops.FixedMul(shift), as_int32(b, x).data, multiplier)
        error = 0.5 + x.peak.max() / 2 ** (shift + 1)
    if addend.any():
        data, error = b.add(data, b.constant(addend, INT32)), error + 0.5
    peak = float((x.reach / unit + np.abs(addend)).max()) + error
    return Scaled.of(data, unit, peak).with_error(x.error + error * unit)


def add(b: Builder, x: Scaled, y: Scaled, *, subtract: bool = False) -> Scaled:
    """The offsets stay apart from the data, so that a huge one, such as a mask, costs no precision."""
    x, y = without_wide_zero_point(x), without_wide_zero_point(y)
    offset = x.offset - y.offset if subtract else x.offset + y.offset
    x, y = x.without_offset(), y.without_offset()
    x, y = (_in_units(b, each, unit) for each in (x, y)) if (unit := _unit_of_sum(x, y)) else aligned(b, [x, y])
    data = (b.sub if subtract else b.add)(x.data, y.data)
    return Scaled.of(data, x.scale, x.peak.max() + y.peak.max()).plus(offset).with_error(x.error + y.error)


def _unit_of_sum(x: Scaled, y: Scaled) -> float | None:
    """Chooses the unit for two quantised terms with different scales, as the usual integer kernels do.

    The coarser term is shifted left by a fixed number of bits. An NPU applies both factors as it reads the terms.
    """
    if x.data.dtype is not y.data.dtype or x.data.dtype not in _SHIFT_OF_TERMS or x.scale.size * y.scale.size > 1:
        return None
    finer, coarser = sorted((x.scale.item(), y.scale.item()))
    return math.ldexp(coarser, -_SHIFT_OF_TERMS[x.data.dtype]) if 0 < finer < coarser < math.inf else None


def multiply(b: Builder, x: Scaled, y: Scaled) -> Scaled:
    x, y = (aligned(b, [term])[0] if term.offset.any() else as_int32(b, term) for term in (x, y))
    peak = max(float(x.peak.max() * y.peak.max()), 1)
    shift = max(math.ceil(math.log2(peak)) - 30, 0)
    data = b.apply(ops.FixedMul(shift), x.data, y.data)
    product = Scaled.of(data, compact(x.scale * y.scale) * 2.0**shift, math.ceil(peak / 2**shift))
    rounding = np.abs(product.scale) / 2 if shift else 0
    return product.with_error(x.error * y.reach + y.error * (x.reach + x.error) + rounding)


def total(b: Builder, x: Scaled, axis: int) -> Scaled:
    """Sums along an axis, which stays with size 1."""
    count, x = x.data.shape[axis], without_wide_zero_point(x)
    assert isinstance(count, int)
    offset = x.offset.mean(axis, keepdims=True) * count
    (x,) = aligned(b, [x.without_offset()], (1 << 30) / count)
    summed = Scaled.of(b.sum(x.data, [axis]), x.scale, x.peak.max() * count)
    return summed.plus(offset).with_error(x.error.max() * count)
