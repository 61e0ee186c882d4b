"""Writes convolutions and pools: channels first, over one to three axes, with fixed padding."""

from __future__ import annotations

from typing import Any

from irbridge import ops
from irbridge.backends.coreml.graph_writer import GraphWriter
from irbridge.backends.coreml.program import Variable
from irbridge.backends.coreml.rules import RULES, Lowerer, NodeContext
from irbridge.build.compressed import is_compressed_constant
from irbridge.ir import Expr, Op, Value, dims, dtypes
from irbridge.ir.dtypes import FLOAT32
from irbridge.lowering.retype import compute_in
from irbridge.lowering.windows import channels_first, cropped_afterwards


def _has_plain_pads(op: ops.Windowed) -> bool:
    return all(isinstance(size, int) and size >= 0 for pair in op.pads for size in pair)


def _is_weight(weight: Value) -> bool:
    widening = weight.made_by(ops.Cast)
    is_widened = widening is not None and widening.keeps_storage and weight.operands[0].const is not None
    return weight.const is not None or is_widened or is_compressed_constant(weight)


@RULES.rejects(ops.Windowed)
def window_form(at: NodeContext, op: ops.Windowed, *_: Value) -> str | None:
    if op.channels_last:
        return "Core ML's windows take channels first"
    if _has_plain_pads(op):
        return None
    way_out = f"; {dims.way_to_fix(sum(op.pads, ()))}" if op.symbols() else ""
    return f"Core ML's windows need fixed padding that is not negative{way_out}"


@RULES.rejects(ops.Convolution)
def weight_form(at: NodeContext, op: ops.Convolution, x: Value, weight: Value, bias: Value | None = None) -> str | None:
    if bias and (bias.const is None or bias.shape != op.split_weight(weight.shape)[:1]):
        return "the bias of Core ML's convolutions is a constant for each channel"
    # Apple's converters give run-time weights to plain convolutions over one or two axes, and to no others.
    if not _is_weight(weight) and (isinstance(op, ops.ConvTranspose) or max(op.dilations) > 1 or x.rank > 4):
        return "the weight of this convolution must be a constant in Core ML"
    return None


@RULES.rejects(ops.Pool)
def pool_form(at: NodeContext, op: ops.Pool, x: Value) -> str | None:
    if not x.dtype.is_float:
        return "Core ML pools floats only"
    if any(isinstance(size, int) and size >= k for k, pair in zip(op.kernel, op.pads) for size in pair):
        return "Core ML does not define a window that holds nothing but padding"
    return "Core ML's pools have no dilation" if max(op.dilations) > 1 else None


@RULES.lowers(ops.Conv, ops.ConvTranspose, ops.MaxPool, ops.AvgPool)
def in_native_layout(b: Lowerer, op: Op, *operands: Value) -> Value | None:
    return channels_first(b, b.node)


@RULES.lowers(ops.Conv, ops.ConvTranspose)
def with_constant_parameters(
    b: Lowerer, op: ops.Conv | ops.ConvTranspose, x: Value, weight: Value, *bias: Value
) -> Value | None:
    extends = isinstance(op, ops.ConvTranspose) and not _has_plain_pads(op)
    if bias and (extends or bias[0].const is None or bias[0].shape != b.node.output.shape[1:2]):
        if not extends and (dense := b.dense(b.broadcast(bias[0], b.node.output.shape[1:2]))):
            return b.apply(op, x, weight, dense)
        return b.add(b.apply(op, x, weight), b.reshape(bias[0], (-1, *[1] * (x.rank - 2))))
    if not _is_weight(weight):
        return b.apply(op, x, dense, *bias) if (dense := b.dense(weight)) else None
    crops: Any = tuple(tuple(size if isinstance(size, int) and size > 0 else 0 for size in pair) for pair in op.pads)
    return cropped_afterwards(b, op, crops, x, weight) if extends else None


@RULES.lowers(ops.MaxPool)
def maximum_of_integers(b: Lowerer, op: ops.MaxPool, *operands: Value) -> list[Value] | None:
    dtype = b.node.output.dtype
    if dtype.is_float or not dtypes.holds(FLOAT32, dtype):
        return None
    return compute_in(b, b.node, {dtype: FLOAT32})


def _window(op: ops.Windowed) -> dict[str, Any]:
    pad = tuple(size for pair in op.pads for size in pair)
    return {"strides": op.strides, "pad_type": "custom" if any(pad) else "valid", "pad": pad}


@RULES.writes({ops.Conv: "conv", ops.ConvTranspose: "conv_transpose"})
def convolution(w: GraphWriter, op: ops.Convolution, x: Value, weight: Value, bias: Value | None = None) -> Variable:
    arguments = _window(op) | {"x": w.get(x), "weight": w.get(weight), "dilations": op.dilations, "groups": op.groups}
    if bias:
        arguments["bias"] = w.get(bias)
    if isinstance(op, ops.ConvTranspose) and Expr not in map(type, shape := w.node.output.shape):
        arguments["output_shape"] = shape
    return w.result(RULES.operator(op), **arguments)


@RULES.writes({ops.MaxPool: "max_pool", ops.AvgPool: "avg_pool"})
def pool(w: GraphWriter, op: ops.Pool, x: Value) -> Variable:
    arguments = _window(op) | {"kernel_sizes": op.kernel, "ceil_mode": False}
    if isinstance(op, ops.AvgPool):
        arguments["exclude_padding_from_average"] = not op.count_pads
    return w.result(RULES.operator(op), x=w.get(x), **arguments)
