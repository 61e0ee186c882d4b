"""Gives convolutions and linear layers with constant weights one interface."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.ir import Array, Node
from irbridge.passes.quantization.core.channels import Channels, WeightAxes, weight_axes


class Layer(NamedTuple):
    node: Node
    channels: Channels

    @classmethod
    def of(cls, node: Node) -> Layer | None:
        op = node.op
        if not isinstance(op, ops.Convolution | ops.Linear) or node.inputs[0].const is not None:
            return None
        if any(x.const is None or x.size == 0 for x in node.inputs[1:]):
            return None
        return cls(node, Channels(op, node.inputs[1]))

    @property
    def channel_axis(self) -> int:
        """The input and the result have their channels along this axis."""
        op = self.node.op
        return op.channel_axis if isinstance(op, ops.Convolution) else self.node.output.rank - 1

    @property
    def axes(self) -> WeightAxes:
        return weight_axes(self.node)[1]

    def bias(self) -> Array:
        given = self.node.inputs[2].array() if len(self.node.inputs) > 2 else 0
        return np.zeros(self.channels.count) + given
