"""Convolutions and pools."""

from __future__ import annotations

import math
from typing import Any

from irbridge import ops
from irbridge.backends.onnx.dialect import Dialect
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.registry import LOWERINGS, OBJECTIONS, OPSETS, writes
from irbridge.build.builder import Builder
from irbridge.ir import Dim, Node, Value, dims
from irbridge.lowering.relayout import relayout, windowed_op
from irbridge.ops.windows import Layout, Pads


def window_attributes(op: ops.Windowed, kernel: tuple[Dim, ...]) -> dict[str, Any]:
    return {
        "kernel_shape": kernel,
        "strides": op.strides,
        "pads": [pair[side] for side in (0, 1) for pair in op.pads],
        "dilations": op.dilations if max(op.dilations) > 1 else None,
    }


def has_fixed_pads(op: ops.Windowed) -> bool:
    return all(isinstance(amount, int) for pair in op.pads for amount in pair)


def _unpadded(op: ops.Windowed) -> Pads:
    return ((0, 0),) * len(op.pads)


def _spatial(pads: Pads) -> dict[int, tuple[Dim, Dim]]:
    return dict(enumerate(pads, 2))


@OBJECTIONS(ops.Windowed)
def layout_or_computed_pads(dialect: Dialect, op: ops.Windowed, *operands: Value) -> str | None:
    if op.channels_last:
        return "ONNX has channels first"
    return None if has_fixed_pads(op) else "pads must be fixed; pin the sizes with --shape"


@LOWERINGS(ops.Conv, ops.ConvTranspose, ops.IntegerConv, ops.MaxPool, ops.AvgPool)
def channels_first(b: Builder, dialect: Dialect, node: Node) -> Value | None:
    window = windowed_op(node)
    return relayout(b, node, Layout.CHANNELS_FIRST) if window and window.channels_last else None


@writes(ops.Conv, "Conv")
def conv(w: GraphWriter, op: ops.Conv, x: Value, weight: Value, bias: Value | None = None) -> Wire:
    return w.node("Conv", x, weight, bias, group=op.groups, **window_attributes(op, weight.shape[2:]))


@writes(ops.ConvTranspose, "ConvTranspose")
def conv_transpose(w: GraphWriter, op: ops.ConvTranspose, x: Value, weight: Value, bias: Value | None = None) -> Wire:
    extra = [dims.maximum(-after, 0) for _, after in op.pads]
    cropped = op.replace(pads=tuple((before, dims.maximum(after, 0)) for before, after in op.pads))
    attributes = window_attributes(cropped, weight.shape[2:])
    attributes["output_padding"] = extra if any(extra) else None
    return w.node("ConvTranspose", x, weight, bias, group=op.groups, **attributes)


def _has_odd_operands(op: ops.Convolution, x: Value, weight: Value, bias: Value | None = None) -> bool:
    return op.result not in (None, x.dtype) or (bias is not None and bias.shape != op.split_weight(weight.shape)[:1])


@OBJECTIONS(ops.Convolution)
def wider_result_or_shared_bias(dialect: Dialect, op: ops.Convolution, *operands: Value) -> str | None:
    return "a convolution has one type, and a bias for each channel" if _has_odd_operands(op, *operands) else None


@LOWERINGS(ops.Conv, ops.ConvTranspose)
def even_out_operands(b: Builder, dialect: Dialect, node: Node) -> Value | None:
    op, (x, weight, *bias), result = node.op, node.inputs, node.output
    if not (isinstance(op, ops.Convolution) and _has_odd_operands(op, *node.inputs)):
        return None
    x, weight = (y if y.dtype is result.dtype else b.cast(y, result.dtype, keeps_storage=True) for y in (x, weight))
    return b.apply(op.replace(result=None), x, weight, *(b.broadcast(y, result.shape[1:2]) for y in bias))


@LOWERINGS(ops.Conv)
def pad_before_convolving(b: Builder, dialect: Dialect, node: Node) -> Value | None:
    op, (x, *rest) = node.op, node.inputs
    if not isinstance(op, ops.Conv) or has_fixed_pads(op):
        return None
    return b.apply(op.replace(pads=_unpadded(op)), b.pad(x, _spatial(op.pads)), *rest)


def _extends_too_far(op: ops.ConvTranspose) -> bool:
    """`output_padding` extends only the end, by less than the stride."""
    steps = zip(op.pads, op.strides)
    return not has_fixed_pads(op) or any(dims.fixed(p) < 0 or -dims.fixed(q) >= stride for (p, q), stride in steps)


@OBJECTIONS(ops.ConvTranspose)
def negative_pads(dialect: Dialect, op: ops.ConvTranspose, *operands: Value) -> str | None:
    return "ConvTranspose cannot extend its result that far" if _extends_too_far(op) else None


@LOWERINGS(ops.ConvTranspose)
def extend_and_crop_afterwards(b: Builder, dialect: Dialect, node: Node) -> Value | None:
    op, (x, weight, *bias) = node.op, node.inputs
    if not (isinstance(op, ops.ConvTranspose) and _extends_too_far(op)):
        return None
    y = b.apply(op.replace(pads=_unpadded(op)), x, weight)
    y = b.pad(y, _spatial(tuple((dims.maximum(-before, 0), dims.maximum(-after, 0)) for before, after in op.pads)))
    starts = (0, 0, *(dims.maximum(before, 0) for before, _ in op.pads))
    y = b.apply(ops.Slice(starts, node.output.shape, (1,) * y.rank), y)
    return b.add(y, b.reshape(bias[0], (*bias[0].shape, *[1] * len(op.pads)))) if bias else y


@writes(ops.MaxPool, "MaxPool")
def max_pool(w: GraphWriter, op: ops.MaxPool, x: Value) -> Wire:
    return w.node("MaxPool", x, **window_attributes(op, op.kernel))


@writes(ops.AvgPool, "AveragePool")
def average_pool(w: GraphWriter, op: ops.AvgPool, x: Value) -> Wire:
    return w.node("AveragePool", x, count_include_pad=op.count_pads, **window_attributes(op, op.kernel))


@OPSETS(ops.AvgPool)
def average_pool_opset(dialect: Dialect, op: ops.AvgPool, x: Value) -> int | None:
    return 19 if max(op.dilations) > 1 else None


def _pads_do_not_fit(op: ops.MaxPool | ops.AvgPool) -> bool:
    pairs = zip(op.kernel, op.pads)
    return not all(isinstance(amount, int) and amount < size for size, pair in pairs for amount in pair)


@OBJECTIONS(ops.MaxPool, ops.AvgPool)
def unusual_pool(dialect: Dialect, op: ops.MaxPool | ops.AvgPool, x: Value) -> str | None:
    if x.dtype.is_integer and isinstance(op, ops.AvgPool):
        return "AveragePool does not take integers"
    if x.rank > 5:
        return "ONNX Runtime pools at most three axes"
    return "ONNX Runtime needs a pool's pads to be smaller than its kernel" if _pads_do_not_fit(op) else None


@LOWERINGS(ops.MaxPool, ops.AvgPool)
def pad_before_pooling(b: Builder, dialect: Dialect, node: Node) -> Value | None:
    op, (x,) = node.op, node.inputs
    if not (isinstance(op, ops.MaxPool | ops.AvgPool) and _pads_do_not_fit(op)):
        return None
    pool, pads = op.replace(pads=_unpadded(op)), _spatial(op.pads)
    if isinstance(op, ops.MaxPool):
        return b.apply(pool, b.pad(x, pads, value=-math.inf if x.dtype.is_float else x.dtype.range[0]))
    if x.dtype.is_integer:
        return None
    mean = b.apply(pool, b.pad(x, pads))
    return mean if op.count_pads else b.div(mean, b.apply(pool, b.pad(b.full((1, 1, *x.shape[2:]), 1, x.dtype), pads)))
