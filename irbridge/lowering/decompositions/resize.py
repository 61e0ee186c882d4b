"""Spells resampling as weighted sums of gathers, one axis at a time."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import dims
from irbridge.ir.dims import Dim
from irbridge.ir.dtypes import FLOAT32, INT32, Array
from irbridge.ir.graph import Value
from irbridge.ir.types import replaced
from irbridge.lowering.decompositions.movement import repeated
from irbridge.lowering.decompositions.precision import widen
from irbridge.lowering.decompositions.registry import decomposes

_MOST_SEPARATE_TAPS = 4


def _weighted_sum(b: Builder, x: Value, axis: int, indices: Value, weights: Value) -> Value:
    """The indices and the weights are [results, taps]."""
    size, taps = indices.shape[0], dims.fixed(indices.shape[1])
    if taps > _MOST_SEPARATE_TAPS:
        terms = b.gather(b.reshape(x, (dims.product(x.shape[:axis]), x.shape[axis], -1)), indices, 1)
        return b.reshape(b.sum(b.mul(terms, b.unsqueeze(weights, 2)), [2]), replaced(x.shape, axis, size))
    along = replaced((1,) * x.rank, axis, size)
    columns = zip(b.split(indices, 1, taps), b.split(weights, 1, taps))
    return reduce(b.add, (b.mul(b.gather(x, b.squeeze(at, 1), axis), b.reshape(by, along)) for at, by in columns))


def apply_taps(b: Builder, x: Value, axis: int, indices: Array, weights: Array) -> Value:
    used = weights.any(0)
    indices, weights = indices[:, used], weights[:, used]
    if indices.shape[1] > 1 or (weights != 1).any():
        return _weighted_sum(b, x, axis, b.constant(indices, INT32), b.constant(weights, x.dtype))
    size = dims.fixed(x.shape[axis])
    if np.array_equal(indices[:, 0], np.arange(size).repeat(len(indices) // size)):
        return repeated(b, x, axis, len(indices) // size)
    return b.gather(x, indices[:, 0], axis)


def _positions(b: Builder, op: ops.Resize, axis: int, n: Dim) -> Value:
    """Computes `Resize.positions` at run time. The one division comes last, so that ties stay ties."""
    m, scale = op.shape[axis], op.given_scale(axis)
    i = b.cast(b.iota(m), FLOAT32)
    if op.coordinates == "align_corners":
        return b.div(b.mul(i, n - 1), dims.maximum(m - 1, 1))
    offset = 0 if op.coordinates == "asymmetric" else 0.5
    at = b.sub(b.div(b.add(i, offset), scale) if scale else b.div(b.mul(b.add(i, offset), n), m), offset)
    if op.coordinates == "half_pixel_or_origin":
        return b.mul(at, dims.minimum(m - 1, 1))
    if op.coordinates == "half_pixel_symmetric" and scale:
        return b.add(at, b.mul(b.sub(n, b.div(b.scalar(m, FLOAT32), scale)), 0.5))
    return at


def cubic_weights(b: Builder, distance: Value, a: float) -> Value:
    """Evaluates Keys' cubic kernel, for distances that are not negative."""
    near = b.add(b.mul(b.mul(b.sub(b.mul(distance, a + 2), a + 3), distance), distance), 1)
    far = b.clamp(distance, None, 2)
    far = b.mul(b.sub(b.mul(b.add(b.mul(b.sub(far, 5), far), 8), far), 4), a)
    return b.select(b.greater(distance, 1), far, near)


def _resampled_at_run_time(b: Builder, op: ops.Resize, x: Value, axis: int) -> Value:
    n, at = x.shape[axis], _positions(b, op, axis, x.shape[axis])

    def inside(places: Value) -> Value:
        return b.minimum(b.maximum(b.cast(places, INT32), 0), n - 1)

    if op.mode == "nearest":
        shifted = b.add(at, {"half_down": -0.5, "half_up": 0.5}.get(op.rounding, 0))
        return b.gather(x, inside(b.ceil(shifted) if op.rounding in ("ceil", "half_down") else b.floor(shifted)), axis)
    scale = min(op.given_scale(axis) or dims.fixed(op.shape[axis]) / dims.fixed(n), 1) if op.antialias else 1
    reach, at = math.ceil((1 if op.mode == "linear" else 2) / scale), b.unsqueeze(at, 1)
    places = b.add(b.floor(at), b.constant(np.arange(1 - reach, reach + 1), FLOAT32))
    distance, indices = b.mul(b.abs(b.sub(places, at)), scale), inside(places)
    weights = b.clamp(b.sub(1, distance), 0) if op.mode == "linear" else cubic_weights(b, distance, op.cubic_a)
    if op.exclude_outside:
        weights = b.select(b.equal(b.cast(indices, FLOAT32), places), weights, 0)
    if op.exclude_outside or scale < 1:
        weights = b.div(weights, b.sum(weights, [1]))
    return _weighted_sum(b, x, axis, indices, b.cast(weights, x.dtype))


@decomposes(ops.Resize)
def resize(b: Builder, op: ops.Resize, x: Value) -> Value:
    y = x if op.mode == "nearest" else widen(b, x)
    for axis in op.resized_axes(x.shape):
        if isinstance(size := x.shape[axis], int) and isinstance(op.shape[axis], int):
            y = apply_taps(b, y, axis, *op.taps(axis, size))
        else:
            y = _resampled_at_run_time(b, op, y, axis)
    return b.cast(y, x.dtype)


@decomposes(ops.RationalResize)
def rational_resize(b: Builder, op: ops.RationalResize, x: Value) -> Value | None:
    if not x.dtype.is_float:
        return None
    y = widen(b, x) if op.bilinear else x
    for axis in (1, 2):
        indices, weights = op.taps(axis, dims.fixed(x.shape[axis]))
        y = apply_taps(b, y, axis, indices, weights / weights[0].sum())
    return b.cast(y, x.dtype)
