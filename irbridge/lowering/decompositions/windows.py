"""Holds the steps that convolutions and pools share, in any layout."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir.graph import Value
from irbridge.ops.windows import Layout, window_count


def first_spatial_axis(op: ops.Windowed) -> int:
    return 1 if op.channels_last else 2


def first_kernel_axis(op: ops.Convolution) -> int:
    return 0 if op.layout is Layout.DEPTHWISE_LAST else first_spatial_axis(op)


def lifted_to_2d(b: Builder, op: ops.Windowed, x: Value, *parameters: Value) -> Value:
    """Turns a convolution or pool over one spatial axis into one over an image of height 1."""
    lifted = op.replace(strides=(1, *op.strides), dilations=(1, *op.dilations), pads=((0, 0), *op.pads))
    if isinstance(op, ops.Pool):
        lifted = lifted.replace(kernel=(1, *op.kernel))
    if isinstance(op, ops.Convolution):
        parameters = (b.unsqueeze(parameters[0], first_kernel_axis(op)), *parameters[1:])
    axis = first_spatial_axis(op)
    return b.squeeze(b.apply(lifted, b.unsqueeze(x, axis), *parameters), axis)


def padded_input(b: Builder, op: ops.Windowed, x: Value, fill: float = 0) -> Value:
    """Returns the input with the op's padding, for `without_pads(op)`."""
    return b.pad(x, dict(enumerate(op.pads, first_spatial_axis(op))), value=fill)


def without_pads(op: ops.Windowed) -> ops.Windowed:
    return op.replace(pads=((0, 0),) * len(op.pads))


def taps_along(b: Builder, op: ops.Windowed, x: Value, index: int, kernel: int, fill: float = 0) -> list[Value]:
    """Returns, for each place of the kernel along one spatial axis, the elements that all windows have there."""
    axis, stride, dilation = first_spatial_axis(op) + index, op.strides[index], op.dilations[index]
    count = window_count(x.shape[axis], kernel, stride, dilation, op.pads[index])
    padded = b.pad(x, {axis: op.pads[index]}, value=fill)
    return [b.slice(padded, axis, place * dilation, count, stride) for place in range(kernel)]
