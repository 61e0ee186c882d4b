"""Gives integer forms to convolutions, linear layers and matrix products."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.analysis.constness import is_constant
from irbridge.analysis.movement import look_through
from irbridge.build.builder import Builder
from irbridge.ir import Array, Node, Value, dims
from irbridge.ir.dtypes import INT4, INT8, INT16, INT32, INT48
from irbridge.lowering.windows import POINTWISE, padded_input
from irbridge.passes.quantization.core.channels import Channels
from irbridge.passes.quantization.core.parameters import to_signed, unsigned_excess
from irbridge.passes.quantization.to_integers import arithmetic, transposed
from irbridge.passes.quantization.to_integers.constants import folded, parameters, real_values
from irbridge.passes.quantization.to_integers.region import Region, scales
from irbridge.passes.quantization.to_integers.scaled import Scaled, StaysFloat, compact, varying_axes


class Weight(NamedTuple):
    """A weight is signed data, with parameters that broadcast against it."""

    data: Value
    scale: Array
    zero_point: Array


def _weight(b: Builder, weight: Value, activations: Scaled) -> Weight:
    weight = look_through(weight, ops.Cast, where=lambda cast: cast.inputs[0].dtype.is_float)
    if weight.producer is None or not weight.made_by(ops.Dequantize):
        raise StaysFloat("its weight is not quantised")
    data, (scale, zero_point) = folded(b, weight.operands[0]), parameters(b, weight.producer)
    if not data.dtype.is_integer or data.dtype.bits > 8:
        raise StaysFloat(f"its weight is {data.dtype}, and integer products take weights of up to 8 bits")
    low, high = data.dtype.range
    if (zero_point != np.clip(np.rint(zero_point), low, high)).any():
        raise StaysFloat("its weight's offset is not a whole number of steps")
    if data.dtype.bits == 8:
        return Weight(to_signed(b, data), scale, zero_point - unsigned_excess(data.dtype))
    if data.dtype is INT4 and activations.data.dtype is INT8 and not zero_point.any():
        return Weight(data, scale, zero_point)
    data = b.cast(data, INT8)
    if data.const is None:
        return Weight(data, scale, zero_point)
    return Weight(b.sub(data, b.constant(zero_point, INT8)), scale, np.zeros_like(zero_point))


def convolve(b: Builder, conv: ops.Convolution, x: Scaled, weight: Weight) -> Scaled:
    """Builds the exact accumulator. `x` must have 8 or 16 bits and no offset."""
    channels = Channels(conv, weight.data)
    scale, zero_point = channels.vector(weight.scale), channels.vector(weight.zero_point)
    if x.scale.size > 1:
        raise StaysFloat("its input has more than one scale")
    if scale is None or zero_point is None:
        raise StaysFloat("its weight has more than one scale or zero point for an output channel")
    conv, result = conv.replace(result=None, accumulator=None), INT32 if x.data.dtype is INT8 else INT48
    if result is INT48 and compact(zero_point).size > 1:
        raise StaysFloat("with 16-bit activations, all channels of a weight must share one zero point")
    has_wide_zero_point = result is INT48 and x.zero_point != 0
    if isinstance(conv, ops.ConvTranspose) and (has_wide_zero_point or not transposed.is_simple(conv)):
        conv, quantized, kernel = transposed.as_plain(b, conv, x.data, weight.data, x.zero_point)
        x, channels = replace(x, data=quantized), Channels(conv, kernel)
        weight = Weight(kernel, scale[channels.outputs], zero_point[channels.outputs])
    scale, offset = scale * x.scale.item(), np.zeros(1)
    if has_wide_zero_point:
        offset = -x.zero_point * scale * channels.sums(_centred(weight))
        conv, x = _padded_beforehand(b, conv, x)
    zero_points = b.scalar(x.zero_point, x.data.dtype, 1), b.constant(compact(zero_point), weight.data.dtype)
    data = b.apply(ops.IntegerConv(conv, result), x.data, weight.data, *zero_points)
    peak = _peak(x, weight, channels, result.range[1])
    return Scaled.of(data, compact(channels.along_result(scale)), peak).plus(channels.along_result(offset))


def _centred(weight: Weight) -> Array:
    if weight.data.const is None:
        raise StaysFloat("its weight is computed at run time, so its sums are not known")
    return weight.data.array().astype(np.int16) - weight.zero_point.astype(np.int16)


def _peak(x: Scaled, weight: Weight, channels: Channels, limit: int) -> Array | float:
    """The types alone bound most accumulators well enough, so the weight is seldom read."""
    by_type = float(x.peak.max() * channels.taps * (np.abs(weight.zero_point).max() - weight.data.dtype.range[0]))
    if by_type <= limit // 2 or (by_type <= limit and weight.data.const is None):
        return by_type
    by_value = x.peak.max() * channels.sums(np.abs(_centred(weight)))
    if by_value.max() > limit:
        raise StaysFloat("its sums could overflow the integer accumulator")
    return channels.along_result(by_value)


def _padded_beforehand(b: Builder, conv: ops.Convolution, x: Scaled) -> tuple[ops.Convolution, Scaled]:
    """Makes every result a sum over the whole kernel, so that the input's zero point adds the same to all of them."""
    return conv.without_pads(), Scaled.of(padded_input(b, conv, x.data, x.zero_point), x.scale)


def _with_bias(r: Region, product: Scaled, bias: tuple[Value, ...], axis: int) -> Scaled:
    if not bias:
        return product
    shape = [-1 if other == axis else 1 for other in range(product.data.rank)]
    if is_constant(bias[0]):
        return product.plus(real_values(r.b, bias[0], "the bias").reshape(shape))
    addend = r.scaled(bias[0])
    return arithmetic.add(r.b, product, addend.moved(r.b.reshape(addend.data, shape), lambda a: a.reshape(shape)))


@scales(ops.Convolution)
def _convolution(r: Region, node: Node) -> Scaled:
    assert isinstance(node.op, ops.Convolution)
    x = r.operand(node.inputs[0], "its input")
    product = convolve(r.b, node.op, x, _weight(r.b, node.inputs[1], x))
    return _with_bias(r, product, node.inputs[2:], node.op.channel_axis)


@scales(ops.Linear)
def _linear(r: Region, node: Node) -> Scaled:
    """A linear layer becomes a 1x1 convolution, which unlike an integer matrix product has a bias."""
    b, x, shape = r.b, r.operand(node.inputs[0], "its input"), node.output.shape
    data, scale, zero_point = _weight(b, node.inputs[1], x)
    weight = Weight(b.unsqueeze(data, 1, 2), scale[:, None, None], zero_point[:, None, None])
    rows = x.moved(b.reshape(x.data, (1, 1, -1, x.data.shape[-1])), lambda array: array.reshape(1, 1, 1, -1))
    product = convolve(b, POINTWISE, rows, weight)
    product = product.moved(b.reshape(product.data, shape), lambda array: array.reshape(*[1] * (len(shape) - 1), -1))
    return _with_bias(r, product, node.inputs[2:], len(shape) - 1)


@scales(ops.MatMul)
def _matrix_product(r: Region, node: Node) -> Scaled:
    b, (x, y) = r.b, (r.operand(operand, "an operand") for operand in node.inputs)
    rank, depth = x.data.rank, dims.fixed(x.data.shape[-1])
    if rank - 1 in varying_axes(x.scale) or rank - 2 in varying_axes(y.scale):
        raise StaysFloat("a scale varies along the axis that is summed")
    if x.data.dtype is y.data.dtype is INT8:
        return _exact_product(b, x, y)
    x, y = _as_int16(b, x), _as_int16(b, y)
    # With no zero points in 16 bits, (x - p)(y - q) is spelled out as xy - qx - py + pq.
    p, q, scale = x.zero_point, y.zero_point, x.scale * y.scale
    x, y = Scaled.of(x.data, 1, None if p else x.peak), Scaled.of(y.data, 1, None if q else y.peak)
    product = _exact_product(b, x, y) if r.constraints.wide_products else _product_of_bytes(b, x, y)
    for operand, axis, other_zero_point in ((x, rank - 1, q), (y, rank - 2, p)):
        if other_zero_point:
            product = arithmetic.add(b, product, arithmetic.total(b, operand, axis).times(-other_zero_point))
    return product.plus(depth * p * q).times(scale)


def _as_int16(b: Builder, x: Scaled) -> Scaled:
    return x if x.data.dtype is INT16 else replace(x, data=arithmetic.rescale(b, x, np.ones(1), INT16), zero_point=0)


def _product_of_bytes(b: Builder, x: Scaled, y: Scaled) -> Scaled:
    """Multiplies int16 matrices, as the four products of their high and low bytes."""
    low, one, other, high = (_exact_product(b, p, q) for p, q in itertools.product(_bytes(b, x), _bytes(b, y)))
    return arithmetic.add(b, high, arithmetic.add(b, arithmetic.add(b, one, other), low))


def _bytes(b: Builder, x: Scaled) -> list[Scaled]:
    wide = arithmetic.as_int32(b, x).data
    high = b.apply(ops.ShiftRight(), wide, 8)
    low = b.sub(wide, b.apply(ops.ShiftLeft(), high, 8))
    low, high = (arithmetic.rescale(b, Scaled.of(v, 1), np.ones(1), INT8, z) for v, z in ((low, -128), (high, 0)))
    return [Scaled.of(low, 1, zero_point=-128), Scaled.of(high, 256)]


def _exact_product(b: Builder, x: Scaled, y: Scaled) -> Scaled:
    result = INT32 if x.data.dtype is INT8 else INT48
    peak = float(x.peak.max() * y.peak.max()) * dims.fixed(x.data.shape[-1])
    if peak > result.range[1]:
        raise StaysFloat("its sums could overflow the integer accumulator")
    zero_points = (b.scalar(operand.zero_point, operand.data.dtype, 1) for operand in (x, y))
    return Scaled.of(b.apply(ops.IntegerMatMul(result), x.data, y.data, *zero_points), x.scale * y.scale, peak)
