"""Reads non-maximum suppression. A box counts for its best class alone, and results are padded to `max_boxes`."""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.coreml.operators.operands import widened
from irbridge.frontends.coreml.registry import Values, reads
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.ir.types import require


def _kept_boxes(
    b: Builder, boxes: Value, scores: Value, op: ops.NonMaxSuppression, per_class: bool, *overlap: Value
) -> Value:
    """Picks from boxes [N, 4, B] (centres and sizes) by scores [N, K, B]. The indices [N, max_boxes] end in -1."""
    require(boxes.rank == scores.rank == 3 and boxes.shape[1] == 4 and op.max_per_class > 0, "wrong boxes or scores")
    boxes, scores = widened(b, boxes), widened(b, scores)
    centres, sizes = b.split(boxes, 1, 2)
    corners = b.move_axis(b.concat([b.add(centres, b.mul(sizes, half)) for half in (-0.5, 0.5)], 1), 1, 2)
    best = competing = b.reduce(ops.ReduceMax, scores, [1])
    if per_class:
        own_class = b.equal(b.unsqueeze(b.apply(ops.ArgMax(1), scores), 1), b.iota(scores.shape[1], axis=1, rank=3))
        competing = b.select(own_class, scores, -math.inf)
    batch, _, box = b.split(b.apply(op, corners, competing, *overlap), 1, 3)
    rows, best = b.concat([batch, box], 1), b.squeeze(best, 1)
    kept = b.apply(
        ops.ScatterND(), b.full(best.shape, -math.inf, best.dtype), rows, b.apply(ops.GatherND(), best, rows)
    )
    kept = b.pad(kept, {1: (0, dims.maximum(op.max_per_class - kept.shape[1], 0))}, value=-math.inf)
    ranked, indices = b.emit(ops.TopK(1, op.max_per_class), kept)
    return b.select(b.greater(ranked, -math.inf), indices, -1)


def _picked(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    picked = b.apply(ops.Gather(axis, 1), x, b.maximum(indices, 0))
    return b.select(b.unsqueeze(b.less(indices, 0), 3 - axis), 0, picked)


@reads("non_maximum_suppression")
def suppression_with_threshold(
    b: Builder,
    boxes: Value,
    scores: Value,
    iou_threshold: float,
    score_threshold: float,
    max_boxes: int,
    per_class_suppression: bool = False,
) -> Values:
    return padded_survivors(b, boxes, scores, iou_threshold, score_threshold, max_boxes, per_class_suppression)


def padded_survivors(
    b: Builder,
    boxes: Value,
    scores: Value,
    overlap: Value | float,
    least_score: Value | float,
    max_boxes: int,
    per_class: bool,
) -> Values:
    """The boxes run along axis 1. As in coremltools' tests, the best one is kept if none passes the threshold."""
    competing, given = scores, []
    if isinstance(least_score, Value):
        competing, least_score = b.select(b.greater(scores, b.reshape(least_score, ())), scores, -math.inf), -math.inf
    if isinstance(overlap, Value):
        given, overlap = [b.reshape(overlap, ())], 0.0
    op = ops.NonMaxSuppression(b.new_symbol("count"), max_boxes, overlap, least_score)
    indices = _kept_boxes(b, b.move_axis(boxes, 1, 2), b.move_axis(competing, 1, 2), op, per_class, *given)
    best = b.unsqueeze(b.apply(ops.ArgMax(1), b.reduce(ops.ReduceMax, scores, [2], keep=False)), 1)
    indices = b.select(b.logical_and(b.less(indices, 0), b.equal(b.iota(max_boxes), 0)), best, indices)
    count = b.sum(b.cast(b.greater_equal(indices, 0), INT32), [1], keep=False)
    return [_picked(b, boxes, indices, 1), _picked(b, scores, indices, 1), indices, count]


@reads("non_maximum_suppression", since=17)
def suppression(
    b: Builder, boxes: Value, scores: Value, iou_threshold: float, max_boxes: int, per_class_suppression: bool = False
) -> Values:
    op = ops.NonMaxSuppression(b.new_symbol("count"), max_boxes, iou_threshold, -math.inf)
    indices = _kept_boxes(b, boxes, scores, op, per_class_suppression)
    return [_picked(b, boxes, indices, 2), _picked(b, scores, indices, 2), indices]
