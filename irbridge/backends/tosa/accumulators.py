"""Finds the sums of integer products that are moved before they are rescaled.

TOSA cannot move int48 at all, and an NPU fuses a RESCALE only with the product right before it.
"""

from __future__ import annotations

from irbridge import ops
from irbridge.ir import Value, dims

_LONGEST_CHAIN = 8


def channel_before(x: Value, axis: int) -> int | None:
    """Returns the axis of the producer's operand that becomes this axis of `x`, if there is one."""
    if transpose := x.made_by(ops.Transpose):
        return transpose.perm[axis]
    shape = x.operands[0].shape
    if x.made_by(ops.Reshape):
        wanted = x.shape[axis], dims.product(x.shape[axis + 1 :])
        found = [index for index, size in enumerate(shape) if (size, dims.product(shape[index + 1 :])) == wanted]
        return found[-1] if found else None
    return axis if x.made_by(ops.Concat) or shape[axis] == x.shape[axis] else None


def is_moved_accumulator(x: Value, axis: int | None) -> bool:
    """Says whether a Rescale of `x` along this axis can come right after the product instead."""
    for steps in range(_LONGEST_CHAIN):
        op = x.op
        if not isinstance(op, ops.Transpose | ops.Reshape | ops.Slice | ops.Concat):
            channels = op.conv.channel_axis if isinstance(op, ops.IntegerConv) else x.rank - 1
            is_product = isinstance(op, ops.IntegerConv | ops.IntegerMatMul | ops.RationalResize)
            return steps > 0 and is_product and axis in (None, channels)
        if axis is not None and (axis := channel_before(x, axis)) is None:
            return False
        x = x.operands[0]
    return False
