"""Rounds a layer's weight and bias."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from irbridge.build.builder import Builder
from irbridge.errors import Remedy, UnsupportedError
from irbridge.ir import Array, Value
from irbridge.ir.dtypes import FLOAT32, INT8, INT32
from irbridge.ir.tensors import DeferredTensor
from irbridge.passes.quantization.calibration.layers import Layer
from irbridge.passes.quantization.core.channels import WeightAxes
from irbridge.passes.quantization.core.parameters import QuantParams, dequantize_channels
from irbridge.passes.quantization.core.rounding import best_scales, rounded

_LARGEST_BIAS = 1 << 29
"""A bias of this many steps leaves room in 32 bits for the products, and for the correction."""


class RoundedWeight(NamedTuple):
    source: Value
    axes: WeightAxes
    scale: Array
    """It broadcasts against the weight."""
    noise: float
    """This is the power of the errors, as a share of the weight's."""

    @classmethod
    def of(cls, weight: Value, axes: WeightAxes) -> RoundedWeight:
        array, axis = weight.array(), axes.channels
        rows = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
        scales, errors = best_scales(rows, 8)
        shape = [-1 if other == axis else 1 for other in range(array.ndim)]
        scale = scales.reshape(shape).astype(np.float32)
        return cls(weight, axes, scale, float(errors.sum() / (np.square(rows).sum(dtype=np.float64) or 1)))

    def quantized(self, array: Array) -> Array:
        return rounded(array, self.scale, 8, self.axes.kernel)

    def values(self) -> Array:
        return self.quantized(self.source.array()) * self.scale

    def dequantized(self, b: Builder) -> Value:
        weight = self.source.const
        assert weight is not None
        quantized = DeferredTensor(INT8, weight.shape, self.quantized, weight)
        return dequantize_channels(
            b, b.constant(quantized, name=self.source.name), self.scale, np.zeros(self.scale.shape)
        )


class WeightRounder:
    """Searches the scales of each weight once, however many plans are tried."""

    def __init__(self) -> None:
        self._searched: dict[tuple[Value, int], RoundedWeight] = {}

    def rounded(self, layer: Layer, qparams: QuantParams) -> RoundedWeight:
        """A nearly dead channel gets a coarser scale, so that its bias fits the accumulator."""
        weight, axis = layer.node.inputs[1], layer.axes.channels
        if (weight, axis) not in self._searched:
            if not all(np.isfinite(x.array()).all() for x in layer.node.inputs[1:]):
                way_out = f"exempt the node with {Remedy('keep_float')}"
                raise UnsupportedError(f"{layer.node.origin}: a weight is not finite; {way_out}")
            self._searched[weight, axis] = RoundedWeight.of(weight, layer.axes)
        found, steps = self._searched[weight, axis], _LARGEST_BIAS << qparams.dtype.bits - 8
        least = np.abs(layer.bias())[layer.channels.outputs] / (qparams.scale * steps)
        least = least.max(tuple(set(range(weight.rank)) - {axis}), keepdims=True)
        return found._replace(scale=np.maximum(found.scale, least).astype(np.float32))


def corrected_bias(layer: Layer, weight: RoundedWeight, mean: Array, rounded_mean: Array) -> Array:
    """Subtracts each channel's mean error. A layer is linear, so that follows from the means of its input."""
    op = layer.node.op
    if op.symbols() or not mean.size:
        return layer.bias()
    errors = op.evaluate(rounded_mean, weight.values()) - op.evaluate(mean, weight.source.array())
    return layer.bias() - errors.mean(tuple(axis for axis in range(errors.ndim) if axis != layer.channel_axis))


def bias_operand(b: Builder, layer: Layer, bias: Array, weight: RoundedWeight, qparams: QuantParams) -> Value:
    """Quantises the bias to steps of the products, as runtimes expect, where int32 holds those."""
    name, by_channel = "".join(x.name for x in layer.node.inputs[2:]), layer.channels.vector(weight.scale)
    assert by_channel is not None
    scale = by_channel.astype(np.float32) * np.float32(qparams.scale)
    with np.errstate(all="ignore"):
        steps = np.rint(bias / scale)
    if qparams.dtype is not INT8 or not (np.abs(steps) <= 2 * _LARGEST_BIAS).all():
        return b.constant(bias, FLOAT32, name)
    return dequantize_channels(b, b.constant(steps, INT32, name), scale)
