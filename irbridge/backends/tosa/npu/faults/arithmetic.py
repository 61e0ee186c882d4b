"""Rewrites the shifts and casts that an Ethos-U55 lacks, since it rounds every right shift and saturates every result.

Vela compiles a truncating shift as a rounding one, and a cast that should wrap as a saturating one.
"""

from __future__ import annotations

from irbridge import ops
from irbridge.analysis.ranges import Interval, ValueRanges
from irbridge.backends.tosa.lowering.unsigned import saturated
from irbridge.build.builder import Builder
from irbridge.build.rewrite import Rewriter, rewrite
from irbridge.ir import DType, Graph, Node, Value, dtypes
from irbridge.ir.dtypes import INT32

_ROUNDING_SHIFT = ops.ShiftRight(round=True)


def round_and_saturate(graph: Graph) -> None:
    """Computes the same values with only rounding shifts and saturating conversions."""
    affected = [node for node in graph.walk() if _truncates(node) or _narrows(node)]
    if not affected:
        return
    ranges = ValueRanges(graph)
    intervals = {node: ranges[node.inputs[0]] for node in affected}

    def rule(b: Rewriter, node: Node) -> Value | None:
        if node not in intervals:
            return None
        if _truncates(node):
            return _less_half(b, node.inputs[0], node.inputs[1], intervals[node])
        return _wrapped(b, node.inputs[0], node.output.dtype, intervals[node])

    rewrite(graph, rule, literal=True)


def _truncates(node: Node) -> bool:
    return node.op == ops.ShiftRight() and node.output.dtype is INT32


def _narrows(node: Node) -> bool:
    if not isinstance(node.op, ops.Cast):
        return False
    source, to = node.inputs[0].dtype, node.op.to
    return source.is_integer and to.is_integer and to.bits < source.bits


def _less_half(b: Builder, x: Value, amount: Value, interval: Interval) -> Value:
    """Subtracts the half that rounding will add.

    The values for which that would overflow all have the same result as the least one for which it does not.
    """
    is_shifted = b.minimum(amount, 1)
    half = b.apply(ops.ShiftLeft(), is_shifted, b.sub(amount, is_shifted))
    if interval.low < INT32.range[0] // 2:
        x = b.maximum(x, b.add(half, INT32.range[0]))
    return b.apply(_ROUNDING_SHIFT, b.sub(x, half), amount)


def _wrapped(b: Builder, x: Value, to: DType, interval: Interval) -> Value:
    """Subtracts the nearest multiple of the type's period, in two halves since the whole may be 2**31."""
    signed, x = dtypes.integer(to.bits, signed=True), b.bitcast(x, dtypes.integer(x.dtype.bits, signed=True))
    if not interval.within(signed.range):
        x = b.cast(x, INT32)
        half = b.apply(ops.ShiftLeft(), b.apply(_ROUNDING_SHIFT, x, signed.bits), signed.bits - 1)
        x = b.sub(b.sub(x, half), half)
    return b.bitcast(saturated(b, x, signed), to)
