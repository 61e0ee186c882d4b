"""Merges what can be merged at no cost in accuracy, drops what is dead, and computes equal things once."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.compressed import is_weight
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Graph, Node, Op, Value, dims
from irbridge.ir.types import broadcast_shapes, moves_only_unit_axes
from irbridge.lowering.by_op import ByOp
from irbridge.passes import layer_folding
from irbridge.passes.signed_zeros import drop_added_zeros

_merges = ByOp()


def simplify(graph: Graph) -> None:
    """This may introduce any op, so it comes before legalisation."""
    rewrite(graph, _simpler, again=True, share=True)
    drop_added_zeros(graph)


def simplify_legalized(graph: Graph) -> None:
    """This introduces no op but Reshape, so that a legal graph stays legal."""
    rewrite(graph, _transpose_as_reshape, share=True)
    drop_added_zeros(graph)


def _simpler(b: Rewriter, node: Node) -> Replacement:
    """A graph that was built literally still holds the nodes that other builders drop."""
    return node.op.simplify(b, *node.inputs) or _merges.first_built(b, node.op, node.inputs)


def _transpose_as_reshape(b: Rewriter, node: Node) -> Replacement:
    if isinstance(node.op, ops.Transpose) and node.output.type.is_static:
        (x,) = node.inputs
        return b.reshape(x, node.output.shape) if moves_only_unit_axes(x.shape, node.op.perm) else None
    return None


@_merges(ops.MatMul)
def _product_with_weight(b: Rewriter, op: ops.MatMul, x: Value, y: Value) -> Replacement:
    is_matrix = dims.product(y.shape[:-2]) == 1 and y.dtype.is_float and op.result is None
    if not is_matrix or not is_weight(y):
        return None
    weight = b.transpose(b.reshape(y, y.shape[-2:]), (1, 0))
    return b.apply(ops.Linear(), x, weight) if is_weight(weight) else None


@_merges(ops.Conv)
def _padding_into_convolution(b: Rewriter, op: ops.Conv, x: Value, *parameters: Value) -> Replacement:
    pad = x.made_by(ops.Pad)
    if pad is None or pad.mode != "constant" or pad.value != 0 or pad.symbols():
        return None
    if pad.pads[0] != (0, 0) or pad.pads[op.channel_axis] != (0, 0):
        return None
    spatial = pad.pads[1:-1] if op.channels_last else pad.pads[2:]
    pads = tuple((p[0] + q[0], p[1] + q[1]) for p, q in zip(op.pads, spatial))
    return b.apply(op.replace(pads=pads), x.operands[0], *parameters)


_merges(ops.BatchNorm)(layer_folding.with_norm)


@_merges(ops.Add)
def _offset_into_layer(b: Rewriter, op: ops.Add, x: Value, y: Value) -> Replacement:
    return layer_folding.with_offset(b, *((y, x) if x.const is not None else (x, y)))


@_merges(ops.Mul)
def _factor_into_convolution(b: Rewriter, op: ops.Mul, x: Value, y: Value) -> Replacement:
    return layer_folding.with_factor(b, *((y, x) if x.const is not None else (x, y)))


@_merges(ops.Reshape)
def _reshape_before_transpose(b: Rewriter, op: ops.Reshape, y: Value) -> Replacement:
    """Exporters merge the batch axes to transpose matrices, and then split them again. The two reshapes become one."""
    transpose = y.made_by(ops.Transpose)
    if not transpose or not (x := y.operands[0]).made_by(ops.Reshape):
        return None
    batch = next((axis for axis, source in enumerate(transpose.perm) if axis != source), 0)
    added = len(op.shape) - y.rank
    if batch + added < 0 or op.shape[batch + added :] != y.shape[batch:] or not b.is_used_once(y):
        return None
    perm = (*range(batch + added), *(axis + added for axis in transpose.perm[batch:]))
    return b.transpose(b.reshape(x, op.shape[: batch + added] + x.shape[batch:]), perm)


@_merges(ops.Binary, ops.Select)
def _implicit_broadcast(b: Rewriter, op: Op, *operands: Value) -> Replacement:
    for index, operand in enumerate(operands):
        if operand.made_by(ops.Broadcast):
            fewer = (*operands[:index], operand.operands[0], *operands[index + 1 :])
            if broadcast_shapes(*(x.shape for x in fewer)) == broadcast_shapes(*(x.shape for x in operands)):
                return b.apply(op, *fewer)
    return None
