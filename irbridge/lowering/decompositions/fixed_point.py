"""Spells fixed-point arithmetic as plain integer arithmetic, exact to the bit.

Only products that need them use 64 bits: those of Rescale, of FixedMul with a shift, and of very large average pools. A
target without int64 then refuses the node.
"""

from __future__ import annotations

import math

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import dims
from irbridge.ir.dtypes import INT8, INT32, INT64, DType
from irbridge.ir.graph import Value
from irbridge.lowering.by_op import Priority
from irbridge.lowering.decompositions.registry import decomposes
from irbridge.ops.pooling import fixed_point_reciprocal
from irbridge.ops.windows import Layout


def _saturated(b: Builder, x: Value, dtype: DType) -> Value:
    return b.cast(b.clamp(x, *dtype.range), dtype)


def _shifted_right(b: Builder, x: Value, amount: Value | int) -> Value:
    return b.apply(ops.ShiftRight(), x, amount)


@decomposes(ops.Rescale)
def rescale(b: Builder, op: ops.Rescale, x: Value, multiplier: Value, shift: Value) -> Value:
    shape = [shift.size if axis == op.axis else 1 for axis in range(x.rank)]
    multiplier, shift = (b.reshape(b.cast(vector, INT64), shape) for vector in (multiplier, shift))
    value = b.sub(b.cast(x, INT64), op.input_zp)
    half = b.apply(ops.ShiftLeft(), 1, b.sub(shift, 1))
    if op.rounding == "double":
        nudge = b.mul(b.cast(b.greater(shift, 31), INT64), 1 << 30)
        half = half if nudge.scalar() == 0 else b.select(b.less(value, 0), b.sub(half, nudge), b.add(half, nudge))
    scaled = _shifted_right(b, b.add(b.mul(value, multiplier), half), shift)
    return _saturated(b, b.add(scaled, op.output_zp), op.to)


@decomposes(ops.Table)
def table_lookup(b: Builder, op: ops.Table, x: Value, table: Value) -> Value:
    place = b.sub(b.cast(x, INT32), x.dtype.range[0])
    if x.dtype is INT8:
        return b.gather(table, place, 0)
    entries, index = b.cast(table, INT32), b.floordiv(place, 128)
    bases = b.slice(entries, 0, 0, 512)
    slopes = b.sub(b.slice(entries, 0, 1, 512), bases)
    fraction = b.sub(place, b.mul(index, 128))
    return b.add(b.gather(b.mul(bases, 128), index, 0), b.mul(b.gather(slopes, index, 0), fraction))


@decomposes(ops.FixedMul)
def fixed_product(b: Builder, op: ops.FixedMul, x: Value, y: Value) -> Value:
    dtype = INT64 if op.shift and (x.dtype.bits > 16 or op.shift > 31) else INT32
    product = b.mul(b.cast(x, dtype), b.cast(y, dtype))
    if op.shift:
        product = _shifted_right(b, b.add(_shifted_right(b, product, op.shift - 1), 1), 1)
    return b.cast(product, INT32)


@decomposes(ops.QuantizedNegate)
def quantized_negate(b: Builder, op: ops.QuantizedNegate, x: Value) -> Value:
    """Clamping first keeps the difference within the type."""
    (low, high), total = x.dtype.range, op.input_zp + op.output_zp
    wide = b.cast(x, INT32) if x.dtype.bits < 32 else x
    return b.cast(b.sub(total, b.clamp(wide, total - high, total - low)), x.dtype)


@decomposes(ops.ShiftRight, priority=Priority.EARLY)
def rounding_shift(b: Builder, op: ops.ShiftRight, x: Value, y: Value) -> Value | None:
    """Shifts by all but the last bit. That value less its half is its half rounded up."""
    if not op.round:
        return None
    wide, amount = (b.cast(value, INT32) if x.dtype.bits < 32 else value for value in (x, y))
    almost = _shifted_right(b, wide, b.sub(b.maximum(amount, 1), 1))
    return b.cast(b.select(b.equal(amount, 0), wide, b.sub(almost, _shifted_right(b, almost, 1))), x.dtype)


@decomposes(ops.LogicalShiftRight)
def logical_shift(b: Builder, op: ops.LogicalShiftRight, x: Value, y: Value) -> Value:
    """After one step the old sign bit is worth 2**(bits-2), not its negative, and the value is not negative."""
    if x.dtype.kind == "u":
        return _shifted_right(b, x, y)
    wide, amount = (b.cast(value, INT32) if x.dtype.bits < 32 else value for value in (x, y))
    quarter = b.mul(b.cast(b.less(wide, 0), wide.dtype), 1 << x.dtype.bits - 2)
    once = b.add(b.add(_shifted_right(b, wide, 1), quarter), quarter)
    shifted = _shifted_right(b, once, b.sub(b.maximum(amount, 1), 1))
    return b.cast(b.select(b.equal(amount, 0), wide, shifted), x.dtype)


@decomposes(ops.CountLeadingZeros)
def leading_zeros(b: Builder, op: ops.CountLeadingZeros, x: Value) -> Value:
    """Finds the highest set bit by a binary search."""
    wide = b.cast(x, INT32) if x.dtype.bits < 32 else x
    rest, count = wide, b.scalar(x.dtype.bits, wide.dtype)
    for step in (step for step in (16, 8, 4, 2, 1) if step < x.dtype.bits):
        is_high = b.greater_equal(rest, 1 << step)
        rest = b.select(is_high, b.floordiv(rest, 1 << step), rest)
        count = b.select(is_high, b.sub(count, step), count)
    return b.cast(b.select(b.less(wide, 0), 0, b.sub(count, rest)), x.dtype)


@decomposes(ops.Bitcast)
def same_integer_bits(b: Builder, op: ops.Bitcast, x: Value) -> Value | None:
    return b.cast(x, op.to) if x.dtype.is_integer and op.to.is_integer else None


def _window_sums(b: Builder, op: ops.AvgPool, x: Value, dtype: DType) -> Value:
    channels = dims.fixed(op.split_shape(x.shape)[1])
    layout = Layout.CHANNELS_LAST if op.channels_last else Layout.CHANNELS_FIRST
    conv = ops.Conv(op.strides, op.dilations, op.pads, layout, groups=channels)
    ones = b.constant(np.ones(dims.fixed_shape(op.join_shape(channels, 1, op.kernel)), np.int8))
    zero_points = b.constant([op.input_zp], x.dtype), b.constant([0], INT8)
    return b.apply(ops.IntegerConv(conv, dtype), x, ones, *zero_points)


@decomposes(ops.AvgPool, priority=Priority.EARLY)
def integer_average(b: Builder, op: ops.AvgPool, x: Value) -> Value | None:
    """The fixed-point reciprocal is too large by under 2**-30 of itself, so below 2**29 it only rounds ties outward."""
    if not x.dtype.is_integer:
        return None
    counts = np.full((1,) * x.rank, math.prod(op.kernel))
    if not op.count_pads and op.is_padded:
        counts = np.maximum(op.from_last(op.counts(dims.fixed_shape(op.split_shape(x.shape)[2]))), 1)
    if math.prod(op.kernel) << x.dtype.bits <= 1 << 29:
        total, count = _window_sums(b, op, x, INT32), b.constant(counts, INT32)
        size = b.floordiv(b.add(b.mul(b.abs(total), 2), count), b.mul(count, 2))
        mean = b.select(b.less(total, 0), b.neg(size), size)
    else:
        multiplier, shift = fixed_point_reciprocal(counts)
        scaled = b.mul(_window_sums(b, op, x, INT64), b.constant(multiplier, INT64))
        mean = _shifted_right(b, b.add(scaled, b.constant(1 << (shift - 1), INT64)), b.constant(shift, INT64))
    return _saturated(b, b.add(mean, op.output_zp), x.dtype)


@decomposes(ops.RationalResize, priority=Priority.EARLY)
def integer_resize(b: Builder, op: ops.RationalResize, x: Value) -> Value | None:
    if x.dtype.is_float:
        return None
    y = b.cast(x, op.infer(x.type).dtype)
    for axis in (1, 2):
        indices, weights = op.taps(axis, dims.fixed(x.shape[axis]))
        taps = [b.gather(y, places, axis) for places in indices.T]
        if op.bilinear:
            shares = (b.constant(share.reshape(-1, *[1] * (3 - axis)), y.dtype) for share in weights.T)
            taps = [b.add(*map(b.mul, taps, shares))]
        (y,) = taps
    return y
