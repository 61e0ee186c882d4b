"""Chooses a quantised range by the error that it causes where its values are read."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from irbridge.ir import Array, DType
from irbridge.passes.quantization.calibration.histogram import HistogramObserver
from irbridge.passes.quantization.core.parameters import QuantParams

_CANDIDATES = np.concatenate([np.linspace(1, 0.25, 76), np.geomspace(0.24, 1e-4, 100)])
_WIDE_HEADROOM = 1.5
_LEAST_REACH = 1e-12
_ELEMENTS_PER_DISTINCT = 8


@dataclass(frozen=True, kw_only=True)
class ErrorModel:
    """Predicts the error at one reader of a tensor, from its histogram and what the reader makes of each value."""

    points: Array
    shares: Array
    results: Array
    """They are scaled to a mean square of 1, so that the relative errors of several readers can be added."""
    sensitivity: float
    """This is the mean square of the results' slope. Zero is always exact, so it does not count."""
    limits: tuple[float, float]
    distinct: Array | None
    kept: tuple[float, float] = 0, 0
    """Nothing between these two may be clipped."""

    @classmethod
    def of(cls, seen: HistogramObserver, function: Callable[[Array], Array] | None = None) -> ErrorModel:
        """Half of the histogram is stretched to where new samples may reach."""
        (points, shares), (below, above), (low, high) = seen.histogram(), seen.growth, seen.limits
        limits = low * (1 + below), high * (1 + above)
        bounds = np.append(np.outer(limits, _CANDIDATES), 0)  # The function is needed there too.
        both = np.concatenate([points, points * np.where(points < 0, 1 + below, 1 + above), bounds])
        points, places = np.unique(both, return_inverse=True)
        shares = np.bincount(places, np.concatenate([shares / 2, shares / 2, 0 * bounds]), len(points))
        apart = np.maximum(np.abs(points) / 256, (high - low or 1) / 65536)
        results, before, after = (_results(function, points + side * apart) for side in (0, -1, 1))
        size = math.sqrt(shares @ np.square(results)) or 1
        sensitivity = float(shares @ np.square(np.where(points != 0, (after - before) / (2 * apart * size), 0)))
        is_discrete = seen.distinct is not None and seen.count >= _ELEMENTS_PER_DISTINCT * len(seen.distinct)
        return cls(
            points=points,
            shares=shares,
            results=results / size,
            sensitivity=sensitivity,
            limits=limits,
            distinct=seen.distinct if is_discrete else None,
        )

    def divided(self, factor: float) -> ErrorModel:
        """Returns the model for a tensor that is this many times smaller."""
        limits = self.limits[0] / factor, self.limits[1] / factor
        distinct = None if self.distinct is None else self.distinct / factor
        kept, sensitivity = (self.kept[0] / factor, self.kept[1] / factor), self.sensitivity * factor**2
        return replace(
            self, points=self.points / factor, sensitivity=sensitivity, limits=limits, distinct=distinct, kept=kept
        )

    def clipping(self, bounds: Array, sign: int) -> Array:
        """Returns, for each bound, the error of cutting off what lies beyond it on that side."""
        points, shares, results = (array[::sign] for array in (sign * self.points, self.shares, self.results))
        at_bound, first = np.interp(sign * bounds, points, results), np.searchsorted(points, sign * bounds, "right")
        mass, total, squares = (np.append(np.cumsum((shares * results**n)[::-1])[::-1], 0)[first] for n in range(3))
        errors = np.maximum(squares - 2 * at_bound * total + at_bound**2 * mass, 0)
        return np.where(sign * bounds < sign * self.kept[sign > 0] * (1 - 1e-9), np.inf, errors)


def _results(function: Callable[[Array], Array] | None, points: Array) -> Array:
    """Outside a function's domain, its nearest finite result stands in."""
    if function is None:
        return points
    valid = np.isfinite(results := function(points))
    return np.interp(points, points[valid], results[valid].astype(np.float64)) if valid.any() else points


class Choice(NamedTuple):
    qparams: QuantParams
    noise: float
    """This is the expected power of the errors, as a share of the signal's, summed over the readers."""


def choose_qparams(error_models: Sequence[ErrorModel], dtype: DType) -> Choice:
    """8 bits have a zero point. 16 bits are symmetric, as integer hardware needs them."""
    lows = min((each.limits[0] for each in error_models), default=0.0) * _CANDIDATES
    highs = max((each.limits[1] for each in error_models), default=0.0) * _CANDIDATES
    if highs[0] - lows[0] < _LEAST_REACH:
        return Choice(QuantParams(dtype, 2.0 ** (1 - dtype.bits), 0), 0.0)
    below = sum(each.clipping(lows, -1) for each in error_models)
    above = sum(each.clipping(highs, 1) for each in error_models)
    spans = highs - lows[:, None] if dtype.bits == 8 else 2 * np.maximum(highs, -lows[:, None])
    rounding = sum(each.sensitivity for each in error_models) / 12
    noise = rounding * np.square(spans / ((1 << dtype.bits) - 1)) + np.add.outer(below, above)
    i, j = np.unravel_index(np.argmin(noise), noise.shape)
    if dtype.bits > 8:
        is_discrete = all(each.distinct is not None for each in error_models)
        reach = max(-lows[0], highs[0]) if is_discrete else max(-lows[i], highs[j])
        return Choice(_wide_qparams(reach, dtype), float(noise[i, j]))
    if exact := _exact_qparams(error_models, dtype):
        return Choice(exact, 0.0)
    return Choice(_spanning(lows[i], highs[j], dtype), float(noise[i, j]))


def _spanning(low: float, high: float, dtype: DType) -> QuantParams:
    first, last = dtype.range
    scale = float(np.float32((high - low) / (last - first)))
    return QuantParams(dtype, scale, int(first + round(-low / scale)))


def _wide_qparams(reach: float, dtype: DType) -> QuantParams:
    """Steps are plentiful, so clipping is the greater danger. A power of two puts the corners of activation
    functions, which lie at whole numbers, on the entries of an interpolated table."""
    return QuantParams(dtype, 2.0 ** math.ceil(math.log2(_WIDE_HEADROOM * reach / dtype.range[1])), 0)


def _exact_qparams(error_models: Sequence[ErrorModel], dtype: DType) -> QuantParams | None:
    """Finds parameters that lose nothing, for values that are multiples of one step, such as pixels and flags."""
    if any(each.distinct is None for each in error_models):
        return None
    values = np.unique(np.concatenate([[0.0], *(each.distinct for each in error_models if each.distinct is not None)]))
    span, (first, last) = values[-1] - values[0], dtype.range
    steps = round(span / np.diff(values).min())
    if steps > last - first or not np.allclose(places := values * steps / span, np.rint(places), rtol=0, atol=0.01):
        return None
    parts = 1 << ((last - first) // steps).bit_length() - 1  # With a power of two, a flag comes back as exactly 1.
    scale = float(np.float32(span / steps / parts))
    spare = last - first - round(span / scale)
    return QuantParams(dtype, scale, int(first + round(-values[0] / scale) + (spare // 2 if values[0] else 0)))
