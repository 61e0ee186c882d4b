"""Reads non-maximum suppression, and the custom operator that ends an SSD detector."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irbridge import limits, ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.operands import as_scalar
from irbridge.frontends.tflite.registry import reads
from irbridge.ir import Dim, Value, dims
from irbridge.ir.dtypes import FLOAT32, INT32
from irbridge.ir.types import dims_fit, require


def _just_below(threshold: float) -> float:
    """The IR's thresholds must be exceeded, where TFLite's need only be reached."""
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


def _suppressed(b: Builder, boxes: Value, scores: Value, most: int, overlap: float, least: float) -> tuple[Value, Dim]:
    """Takes boxes [B, 4] and scores [C, B]. Returns the kept (class, box), padded with zeros, and their true count."""
    rows = dims.fixed(scores.shape[0]) * most
    require(0 < rows <= limits.MAX_TABLE_ELEMENTS, "the number of detections is out of range")
    count = b.new_symbol("detections", 0, rows)
    kept = b.apply(ops.NonMaxSuppression(count, most, overlap, least), b.unsqueeze(boxes, 0), b.unsqueeze(scores, 0))
    return b.pad(b.slice(kept, 1, 1, 2), {0: (0, rows - count)}), count


def _column(b: Builder, x: Value, index: int) -> Value:
    return b.squeeze(b.slice(x, 1, index, 1), 1)


def _zero_from(b: Builder, x: Value, count: Value) -> Value:
    return b.select(b.less(b.iota(x.shape[0], rank=x.rank), count), x, 0)


@reads("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppression(
    b: Builder, boxes: Value, scores: Value, size: Value, iou: Value, score: Value, sigma: Value | None = None
) -> list[Value]:
    """Only the operator's fifth version has `sigma`, and it also gives the scores."""
    most, overlap, least = (
        as_scalar(b, x, "a limit").array("a limit of the suppression").item() for x in (size, iou, score)
    )
    if sigma and sigma.scalar() != 0:
        raise UnsupportedError("soft non-maximum suppression is not supported")
    if overlap <= 0:
        raise UnsupportedError("an overlap threshold of 0 is not supported")
    require(boxes.rank == 2 and scores.rank == 1 and size.dtype is INT32, "it takes boxes [B, 4] and scores [B]")
    kept, count = _suppressed(b, boxes, b.unsqueeze(scores, 0), most, _just_below(overlap), least)
    indices, total = _column(b, kept, 1), b.scalar(count, INT32)
    return [indices, _zero_from(b, b.gather(scores, indices, 0), total), total] if sigma else [indices, total]


@reads("TFLite_Detection_PostProcess")
def detection_postprocess(
    b: Builder,
    offsets: Value,
    scores: Value,
    anchors: Value,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> list[Value]:
    """Returns the boxes, classes and scores, best first and padded with zeros, and their count. All are floats.

    Regular suppression works on each class by itself. The fast kind lets each box compete with its best class.
    """
    fits = offsets.rank == scores.rank == 3 and offsets.shape[0] == scores.shape[0] == 1 and anchors.rank == 2
    require(fits, "it takes offsets [1, B, 4], scores [1, B, classes] and anchors [B, 4]")
    background = dims.fixed(scores.shape[2]) - num_classes
    require(background in (0, 1) and num_classes > 0, f"it has {scores.shape[2]} scores for {num_classes} classes")
    require(min(max_detections, max_classes_per_detection) > 0, "the number of detections must be positive")
    boxes = _decoded_boxes(b, b.squeeze(offsets, 0), anchors, (y_scale, x_scale), (h_scale, w_scale))
    scores = b.slice(b.squeeze(scores, 0), 1, background, num_classes)
    thresholds = nms_iou_threshold, _just_below(nms_score_threshold)
    if use_regular_nms:
        *found, count = _best_of_each_class(b, boxes, scores, max_detections, detections_per_class, *thresholds)
    else:
        *found, count = _best_boxes(b, boxes, scores, max_detections, max_classes_per_detection, *thresholds)
    rows = max_detections * max_classes_per_detection
    padded = (b.pad(b.cast(x, FLOAT32), {0: (0, rows - x.shape[0])}) for x in found)
    return [*(b.unsqueeze(x, 0) for x in padded), b.reshape(b.cast(count, FLOAT32), (1,))]


def _decoded_boxes(
    b: Builder, offsets: Value, anchors: Value, centre_scales: Sequence[float], size_scales: Sequence[float]
) -> Value:
    """Turns offsets from anchors, both as (y, x, height, width), into corners. Further offsets are keypoints."""
    require(dims_fit(anchors.shape[1], 4), "an anchor has four numbers")
    (centres, sizes), (shifts, growths) = b.split(b.dense(anchors) or anchors, 1, 2), b.split(offsets, 1, [2, 2])
    centres = b.add(b.mul(b.div(shifts, b.constant(centre_scales, FLOAT32)), sizes), centres)
    halves = b.mul(b.exp(b.div(growths, b.constant(size_scales, FLOAT32))), b.mul(sizes, 0.5))
    return b.concat([b.sub(centres, halves), b.add(centres, halves)], 1)


def _best_boxes(
    b: Builder, boxes: Value, scores: Value, most: int, per_box: int, overlap: float, least: float
) -> list[Value]:
    best = b.reduce(ops.ReduceMax, scores, [1], keep=False)
    kept, count = _suppressed(b, boxes, b.unsqueeze(best, 0), most, overlap, least)
    indices, total = _column(b, kept, 1), b.scalar(count, INT32)
    rows, listed = b.gather(scores, indices, 0), min(per_box, dims.fixed(scores.shape[1]))
    if listed == 1:
        values, classes = b.reduce(ops.ReduceMax, rows, [1]), b.unsqueeze(b.apply(ops.ArgMax(1), rows), 1)
    else:
        values, classes = b.emit(ops.TopK(1, listed), rows)
    corners = b.broadcast(b.unsqueeze(b.gather(boxes, indices, 0), 1), (most, listed, 4))
    found = (b.pad(_zero_from(b, x, total), {1: (0, per_box - listed)}) for x in (corners, classes, values))
    return [*(b.reshape(x, (most * per_box, *x.shape[2:])) for x in found), total]


def _best_of_each_class(
    b: Builder, boxes: Value, scores: Value, most: int, per_class: int, overlap: float, least: float
) -> list[Value]:
    by_class = b.transpose(scores, (1, 0))
    kept, count = _suppressed(b, boxes, by_class, min(most, per_class), overlap, least)
    candidates = b.select(
        b.less(b.iota(kept.shape[0]), count), b.apply(ops.GatherND(), by_class, kept), FLOAT32.range[0]
    )
    values, order = b.emit(ops.TopK(0, dims.minimum(most, kept.shape[0])), candidates)
    kept, total = b.gather(kept, order, 0), b.minimum(b.scalar(count, INT32), most)
    found = b.gather(boxes, _column(b, kept, 1), 0), _column(b, kept, 0), values
    return [*(_zero_from(b, x, total) for x in found), total]
