"""Move a convolution or pool to another layout, between transposes that layout assignment later thins out."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Node, Value
from irbridge.ops.windows import Layout, to_channels_first, to_channels_last


def windowed_op(node: Node) -> ops.Windowed | None:
    op = node.op.conv if isinstance(node.op, ops.IntegerConv) else node.op
    return op if isinstance(op, ops.Windowed) else None


def relayout(b: Builder, node: Node, layout: Layout) -> Value:
    """For a Windowed op or an IntegerConv. DEPTHWISE_LAST needs a Conv with one group for each input channel."""
    window = windowed_op(node)
    assert window is not None
    moved, (x, *rest) = window.replace(layout=layout), node.inputs
    if isinstance(window, ops.Convolution):
        rest[0] = _weight_from_last(b, _weight_to_last(b, rest[0], window), window.replace(layout=layout))
    op = node.op.replace(conv=moved) if isinstance(node.op, ops.IntegerConv) else moved
    if moved.channels_last == window.channels_last:
        return b.apply(op, x, *rest)
    there, back = to_channels_last(x.rank), to_channels_first(x.rank)
    there, back = (there, back) if moved.channels_last else (back, there)
    return b.transpose(b.apply(op, b.transpose(x, there), *rest), back)


def _weight_to_last(b: Builder, weight: Value, conv: ops.Convolution) -> Value:
    """As [O, *kernel, C/groups]."""
    outputs, inputs, kernel = conv.split_weight(weight.shape)
    if conv.layout is Layout.DEPTHWISE_LAST:
        return b.unsqueeze(b.move_axis(b.reshape(weight, (*kernel, outputs)), -1, 0), -1)
    if conv.channels_last:
        return weight
    if not isinstance(conv, ops.ConvTranspose):
        return b.move_axis(weight, 1, -1)
    if conv.groups == 1:
        return b.move_axis(weight, 0, -1)
    grouped = b.reshape(weight, (conv.groups, inputs, *weight.shape[1:]))
    return b.reshape(b.move_axis(grouped, 1, -1), (outputs, *kernel, inputs))


def _weight_from_last(b: Builder, weight: Value, conv: ops.Convolution) -> Value:
    outputs, *kernel, inputs = weight.shape
    if conv.layout is Layout.DEPTHWISE_LAST:
        return b.reshape(b.move_axis(b.squeeze(weight, -1), 0, -1), (*kernel, conv.groups, outputs // conv.groups))
    if conv.channels_last:
        return weight
    if not isinstance(conv, ops.ConvTranspose):
        return b.move_axis(weight, -1, 1)
    if conv.groups == 1:
        return b.move_axis(weight, -1, 0)
    grouped = b.reshape(weight, (conv.groups, outputs // conv.groups, *kernel, inputs))
    return b.reshape(b.move_axis(grouped, -1, 1), (conv.groups * inputs, outputs // conv.groups, *kernel))
