"""Splits the transposes that are too large for an Ethos-U55."""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.backends.tosa.npu.units import lacking, u55_lower, u55_reject
from irbridge.backends.tosa.rules import Lowerer, NodeContext
from irbridge.ir import Value, dims


def _longest_axis(x: Value) -> int:
    """Vela holds only the channels of int32 to 14 bits, but a swap may make any axis the channels."""
    return 1 << 14 if x.dtype.bits > 16 else 1 << 16


def _longest_merged_axis(x: Value) -> int:
    """Vela transposes three axes at a time. Of more, it swaps two and may merge all the others, size 1 or not."""
    shape = dims.fixed_shape(x.shape)
    return max(shape, default=1) if math.prod(shape[:-3]) == 1 else math.prod(sorted(shape)[2:])


@u55_reject(ops.Transpose)
def _too_large(at: NodeContext, op: ops.Transpose, x: Value) -> str | None:
    return lacking(at, "transpose of this size") if _longest_merged_axis(x) > _longest_axis(x) else None


@u55_lower(ops.Transpose)
def _in_parts(b: Lowerer, op: ops.Transpose, x: Value) -> Value | None:
    if (merged := _longest_merged_axis(x)) <= _longest_axis(x):
        return None
    size = max(dims.fixed_shape(x.shape))
    axis, step = x.shape.index(size), max(size * _longest_axis(x) // merged, 1)
    parts = [b.apply(op, b.slice(x, axis, start, min(step, size - start))) for start in range(0, size, step)]
    return b.concat(parts, op.perm.index(axis))
