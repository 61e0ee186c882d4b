"""Restores convolutions and pools that were fitted to a format with two spatial axes, no groups and no leftovers."""

from __future__ import annotations

from itertools import accumulate

from irbridge import ops
from irbridge.build.rewrite import Rewriter
from irbridge.ir import Op, Value, dims
from irbridge.lowering.windows import is_pointwise, window_of, with_window
from irbridge.passes.raising.rules import Rule


def _is_corner(x: Value) -> bool:
    """Says whether the op is a slice that only drops the ends of axes."""
    cut = x.made_by(ops.Slice)
    return cut is not None and not any(cut.starts) and max(cut.steps) == 1 and x.operands[0].type.is_static


def _window_after_slice(b: Rewriter, y: Value) -> Value | None:
    """Removes a slice that only cut off elements which no window reaches."""
    x, *parameters = y.operands
    transpose = x.made_by(ops.Transpose)
    if not (
        y.producer and _is_corner(cut := x.operands[0] if transpose else x) and (window := window_of(y.producer.op))
    ):
        return None
    uncut = b.apply(transpose, cut.operands[0]) if transpose else cut.operands[0]
    (*others, kept), (*same, whole) = window.split_shape(x.shape), window.split_shape(uncut.shape)
    reaches_padding = any(after and size != full for (_, after), size, full in zip(window.pads, kept, whole))
    if isinstance(window, ops.ConvTranspose) or others != same or reaches_padding:
        return None
    return b.apply(y.producer.op, uncut, *parameters)


def _slice_after_window(b: Rewriter, y: Value) -> Value | None:
    """Removes the spare windows of a quantised convolution, which were padded for and are cut off again."""
    if not _is_corner(y) or not b.is_used_once(full := y.operands[0]):
        return None
    rescale = full.made_by(ops.Rescale)
    sums = full.operands[0] if rescale else full
    op = sums.made_by(ops.IntegerConv)
    if op is None or not isinstance(op.conv, ops.Conv) or not b.is_used_once(sums):
        return None
    (*others, kept), (*same, whole) = op.conv.split_shape(y.shape), op.conv.split_shape(sums.shape)
    steps = zip(op.conv.pads, op.conv.strides, kept, whole)
    pads = tuple((before, dims.maximum(after - (n - k) * stride, 0)) for (before, after), stride, k, n in steps)
    if others != same or not sums.producer:
        return None
    b.origin = sums.producer.origin
    fewer = b.apply(with_window(op, op.conv.replace(pads=pads)), *sums.operands)
    return b.apply(rescale, fewer, *full.operands[1:]) if rescale else fewer


def _over_one_axis(b: Rewriter, y: Value) -> Value | None:
    """Restores a signal that was reshaped to an image of height 1. A linear layer in this guise has its own rules."""
    (x, *parameters), op = y.operands, y.op or Op()
    window = window_of(op)
    if not (window and window.channels_last and x.rank == 4 and x.made_by(ops.Reshape) and x.shape[1] == 1):
        return None
    if any(window.pads[0]) or y.shape[1] != 1 or not x.type.is_static:
        return None
    signal = window.replace(strides=window.strides[1:], dilations=window.dilations[1:], pads=window.pads[1:])
    if isinstance(signal, ops.Pool):
        signal = signal.replace(kernel=signal.kernel[1:])
    elif isinstance(window, ops.Convolution) and not (x.shape[0] == 1 and is_pointwise(window, parameters[0])):
        parameters[0] = b.squeeze(parameters[0], int(window.layout is ops.Layout.CHANNELS_LAST))
    else:
        return None
    return b.unsqueeze(b.apply(with_window(op, signal), b.squeeze(x, 1), *parameters), 1)


def _as_convolution(y: Value) -> tuple[Op, ops.Conv] | None:
    """Returns the op without its groups, and its window, for a channels-last convolution or a linear layer."""
    op = y.op or Op()
    if isinstance(op, ops.Linear) and y.rank in (3, 4):
        ones = (1,) * (y.rank - 2)
        op = ops.Conv(ones, ones, ((0, 0),) * len(ones), ops.Layout.CHANNELS_LAST)
    conv = window_of(op)
    if isinstance(conv, ops.Conv) and conv.layout is ops.Layout.CHANNELS_LAST:
        return with_window(op, conv.replace(groups=1)), conv
    return None


def _joined_channels(b: Rewriter, parts: list[Value]) -> Value | None:
    """Returns the tensor of which the parts are consecutive slices, along the last axis alone."""
    cuts = [cut for x in parts if (cut := x.made_by(ops.Slice)) and max(cut.steps) == 1]
    if len(cuts) < len(parts) or not (whole := parts[0].operands[0]).type.is_static:
        return None
    if any(x.operands[0] is not whole or x.shape[:-1] != whole.shape[:-1] for x in parts):
        return None
    borders = list(accumulate((x.shape[-1] for x in parts), initial=cuts[0].starts[-1]))
    is_consecutive = borders[:-1] == [cut.starts[-1] for cut in cuts]
    return b.slice(whole, -1, borders[0], borders[-1] - borders[0]) if is_consecutive else None


def _grouped(b: Rewriter, y: Value) -> Value | None:
    """Merges convolutions that each take one group of channels."""
    parts = y.operands
    if y.made_by(ops.Concat) != ops.Concat(y.rank - 1):
        return None
    found = [item for part in parts if (item := _as_convolution(part))]
    if len(found) < len(parts) or any(x.const is None for part in parts for x in part.operands[1:]):
        return None
    shapes = {(op, part.shape[-1] // conv.groups, part.operands[1].shape[1:]) for part, (op, conv) in zip(parts, found)}
    if len(shapes) > 1 or not all(map(b.is_used_once, parts)):
        return None
    op, conv = found[0]
    count = 4 if isinstance(op, ops.IntegerConv) else 2
    zero_points = {tuple(x.scalar() for x in part.operands[2:count]) for part in parts}
    if (
        len(zero_points) > 1
        or None in zero_points.pop()
        or not (x := _joined_channels(b, [p.operands[0] for p in parts]))
    ):
        return None
    weight = b.concat([part.operands[1] for part in parts], 0)
    weight = b.unsqueeze(weight, *range(1, y.rank - 1)) if weight.rank == 2 else weight
    shared = [b.scalar(given.scalar() or 0, given.dtype, 1) for given in parts[0].operands[2:count]]
    given = [part.operands[count] if len(part.operands) > count else b.scalar(0, y.dtype, 1) for part in parts]
    bias = b.concat([b.broadcast(vector, part.shape[-1:]) for vector, part in zip(given, parts)], 0)
    whole = with_window(op, conv.replace(groups=sum(each.groups for _, each in found)))
    return b.apply(whole, x, b.dense(weight) or weight, *shared, b.dense(bias) or bias)


def _grouped_and_rescaled(b: Rewriter, y: Value) -> Value | None:
    parts, last = y.operands, y.rank - 1
    op = parts[0].made_by(ops.Rescale)
    if op is None or op.axis not in (None, last) or y.made_by(ops.Concat) != ops.Concat(last):
        return None
    if any(
        x.made_by(ops.Rescale) != op or not b.is_used_once(x) or not x.operands[0].made_by(ops.IntegerConv)
        for x in parts
    ):
        return None
    if len({tuple(operand.dtype for operand in x.operands) for x in parts}) > 1:
        return None
    if (sums := _grouped(b, b.concat([x.operands[0] for x in parts], last))) is None:
        return None
    vectors = (b.concat([b.broadcast(x.operands[place], x.shape[-1:]) for x in parts], 0) for place in (1, 2))
    return b.apply(op.replace(axis=last), sums, *vectors)


def _mean_of_image(b: Rewriter, y: Value) -> Value | None:
    pool, (x,) = y.made_by(ops.AvgPool), y.operands
    return b.mean(x, pool.spatial_axes) if pool and y.dtype.is_float and pool.is_global(x.shape) else None


_WINDOWS = (ops.Conv, ops.IntegerConv, ops.MaxPool, ops.AvgPool)
RULES = [
    Rule(ops.Conv, ops.Slice, _WINDOWS, _window_after_slice),
    Rule(ops.Conv, ops.IntegerConv, (ops.Slice,), _slice_after_window),
    Rule(ops.Conv, ops.Reshape, (*_WINDOWS, ops.ConvTranspose), _over_one_axis),
    Rule(ops.Conv, ops.Slice, (ops.Concat,), _grouped),
    Rule(ops.Conv, ops.Rescale, (ops.Concat,), _grouped_and_rescaled),
    Rule(ops.ReduceMean, ops.AvgPool, (ops.AvgPool,), _mean_of_image),
]
