"""Turns convolutions into plainer ones, down to two spatial axes and one group, and at last into a matrix product."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import dims
from irbridge.ir.graph import Value
from irbridge.ir.types import replaced
from irbridge.lowering.arithmetic import in_result_type
from irbridge.lowering.decompositions.movement import spaced_out
from irbridge.lowering.decompositions.registry import decomposes
from irbridge.lowering.windows import first_kernel_axis, lifted_to_2d, padded_input, taps_along
from irbridge.ops.windows import Layout


def _plus_bias(b: Builder, op: ops.Convolution, y: Value, bias: Sequence[Value]) -> Value:
    return b.add(y, b.reshape(bias[0], replaced((1,) * y.rank, op.channel_axis, bias[0].shape[0]))) if bias else y


@decomposes(ops.Conv, ops.ConvTranspose)
def wider_result(b: Builder, op: ops.Convolution, *operands: Value) -> Value | None:
    return in_result_type(b, op.replace(accumulator=None), *operands)


@decomposes(ops.Conv, ops.ConvTranspose)
def over_one_axis(b: Builder, op: ops.Convolution, x: Value, *parameters: Value) -> Value | None:
    return lifted_to_2d(b, op, x, *parameters) if x.rank == 3 else None


def _with_gaps(b: Builder, x: Value, first_axis: int, steps: Sequence[int]) -> Value:
    for axis, step in enumerate(steps, first_axis):
        x = b.slice(spaced_out(b, x, axis, step), axis, 0, (x.shape[axis] - 1) * step + 1)
    return x


@decomposes(ops.ConvTranspose)
def by_zero_insertion(b: Builder, op: ops.ConvTranspose, x: Value, weight: Value, *bias: Value) -> Value:
    outputs, inputs, kernel = op.split_weight(weight.shape)
    first = op.spatial_axes[0]
    if not op.channels_last:
        grouped = b.reshape(weight, (op.groups, inputs, outputs // op.groups, dims.product(kernel)))
        weight = b.reshape(b.transpose(grouped, (0, 2, 1, 3)), (outputs, inputs, *kernel))
    weight = b.reverse(weight, *range(first, first + len(kernel)))
    x, pads = _with_gaps(b, x, first, op.strides), []
    for size, dilation, (before, after) in zip(kernel, op.dilations, op.pads):
        pads.append(((size - 1) * dilation - before, (size - 1) * dilation - after))
    kept = tuple((dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in pads)
    conv = ops.Conv((1,) * len(kernel), op.dilations, kept, op.layout, op.groups)
    y = b.apply(conv, x, weight, *bias)
    for axis, (wanted, given) in enumerate(zip(pads, kept), first):
        y = b.slice(y, axis, given[0] - wanted[0], y.shape[axis] + sum(wanted) - sum(given))
    return y


@decomposes(ops.Conv)
def with_explicit_steps(b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value) -> Value | None:
    """Targets tend to want fixed pads, and to dilate only constant weights."""
    if op.symbols():
        return b.apply(op.without_pads(), padded_input(b, op, x), weight, *bias)
    if max(op.dilations) > 1 and b.dense(weight) is None:
        dilated = _with_gaps(b, weight, first_kernel_axis(op), op.dilations)
        return b.apply(op.replace(dilations=(1,) * len(op.dilations)), x, dilated, *bias)
    return None


def split_groups(b: Builder, op: ops.Convolution, x: Value, weight: Value, *bias: Value) -> Value:
    """Makes one convolution for each group. The layout is not DEPTHWISE_LAST."""
    biases = [[part] for whole in bias if whole.shape != (1,) for part in b.split(whole, 0, op.groups)]
    parts = zip(b.split(x, op.channel_axis, op.groups), b.split(weight, 0, op.groups), biases or [[*bias]] * op.groups)
    return b.concat([b.apply(op.replace(groups=1), part, own, *added) for part, own, added in parts], op.channel_axis)


@decomposes(ops.Conv)
def over_fewer_axes(b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value) -> Value | None:
    """Sums, over the first kernel axis, convolutions over the other axes. That axis joins the batch."""
    if x.rank <= 4:
        return None
    axis, kernel_axis = op.spatial_axes[0], first_kernel_axis(op)
    inner = op.replace(strides=op.strides[1:], dilations=op.dilations[1:], pads=op.pads[1:])
    terms = []
    for place, tap in enumerate(taps_along(b, op, x, 0, dims.fixed(weight.shape[kernel_axis]))):
        planes = b.move_axis(tap, axis, 1)
        merged = b.reshape(planes, (planes.shape[0] * planes.shape[1], *planes.shape[2:]))
        own = b.squeeze(b.slice(weight, kernel_axis, place, 1), kernel_axis)
        terms.append(b.apply(inner, merged, own, *(() if place else bias)))
    return b.move_axis(b.reshape(reduce(b.add, terms), (*planes.shape[:2], *terms[0].shape[1:])), 1, axis)


@decomposes(ops.Conv)
def by_groups(b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value) -> Value | None:
    is_depthwise = op.split_weight(weight.shape)[1] == 1
    return None if op.groups == 1 or is_depthwise else split_groups(b, op, x, weight, *bias)


@decomposes(ops.Conv)
def as_matrix_product(b: Builder, op: ops.Conv, x: Value, weight: Value, *bias: Value) -> Value:
    outputs, inputs, kernel = op.split_weight(weight.shape)
    height, width = dims.fixed_shape(kernel)
    taps = [tap for row in taps_along(b, op, x, 0, height) for tap in taps_along(b, op, row, 1, width)]
    batch, _, spatial = op.split_shape(taps[0].shape)
    pixels, inner = batch * dims.product(spatial), height * width * inputs
    patches = [b.reshape(b.move_axis(tap, op.channel_axis, 0), (op.groups, inputs, pixels)) for tap in taps]
    if op.layout is Layout.DEPTHWISE_LAST:
        weight = b.transpose(weight, (2, 3, 0, 1))
    elif not op.channels_last:
        weight = b.move_axis(weight, 1, -1)
    y = b.matmul(b.reshape(weight, (op.groups, outputs // op.groups, inner)), b.concat(patches, 1))
    return _plus_bias(b, op, b.move_axis(b.reshape(y, (outputs, batch, *spatial)), 0, op.channel_axis), bias)
