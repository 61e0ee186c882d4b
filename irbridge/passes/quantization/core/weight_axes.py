"""Which operands are weights, and what their axes mean."""

from __future__ import annotations

from typing import NamedTuple

from irbridge import ops
from irbridge.ir import Node


class WeightAxes(NamedTuple):
    channels: int
    """The axis along which a scale may vary and still be applied to the result instead."""
    summed: int
    """The axis that the products are summed along, or else the one that is read at once."""
    kernel: tuple[int, ...] = ()
    """The axes along which neighbouring elements meet neighbouring inputs, in one sum."""


def weight_axes(node: Node) -> dict[int, WeightAxes]:
    """By the place of each operand that is a weight, if it is constant."""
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
