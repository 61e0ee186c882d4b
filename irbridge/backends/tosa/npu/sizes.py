"""Splits or refuses the kernels, sums and biases beyond the sizes that Vela documents but does not enforce."""

from __future__ import annotations

import math

import numpy as np

from irbridge import ops
from irbridge.backends.tosa.legality import fixed_pads
from irbridge.backends.tosa.npu.limits import refuse
from irbridge.backends.tosa.npu.units import lacking, u55_lower, u55_reject
from irbridge.backends.tosa.rules import Lowerer, NodeContext
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import INT32, INT48
from irbridge.lowering.by_op import Priority
from irbridge.lowering.windows import padded_input

_LONGEST_AXIS = 1 << 16
_MOST_KERNEL_ROWS, _MOST_KERNEL_TAPS = 64, 4096
_MOST_POOL_ROWS = 256
_MOST_WEIGHT_SUM = 127 * _LONGEST_AXIS
_BIAS_BITS = 40


def _kernel(op: ops.IntegerConv, weight: Value) -> tuple[int, ...]:
    return dims.fixed_shape(op.conv.split_weight(weight.shape)[2])


@u55_reject(ops.IntegerConv, priority=Priority.TENSORS)
def _large_kernel(at: NodeContext, op: ops.IntegerConv, x: Value, weight: Value, *others: Value) -> str | None:
    kernel = _kernel(op, weight)
    if len(kernel) != 2 or (kernel[0] <= _MOST_KERNEL_ROWS and math.prod(kernel) <= _MOST_KERNEL_TAPS):
        return None
    return lacking(at, f"kernel of more than {_MOST_KERNEL_ROWS} rows or {_MOST_KERNEL_TAPS} elements")


@u55_lower(ops.IntegerConv, priority=Priority.TENSORS)
def _half_kernels(b: Lowerer, op: ops.IntegerConv, x: Value, weight: Value, *others: Value) -> Value | None:
    """Adds the convolutions with the two halves of the kernel. TOSA cannot add 48-bit sums."""
    conv, zero = op.conv, others[0].scalar()
    if not conv.channels_last or (objection := _large_kernel(b.context, op, x, weight)) is None:
        return None
    if not isinstance(conv, ops.Conv) or op.result is not INT32 or zero is None:
        refuse(b, objection)
        return None
    kernel, padded = _kernel(op, weight), padded_input(b, conv, x, zero)
    along = 0 if kernel[0] > _MOST_KERNEL_ROWS or kernel[0] > kernel[1] else 1
    plain, middle = op.replace(conv=conv.without_pads()), kernel[along] // 2
    reach = (b.node.output.shape[along + 1] - 1) * conv.strides[along] + 1

    def part(first: int, count: int, *parameters: Value) -> Value:
        seen = b.slice(padded, along + 1, first * conv.dilations[along], reach + (count - 1) * conv.dilations[along])
        taps = b.slice(weight, along + (conv.layout is ops.Layout.CHANNELS_LAST), first, count)
        return b.apply(plain, seen, b.dense(taps) or taps, *parameters)

    return b.add(part(0, middle, *others), part(middle, kernel[along] - middle, *others[:2]))


@u55_reject(ops.IntegerConv, priority=Priority.TENSORS)
def _wide_sums(at: NodeContext, op: ops.IntegerConv, x: Value, weight: Value, *others: Value) -> str | None:
    """The unit keeps the sums of 16-bit activations, and their biases, in 40 bits where TOSA has 48."""
    if op.result is not INT48 or weight.const is None:
        return None
    outputs, inputs, kernel = op.conv.split_weight(weight.shape)
    if dims.fixed(inputs * dims.product(kernel)) >= _LONGEST_AXIS // 2 and op.conv.layout is ops.Layout.CHANNELS_LAST:
        sums = np.abs(weight.array().astype(np.int16)).reshape(dims.fixed(outputs), -1).sum(1)
        if sums.max() > _MOST_WEIGHT_SUM:
            return lacking(at, f"16-bit convolution whose weights' magnitudes add up to more than {_MOST_WEIGHT_SUM}")
    is_beyond = any(bias.const is not None and np.abs(bias.array()).max() >> _BIAS_BITS - 1 for bias in others[2:])
    return lacking(at, f"bias of more than {_BIAS_BITS} bits") if is_beyond else None


@u55_lower(ops.IntegerConv, priority=Priority.TENSORS)
def _refuse_wide_sums(b: Lowerer, op: ops.IntegerConv, *operands: Value) -> None:
    refuse(b, _wide_sums(b.context, op, *operands))


@u55_reject(ops.Pool)
def _large_pool(at: NodeContext, op: ops.Pool, x: Value) -> str | None:
    if len(op.kernel) != 2 or (op.kernel[0] <= _MOST_POOL_ROWS and math.prod(op.kernel) <= _LONGEST_AXIS):
        return None
    return lacking(at, f"pool of more than {_MOST_POOL_ROWS} rows or {_LONGEST_AXIS} elements")


@u55_lower(ops.Pool)
def _axis_by_axis(b: Lowerer, op: ops.Pool, x: Value) -> Value | None:
    """Pools along the width twice, with the image transposed in between. An average must round only once."""
    if not op.channels_last or (objection := _large_pool(b.context, op, x)) is None:
        return None
    if isinstance(op, ops.AvgPool) and op.kernel[1] > 1:
        refuse(b, objection)
    for axis in (1, 0):
        strides, dilations, pads = (1, op.strides[axis]), (1, op.dilations[axis]), ((0, 0), fixed_pads(op)[axis])
        line = op.replace(kernel=(1, op.kernel[axis]), strides=strides, dilations=dilations, pads=pads)
        if isinstance(line, ops.AvgPool) and axis:
            line = line.replace(output_zp=line.input_zp)
        x = b.transpose(b.apply(line, x), (0, 2, 1, 3))
    return x


@u55_reject(ops.ReduceSum)
def _long_sum(at: NodeContext, op: ops.ReduceSum, x: Value) -> str | None:
    if len(op.axes) != 1 or x.dtype is not INT32 or _longest_extent(x, op.axes[0]) <= _LONGEST_AXIS:
        return None
    return lacking(at, f"sum over or across more than {_LONGEST_AXIS} elements")


def _longest_extent(x: Value, axis: int) -> int:
    """To sum along any axis but the last, Vela transposes it with all the axes after it, taken as one."""
    shape = dims.fixed_shape(x.shape)
    return max(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])) if axis < x.rank - 1 else shape[axis]


@u55_lower(ops.ReduceSum)
def _sum_in_parts(b: Lowerer, op: ops.ReduceSum, x: Value) -> Value | None:
    if _long_sum(b.context, op, x) is None:
        return None
    (axis,), shape = op.axes, b.node.output.shape
    size = dims.fixed(x.shape[axis])
    if size <= _LONGEST_AXIS:
        return b.reshape(b.sum(b.move_axis(x, axis, -1), [-1]), shape)
    return b.add(*(b.apply(op, half) for half in b.split(x, axis, [size // 2, size - size // 2])))
