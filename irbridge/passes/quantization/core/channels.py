"""Finds which operands are weights, and which channel each of their elements belongs to."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.ir import Array, Node, Value, dims


class WeightAxes(NamedTuple):
    channels: int
    """A scale may vary along this axis and still be applied to the result instead."""
    summed: int
    """The products are summed along this axis. In a table, it is the axis that is read at once."""
    kernel: tuple[int, ...] = ()
    """Along these axes, neighbouring elements meet neighbouring inputs in one sum."""


def weight_axes(node: Node) -> dict[int, WeightAxes]:
    """Returns the axes of each operand that is a weight if it is constant, by the operand's position."""
    op = node.op
    if isinstance(op, ops.Linear):
        return {1: WeightAxes(0, 1)}
    if isinstance(op, ops.Recurrent):
        return dict.fromkeys((1, 2), WeightAxes(0, 1))
    if isinstance(op, ops.Convolution):
        rank = node.inputs[1].rank
        axes = _of_convolution(op, rank, node.inputs[1].shape[0] == op.groups)
        kernel = tuple(axis for axis in range(rank) if axis not in axes[:2])
        return {1: axes._replace(kernel=kernel) if isinstance(op, ops.Conv) else axes}
    if isinstance(op, ops.MatMul):
        rows, columns = node.output.rank - 2, node.output.rank - 1
        return {0: WeightAxes(rows, columns), 1: WeightAxes(columns, rows)}
    if isinstance(op, ops.Gather) and op.axis == 0 and not op.batch_dims and node.inputs[0].rank == 2:
        return {0: WeightAxes(0, 1)}
    return {}


def _of_convolution(op: ops.Convolution, rank: int, has_row_per_group: bool) -> WeightAxes:
    if op.layout is ops.Layout.DEPTHWISE_LAST:
        return WeightAxes(rank - 2, rank - 1)
    if op.channels_last:
        return WeightAxes(0, rank - 1)
    if isinstance(op, ops.ConvTranspose) and not (op.groups > 1 and has_row_per_group):
        return WeightAxes(1, 0)
    return WeightAxes(0, 1)


class Channels:
    """Maps each element of a layer's weight to the channel that it writes, and to the one that it reads.

    `outputs` and `inputs` broadcast against the weight, so `vector[outputs]` spreads a number for each channel over it.
    """

    def __init__(self, op: ops.Convolution | ops.Linear, weight: Value) -> None:
        shape, ones = dims.fixed_shape(weight.shape), (1,) * (weight.rank - 2)
        conv = op if isinstance(op, ops.Convolution) else None
        self.count = dims.fixed(conv.split_weight(shape)[0]) if conv else shape[0]
        self.taps = dims.fixed(weight.size) // self.count
        """No result is a sum of more products than this."""
        self._result_shape = dims.fixed_shape(conv.join_shape(1, self.count, ones)) if conv else (self.count,)
        index, groups = np.arange(self.count), conv.groups if conv else 1

        def along(axis: int) -> Array:
            return np.arange(shape[axis]).reshape([-1 if other == axis else 1 for other in range(len(shape))])

        if conv and conv.layout is ops.Layout.DEPTHWISE_LAST:
            self.outputs, self.inputs = index.reshape(*ones, *shape[-2:]), along(len(shape) - 2)
        elif isinstance(conv, ops.ConvTranspose) and not conv.channels_last:
            by_group = index.reshape(groups, -1, *ones)
            self.outputs, self.inputs = by_group if groups == 1 else by_group.repeat(shape[0] // groups, 0), along(0)
        else:
            axis = len(shape) - 1 if conv and conv.channels_last else 1
            group = along(0) // (shape[0] // groups) if groups > 1 else 0
            self.outputs, self.inputs = along(0), group * shape[axis] + along(axis)

    def vector(self, parameter: Array) -> Array | None:
        """Collects each output channel's number from an array that broadcasts against the weight, if it has one."""
        index, numbers = np.broadcast_arrays(self.outputs, parameter)
        vector = np.zeros(self.count)
        vector[index] = numbers
        return vector if (vector[index] == numbers).all() else None

    def sums(self, weight: Array) -> Array:
        others = tuple(axis for axis, size in enumerate(self.outputs.shape) if size == 1)
        return np.bincount(self.outputs.ravel(), weight.sum(others, np.float64).ravel(), self.count)

    def along_result(self, vector: Array) -> Array:
        return np.broadcast_to(vector, self.count).reshape(self._result_shape)
