"""Rewrites the convolutions that an Ethos-U55 lacks: those over three axes, and most transposed ones."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tosa.legality import fixed_pads
from irbridge.backends.tosa.npu.picking import interleaved
from irbridge.backends.tosa.npu.units import lacking, npu_lower, npu_reject, u55_lower, u55_reject
from irbridge.backends.tosa.rules import Lowerer, NodeContext
from irbridge.ir import Value, dims


@npu_reject(ops.IntegerConv)
def _long_strides(at: NodeContext, op: ops.IntegerConv, x: Value, weight: Value, *others: Value) -> str | None:
    conv = op.conv
    if not (isinstance(conv, ops.ConvTranspose) and conv.channels_last and x.rank == 4 and conv.groups == 1):
        return None  # TOSA's own rules come first.
    axes = list(zip(conv.strides, dims.fixed_shape(x.shape[1:3]), dims.fixed_shape(weight.shape[1:3])))
    if any(step > 1 and min(size, taps) == 1 for step, size, taps in axes):
        return "Vela fails on a transposed convolution whose input or kernel has one element along a strided axis"
    assert at.dialect.unit is not None
    is_doubling = all(step == 2 or step == size == taps == 1 for step, size, taps in axes)
    is_native = x.dtype.bits == 8 and (is_doubling or conv.strides == (1, 1))
    return None if is_native or not at.dialect.unit.is_u55_or_u65 else lacking(at, "such transposed convolution")


@npu_lower(ops.IntegerConv)
def _phase_by_phase(b: Lowerer, op: ops.IntegerConv, x: Value, weight: Value, *others: Value) -> Value | None:
    """Writes one plain convolution for each output position modulo the stride, and interleaves their results."""
    conv, zero = op.conv, others[1].scalar()
    if _long_strides(b.context, op, x, weight) is None or max(conv.dilations) > 1 or zero is None:
        return None
    shape, pads, starts = dims.fixed_shape(b.node.output.shape), [], [0] * 4
    for axis, (stride, (cut, _)) in enumerate(zip(conv.strides, fixed_pads(conv)), 1):
        weight = b.pad(weight, {axis: (0, -dims.fixed(weight.shape[axis]) % stride)}, value=zero)
        first, last = min(cut // stride, 0), (cut + shape[axis] - 1) // stride
        pads.append((weight.shape[axis] // stride - 1 - first, max(last + 1 - dims.fixed(x.shape[axis]), 0)))
        starts[axis] = cut - first * stride
    plain = op.replace(conv=ops.Conv((1, 1), (1, 1), tuple(pads), conv.layout))

    def taps(kernel: Value, axis: int) -> list[Value]:
        stride = conv.strides[axis - 1]
        parts = (b.slice(kernel, axis, phase, kernel.shape[axis] // stride, stride) for phase in range(stride))
        return [b.dense(flipped) or flipped for flipped in (b.reverse(part, axis) for part in parts)]

    rows = [interleaved(b, [b.apply(plain, x, each, *others) for each in taps(row, 2)], 2) for row in taps(weight, 1)]
    return b.apply(ops.Slice(tuple(starts), shape, (1,) * 4), interleaved(b, rows, 1))


@u55_reject(ops.IntegerConv)
def _three_axes(at: NodeContext, op: ops.IntegerConv, x: Value, *others: Value) -> str | None:
    is_plain = isinstance(op.conv, ops.Conv) and op.conv.layout is ops.Layout.CHANNELS_LAST and op.conv.groups == 1
    return lacking(at, "convolution over three axes") if is_plain and x.rank == 5 else None


@u55_lower(ops.IntegerConv)
def _depth_among_channels(b: Lowerer, op: ops.IntegerConv, x: Value, weight: Value, *others: Value) -> Value | None:
    """Computes each output plane as one 2-D convolution, with its input planes side by side as channels."""
    conv, zero = op.conv, others[0].scalar()
    if _three_axes(b.context, op, x) is None or zero is None:
        return None
    shape, padded = b.node.output.shape, b.pad(x, {1: conv.pads[0]}, value=zero)
    starts = (tap * conv.dilations[0] for tap in range(dims.fixed(weight.shape[1])))
    planes = b.concat([b.slice(padded, 1, start, shape[1], conv.strides[0]) for start in starts], -1)
    filters = b.reshape(b.move_axis(weight, 1, -2), (weight.shape[0], *weight.shape[2:4], -1))
    plain = op.replace(conv=conv.replace(strides=conv.strides[1:], dilations=conv.dilations[1:], pads=conv.pads[1:]))
    return b.reshape(b.apply(plain, b.reshape(planes, (-1, *planes.shape[2:])), filters, *others), shape)


@npu_reject(ops.IntegerConv)
def _computed_weights(at: NodeContext, op: ops.IntegerConv, x: Value, *parameters: Value) -> str | None:
    assert at.dialect.unit is not None
    is_plain = isinstance(op.conv, ops.Conv) and x.rank <= 4 and not at.dialect.unit.is_u55_or_u65
    is_fixed = all(each.const is not None for each in parameters)
    return None if is_fixed or is_plain else f"an {at.dialect.unit.title} needs this weight and bias to be constant"
