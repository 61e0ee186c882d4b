"""Computes sums, means, average pools and interpolation. A sum is exact, and is rounded once, to the result's scale."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from functools import reduce

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Array, Node, Value, dims
from irbridge.ir.dtypes import INT8, INT48
from irbridge.ir.types import inverse_permutation
from irbridge.lowering.windows import padded_input, plane_average
from irbridge.passes.quantization.core.parameters import QuantParams, dequantized_from
from irbridge.passes.quantization.to_integers import arithmetic
from irbridge.passes.quantization.to_integers.products import Weight, convolve
from irbridge.passes.quantization.to_integers.region import Region, rounds, scales
from irbridge.passes.quantization.to_integers.scaled import Scaled, compact, varying_axes


def _sum(r: Region, x: Scaled, axes: tuple[int, ...]) -> Scaled:
    """An NPU sums an image's plane in one pass as a convolution, but transposes it for each reduction."""
    pool = plane_average(x.data, axes)
    if pool and x.qparams and not x.error.any() and max(pool.kernel) <= r.constraints.max_sum_kernel:
        return _window_sums(r.b, x, pool)
    return reduce(lambda partial, axis: arithmetic.total(r.b, partial, axis), axes, x)


def _window_sums(b: Builder, x: Scaled, pool: ops.AvgPool) -> Scaled:
    """Sums each window, by a depthwise convolution with weights of 1."""
    channels = dims.fixed(x.data.shape[pool.channel_axis])
    conv = ops.Conv(pool.strides, pool.dilations, pool.pads, pool.layout, groups=channels)
    ones = np.broadcast_to(np.int8(1), dims.fixed_shape(pool.join_shape(channels, 1, pool.kernel)))
    return convolve(b, conv, x, Weight(b.constant(ones, INT8), np.ones(1), np.zeros(1)))


def _mean(r: Region, x: Scaled, axes: tuple[int, ...]) -> Scaled:
    return _sum(r, x, axes).times(1 / dims.fixed(dims.product(x.data.shape[axis] for axis in axes)))


@scales(ops.ReduceSum, ops.ReduceMean)
def _reduction(r: Region, node: Node) -> Scaled:
    assert isinstance(node.op, ops.Reduce)
    return (_sum if isinstance(node.op, ops.ReduceSum) else _mean)(r, r.scaled(node.inputs[0]), node.op.axes)


@rounds(ops.AvgPool)
def _pool_with_equal_qparams(r: Region, node: Node, qparams: QuantParams) -> Value | None:
    """An integer pool rounds to its input's scale, so it serves only where the result has that scale too."""
    pool, source = node.op, dequantized_from(node.inputs[0])
    assert isinstance(pool, ops.AvgPool)
    if source is None or len(pool.kernel) > 2 or max(pool.dilations) > 1:
        return None
    if (source := source.signed)[:2] != qparams[:2]:
        return None
    if qparams.dtype is not INT8 and source.zero_point != qparams.zero_point:
        return None
    if not pool.count_pads and max(pool.kernel) > r.constraints.max_padded_average and pool.is_padded:
        return None
    quantized = r.scaled(node.inputs[0]).data
    if pool.count_pads:
        quantized = padded_input(r.b, pool, quantized, source.zero_point)
        pool = pool.without_pads().replace(count_pads=False)
    if qparams.dtype is INT8:
        pool = pool.replace(input_zp=source.zero_point, output_zp=qparams.zero_point)
    return r.b.apply(pool.replace(accumulator=None), quantized)


@scales(ops.AvgPool)
def _pool(r: Region, node: Node) -> Scaled:
    pool, (source,) = node.op, node.inputs
    assert isinstance(pool, ops.AvgPool)
    spatial = pool.split_shape(source.shape)[2]
    if pool.is_global(source.shape):
        return _mean(r, r.scaled(source), tuple(pool.spatial_axes))
    sums = _window_sums(r.b, r.operand(source, "its input"), pool)
    shares = compact(1 / np.maximum(pool.from_last(pool.counts(dims.fixed_shape(spatial))), 1))
    # A factor for each place needs the sums rearranged, which 48 bits cannot be.
    return (arithmetic.as_int32(r.b, sums) if shares.size > 1 else sums).times(shares)


@scales(ops.Resize)
def _interpolation(r: Region, node: Node) -> Scaled | None:
    resize = node.op
    assert isinstance(resize, ops.Resize)
    if resize.mode == "nearest":
        return None
    x, axes = r.scaled(node.inputs[0]), resize.resized_axes(node.inputs[0].shape)
    if found := _bilinear(r, resize, x):
        sums, weight, back = found
        total = Scaled.of(sums, x.scale / weight, -x.data.dtype.range[0] * weight).plus(-x.zero_point * x.scale)
        total = arithmetic.as_int32(r.b, total.with_error(x.error.max()))
        return replace(total, data=r.b.transpose(total.data, back))
    return reduce(lambda done, axis: _by_taps(r.b, resize, done, axis), axes, x)


@rounds(ops.Resize)
def _interpolation_with_equal_qparams(r: Region, node: Node, qparams: QuantParams) -> Value | None:
    """The weights add up to one, so the zero point passes through. An NPU does this in one step."""
    assert isinstance(node.op, ops.Resize)
    source = dequantized_from(node.inputs[0])
    if source is None or source.signed != qparams or qparams.dtype is not INT8:
        return None
    if not (found := _bilinear(r, node.op, r.scaled(node.inputs[0]))):
        return None
    sums, weight, back = found
    return r.b.transpose(arithmetic.rescale(r.b, Scaled.of(sums, 1), np.full(1, 1 / weight), INT8), back)


def _by_taps(b: Builder, resize: ops.Resize, x: Scaled, axis: int) -> Scaled:
    indices, weights = resize.taps(axis, dims.fixed(x.data.shape[axis]))
    if axis in varying_axes(*x.arrays) or x.data.dtype is INT48:
        (x,) = arithmetic.aligned(b, [x])
        x = x.moved(x.data, lambda array: array.max(axis, keepdims=True))
    shape = [-1 if other == axis else 1 for other in range(x.data.rank)]
    terms = (
        replace(x, data=b.gather(x.data, places, axis)).times(share.reshape(shape))
        for places, share in zip(indices.T, weights.T)
    )
    return reduce(lambda total, term: arithmetic.add(b, total, term), terms)


def _bilinear(r: Region, resize: ops.Resize, x: Scaled) -> tuple[Value, int, tuple[int, ...]] | None:
    """Returns the weighted sums with channels last, the sum of the weights, and the permutation that leads back."""
    b, axes = r.b, resize.resized_axes(x.data.shape)
    if x.data.dtype.bits not in r.constraints.bilinear_bits:
        return None
    if resize.mode != "linear" or resize.antialias or x.qparams is None or x.data.rank != 4 or len(axes) > 2:
        return None
    spatial = sorted([*axes, *(axis for axis in (2, 3, 1) if axis not in axes)][:2])
    steps = [_rational_steps(r, resize, axis, dims.fixed(x.data.shape[axis])) for axis in spatial]
    if steps[0] is None or steps[1] is None:
        return None
    numerators, denominators, offsets, borders = zip(steps[0], steps[1])
    batch, channels = (axis for axis in range(4) if axis not in spatial)
    perm, weight = (batch, *spatial, channels), numerators[0] * numerators[1]
    data = b.apply(ops.RationalResize(numerators, denominators, offsets, borders, True), b.transpose(x.data, perm))
    return data, weight, inverse_permutation(perm)


def _rational_steps(r: Region, resize: ops.Resize, axis: int, size: int) -> tuple[int, int, int, int] | None:
    """Finds a small numerator, denominator, offset and border with which RationalResize samples the same places."""
    places: Array = resize.positions(axis, size)
    most_numerator = r.constraints.max_resize_numerator
    first, step = (
        Fraction(float(number)).limit_denominator(most_numerator)
        for number in (places[0], places[1] - places[0] if places.size > 1 else 1)
    )
    numerator = int(np.lcm(first.denominator, step.denominator))
    denominator, offset = int(step * numerator), int(first * numerator)
    border = (places.size - 1) * denominator + offset - (size - 1) * numerator
    most = r.constraints.max_resize_ratio * numerator
    exact = np.allclose((np.arange(places.size) * denominator + offset) / numerator, places, rtol=0, atol=1e-6)
    small = numerator <= most_numerator and 0 < denominator < most and numerator <= 256 * denominator
    fits = -numerator <= offset < most and -most <= border < numerator
    return (numerator, denominator, offset, border) if exact and small and fits else None
