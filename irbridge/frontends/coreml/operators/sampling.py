"""Reading an image at places that are data."""

from __future__ import annotations

from functools import reduce
from itertools import product
from typing import NamedTuple

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.coreml.operators.operands import widened
from irbridge.frontends.coreml.registry import reads
from irbridge.frontends.rules import choice
from irbridge.ir import Dim, Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.ir.types import require

_FAR = 2.0**30
_PADDINGS = {name: name for name in ("constant", "border", "reflection", "symmetric")}


class _Tap(NamedTuple):
    """Along one axis. Each part is [batch, 1, samples]; `inside` is None where the padding has no value of its own."""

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
        return _Tap(nearest, weight, b.equal(nearest, place) if padding == "constant" else None)
    period, mirror = (2 * size, 2 * size - 1) if padding == "symmetric" else (dims.maximum(2 * size - 2, 1),) * 2
    place = b.mod(place, period)
    return _Tap(b.minimum(place, b.sub(mirror, place)), weight, None)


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
