"""Lowers convolutions and pools to channels last, two axes, and windows that end where the padded input does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from irbridge import ops
from irbridge.backends.tosa import level
from irbridge.backends.tosa.legality import fixed_pads, leftovers, type_objection
from irbridge.backends.tosa.operator_choice import convolution_of
from irbridge.backends.tosa.rules import RULES, Lowerer
from irbridge.build.builder import Builder
from irbridge.ir import Node, Op, Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.lowering.windows import cropped_afterwards, lifted_to_2d, padded_input, relayout, with_window
from irbridge.ops import Layout


@RULES.lowers(ops.Convolution)
def lower_convolution(b: Lowerer, op: ops.Convolution | ops.IntegerConv, *operands: Value) -> Value | None:
    conv, (x, weight) = convolution_of(op), operands[:2]
    assert conv is not None
    _, inputs, kernel = conv.split_weight(weight.shape)
    transposed = isinstance(conv, ops.ConvTranspose)
    if type_objection(b.node) or x.rank > (4 if transposed else 5) or (transposed and max(conv.dilations) > 1):
        return None
    depthwise = conv.layout is Layout.DEPTHWISE_LAST or (conv.groups > 1 and inputs == 1)
    if depthwise and (transposed or x.rank > 4) and x.dtype.is_float:
        return None  # The decompositions need fewer operators than one for each channel.
    layout = Layout.DEPTHWISE_LAST if depthwise and not transposed and x.rank <= 4 else Layout.CHANNELS_LAST
    if conv.layout is not layout:
        return relayout(b, b.node, layout)
    if conv.groups > 1 and layout is Layout.CHANNELS_LAST:
        return _group_by_group(b, with_window(op, conv.replace(groups=1)), conv.groups, b.node)
    if x.rank == 3:
        return lifted_to_2d(b, op, *operands)
    if transposed:
        return _cropped_afterwards(b, conv, b.node, dims.fixed_shape(kernel))
    if isinstance(op, ops.IntegerConv) and op.result is INT32 and (y := _with_spare_windows(b, op, b.node)):
        return y
    fill = operands[2].scalar() if isinstance(op, ops.IntegerConv) else 0
    return _fitted(b, conv, b.node, dims.fixed_shape(kernel), fill, [level.MAX_KERNEL] * len(kernel))


def _group_by_group(b: Builder, op: Op, groups: int, node: Node) -> Value:
    x, *parameters = node.inputs
    shares = [[whole] * groups if whole.shape == (1,) else b.split(whole, 0, groups) for whole in parameters]
    return b.concat([b.apply(op, *operands) for operands in zip(b.split(x, -1, groups), *shares)], -1)


def _cropped_afterwards(b: Builder, conv: ops.Windowed, node: Node, kernel: Sequence[int]) -> Value | None:
    wanted = fixed_pads(conv)
    pads = [(min(before, size - 1), min(after, size - 1)) for (before, after), size in zip(wanted, kernel)]
    return None if pads == wanted else cropped_afterwards(b, node.op, tuple(pads), *node.inputs)


def _with_spare_windows(b: Builder, op: ops.IntegerConv, node: Node) -> Value | None:
    """Pads an input that would need cropping to one more window, and crops the result instead.

    Vela keeps a sliced tensor in a plain layout, which slows every other user of that tensor.
    """
    conv, (x, weight), pads = op.conv, node.inputs[:2], fixed_pads(op.conv)
    spare = leftovers(conv, x.shape[1:-1], dims.fixed_shape(conv.split_weight(weight.shape)[2]))
    grown = tuple((before, after + -extra % step) for (before, after), extra, step in zip(pads, spare, conv.strides))
    if all(extra <= after for extra, (_, after) in zip(spare, pads)) or max(map(max, grown)) > level.MAX_KERNEL:
        return None
    y = b.apply(op.replace(conv=conv.replace(pads=grown)), *node.inputs)
    return b.apply(ops.Slice((0,) * y.rank, node.output.shape, (1,) * y.rank), y)


def _fitted(
    b: Builder, window: ops.Windowed, node: Node, kernel: Sequence[int], fill: Any, most_pads: Sequence[int]
) -> Value | None:
    """Drops what lies beyond the last window: first padding, and only then input.

    Padding that the operator cannot take becomes a PAD with `fill`, unless that is None.
    """
    x, *parameters = node.inputs
    spatial, pads = dims.fixed_shape(x.shape[1:-1]), fixed_pads(window)
    spare = leftovers(window, spatial, kernel)
    sizes = [size - max(extra - after, 0) for size, extra, (_, after) in zip(spatial, spare, pads)]
    pads = [(before, max(after - extra, 0)) for extra, (before, after) in zip(spare, pads)]
    if min(sizes) < 1 or any(max(pair) > most for pair, most in zip(pads, most_pads)):
        if fill is None:
            return None
        x, pads = padded_input(b, window, x, fill), [(0, 0)] * len(pads)
    else:
        x = b.apply(ops.Slice((0,) * x.rank, (x.shape[0], *sizes, x.shape[-1]), (1,) * x.rank), x)
    fitted = window.replace(pads=tuple(pads))
    if x is node.inputs[0] and fitted == window:
        fitted = _without_idle_steps(window, kernel, node.output)
    return (
        b.apply(with_window(node.op, fitted), x, *parameters) if x is not node.inputs[0] or fitted != window else None
    )


def _without_idle_steps(window: ops.Windowed, kernel: Sequence[int], result: Value) -> ops.Windowed:
    """The level limits a stride even where there is one window, and a dilation even where there is one tap."""
    strides = tuple(1 if count == 1 else stride for stride, count in zip(window.strides, result.shape[1:]))
    dilations = tuple(1 if size == 1 else dilation for dilation, size in zip(window.dilations, kernel))
    return window.replace(strides=strides, dilations=dilations)


@RULES.lowers(ops.Pool)
def _pool(b: Lowerer, op: ops.Pool, x: Value) -> Value | None:
    if type_objection(b.node) or max(op.dilations) > 1:
        return None
    if not op.channels_last:
        return relayout(b, b.node, Layout.CHANNELS_LAST)
    if x.rank == 3:
        return lifted_to_2d(b, op, x)
    if x.rank > 4:
        return _first_axis_apart(b, op, b.node)
    if not isinstance(op, ops.AvgPool):
        lowest = x.dtype.range[0] if x.dtype.is_integer or x.dtype.bits == 8 else -math.inf
        return _fitted(b, op, b.node, op.kernel, lowest, [size - 1 for size in op.kernel])
    if op.count_pads:
        return b.apply(op.without_pads().replace(count_pads=False), padded_input(b, op, x, op.input_zp))
    return _fitted(b, op, b.node, op.kernel, None, [size - 1 for size in op.kernel])


def _first_axis_apart(b: Builder, op: ops.Pool, node: Node) -> Value | None:
    """A window is a product of intervals, so it can be pooled over its other axes first."""
    (x,), shape = node.inputs, node.output.shape
    if isinstance(op, ops.AvgPool) and x.dtype.is_integer:
        return None  # It would round twice.
    others, first = (
        op.replace(**{name: getattr(op, name)[part] for name in ("kernel", "strides", "dilations", "pads")})
        for part in (slice(1, None), slice(1))
    )
    planes = b.apply(others, b.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:])))
    return b.reshape(b.apply(first, b.reshape(planes, (*x.shape[:2], dims.product(shape[2:])))), shape)
