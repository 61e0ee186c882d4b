"""Convolutions and linear layers with constant weights, seen alike."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.ir import Array, Node, dims
from irbridge.ir.types import replaced
from irbridge.passes.quantization.core.channels import Channels
from irbridge.passes.quantization.core.weight_axes import WeightAxes, weight_axes


class Layer(NamedTuple):
    """Both arrays broadcast against the weight, and give the channel that each of its elements writes or reads."""

    node: Node
    outputs: Array
    inputs: Array

    @classmethod
    def of(cls, node: Node) -> Layer | None:
        op = node.op
        if not isinstance(op, ops.Convolution | ops.Linear) or node.inputs[0].const is not None:
            return None
        if any(x.const is None or x.size == 0 for x in node.inputs[1:]):
            return None
        shape = dims.fixed_shape(node.inputs[1].shape)
        if isinstance(op, ops.Linear):
            return cls(node, _along(shape, 0), _along(shape, 1))
        return cls(node, Channels(op, node.inputs[1]).index, _input_channels(op, shape))

    @property
    def channel_axis(self) -> int:
        """Of the input and of the result."""
        op = self.node.op
        return op.channel_axis if isinstance(op, ops.Convolution) else self.node.output.rank - 1

    @property
    def axes(self) -> WeightAxes:
        return weight_axes(self.node)[1]

    @property
    def output_count(self) -> int:
        return int(self.outputs.max()) + 1

    def bias(self) -> Array:
        given = self.node.inputs[2].array() if len(self.node.inputs) > 2 else 0
        return np.zeros(self.output_count) + given

    def per_output(self, parameter: Array) -> Array:
        """From an array that broadcasts against the weight, and has one number for each output channel."""
        places, numbers = np.broadcast_arrays(self.outputs, parameter)
        vector = np.zeros(self.output_count, parameter.dtype)
        vector[places] = numbers
        return vector


def _along(shape: tuple[int, ...], axis: int) -> Array:
    return np.arange(shape[axis]).reshape(dims.fixed_shape(replaced((1,) * len(shape), axis, shape[axis])))


def _input_channels(op: ops.Convolution, shape: tuple[int, ...]) -> Array:
    if op.layout is ops.Layout.DEPTHWISE_LAST:
        return _along(shape, len(shape) - 2)
    if isinstance(op, ops.ConvTranspose) and not op.channels_last:
        return _along(shape, 0)
    axis = len(shape) - 1 if op.channels_last else 1
    group = _along(shape, 0) // (shape[0] // op.groups) if op.groups > 1 else 0
    return group * shape[axis] + _along(shape, axis)
