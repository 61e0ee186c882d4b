"""Rewrites the strides above 3 that an Ethos-U55 lacks, and the convolutions over more channels than any NPU takes."""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.backends.tosa.legality import fixed_pads, leftovers
from irbridge.backends.tosa.npu.limits import refuse
from irbridge.backends.tosa.npu.units import lacking, npu_lower, npu_reject, u55_lower, u55_reject
from irbridge.backends.tosa.rules import Lowerer, NodeContext
from irbridge.build.builder import Builder
from irbridge.ir import Op, Value, dims
from irbridge.ir.types import replaced
from irbridge.lowering.by_op import Priority
from irbridge.lowering.windows import is_pointwise, window_of

_LONGEST_STRIDE, _MOST_CHANNELS = 3, 1 << 16
_MOST_UNROLLED = 1024
"""Vela computes an unpadded window with a long stride as one operation for each result, which suits few results."""


@u55_reject(ops.IntegerConv, ops.Pool, priority=Priority.EARLY)
def _long_stride(at: NodeContext, op: Op, x: Value, *others: Value) -> str | None:
    window = window_of(op)
    if not window or isinstance(window, ops.ConvTranspose) or not window.channels_last or x.rank != 4:
        return None
    if max(window.strides) <= _LONGEST_STRIDE:
        return None
    kernel = window.kernel if isinstance(window, ops.Pool) else _kernel(window, others[0])
    is_plain = window.layout is ops.Layout.CHANNELS_LAST and max(window.dilations) == 1
    is_exact = not window.is_padded and not any(leftovers(window, x.shape[1:3], kernel))
    is_unrolled = is_plain and is_exact and math.prod(dims.fixed_shape(at.node.output.shape[:3])) <= _MOST_UNROLLED
    return None if is_unrolled else lacking(at, f"stride above {_LONGEST_STRIDE}")


def _kernel(conv: ops.Windowed, weight: Value) -> tuple[int, ...]:
    assert isinstance(conv, ops.Convolution)
    return dims.fixed_shape(conv.split_weight(weight.shape)[2])


def _short_stride(stride: int) -> int:
    return next(step for step in range(_LONGEST_STRIDE, 0, -1) if stride % step == 0)


@u55_lower(ops.Pool, priority=Priority.EARLY)
def _pool_more_often(b: Lowerer, op: ops.Pool, x: Value) -> Value | None:
    """Pools with a divisor of the stride, and drops the results in between."""
    if _long_stride(b.context, op, x) is None:
        return None
    strides = tuple(map(_short_stride, op.strides))
    y, steps = b.apply(op.replace(strides=strides), x), (long // short for long, short in zip(op.strides, strides))
    return b.apply(ops.Slice((0,) * 4, b.node.output.shape, (1, *steps, 1)), y)


@u55_lower(ops.IntegerConv, priority=Priority.EARLY)
def _shorter_stride(b: Lowerer, op: ops.IntegerConv, x: Value, weight: Value, *others: Value) -> Value | None:
    """Handles one axis, and leaves the other to the next round."""
    if _long_stride(b.context, op, x, weight) is None or (
        op.conv.groups > 1 and op.conv.layout is ops.Layout.CHANNELS_LAST
    ):
        return None
    along = int(op.conv.strides[1] > _LONGEST_STRIDE)
    if op.conv.layout is ops.Layout.CHANNELS_LAST and op.conv.dilations[along] == 1:
        return _phases_as_channels(b, op, along, x, weight, *others)
    return _convolved_more_often(b, op, along, x, weight, *others)


def _phases_as_channels(b: Lowerer, op: ops.IntegerConv, along: int, x: Value, weight: Value, *others: Value) -> Value:
    """Puts each run of `stride` elements side by side as channels, in the input and in the kernel alike."""
    conv, axis, stride = op.conv, along + 1, op.conv.strides[along]
    taps = -(-dims.fixed(weight.shape[axis]) // stride)
    runs, before = dims.fixed(b.node.output.shape[axis]) + taps - 1, fixed_pads(conv)[along][0]
    x = b.pad(x, {axis: (before, max(runs * stride - before - dims.fixed(x.shape[axis]), 0))}, value=_zero(others[0]))
    weight = b.pad(weight, {axis: (0, -dims.fixed(weight.shape[axis]) % stride)}, value=_zero(others[1]))
    x, weight = (_folded(b, each, axis, count, stride) for each, count in ((x, runs), (weight, taps)))
    plain = conv.replace(strides=replaced(conv.strides, along, 1), pads=_pads_with(conv, along, (0, 0)))
    return b.apply(op.replace(conv=plain), x, b.dense(weight) or weight, *others)


def _pads_with(conv: ops.Windowed, along: int, pair: tuple[int, int]) -> tuple[tuple[int, int], ...]:
    return tuple(pair if at == along else old for at, old in enumerate(fixed_pads(conv)))


def _zero(zero_point: Value) -> int:
    return int(zero_point.array().flat[0])


def _folded(b: Builder, x: Value, axis: int, runs: int, length: int) -> Value:
    x, (batch, height, width, depth) = b.slice(x, axis, 0, runs * length), x.shape
    if axis == 2:
        return b.reshape(x, (batch, height, runs, length * depth))
    rows = b.reshape(x, (1, batch * runs, length * width, depth))
    return b.reshape(b.concat(b.split(rows, 2, length), 3), (batch, runs, width, length * depth))


def _convolved_more_often(b: Lowerer, op: ops.IntegerConv, along: int, x: Value, *parameters: Value) -> Value:
    """Convolves with a divisor of the stride, and drops the results in between."""
    conv, axis, shape = op.conv, along + 1, dims.fixed_shape(b.node.output.shape)
    short = _short_stride(conv.strides[along])
    every, (before, _) = conv.strides[along] // short, fixed_pads(conv)[along]
    reach = (shape[axis] * every - 1) * short + (_kernel(conv, parameters[0])[along] - 1) * conv.dilations[along] + 1
    pads = _pads_with(conv, along, (before, max(reach - before - dims.fixed(x.shape[axis]), 0)))
    x = b.slice(x, axis, 0, min(dims.fixed(x.shape[axis]), reach - before))
    y = b.apply(op.replace(conv=conv.replace(strides=replaced(conv.strides, along, short), pads=pads)), x, *parameters)
    kept = shape[2] if axis == 1 else 1
    return b.reshape(b.slice(b.reshape(y, (1, -1, every * kept, shape[3])), 2, 0, kept), shape)


@npu_reject(ops.IntegerConv, priority=Priority.EARLY)
def _many_channels(at: NodeContext, op: ops.IntegerConv, x: Value, *others: Value) -> str | None:
    is_beyond = op.conv.layout is ops.Layout.CHANNELS_LAST and dims.fixed(x.shape[-1]) > _MOST_CHANNELS
    return f"an NPU convolves at most {_MOST_CHANNELS:,} channels" if is_beyond and op.conv.groups == 1 else None


@npu_lower(ops.IntegerConv, priority=Priority.EARLY)
def _channels_as_taps(b: Lowerer, op: ops.IntegerConv, x: Value, weight: Value, *others: Value) -> Value | None:
    """Computes a dense layer with each input vector as one row of an image, and a kernel as wide as that image."""
    if (objection := _many_channels(b.context, op, x)) is None or x.rank != 4:
        return None
    if not is_pointwise(op.conv, weight):
        refuse(b, objection)
        return None
    taps = -(-dims.fixed(x.shape[3]) // _MOST_CHANNELS)
    x, weight = (b.pad(each, {3: (0, -each.shape[3] % taps)}, value=_zero(z)) for each, z in zip((x, weight), others))
    filters, rows = b.reshape(weight, (weight.shape[0], 1, taps, -1)), b.reshape(x, (1, -1, taps, x.shape[3] // taps))
    return b.reshape(b.apply(op, rows, b.dense(filters) or filters, *others), b.node.output.shape)
