"""Writes convolutions and pools."""

from __future__ import annotations

import math
from typing import Any

from irbridge import ops
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.rules import RULES, Lowerer, NodeContext, needs_opset, writes
from irbridge.ir import Dim, Op, Value, dims
from irbridge.lowering.arithmetic import in_result_type
from irbridge.lowering.windows import channels_first, cropped_afterwards, padded_input


def window_attributes(op: ops.Windowed, kernel: tuple[Dim, ...]) -> dict[str, Any]:
    return {
        "kernel_shape": kernel,
        "strides": op.strides,
        "pads": [pair[side] for side in (0, 1) for pair in op.pads],
        "dilations": op.dilations if max(op.dilations) > 1 else None,
    }


def has_fixed_pads(op: ops.Windowed) -> bool:
    return all(isinstance(amount, int) for pair in op.pads for amount in pair)


@RULES.rejects(ops.Windowed)
def layout_or_computed_pads(at: NodeContext, op: ops.Windowed, *operands: Value) -> str | None:
    if op.channels_last:
        return "ONNX has channels first"
    return None if has_fixed_pads(op) else f"pads must be fixed; {dims.way_to_fix(sum(op.pads, ()))}"


@RULES.lowers(ops.Conv, ops.ConvTranspose, ops.IntegerConv, ops.MaxPool, ops.AvgPool)
def in_native_layout(b: Lowerer, op: Op, *operands: Value) -> Value | None:
    return channels_first(b, b.node)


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


@RULES.rejects(ops.Convolution)
def wider_result_or_shared_bias(at: NodeContext, op: ops.Convolution, *operands: Value) -> str | None:
    return "a convolution has one type, and a bias for each channel" if _has_odd_operands(op, *operands) else None


@RULES.lowers(ops.Conv, ops.ConvTranspose)
def even_out_operands(b: Lowerer, op: ops.Convolution, x: Value, weight: Value, *bias: Value) -> Value | None:
    if not _has_odd_operands(op, x, weight, *bias):
        return None
    operands = x, weight, *(b.broadcast(y, b.node.output.shape[1:2]) for y in bias)
    return in_result_type(b, op, *operands, keeps_storage=True) or b.apply(op, *operands)


@RULES.lowers(ops.Conv)
def pad_before_convolving(b: Lowerer, op: ops.Conv, x: Value, *rest: Value) -> Value | None:
    if has_fixed_pads(op):
        return None
    return b.apply(op.without_pads(), padded_input(b, op, x), *rest)


def _extends_too_far(op: ops.ConvTranspose) -> bool:
    """`output_padding` extends only the end, by less than the stride."""
    steps = zip(op.pads, op.strides)
    return not has_fixed_pads(op) or any(dims.fixed(p) < 0 or -dims.fixed(q) >= stride for (p, q), stride in steps)


@RULES.rejects(ops.ConvTranspose)
def negative_pads(at: NodeContext, op: ops.ConvTranspose, *operands: Value) -> str | None:
    return "ConvTranspose cannot extend its result that far" if _extends_too_far(op) else None


@RULES.lowers(ops.ConvTranspose)
def extend_and_crop_afterwards(
    b: Lowerer, op: ops.ConvTranspose, x: Value, weight: Value, *bias: Value
) -> Value | None:
    if not _extends_too_far(op):
        return None
    y = cropped_afterwards(b, op, op.without_pads().pads, x, weight)
    return b.add(y, b.reshape(bias[0], (*bias[0].shape, *[1] * len(op.pads)))) if bias else y


@writes(ops.MaxPool, "MaxPool")
def max_pool(w: GraphWriter, op: ops.MaxPool, x: Value) -> Wire:
    return w.node("MaxPool", x, **window_attributes(op, op.kernel))


@writes(ops.AvgPool, "AveragePool")
def average_pool(w: GraphWriter, op: ops.AvgPool, x: Value) -> Wire:
    return w.node("AveragePool", x, count_include_pad=op.count_pads, **window_attributes(op, op.kernel))


@needs_opset(ops.AvgPool)
def average_pool_opset(at: NodeContext, op: ops.AvgPool, x: Value) -> int | None:
    return 19 if max(op.dilations) > 1 else None


def _pads_do_not_fit(op: ops.MaxPool | ops.AvgPool) -> bool:
    pairs = zip(op.kernel, op.pads)
    return not all(isinstance(amount, int) and amount < size for size, pair in pairs for amount in pair)


@RULES.rejects(ops.MaxPool, ops.AvgPool)
def unusual_pool(at: NodeContext, op: ops.MaxPool | ops.AvgPool, x: Value) -> str | None:
    if x.dtype.is_integer and isinstance(op, ops.AvgPool):
        return "AveragePool does not take integers"
    if x.rank > 5:
        return "ONNX Runtime pools at most three axes"
    return "ONNX Runtime needs a pool's pads to be smaller than its kernel" if _pads_do_not_fit(op) else None


@RULES.lowers(ops.MaxPool, ops.AvgPool)
def pad_before_pooling(b: Lowerer, op: ops.MaxPool | ops.AvgPool, x: Value) -> Value | None:
    if not _pads_do_not_fit(op):
        return None
    pool = op.without_pads()
    if isinstance(op, ops.MaxPool):
        return b.apply(pool, padded_input(b, op, x, -math.inf if x.dtype.is_float else x.dtype.range[0]))
    if x.dtype.is_integer:
        return None
    mean = b.apply(pool, padded_input(b, op, x))
    if op.count_pads:
        return mean
    return b.div(mean, b.apply(pool, padded_input(b, op, b.full((1, 1, *x.shape[2:]), 1, x.dtype))))
