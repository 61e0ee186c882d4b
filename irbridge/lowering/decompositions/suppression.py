"""Spells a detector's last step as non-maximum suppression, and that as a loop."""

from __future__ import annotations

import math
from collections.abc import Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import BOOL, FLOAT32, INT32
from irbridge.lowering.decompositions.registry import decomposes


def picked_detections(b: Builder, op: ops.PickDetections, *operands: Value) -> list[Value]:
    """Returns the results, with their number of rows as an expression over the count of all survivors."""
    scores, boxes, overlap, least_score = operands
    best, (centres, sizes) = b.reduce(ops.ReduceMax, scores, [1], keep=False), b.split(b.cast(boxes, FLOAT32), 1, 2)
    corners = b.concat([b.add(centres, b.mul(sizes, half)) for half in (-0.5, 0.5)], 1)
    competes = b.greater_equal(best, least_score)
    if op.per_class:
        competes = b.logical_and(competes, b.equal(b.apply(ops.ArgMax(1), scores), b.iota(scores.shape[1], rank=2)))
    competing = b.with_rank(b.select(competes, b.cast(best, FLOAT32), -math.inf), 3)
    most = min(dims.bounds(best.size)[1], dims.LARGEST_SIZE, dims.LARGEST_SIZE if op.most is None else op.most)
    count = b.new_symbol("survivors", 0, min(dims.bounds(best.size)[1], dims.LARGEST_SIZE))
    suppression = ops.NonMaxSuppression(count, most, op.usual_thresholds[0], -math.inf)
    rows = b.apply(suppression, b.with_rank(corners, 3), competing, b.clamp(b.cast(overlap, FLOAT32), 0, 1))
    kept = b.squeeze(b.slice(rows, 1, 2, 1), 1)
    if op.per_class:
        kept = b.gather(kept, b.emit(ops.TopK(0, dims.minimum(count, most)), b.gather(best, kept, 0))[1], 0)
    else:
        kept = b.slice(kept, 0, 0, dims.minimum(count, most))
    length = op.least if op.least == op.most else dims.maximum(kept.size, op.least)
    return [b.pad(b.gather(x, kept, 0), {0: (0, length - kept.size)}) for x in (scores, boxes)]


@decomposes(ops.PickDetections)
def by_suppression(b: Builder, op: ops.PickDetections, *operands: Value) -> Sequence[Value]:
    results = picked_detections(b, op, *operands)
    if op.defines:
        b.append(ops.BindDim(op.size), [size := b.dims(results[0].shape[:1], shape=())], [size.type])
    return [b.reshape(result, (op.size, result.shape[1])) for result in results]


@decomposes(ops.NonMaxSuppression)
def greedy_loop(b: Builder, op: ops.NonMaxSuppression, *operands: Value) -> Value:
    picks = greedy_picks(b, op, *operands)
    found = b.apply(ops.NonZero(op.size), b.less(picks, operands[1].shape[2]))
    rows = b.concat([b.slice(found, 1, 0, 2), b.unsqueeze(b.apply(ops.GatherND(), picks, found), 1)], 1)
    return b.cast(rows, op.dtype)


def greedy_picks(b: Builder, op: ops.NonMaxSuppression, *operands: Value) -> Value:
    """Returns [N, C, turns]: the box that each class kept in each turn, or else the number of boxes."""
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
    return b.loop([b.scalar(0, INT32), left, unpicked], goes_on, take_best)[2]


def _overlap(b: Builder, low: Value, high: Value, chosen: Value) -> Value:
    """Returns the intersection over union [N, C, B] of chosen boxes [N, C] with all, whose corners are [N, B, 2]."""

    def area(start: Value, end: Value) -> Value:
        return b.reduce(ops.ReduceProd, b.maximum(b.sub(end, start), 0), [3], keep=False)

    own_low, own_high = (b.unsqueeze(b.apply(ops.Gather(1, 1), corner, chosen), 2) for corner in (low, high))
    low, high = b.unsqueeze(low, 1), b.unsqueeze(high, 1)
    shared = area(b.maximum(low, own_low), b.minimum(high, own_high))
    return b.div(shared, b.sub(b.add(area(low, high), area(own_low, own_high)), shared))
