"""Writes quantised sums and averages, in stages where one kernel would overflow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import takewhile

from irbridge import ops
from irbridge.backends.tflite.integer.region import Request, computes
from irbridge.backends.tflite.integer.terms import Estimate, Term
from irbridge.build.builder import Builder
from irbridge.ir import Value, dims
from irbridge.passes.quantization.to_integers.scaled import StaysFloat

MOST_TERMS = {8: 1 << 23, 16: 1 << 16}
"""The kernels add up integers of so many bits in 32. Vela, too, gets a SUM of more than 65,536 terms wrong."""
_MOST_NEIGHBOURS = 4096
"""XNNPACK adds up neighbouring bytes in lanes of 16 bits. With AVX2 they overflow beyond twice this many."""
_LONGEST_PART = 4096
"""An NPU takes the mean of up to this many elements along an axis."""
_OVERFLOW = "TFLite's integer kernel could overflow on so many terms"


def part_length(length: int) -> int | None:
    """Returns the length of equal parts that are few and short enough for a kernel each, if there is one."""
    lengths = range(_LONGEST_PART, max(math.ceil(length / MOST_TERMS[16]), 2) - 1, -1)
    return next((part for part in lengths if length % part == 0), None)


@computes(ops.ReduceMean, ops.ReduceSum)
def _mean_or_sum(at: Request, op: ops.Reduce, x: Value) -> Term:
    """Rounding errors are independent, so in a sum they grow with the root of its length."""
    (term,), dialect = at.terms(x), at.region.dialect
    (low, high), error = term.estimate
    least, most = dims.bounds(dims.product(x.shape[axis] for axis in op.axes))
    if not dialect.keeps_source_kernels and term.bits == 8 and _neighbours(x, op.axes) > _MOST_NEIGHBOURS:
        raise StaysFloat(_OVERFLOW)
    limit = MOST_TERMS[16 if dialect.npu and isinstance(op, ops.ReduceSum) else term.bits]
    if least > limit:
        return at.instead(_in_stages(at.b, op, x))
    if most > limit and term.bits > 8 and not dialect.keeps_source_kernels:
        raise StaysFloat(_OVERFLOW)
    if isinstance(op, ops.ReduceMean):
        return at.apply(op, [term], Estimate((low, high), error / math.sqrt(max(least, 1))))
    return at.apply(op, [term], Estimate((min(low, 0) * most, max(high, 0) * most), error * math.sqrt(most)))


def _neighbours(x: Value, axes: Sequence[int]) -> int:
    """Counts the terms of one sum that may lie next to each other in memory."""
    inner = takewhile(lambda axis: axis in axes or x.shape[axis] == 1, reversed(range(x.rank)))
    return dims.bounds(dims.product(x.shape[axis] for axis in inner))[1]


def _in_stages(b: Builder, op: ops.Reduce, x: Value) -> Value:
    *others, axis = op.axes
    if others:
        return b.apply(op.replace(axes=tuple(others)), b.apply(op.replace(axes=(axis,)), x))
    if not isinstance(length := x.shape[axis], int) or (part := part_length(length)) is None:
        raise StaysFloat(_OVERFLOW)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    parts = b.reshape(x, (dims.product(before), length // part, part, dims.product(after)))
    return b.reshape(_in_stages(b, op.replace(axes=(1, 2)), parts), (*before, 1, *after))


@computes(ops.AvgPool)
def _average(at: Request, op: ops.AvgPool, x: Value) -> Term:
    """A pool keeps its operand's scale. MEAN does not, so it serves a window that covers the image."""
    if op.kernel == x.shape[1:3] and op.pads == ((0, 0), (0, 0)):
        return at.instead(at.b.mean(x, (1, 2)))
    (term,) = at.terms(x)
    if math.prod(op.kernel) > MOST_TERMS[term.bits]:
        raise StaysFloat(_OVERFLOW)
    return at.apply(op, [term], term.estimate, term.qparams)
