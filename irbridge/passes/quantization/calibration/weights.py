"""Rounding a layer's weight and bias."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import Remedy, UnsupportedError
from irbridge.ir import Array, Value
from irbridge.ir.dtypes import FLOAT32, INT8, INT32
from irbridge.ir.tensors import DeferredTensor
from irbridge.passes.quantization.calibration.layers import Layer
from irbridge.passes.quantization.core.parameters import QuantParams
from irbridge.passes.quantization.core.rounding import best_scales, rounded
from irbridge.passes.quantization.core.weight_axes import WeightAxes

_LARGEST_BIAS = 1 << 29
"""In steps. It leaves room in 32 bits for the products, and for the correction."""


class RoundedWeight(NamedTuple):
    source: Value
    axes: WeightAxes
    scale: Array
    """It broadcasts against the weight."""
    noise: float
    """The power of the errors, as a share of the weight's."""

    @classmethod
    def of(cls, weight: Value, axes: WeightAxes, least_scale: Array | float = 0) -> RoundedWeight:
        array, axis = weight.array(), axes.channels
        rows = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
        scales, errors = best_scales(rows, 8)
        shape = [-1 if other == axis else 1 for other in range(array.ndim)]
        scale = np.maximum(scales.reshape(shape), least_scale).astype(np.float32)
        return cls(weight, axes, scale, float(errors.sum() / (np.square(rows).sum(dtype=np.float64) or 1)))

    def quantized(self, array: Array) -> Array:
        return rounded(array, self.scale, 8, self.axes.kernel)

    def values(self) -> Array:
        return self.quantized(self.source.array()) * self.scale

    def dequantized(self, b: Builder) -> Value:
        weight = self.source.const
        assert weight is not None
        quantized = DeferredTensor(INT8, weight.shape, self.quantized, weight)
        blocks = tuple(int(size > 1) for size in self.scale.shape)
        parameters = b.constant(self.scale, FLOAT32), b.constant(np.zeros(self.scale.shape), INT8)
        return b.apply(ops.Dequantize(blocks), b.constant(quantized, name=self.source.name), *parameters)


def round_weight(layer: Layer, qparams: QuantParams) -> RoundedWeight:
    """A nearly dead channel gets a coarser scale, so that its bias fits the accumulator."""
    weight, axis = layer.node.inputs[1], layer.axes.channels
    if not all(np.isfinite(x.array()).all() for x in layer.node.inputs[1:]):
        raise UnsupportedError(
            f"{layer.node.origin}: a weight is not finite; exempt the node with {Remedy('keep_float')}"
        )
    least = np.abs(layer.bias())[layer.outputs] / (qparams.scale * _LARGEST_BIAS * (1 << qparams.dtype.bits - 8))
    return RoundedWeight.of(weight, layer.axes, least.max(tuple(set(range(weight.rank)) - {axis}), keepdims=True))


def corrected_bias(layer: Layer, weight: RoundedWeight, mean: Array, rounded_mean: Array) -> Array:
    """Less the mean error in each channel. A layer is linear, so that follows from the means of its input."""
    op = layer.node.op
    if op.symbols() or not mean.size:
        return layer.bias()
    errors = op.evaluate(rounded_mean, weight.values()) - op.evaluate(mean, weight.source.array())
    return layer.bias() - errors.mean(tuple(axis for axis in range(errors.ndim) if axis != layer.channel_axis))


def bias_operand(b: Builder, layer: Layer, bias: Array, weight: RoundedWeight, qparams: QuantParams) -> Value:
    """In steps of the products, as runtimes that fuse a layer expect. With 16 bits, int32 may not hold those."""
    name, scale = (
        "".join(x.name for x in layer.node.inputs[2:]),
        layer.per_output(weight.scale) * np.float32(qparams.scale),
    )
    with np.errstate(all="ignore"):
        steps = np.rint(bias / scale)
    if qparams.dtype is not INT8 or not (np.abs(steps) <= 2 * _LARGEST_BIAS).all():
        return b.constant(bias, FLOAT32, name)
    return b.apply(ops.Dequantize((int(len(scale) > 1),)), b.constant(steps, INT32, name), b.constant(scale, FLOAT32))
