"""Reads an image at places that are data, as gathers and weighted sums."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Dim, Value
from irbridge.ir.dtypes import INT32
from irbridge.lowering.decompositions.resize import cubic_weights

_FAR = 2.0**30


class Taps(NamedTuple):
    """Holds the int32 places that are interpolated and their weights, each [batch, samples, taps]."""

    places: Value
    weights: Value


def taps_around(b: Builder, at: Value, mode: str) -> Taps:
    """Returns the taps for coordinates [batch, samples] along one axis."""
    at = b.apply(ops.Clamp(-_FAR, _FAR, ignore_nan=True), b.unsqueeze(at, 2))
    if mode == "nearest":
        return Taps(b.cast(b.round(at), INT32), b.scalar(1, at.dtype, 3))
    places = b.add(b.floor(at), b.constant([0, 1] if mode == "linear" else [-1, 0, 1, 2], at.dtype))
    distance = b.abs(b.sub(places, at))
    return Taps(b.cast(places, INT32), b.sub(1, distance) if mode == "linear" else cubic_weights(b, distance, -0.75))


def clamped(b: Builder, taps: Taps, size: Dim) -> Taps:
    return Taps(b.minimum(b.maximum(taps.places, 0), size - 1), taps.weights)


def zero_outside(b: Builder, taps: Taps, size: Dim) -> Taps:
    places = clamped(b, taps, size).places
    return Taps(places, b.select(b.equal(places, taps.places), taps.weights, 0))


def joined(b: Builder, outer: Taps, inner: Taps, inner_size: Dim) -> Taps:
    """Combines the taps of two axes, with row-major places."""

    def each_with_each(combine: Callable[..., Value], x: Value, y: Value) -> Value:
        table = combine(b.unsqueeze(x, 3), b.unsqueeze(y, 2))
        return b.reshape(table, (*table.shape[:2], table.shape[2] * table.shape[3]))

    places = each_with_each(b.add, b.mul(outer.places, inner_size), inner.places)
    return Taps(places, each_with_each(b.mul, outer.weights, inner.weights))


def weighted_taps(b: Builder, image: Value, taps: Taps) -> Value:
    """Gathers and weights an image [batch, pixels, channels], which gives [batch, samples, taps, channels]."""
    picked = b.apply(ops.Gather(1, 1), image, taps.places)
    return b.mul(b.cast(picked, taps.weights.dtype), b.unsqueeze(taps.weights, 3))
