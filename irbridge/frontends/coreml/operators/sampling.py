"""Reads the operations that sample an image at computed places."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from itertools import product

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.coreml.operators.operands import widened
from irbridge.frontends.coreml.registry import reads
from irbridge.frontends.rules import choice
from irbridge.ir import Dim, Value, dims
from irbridge.ir.dtypes import FLOAT32, INT32
from irbridge.ir.types import require

_FAR = 2.0**30
_ROUNDING = 1e-4
_BOX_MODES = {
    "CORNERS_HEIGHT_FIRST": (False, False),
    "CORNERS_WIDTH_FIRST": (False, True),
    "CENTER_SIZE_HEIGHT_FIRST": (True, False),
    "CENTER_SIZE_WIDTH_FIRST": (True, True),
}
_ALIGNS_CORNERS = {
    "STRICT_ALIGN_CORNERS": True,
    "ALIGN_CORNERS": True,
    "DEFAULT": False,
    "UNALIGN_CORNERS": False,
    "OFFSET_CORNERS": False,
}
_PADDINGS = {name: name for name in ("constant", "border", "reflection", "symmetric")}


@dataclass(frozen=True, kw_only=True)
class _Tap:
    """Holds one tap along an axis. Each part is [batch, 1, samples]; `inside` is None if the padding has no value."""

    place: Value
    weight: Value
    inside: Value | None


def _in_pixels(b: Builder, coordinate: Value, size: Dim, mode: str, align_corners: bool) -> Value:
    origins = {"normalized_minus_one_to_one": -1, "normalized_zero_to_one": 0, "unnormalized": None}
    if (origin := choice("'coordinates_mode'", mode, origins)) is None:
        if not align_corners:
            raise UnsupportedError("Core ML does not document unnormalized coordinates without aligned corners")
        return coordinate
    share = b.div(b.sub(coordinate, origin), 1 - origin)
    return b.mul(share, size - 1) if align_corners else b.sub(b.mul(share, size), 0.5)


def _tap(b: Builder, at: Value, weight: Value, size: Dim, padding: str) -> _Tap:
    place = b.cast(at, INT32)
    if padding in ("constant", "border"):
        nearest = b.minimum(b.maximum(place, 0), size - 1)
        return _Tap(place=nearest, weight=weight, inside=b.equal(nearest, place) if padding == "constant" else None)
    period, mirror = (2 * size, 2 * size - 1) if padding == "symmetric" else (dims.maximum(2 * size - 2, 1),) * 2
    place = b.mod(place, period)
    return _Tap(place=b.minimum(place, b.sub(mirror, place)), weight=weight, inside=None)


def _taps(b: Builder, at: Value, size: Dim, sampling: str, padding: str) -> list[_Tap]:
    at = b.clamp(at, -_FAR, _FAR)
    if not choice("'sampling_mode'", sampling, {"bilinear": True, "nearest": False}):
        return [_tap(b, b.round(at), b.scalar(1, at.dtype), size, padding)]
    below = b.floor(at)
    beyond = b.sub(at, below)
    return [_tap(b, below, b.sub(1, beyond), size, padding), _tap(b, b.add(below, 1), beyond, size, padding)]


@reads("resample")
def resample(
    b: Builder,
    x: Value,
    coordinates: Value,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float,
    coordinates_mode: str,
    align_corners: bool,
) -> Value:
    require(x.rank == coordinates.rank == 4 and coordinates.shape[3] == 2, "needs an image and pairs of coordinates")
    (batch, channels, height, width), samples = x.shape, dims.product(coordinates.shape[1:3])
    pixels, by_axis = b.reshape(widened(b, x), (batch, channels, height * width)), []
    for size, part in zip((width, height), b.split(widened(b, coordinates), 3, 2)):
        at = _in_pixels(b, b.reshape(part, (batch, 1, samples)), size, coordinates_mode, align_corners)
        by_axis.append(_taps(b, at, size, sampling_mode, choice("'padding_mode'", padding_mode, _PADDINGS)))
    terms = []
    for column, row in product(*by_axis):
        places = b.squeeze(b.add(b.mul(row.place, width), column.place), 1)
        picked = b.apply(ops.Gather(2, 1), pixels, places)
        if row.inside and column.inside:
            picked = b.select(b.logical_and(row.inside, column.inside), picked, padding_value)
        terms.append(b.mul(picked, b.mul(row.weight, column.weight)))
    return b.cast(b.reshape(reduce(b.add, terms), (batch, channels, *coordinates.shape[1:3])), x.dtype)


@reads("affine")
def affine(
    b: Builder,
    x: Value,
    transform_matrix: Value,
    output_height: int,
    output_width: int,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float,
    coordinates_mode: str,
    align_corners: bool,
) -> Value:
    require(x.rank == 4 and min(output_height, output_width) > 0, "needs an image, and sizes above 0")
    if coordinates_mode != "normalized_minus_one_to_one" or not align_corners:
        raise UnsupportedError("Core ML defines it only from -1 to 1, with aligned corners")
    rows, columns = (
        b.sub(b.mul(b.iota(size, FLOAT32, axis=axis, rank=4), 2 / max(size - 1, 1)), 1)
        for axis, size in ((1, output_height), (2, output_width))
    )
    matrix = b.move_axis(b.reshape(widened(b, transform_matrix), (-1, 1, 2, 3)), 2, 3)
    of_column, of_row, shift = b.split(matrix, 2, 3)
    grid = b.add(b.add(b.mul(columns, of_column), b.mul(rows, of_row)), shift)
    grid = b.broadcast(grid, (x.shape[0], output_height, output_width, 2))
    return resample(b, x, grid, sampling_mode, padding_mode, padding_value, coordinates_mode, align_corners)


def _box_edges(b: Builder, boxes: Value, mode: str) -> list[tuple[Value, Value]]:
    """Splits boxes [N, 4] into their start and end, each [N, 1], along the height and then the width."""
    is_centred, width_first = choice("'box_coordinate_mode'", mode, _BOX_MODES)
    first, second, third, fourth = b.split(boxes, 1, 4)
    pairs = [(first, third), (second, fourth)][:: -1 if width_first else 1]
    if not is_centred:
        return pairs
    return [(b.sub(centre, b.mul(size, 0.5)), b.add(centre, b.mul(size, 0.5))) for centre, size in pairs]


def _grid(b: Builder, start: Value, end: Value, count: int, mode: str) -> Value:
    """Returns [N, count] places in a box. Each mode samples it as `resize_bilinear` does a whole axis."""
    steps, span = b.iota(count, FLOAT32, axis=1, rank=2), b.sub(end, start)
    if choice("'sampling_mode'", mode, _ALIGNS_CORNERS):
        shares = b.div(steps, count - 1) if count > 1 else b.add(steps, 0.5 * (mode == "ALIGN_CORNERS"))
        return b.add(start, b.mul(span, shares))
    if mode == "OFFSET_CORNERS":
        return b.add(start, b.mul(b.maximum(span, 1), b.div(b.add(steps, 0.5), count)))
    half = 0.5 * (mode == "UNALIGN_CORNERS")
    offsets = b.sub(b.mul(b.add(span, 1), b.div(b.add(steps, half), count)), half)
    return b.add(start, b.minimum(b.maximum(offsets, 0), span))


@reads("crop_resize", since=17)
def crop_boxes(
    b: Builder,
    x: Value,
    boxes: Value,
    box_indices: Value | None = None,
    target_height: int = 1,
    target_width: int = 1,
    normalized_coordinates: bool = False,
    spatial_scale: float = 1.0,
    box_coordinate_mode: str = "CORNERS_HEIGHT_FIRST",
    sampling_mode: str = "DEFAULT",
    pad_value: float = 0.0,
) -> Value:
    """As in TensorFlow, a place outside the image gives `pad_value`, and is not blended with the edge."""
    require(x.rank == 4 and boxes.rank == 2 and boxes.shape[1] == 4, "needs an image and boxes of four numbers")
    require(min(target_height, target_width) > 0, "a size is not positive")
    count, (_, channels, height, width) = boxes.shape[0], x.shape
    images = b.reshape(b.cast(box_indices, INT32) if box_indices else b.iota(count), (count, 1, 1))
    edges, by_axis, inside = _box_edges(b, b.cast(boxes, FLOAT32), box_coordinate_mode), [], []
    for axis, size, samples, ends in zip((2, 1), (height, width), (target_height, target_width), edges):
        start, end = (b.mul(b.mul(edge, spatial_scale), size - 1 if normalized_coordinates else 1) for edge in ends)
        at = b.unsqueeze(_grid(b, start, end, samples, sampling_mode), axis)
        at_most = b.minimum(at, b.maximum(b.unsqueeze(end, axis), size - 1))  # Only the box may reach outside.
        inside.append(b.logical_and(b.greater_equal(at, -_ROUNDING), b.less_equal(b.sub(at_most, _ROUNDING), size - 1)))
        by_axis.append(_taps(b, at, size, "bilinear", "border"))
    pixels, terms = b.reshape(b.move_axis(b.cast(x, FLOAT32), 1, 3), (-1, channels)), []
    for row, column in product(*by_axis):
        places = b.add(b.mul(b.add(b.mul(images, height), row.place), width), column.place)
        terms.append(b.mul(b.gather(pixels, places, 0), b.unsqueeze(b.mul(row.weight, column.weight), 3)))
    crops = b.select(b.unsqueeze(b.logical_and(*inside), 3), reduce(b.add, terms), pad_value)
    return b.cast(b.move_axis(crops, 3, 1), x.dtype)


@reads("crop_resize")
def crop_regions(
    b: Builder,
    x: Value,
    roi: Value,
    target_height: int = 1,
    target_width: int = 1,
    normalized_coordinates: bool = False,
    spatial_scale: float = 1.0,
    box_coordinate_mode: str = "CORNERS_HEIGHT_FIRST",
    sampling_mode: str = "DEFAULT",
    pad_value: float = 0.0,
) -> Value:
    """A region of five numbers starts with its image's position. One of four is cut from every image."""
    require(x.rank == 4 and roi.rank == 5 and roi.shape[2] in (4, 5), "needs an image and regions [N, 1, 4 or 5, 1, 1]")
    count, batch = roi.shape[0], x.shape[0] if roi.shape[2] == 4 else 1
    if roi.shape[2] == 5:
        images, boxes = b.split(b.reshape(roi, (count, 5)), 1, [1, 4])
    else:
        images = b.broadcast(b.iota(batch), (count, batch))
        boxes = b.reshape(b.broadcast(b.reshape(roi, (count, 1, 4)), (count, batch, 4)), (count * batch, 4))
    settings = normalized_coordinates, spatial_scale, box_coordinate_mode, sampling_mode, pad_value
    crops = crop_boxes(b, x, boxes, images, target_height, target_width, *settings)
    return b.reshape(crops, (count, batch, *crops.shape[1:]))
