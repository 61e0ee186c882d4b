"""Reads the operators on boxes: RoiAlign, MaxRoiPool and NonMaxSuppression."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.operators.sampling import as_pixel_rows
from irbridge.frontends.onnx.registry import Ints, NodeFacts, reads
from irbridge.frontends.rules import choice
from irbridge.frontends.sampling import Taps, clamped, joined, taps_around, weighted_taps
from irbridge.ir import Dim, Value, dims
from irbridge.ir.dtypes import INT32, INT64
from irbridge.ir.types import require
from irbridge.lowering.decompositions.precision import widen

_SAMPLES_NEAR_A_PIXEL = 6
"""Adaptive samples are more than half a pixel apart, and a pixel's weight reaches one pixel to each side."""


@dataclass(frozen=True, kw_only=True)
class _Bins:
    """Describes the bins of all boxes along one axis of `size` pixels. `start` and `width` are [boxes, 1]."""

    start: Value
    width: Value
    parts: int
    size: Dim

    def covers(self, b: Builder, at: Value) -> Value:
        return b.logical_and(b.greater_equal(at, -1), b.less_equal(at, self.size))

    def nearest_inside(self, b: Builder, at: Value) -> Value:
        return b.minimum(b.maximum(at, 0), self.size - 1)

    def taps(self, b: Builder, ratio: int) -> Taps:
        steps = b.div(b.add(b.iota(self.parts * ratio, self.start.dtype), 0.5), ratio)
        at = b.add(self.start, b.mul(steps, self.width))
        places, weights = clamped(b, taps_around(b, self.nearest_inside(b, at), "linear"), self.size)
        return Taps(places, b.select(b.unsqueeze(self.covers(b, at), 2), weights, 0))

    def adaptive_weights(self, b: Builder) -> Value:
        """Returns weights [boxes, bins, pixels] for ceil(width) samples a bin. A pixel sums the few that reach it."""
        start, width = (b.unsqueeze(x, 2, 3) for x in (self.start, self.width))
        counts = ((self.parts, 1), (self.size, 2), (_SAMPLES_NEAR_A_PIXEL, 3))
        bins, pixels, ahead = (b.cast(b.iota(count, axis=axis, rank=4), start.dtype) for count, axis in counts)
        samples, start = b.maximum(b.ceil(width), 1), b.add(start, b.mul(bins, width))
        spacing = b.div(width, samples)
        first = b.floor(b.sub(b.div(b.sub(b.sub(pixels, 1), start), b.maximum(spacing, 0.5)), 0.5))
        index = b.add(b.maximum(b.minimum(first, b.sub(samples, 1)), 0), ahead)
        at = b.add(start, b.mul(b.add(index, 0.5), spacing))
        shares = b.clamp(b.sub(1, b.abs(b.sub(self.nearest_inside(b, at), pixels))), 0)
        exists = b.logical_and(b.less(index, b.ceil(width)), self.covers(b, at))
        return b.squeeze(b.div(b.sum(b.select(exists, shares, 0), [3]), samples), 3)


def _aligned_by_taps(b: Builder, x: Value, images: Value, rows: _Bins, columns: _Bins, ratio: int, mode: str) -> Value:
    """As in ONNX Runtime, the maximum is that of the weighted corners, and not of the interpolated samples."""
    boxes, (batch, channels, height, width) = images.shape[0], x.shape
    grid = boxes, rows.parts, columns.parts

    def for_each_bin(part: Value, along: tuple[int, int]) -> Value:
        spread = b.broadcast(b.reshape(part, (boxes, *along, 2 * ratio)), (*grid, 2 * ratio))
        return b.reshape(spread, (1, dims.product(grid), 2 * ratio))

    places, weights = rows.taps(b, ratio)
    places = b.add(places, b.reshape(b.mul(images, height), (boxes, 1, 1)))
    down = Taps(*(for_each_bin(part, (rows.parts, 1)) for part in (places, weights)))
    across = Taps(*(for_each_bin(part, (1, columns.parts)) for part in columns.taps(b, ratio)))
    pixels = b.reshape(as_pixel_rows(b, x), (1, batch * height * width, channels))
    terms = weighted_taps(b, pixels, joined(b, down, across, width))
    pooled = b.reduce(ops.ReduceMax, terms, [2]) if mode == "max" else b.div(b.sum(terms, [2]), ratio * ratio)
    return b.move_axis(b.reshape(pooled, (*grid, channels)), 3, 1)


def _aligned_by_matrices(b: Builder, x: Value, images: Value, rows: _Bins, columns: _Bins) -> Value:
    boxes, (batch, channels, height, width) = images.shape[0], x.shape
    down = b.unsqueeze(rows.adaptive_weights(b), 2)
    if batch != 1:
        down = b.select(b.equal(b.reshape(images, (boxes, 1, 1, 1)), b.iota(batch, axis=2, rank=4)), down, 0)
    lines = b.reshape(b.move_axis(b.cast(x, down.dtype), 1, 2), (batch * height, channels * width))
    strips = b.reshape(b.matmul(b.flatten(down, 2), lines), (boxes, rows.parts * channels, width))
    pooled = b.matmul(strips, b.move_axis(columns.adaptive_weights(b), 2, 1))
    return b.move_axis(b.reshape(pooled, (boxes, rows.parts, channels, columns.parts)), 2, 1)


@reads("RoiAlign", since=10)
def roi_align(
    b: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    node: NodeFacts,
) -> Value:
    require(x.rank == 4 and boxes.rank == 2 and images.rank == 1, "the operands must have ranks 4, 2 and 1")
    require(min(output_height, output_width) > 0 <= sampling_ratio, "a size or the sampling ratio is out of range")
    if choice("mode", mode, {"avg": False, "max": True}) and not sampling_ratio:
        raise UnsupportedError("RoiAlign with mode max needs a fixed sampling_ratio")
    coordinates = coordinate_transformation_mode or ("half_pixel" if node.opset >= 16 else "output_half_pixel")
    offset = choice("coordinate_transformation_mode", coordinates, {"half_pixel": 0.5, "output_half_pixel": 0})
    left, top, right, bottom = b.split(b.sub(b.mul(widen(b, boxes), spatial_scale), offset), 1, 4)

    def bins(start: Value, end: Value, count: int, size: Dim) -> _Bins:
        extent = b.sub(end, start)
        return _Bins(
            start=start, width=b.div(extent if offset else b.maximum(extent, 1), count), parts=count, size=size
        )

    rows, columns = bins(top, bottom, output_height, x.shape[2]), bins(left, right, output_width, x.shape[3])
    if sampling_ratio:
        return b.cast(_aligned_by_taps(b, x, b.cast(images, INT32), rows, columns, sampling_ratio, mode), x.dtype)
    return b.cast(_aligned_by_matrices(b, x, b.cast(images, INT32), rows, columns), x.dtype)


def _bin_members(b: Builder, start: Value, end: Value, count: int, size: Dim) -> Value:
    """Marks each bin's pixels as [boxes, 1, bins, 1, pixels], from whole bounds [boxes, 1] that include the end."""
    start, extent = (b.unsqueeze(x, 2, 3, 4) for x in (start, b.maximum(b.add(b.sub(end, start), 1), 1)))
    bins, scaled = b.iota(count, axis=2, rank=5), b.mul(b.sub(b.iota(size), start), count)
    return b.logical_and(
        b.greater(b.add(scaled, count), b.mul(bins, extent)), b.less(scaled, b.mul(b.add(bins, 1), extent))
    )


@reads("MaxRoiPool")
def max_roi_pool(b: Builder, x: Value, boxes: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Value:
    """Corners are rounded away from zero on ties, and an empty bin gives zero."""
    require(x.rank == 4 and boxes.rank == 2 and len(pooled_shape) == 2, "the operands must have ranks 4 and 2")
    images, corners = b.split(widen(b, boxes), 1, [1, 4])
    corners = b.mul(corners, spatial_scale)
    left, top, right, bottom = b.split(b.cast(b.add(corners, b.mul(b.sign(corners), 0.5)), INT32), 1, 4)
    y = b.gather(x, b.cast(b.squeeze(images, 1), INT32), 0)
    for start, end, count in ((left, right, pooled_shape[1]), (top, bottom, pooled_shape[0])):
        members = _bin_members(b, start, end, count, y.shape[3])
        y = b.reduce(ops.ReduceMax, b.select(members, b.unsqueeze(y, 2), -math.inf), [4], keep=False)
    return b.select(b.equal(y, -math.inf), 0, y)


def _one_number(x: Value, role: str) -> Any:
    require(x.size == 1, f"{role} must be one number")
    return x.array(role).item()


@reads("NonMaxSuppression", since=10)
def non_max_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    require(boxes.rank == scores.rank == 3, "boxes and scores must have rank 3")
    count = max(min(_one_number(most, "max_output_boxes_per_class") if most else 0, dims.bounds(boxes.shape[1])[1]), 0)
    at_run_time = [b.reshape(iou_threshold, ())] if iou_threshold and iou_threshold.const is None else []
    overlap = _one_number(iou_threshold, "iou_threshold") if iou_threshold and not at_run_time else 0.0
    if choice("center_point_box", center_point_box, {0: False, 1: True}):
        centres, sizes = b.split(boxes, 2, 2)
        boxes = b.concat([b.sub(centres, b.mul(sizes, 0.5)), b.add(centres, b.mul(sizes, 0.5))], 2)
    least = None
    if score_threshold is not None and score_threshold.const is None:
        least = scores.dtype.range[0]
        scores = b.select(b.greater(scores, b.reshape(score_threshold, ())), scores, -math.inf)
    elif score_threshold is not None:
        least = _one_number(score_threshold, "score_threshold")
    size = b.new_symbol("selected", 0, min(dims.bounds(dims.product(scores.shape[:2]))[1] * count, dims.LARGEST_SIZE))
    return b.apply(ops.NonMaxSuppression(size, count, overlap, least, INT64), boxes, scores, *at_run_time)
