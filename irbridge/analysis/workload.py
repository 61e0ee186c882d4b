"""Counts how much arithmetic a node takes."""

from __future__ import annotations

from irbridge import ops
from irbridge.ir import Dim, Node, dims


def multiply_accumulates(node: Node) -> Dim:
    op = node.op.conv if isinstance(node.op, ops.IntegerConv) else node.op
    if isinstance(op, ops.Convolution):
        outputs, inputs, kernel = op.split_weight(node.inputs[1].shape)
        if isinstance(op, ops.ConvTranspose):
            return node.inputs[0].size * (outputs // op.groups) * dims.product(kernel)
        return node.output.size * inputs * dims.product(kernel)
    if isinstance(op, ops.MatMul | ops.IntegerMatMul | ops.Linear):
        return node.output.size * node.inputs[0].shape[-1]
    if isinstance(op, ops.Attention):
        return (node.inputs[0].size + node.output.size) * node.inputs[1].shape[-2]
    if isinstance(op, ops.Recurrent):
        return dims.product(node.inputs[0].shape[:2]) * (node.inputs[1].size + node.inputs[2].size)
    return 0
