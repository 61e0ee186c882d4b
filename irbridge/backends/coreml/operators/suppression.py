"""Non-maximum suppression, as a loop.

MIL's own operator ranks each box by its best class alone and pads its results, so it computes something else.
"""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.backends.coreml.rules import RULES, Lowerer
from irbridge.build.builder import Builder
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import BOOL, FLOAT32, INT32


@RULES.lowers(ops.NonMaxSuppression)
def greedy_loop(b: Lowerer, op: ops.NonMaxSuppression, *operands: Value) -> Value:
    """Each turn takes the best remaining box of every class at once."""
    boxes, scores, *given = (b.cast(x, FLOAT32) for x in operands)
    most_overlap = b.reshape(given[0], ()) if given else op.iou_threshold
    count = scores.shape[2]
    turns = dims.maximum(dims.minimum(count, op.max_per_class), 1)
    first, second = b.split(boxes, 2, [2, 2])
    low, high = b.minimum(first, second), b.maximum(first, second)
    left = b.full(scores.shape, True, BOOL) if op.score_threshold is None else b.greater(scores, op.score_threshold)

    def goes_on(b: Builder, turn: Value, left: Value, picks: Value) -> Value:
        any_left = b.reduce(ops.ReduceAny, left, range(3), keep=False)
        return b.logical_and(b.less(turn, min(op.max_per_class, INT32.range[1])), any_left)

    def take_best(b: Builder, turn: Value, left: Value, picks: Value) -> list[Value]:
        places, candidates = b.iota(count, axis=2, rank=3), b.select(left, scores, -math.inf)
        is_best = b.logical_and(left, b.logical_not(b.less(candidates, b.reduce(ops.ReduceMax, candidates, [2]))))
        best = b.reduce(ops.ReduceMin, b.select(is_best, places, count), [2])
        overlap = _overlap(b, low, high, b.squeeze(b.minimum(best, count - 1), 2))
        gone = b.logical_or(b.equal(places, best), b.greater(overlap, most_overlap))
        picks = b.select(b.equal(b.iota(turns, axis=2, rank=3), turn), best, picks)
        return [b.add(turn, 1), b.logical_and(left, b.logical_not(gone)), picks]

    unpicked = b.broadcast(b.scalar(count, INT32), (*scores.shape[:2], turns))
    picks = b.loop([b.scalar(0, INT32), left, unpicked], goes_on, take_best)[2]
    found = b.apply(ops.NonZero(op.size), b.less(picks, count))
    rows = b.concat([b.slice(found, 1, 0, 2), b.unsqueeze(b.apply(ops.GatherND(), picks, found), 1)], 1)
    return b.cast(rows, op.dtype)


def _overlap(b: Builder, low: Value, high: Value, chosen: Value) -> Value:
    """Intersection over union [N, C, B], of the chosen boxes [N, C] with all, whose corners are [N, B, 2]."""

    def area(start: Value, end: Value) -> Value:
        return b.reduce(ops.ReduceProd, b.maximum(b.sub(end, start), 0), [3], keep=False)

    own_low, own_high = (b.unsqueeze(b.apply(ops.Gather(1, 1), corner, chosen), 2) for corner in (low, high))
    low, high = b.unsqueeze(low, 1), b.unsqueeze(high, 1)
    shared = area(b.maximum(low, own_low), b.minimum(high, own_high))
    return b.div(shared, b.sub(b.add(area(low, high), area(own_low, own_high)), shared))
