"""Computes softmax in 32-bit fixed point. "Qn" is a number with n fractional bits."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Node, Value, dims
from irbridge.ir.dtypes import INT8, INT16, INT32
from irbridge.passes.quantization.to_integers import arithmetic
from irbridge.passes.quantization.to_integers.region import Region, scales
from irbridge.passes.quantization.to_integers.scaled import Scaled
from irbridge.passes.quantization.to_integers.wide_range import headroom_for, reciprocal, shifted_sum

_MOST_HEADROOM = {8: 18, 16: 13}
_LONGEST_FOR_TABLE = 1024
_NEGLIGIBLE = 30
"""2**-30 is the least power that Q30 holds."""
_EXPONENT_BITS = 22


def fits_16_bits(node: Node) -> bool:
    """It is False for a softmax over so many elements that it has an integer form only with 8 bits."""
    return not (
        isinstance(node.op, ops.Softmax) and dims.is_less(1 << _MOST_HEADROOM[16], node.output.shape[node.op.axis])
    )


@scales(ops.Softmax)
def _softmax(r: Region, node: Node) -> Scaled:
    assert isinstance(node.op, ops.Softmax)
    b, axis, x = r.b, node.op.axis, r.scaled(node.inputs[0])
    length = dims.fixed(x.data.shape[axis])
    headroom = headroom_for(length, _MOST_HEADROOM[r.bits])
    if x.qparams is None:
        (x,) = arithmetic.aligned(b, [_with_relative_offset(x, axis)])
    greatest = replace(x, data=b.reduce(ops.ReduceMax, x.data, [axis]))
    below = b.sub(arithmetic.as_int32(b, greatest).data, arithmetic.as_int32(b, x).data)
    is_small = x.data.dtype is INT8 and r.bits == 8 and length <= _LONGEST_FOR_TABLE
    powers = (_powers_by_table if is_small else _powers_by_polynomial)(b, below, x.scale.item())
    total = shifted_sum(b, powers, axis, headroom, exactly=2 * headroom + r.bits > 27)
    zeros = b.apply(ops.CountLeadingZeros(), total)
    inverse = reciprocal(b, b.apply(ops.ShiftLeft(), total, b.sub(zeros, 1)))
    share = b.apply(ops.ShiftRight(round=True), inverse, b.sub(headroom + 2, zeros))
    # The errors above are relative, and far below a step of any scale that holds the result.
    return Scaled.of(b.apply(ops.FixedMul(31), powers, share), 2.0**-28, 1.01 * 2**28).with_error(x.error.max() / 2)


def _with_relative_offset(x: Scaled, axis: int) -> Scaled:
    """Only differences along the axis matter, and those of a mask only up to where they leave nothing."""
    x = arithmetic.without_wide_zero_point(x)
    relative = x.offset - x.offset.max(axis, keepdims=True)
    return replace(x, offset=np.maximum(relative, -2 * x.reach.max() - _NEGLIGIBLE))


def _powers_by_table(b: Builder, below: Value, scale: float) -> Value:
    """Computes exp(-scale * below) in Q30. The table holds its root, so that small powers stay precise."""
    index = arithmetic.rescale(b, Scaled.of(below, 1), np.full(1, 128), INT16)
    entries = np.rint(INT16.range[1] * np.exp(-np.arange(-256, 257).clip(0) * scale / 2))
    roots = b.apply(ops.Table(), index, b.constant(entries, INT16))
    return b.apply(ops.FixedMul(14), roots, roots)


def _powers_by_polynomial(b: Builder, below: Value, scale: float) -> Value:
    """Computes exp(-scale * below) in Q30, as 2**-fraction shifted by the exponent's whole part."""
    rate = min(scale * math.log2(math.e), _NEGLIGIBLE)
    below = b.minimum(below, min(math.ceil(_NEGLIGIBLE / rate), INT32.range[1]))
    exponent = arithmetic.rescale(b, Scaled.of(below, 1), np.full(1, rate * 2**_EXPONENT_BITS), INT32)
    whole = b.apply(ops.ShiftRight(), exponent, _EXPONENT_BITS)
    fraction = b.sub(exponent, b.apply(ops.ShiftLeft(), whole, _EXPONENT_BITS))
    points = (1 - np.cos(np.linspace(0, math.pi, 6))) / 2
    highest, *others = (round(term * (2**30 - 1)) for term in np.polyfit(points, 2**-points, 5))
    power = b.scalar(highest, INT32, fraction.rank)
    for coefficient in others:
        power = b.add(b.apply(ops.FixedMul(_EXPONENT_BITS), fraction, power), coefficient)
    return b.apply(ops.ShiftRight(), power, b.minimum(whole, 31))
