"""Merge what can be merged at no cost in accuracy, drop what is dead, and compute equal things once."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.build.compressed import is_weight
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Graph, Node, Op, Value, dims
from irbridge.ir.dtypes import FLOAT32, FLOAT64
from irbridge.ir.types import broadcast_shapes, moves_only_unit_axes, replaced
from irbridge.lowering.by_op import ByOp

_merges = ByOp()


def simplify(graph: Graph) -> None:
    """May introduce any op, so it comes before legalisation."""
    rewrite(graph, lambda b, node: _merges.first_built(b, node.op, node.inputs), again=True, share=True)


def simplify_legalized(graph: Graph) -> None:
    """Introduces no op but Reshape, so that a legal graph stays legal."""
    rewrite(graph, _transpose_as_reshape, share=True)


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


def _layer_axis(b: Rewriter, y: Value) -> int | None:
    """The channel axis of a float convolution's or linear layer's result, if nothing else uses that result."""
    op = y.producer.op if y.producer else None
    if not isinstance(op, ops.Convolution | ops.Linear) or y.dtype is not y.operands[0].dtype or not b.is_used_once(y):
        return None
    return y.rank - 1 if isinstance(op, ops.Linear) else op.channel_axis


def _channel_vector(b: Rewriter, y: Value, parameter: Value) -> Value | None:
    """A constant that varies only along the layer's channels, as a vector."""
    if parameter.const is None or (axis := _layer_axis(b, y)) is None or not isinstance(y.shape[axis], int):
        return None
    if parameter.shape not in ((1,) * y.rank, replaced((1,) * y.rank, axis, y.shape[axis])):
        return None
    return b.dense(b.broadcast(b.reshape(parameter, (parameter.size,)), (y.shape[axis],)))


def _rebuilt_layer(b: Rewriter, y: Value, factor: Value | None, offset: Value | None) -> Value | None:
    """The layer that gives `y * factor + offset`."""
    assert y.producer is not None
    op, (x, weight, *bias) = y.producer.op, y.operands
    if bias and bias[0].const is None:
        return None
    if factor is not None:
        # A weight that others use stays as it is, so that it is stored once.
        if weight.const is None or not b.is_used_once(weight) or not np.isfinite(factor.array()).all():
            return None
        weight = _scaled_weight(b, op, weight, factor)
        bias = [b.mul(b.cast(given, factor.dtype), factor) for given in bias]
    if offset is not None:
        bias = [b.add(b.cast(bias[0], offset.dtype), offset) if bias else offset]
    b.origin = y.producer.origin
    return b.apply(op, x, weight, *(b.dense(b.cast(given, y.dtype)) or given for given in bias))


def _scaled_weight(b: Rewriter, op: Op, weight: Value, factor: Value) -> Value:
    view: dims.Shape = weight.shape
    layout: dims.Shape = replaced((1,) * weight.rank, 0, factor.size)
    if isinstance(op, ops.ConvTranspose) and not op.channels_last:
        view = (op.groups, weight.shape[0] // op.groups, weight.shape[1], dims.product(weight.shape[2:]))
        layout = (op.groups, 1, weight.shape[1], 1)
    elif isinstance(op, ops.Conv) and op.layout is ops.Layout.DEPTHWISE_LAST:
        layout = (1,) * (weight.rank - 2) + weight.shape[-2:]
    product = b.mul(b.cast(b.reshape(weight, view), factor.dtype), b.reshape(factor, layout))
    scaled = b.dense(b.reshape(b.cast(product, weight.dtype), weight.shape))
    assert scaled is not None
    scaled.name = weight.name
    return scaled


@_merges(ops.BatchNorm)
def _norm_into_layer(b: Rewriter, op: ops.BatchNorm, y: Value, *parameters: Value) -> Replacement:
    if any(parameter.const is None for parameter in parameters) or _layer_axis(b, y) != 1:
        return None
    scale, bias, mean, variance = (parameter.array().astype(np.float64) for parameter in parameters)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + op.epsilon)
        offset = bias - mean * factor
    if y.dtype.bits < 32 and not np.abs(factor).max(initial=0) < 256:  # The weights might leave their type's range.
        return None
    dtype = FLOAT64 if y.dtype is FLOAT64 else FLOAT32
    return _rebuilt_layer(b, y, b.constant(factor, dtype), b.constant(offset, dtype))


@_merges(ops.Add)
def _offset_into_layer(b: Rewriter, op: ops.Add, x: Value, y: Value) -> Replacement:
    layer, parameter = (y, x) if x.const is not None else (x, y)
    offset = _channel_vector(b, layer, parameter)
    return offset and _rebuilt_layer(b, layer, None, offset)


@_merges(ops.Mul)
def _factor_into_convolution(b: Rewriter, op: ops.Mul, x: Value, y: Value) -> Replacement:
    layer, parameter = (y, x) if x.const is not None else (x, y)
    factor = _channel_vector(b, layer, parameter) if layer.made_by(ops.Convolution) and x.dtype.bits >= 32 else None
    return factor and _rebuilt_layer(b, layer, factor, None)


@_merges(ops.Binary, ops.Select)
def _implicit_broadcast(b: Rewriter, op: Op, *operands: Value) -> Replacement:
    for index, operand in enumerate(operands):
        if operand.made_by(ops.Broadcast):
            fewer = (*operands[:index], operand.operands[0], *operands[index + 1 :])
            if broadcast_shapes(*(x.shape for x in fewer)) == broadcast_shapes(*(x.shape for x in operands)):
                return b.apply(op, *fewer)
    return None
