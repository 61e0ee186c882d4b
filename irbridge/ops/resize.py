"""Defines resampling, which is separable: along each axis, a result is a weighted sum of a few input elements."""

from __future__ import annotations

from functools import reduce
from typing import Any, Literal

import numpy as np

from irbridge import limits
from irbridge.errors import UnsupportedError
from irbridge.ir import dims
from irbridge.ir.dims import Shape
from irbridge.ir.dtypes import INT8, INT32, INT48, Array
from irbridge.ir.op import Op, SignUse
from irbridge.ir.types import TensorType, require

Coordinates = Literal["half_pixel", "half_pixel_or_origin", "half_pixel_symmetric", "align_corners", "asymmetric"]
Rounding = Literal["floor", "ceil", "half_down", "half_up"]
_TIE = 1e-6
"""A position this near the middle between two elements is a tie, as in ONNX Runtime."""


def apply_taps(x: Array, axis: int, indices: Array, weights: Array) -> Array:
    """Resamples one axis, so that result[i] is the sum over t of weights[i, t] * x[indices[i, t]]."""
    if indices.shape[1] == 1 and (weights == 1).all():
        return x.take(indices[:, 0], axis)
    shape = (-1, *[1] * (x.ndim - axis - 1))
    weights = weights.astype(x.dtype)
    return reduce(np.add, (x.take(at, axis) * share.reshape(shape) for at, share in zip(indices.T, weights.T)))


class Resize(Op):
    """Resamples to `shape`. With scale s (`scales[axis]`, or else m / n), result i of m lies at this place of n:

    half_pixel            (i + 0.5) / s - 0.5
    half_pixel_or_origin  the same, but 0 if m is 1
    half_pixel_symmetric  the same, plus n / 2 * (1 - m / (s * n))
    align_corners         i * (n - 1) / (m - 1), or 0 if m is 1
    asymmetric            i / s

    Taps beyond an edge take the edge's value, or with `exclude_outside` are left out.
    `antialias` widens the filter by 1 / s when shrinking. Only "nearest" takes integers.
    """

    shape: Shape
    mode: Literal["nearest", "linear", "cubic"]
    coordinates: Coordinates = "half_pixel"
    rounding: Rounding = "half_down"
    scales: tuple[float | None, ...] | None = None
    cubic_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False

    @property
    def picks(self) -> bool:
        return self.mode == "nearest"

    def infer(self, x: TensorType) -> TensorType:
        require(len(self.shape) == x.rank == len(self.scales or self.shape), "resizing needs a size for each axis")
        require(self.mode == "nearest" or x.dtype.is_float, "only floats are interpolated")
        require(not any(dims.is_less(size, 0) for size in self.shape), "a size is negative")
        require(all(scale is None or scale > 0 for scale in self.scales or ()), "a scale is not positive")
        return x.with_shape(self.shape)

    def given_scale(self, axis: int) -> float | None:
        return self.scales[axis] if self.scales else None

    def resized_axes(self, shape: Shape) -> list[int]:
        return [a for a, size in enumerate(shape) if size != self.shape[a] or self.given_scale(a) not in (None, 1)]

    def positions(self, axis: int, n: int) -> Array:
        """Returns the position of each result element along this axis of the input."""
        m, scale = dims.fixed(self.shape[axis]), self.given_scale(axis)
        if m > limits.MAX_TABLE_ELEMENTS:
            raise UnsupportedError(f"resizing an axis to {m} elements is beyond the limit")
        # A given scale is a rounded float32, so only float32 arithmetic finds the ties that it was meant to have.
        i: Array = np.arange(m, dtype=np.float32 if scale and self.mode == "nearest" else np.float64)
        if self.coordinates == "align_corners":
            return i * (n - 1) / max(m - 1, 1)
        if self.coordinates == "asymmetric":
            return i / scale if scale else i * n / m
        if self.coordinates == "half_pixel_or_origin" and m == 1:
            return i
        centre = (n - m / scale) / 2 if scale and self.coordinates == "half_pixel_symmetric" else 0
        return ((i + 0.5) / scale if scale else (i + 0.5) * n / m) - 0.5 + centre

    def taps(self, axis: int, n: int, positions: Array | None = None) -> tuple[Array, Array]:
        """Returns the filter's indices and weights, each [m, taps], for an input of n elements along this axis."""
        at = (self.positions(axis, n) if positions is None else positions)[:, None]
        if self.mode == "nearest":
            at = np.round(at.astype(np.float64), 9)
            rounded = {"floor": np.floor(at), "ceil": np.ceil(at), "half_down": np.ceil(at - 0.5 - _TIE)}
            places = rounded.get(self.rounding, np.floor(at + 0.5 + _TIE))
            return np.clip(places, 0, n - 1).astype(np.int32), np.ones(at.shape)
        scale = min(self.given_scale(axis) or len(at) / n, 1) if self.antialias else 1
        reach = int(np.ceil((1 if self.mode == "linear" else 2) / scale))
        places = np.floor(at) + np.arange(1 - reach, reach + 1)
        weights = self._filter(np.abs(places - at) * scale)
        if self.exclude_outside:
            weights = weights * ((places >= 0) & (places < n))
        return np.clip(places, 0, n - 1).astype(np.int32), weights / weights.sum(1, keepdims=True)

    def _filter(self, d: Array) -> Array:
        if self.mode == "linear":
            return np.maximum(1 - d, 0)
        a = self.cubic_a
        return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a * (d < 2))

    def evaluate(self, x: Array) -> Array:
        for axis in self.resized_axes(x.shape):
            x = apply_taps(x, axis, *self.taps(axis, x.shape[axis]))
        return x

    def simplify(self, b: Any, x: Any) -> Any:
        return None if self.resized_axes(x.shape) else x

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        scales = self.scales and tuple(self.scales[axis] for axis in perm)
        return self.replace(shape=tuple(self.shape[axis] for axis in perm), scales=scales)


class RationalResize(Op):
    """Resamples H and W of [N, H, W, C]. Result i lies at (i * denominator + offset) / numerator, and edges clamp.

    The result has ((n - 1) * numerator - offset + border) / denominator + 1 elements. Nearest rounds halves up.
    Integer bilinear is not divided by the numerators: int8 gives int32, and int16 gives int48.
    """

    numerators: tuple[int, int]
    denominators: tuple[int, int]
    offsets: tuple[int, int]
    borders: tuple[int, int]
    bilinear: bool

    @property
    def sign_use(self) -> SignUse:
        return SignUse.VALUE if self.bilinear else SignUse.NONE

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank == 4 and min(self.numerators + self.denominators) > 0, "needs rank 4 and a positive scale")
        steps = zip(x.shape[1:3], self.numerators, self.denominators, self.offsets, self.borders)
        sizes = [((size - 1) * n - offset + border) // d + 1 for size, n, d, offset, border in steps]
        require(not any(dims.is_less(size, 1) for size in sizes), "the result is empty")
        dtype = (INT32 if x.dtype is INT8 else INT48) if self.bilinear and x.dtype.is_integer else x.dtype
        return TensorType(dtype, (x.shape[0], *sizes, x.shape[3]))

    def taps(self, axis: int, size: int) -> tuple[Array, Array]:
        """Returns the indices and integer weights along axis 1 or 2. Bilinear weights sum to the numerator."""
        n, d, offset, border = (pair[axis - 1] for pair in self.__dict__.values() if isinstance(pair, tuple))
        whole, part = np.divmod(np.arange(((size - 1) * n - offset + border) // d + 1)[:, None] * d + offset, n)
        if self.bilinear:
            return np.clip(np.hstack([whole, whole + 1]), 0, size - 1).astype(np.int32), np.hstack([n - part, part])
        return np.clip(whole + (2 * part >= n), 0, size - 1).astype(np.int32), np.ones_like(whole)

    def evaluate(self, x: Array) -> Array:
        x = x if x.dtype.kind == "f" else x.astype(np.int64)
        for axis in (1, 2):
            indices, weights = self.taps(axis, x.shape[axis])
            x = apply_taps(x, axis, indices, weights / weights[0].sum() if x.dtype.kind == "f" else weights)
        return x
