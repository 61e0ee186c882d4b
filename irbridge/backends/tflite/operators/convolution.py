"""Writes convolutions, which have channels last and two spatial axes."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.backends.tflite.draft import Wire
from irbridge.backends.tflite.graph_writer import GraphWriter
from irbridge.backends.tflite.operators.windows import padding_of, stride_options
from irbridge.backends.tflite.rules import RULES, Lowerer, NodeContext
from irbridge.ir import Array, Dim, Shape, Value, dims
from irbridge.ir.dtypes import FLOAT32
from irbridge.lowering.windows import cropped_afterwards, padded_input, relayout
from irbridge.ops.windows import Layout


class DepthwiseConv(ops.Conv):
    """This channels-last convolution has one group for each input channel, and its weight is [1, H, W, outputs]."""

    def split_weight(self, shape: Shape) -> tuple[Dim, Dim, Shape]:
        return shape[-1], 1, shape[1:-1]

    def grouped_weight(self, weight: Array) -> Array:
        return weight.reshape(*weight.shape[1:-1], self.groups, 1, -1)


def _kernel(op: ops.Convolution, weight: Value) -> tuple[int, ...]:
    return dims.fixed_shape(op.split_weight(weight.shape)[2])


def _is_depthwise(op: ops.Convolution, weight: Value) -> bool:
    return op.groups > 1 and op.split_weight(weight.shape)[1] == 1


@RULES.rejects(ops.Convolution)
def _layout(at: NodeContext, op: ops.Convolution, x: Value, weight: Value, *bias: Value) -> str | None:
    if x.rank != 4 or op.layout is not Layout.CHANNELS_LAST:
        return "TFLite convolves over two axes, with channels last"
    if not weight.type.is_static:
        return "a convolution's weight must have a fixed shape"
    if bias and bias[0].shape != at.node.output.shape[-1:]:
        return "a bias must have one element for each channel"
    if isinstance(op, ops.ConvTranspose):
        is_plain = op.groups == 1 and max(op.dilations) == 1 and _transposed_padding(op, _kernel(op, weight))
        return None if is_plain else "TRANSPOSE_CONV has no groups, no dilation and only two paddings"
    if op.groups > 1 and not isinstance(op, DepthwiseConv) and (at.dialect.npu or _is_depthwise(op, weight)):
        return "these groups need another operator than CONV_2D"
    return None if padding_of(op, x.shape[1:3], _kernel(op, weight)) else "TFLite has no such padding"


@RULES.lowers(ops.Convolution)
def _plainer_convolution(b: Lowerer, op: ops.Convolution, x: Value, weight: Value, *bias: Value) -> Value | None:
    from irbridge.lowering.decompositions.convolution import split_groups

    if x.rank > 4 or not weight.type.is_static:
        return None
    if op.layout is not Layout.CHANNELS_LAST:
        return relayout(b, b.node, Layout.CHANNELS_LAST)
    if x.rank == 3:
        return None
    if bias and bias[0].shape != (channels := b.node.output.shape[-1:]):
        return b.apply(op, x, weight, b.broadcast(bias[0], channels))
    if isinstance(op, ops.ConvTranspose):
        return _cropped(b, op, x, weight, *bias) if op.groups == 1 and max(op.dilations) == 1 else None
    if not padding_of(op, x.shape[1:3], _kernel(op, weight)):
        return b.apply(op.without_pads(), padded_input(b, op, x), weight, *bias)
    if _is_depthwise(op, weight):
        return b.apply(DepthwiseConv(**vars(op)), x, b.transpose(weight, (3, 1, 2, 0)), *bias)
    return split_groups(b, op, x, weight, *bias)


def _bias_or_zeros(w: GraphWriter, bias: Value | None) -> Value | Wire:
    """The convolutions' kernels need a bias. An integer layer always comes with one."""
    return bias or w.constant(np.zeros(dims.fixed(w.node.output.shape[-1])), FLOAT32)


@RULES.writes({ops.Conv: "CONV_2D", DepthwiseConv: "DEPTHWISE_CONV_2D"})
def convolution(w: GraphWriter, op: ops.Conv, x: Value, weight: Value, bias: Value | None = None) -> Wire:
    options = stride_options(op) | dict(zip(("dilation_h_factor", "dilation_w_factor"), op.dilations))
    if isinstance(op, DepthwiseConv):
        options["depth_multiplier"] = dims.fixed(weight.shape[-1]) // op.groups
    padding = padding_of(op, x.shape[1:3], _kernel(op, weight))
    return w.result(RULES.operator(op), x, weight, _bias_or_zeros(w, bias), padding=padding, **options)


def _transposed_padding(op: ops.ConvTranspose, kernel: tuple[int, ...]) -> str | None:
    """VALID crops nothing, and SAME crops the result to the input's size times the stride."""
    if all(pair == (0, 0) for pair in op.pads):
        return "VALID"
    excess = [size - stride for size, stride in zip(kernel, op.strides)]
    return "SAME" if min(excess) >= 0 and op.pads == tuple((n // 2, n - n // 2) for n in excess) else None


def _cropped(b: Lowerer, op: ops.ConvTranspose, x: Value, weight: Value, *bias: Value) -> Value:
    uncropped = ((0, 0), (0, 0))
    if all(dims.is_less(amount, 0) is False for pair in op.pads for amount in pair):
        return cropped_afterwards(b, op, uncropped, x, weight, *bias)
    y = cropped_afterwards(b, op, uncropped, x, weight)
    return b.add(y, bias[0]) if bias else y


@RULES.writes({ops.ConvTranspose: "TRANSPOSE_CONV"})
def transposed(w: GraphWriter, op: ops.ConvTranspose, x: Value, weight: Value, *bias: Value) -> Wire:
    shape, padding = w.sizes.vector(w.node.output.shape), _transposed_padding(op, _kernel(op, weight))
    return w.result("TRANSPOSE_CONV", shape, weight, x, *bias, padding=padding, **stride_options(op))
