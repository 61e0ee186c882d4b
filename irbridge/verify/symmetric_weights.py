"""Rounds a model's weights as the TFLite writer must, so that its layers can be held to a TFLite model's."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from irbridge import ops
from irbridge.ir import Array, Graph, Model, Node, Value
from irbridge.ir.tensors import DeferredTensor
from irbridge.passes.quantization.core.channels import weight_axes
from irbridge.passes.quantization.core.symmetry import always_fits, coarsening


def rounded_like(other: Model, model: Model) -> Model | None:
    """Returns the model with symmetric weights, if it has others and `other` is a TFLite model that has none."""
    if other.format != "tflite" or any(_asymmetric_weights(other.graph)) or not any(_asymmetric_weights(model.graph)):
        return None
    twin = model.clone()
    for layer, axis in list(_asymmetric_weights(twin.graph)):
        x, weight, *bias = layer.inputs
        layer.inputs = (x, _symmetric(weight, axis), *bias)
    return twin


def _asymmetric_weights(graph: Graph) -> Iterator[tuple[Node, int]]:
    """Yields each layer whose weight may exceed int8 without its zero point, and the axis of its channels."""
    for layer in graph.walk():
        weight = layer.inputs[1] if isinstance(layer.op, ops.Convolution | ops.Linear | ops.MatMul) else None
        unpack = weight and weight.made_by(ops.Dequantize)
        if not (weight and unpack and max(unpack.blocks, default=0) <= 1 and len(weight.operands) == 3):
            continue
        data, _, zero_point = weight.operands
        is_stored = data.dtype.is_integer and data.dtype.bits == 8 and all(x.const is not None for x in weight.operands)
        if is_stored and not always_fits(data.dtype, zero_point.array().ravel().tolist()):
            yield layer, weight_axes(layer)[1].channels


def _symmetric(weight: Value, axis: int) -> Value:
    def values(data: Array, scale: Array, zero_point: Array) -> Array:
        centred = data.astype(np.int16) - zero_point
        factors = coarsening(centred, axis)
        return np.rint(centred / factors) * factors * scale

    parts = [x.const for x in weight.operands if x.const is not None]
    return Value.of(DeferredTensor(weight.dtype, parts[0].shape, values, *parts), weight.name)
