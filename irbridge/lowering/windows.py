"""Holds the rewrites of convolutions and pools that several targets share."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Node, Op, Value, dims
from irbridge.ops.windows import Layout, Pads, to_channels_first, to_channels_last, window_count

POINTWISE = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)), Layout.CHANNELS_LAST)
"""This convolution is a linear layer over the last axis of an image."""
_LAYOUT_OF_PLANE: dict[tuple[int, ...], Layout] = {(2, 3): Layout.CHANNELS_FIRST, (1, 2): Layout.CHANNELS_LAST}


def window_of(op: Op) -> ops.Windowed | None:
    op = op.conv if isinstance(op, ops.IntegerConv) else op
    return op if isinstance(op, ops.Windowed) else None


def with_window(op: Op, window: ops.Windowed) -> Op:
    return op.replace(conv=window) if isinstance(op, ops.IntegerConv) else window


def is_pointwise(conv: ops.Convolution, weight: Value) -> bool:
    """Says whether the convolution is a linear layer over the last axis."""
    is_dense = isinstance(conv, ops.Conv) and conv.layout is Layout.CHANNELS_LAST and conv.groups == 1
    return is_dense and {*weight.shape[1:-1], *conv.strides} == {1} and not conv.is_padded


def plane_average(x: Value, axes: tuple[int, ...]) -> ops.AvgPool | None:
    """Returns the pool that averages `x` over these axes, if they are the plane of an image."""
    if x.rank != 4 or axes not in _LAYOUT_OF_PLANE:
        return None
    kernel = dims.fixed_shape([x.shape[axis] for axis in axes])
    return ops.AvgPool((1, 1), (1, 1), ((0, 0), (0, 0)), _LAYOUT_OF_PLANE[axes], kernel)


def channels_first(b: Builder, node: Node) -> Value | None:
    window = window_of(node.op)
    return relayout(b, node, Layout.CHANNELS_FIRST) if window and window.channels_last else None


def cropped_afterwards(b: Builder, op: Op, pads: Pads, *operands: Value) -> Value:
    """Gives a transposed convolution the pads that a target takes, and then crops or extends its result.

    What is added holds only the bias, so a bias must be left out of `operands` then.
    """
    window = window_of(op)
    assert window is not None
    y = b.apply(with_window(op, window.replace(pads=pads)), *operands)
    spatial = zip(window.spatial_axes, window.pads, pads)
    gains = {axis: (done[0] - wanted[0], done[1] - wanted[1]) for axis, wanted, done in spatial}
    padded = b.pad(y, {axis: (dims.maximum(first, 0), dims.maximum(last, 0)) for axis, (first, last) in gains.items()})
    ends = [gains.get(axis, (0, 0)) for axis in range(y.rank)]
    starts = tuple(dims.maximum(-first, 0) for first, _ in ends)
    sizes = tuple(size + first + last for size, (first, last) in zip(y.shape, ends))
    return b.apply(ops.Slice(starts, sizes, (1,) * y.rank), padded)


def relayout(b: Builder, node: Node, layout: Layout) -> Value:
    """Runs a Windowed op or an IntegerConv in another layout, between transposes that layout assignment thins out.

    DEPTHWISE_LAST needs a Conv with one group for each input channel.
    """
    window = window_of(node.op)
    assert window is not None
    moved, (x, *rest) = window.replace(layout=layout), node.inputs
    if isinstance(window, ops.Convolution):
        rest[0] = _weight_from_last(b, _weight_to_last(b, rest[0], window), window.replace(layout=layout))
    op = with_window(node.op, moved)
    if moved.channels_last == window.channels_last:
        return b.apply(op, x, *rest)
    there, back = to_channels_last(x.rank), to_channels_first(x.rank)
    there, back = (there, back) if moved.channels_last else (back, there)
    return b.transpose(b.apply(op, b.transpose(x, there), *rest), back)


def _weight_to_last(b: Builder, weight: Value, conv: ops.Convolution) -> Value:
    """Rearranges the weight to [O, *kernel, C/groups]."""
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


def first_kernel_axis(op: ops.Convolution) -> int:
    return 0 if op.layout is Layout.DEPTHWISE_LAST else op.spatial_axes[0]


def padded_input(b: Builder, op: ops.Windowed, x: Value, fill: float = 0) -> Value:
    """Returns the input with the op's padding, for `op.without_pads()`."""
    return b.pad(x, dict(zip(op.spatial_axes, op.pads)), value=fill)


def taps_along(b: Builder, op: ops.Windowed, x: Value, index: int, kernel: int, fill: float = 0) -> list[Value]:
    """Returns, for each place of the kernel along one spatial axis, the elements that all windows have there."""
    axis, stride, dilation = op.spatial_axes[index], op.strides[index], op.dilations[index]
    count = window_count(x.shape[axis], kernel, stride, dilation, op.pads[index])
    padded = b.pad(x, {axis: op.pads[index]}, value=fill)
    return [b.slice(padded, axis, place * dilation, count, stride) for place in range(kernel)]


def lifted_to_2d(b: Builder, op: Op, x: Value, *parameters: Value) -> Value:
    """Turns a convolution or pool over one spatial axis into one over an image of height 1."""
    window = window_of(op)
    assert window is not None
    lifted = window.replace(strides=(1, *window.strides), dilations=(1, *window.dilations), pads=((0, 0), *window.pads))
    if isinstance(lifted, ops.Pool):
        lifted = lifted.replace(kernel=(1, *lifted.kernel))
    if isinstance(window, ops.Convolution):
        parameters = (b.unsqueeze(parameters[0], first_kernel_axis(window)), *parameters[1:])
    axis = window.spatial_axes[0]
    return b.squeeze(b.apply(with_window(op, lifted), b.unsqueeze(x, axis), *parameters), axis)
