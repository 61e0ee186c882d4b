"""This observer summarises a tensor's values over all samples, in bounded memory."""

from __future__ import annotations

import heapq

import numpy as np

from irbridge.ir import Array

_BINS = 1 << 16
_MOST_DISTINCT = 256
_EXTREMES_KEPT = 6


class HistogramObserver:
    """Its bins are the upper 16 bits of float32, so it needs no range and resolves every magnitude.

    Elements that are not finite are left out, since a mask's infinities saturate with any scale.
    """

    def __init__(self) -> None:
        self._bins, self._counts = np.zeros(0, np.uint16), np.zeros(0, np.int64)
        self._extremes: tuple[list[float], list[float]] = [], []
        """These are the largest distances below zero, and above it, that single samples reach."""
        self.distinct: Array | None = np.zeros(0, np.float32)
        """This holds all values that occurred, while they are few."""
        self.shape: tuple[int, ...] = ()
        """This is the tensor's shape in the first sample."""

    def add(self, array: Array) -> None:
        self.shape = self.shape or array.shape
        flat = np.ascontiguousarray(array, np.float32).reshape(-1)
        low, high = flat.min(initial=0), flat.max(initial=0)
        if not (np.isfinite(low) and np.isfinite(high)):
            return self.add(flat[np.isfinite(flat)])
        counts = np.bincount(flat.view(np.uint32) >> 16, minlength=_BINS)
        counts[self._bins] += self._counts
        self._bins = np.flatnonzero(counts > 0).astype(np.uint16)
        self._counts = counts[self._bins]
        for reaches, reach in zip(self._extremes, (-float(low), float(high))):
            reaches[:] = heapq.nlargest(_EXTREMES_KEPT, [*reaches, reach])
        if self.distinct is not None:
            merged = np.union1d(self.distinct, flat) if len(self._bins) <= _MOST_DISTINCT + 1 else None
            self.distinct = merged if merged is not None and len(merged) <= _MOST_DISTINCT else None

    @property
    def count(self) -> int:
        return int(self._counts.sum())

    @property
    def limits(self) -> tuple[float, float]:
        """Returns the lowest and the highest value, extended to include zero."""
        below, above = (max(reaches, default=0.0) for reaches in self._extremes)
        return -below, above

    @property
    def growth(self) -> tuple[float, float]:
        """Estimates by what share a new sample that exceeds a limit does so, from how the extremes spread."""
        below, above = (_growth(reaches) for reaches in self._extremes)
        return below, above

    def histogram(self) -> tuple[Array, Array]:
        """Returns the centres of the bins in rising order, and the share of the elements in each."""
        bits = self._bins.astype(np.uint32) << 16
        centres = np.where(bits << 1, (bits | 0x8000).view(np.float32), 0)
        points, places = np.unique(np.clip(centres.astype(np.float64), *self.limits), return_inverse=True)
        return points, np.bincount(places, self._counts, len(points)) / max(self.count, 1)


def _growth(reaches: list[float]) -> float:
    """The mean excess over a threshold is the scale of an exponential tail."""
    if len(reaches) < 2:
        return 0.25
    return (float(np.mean(reaches[:-1])) - reaches[-1]) / reaches[0] if reaches[0] else 0.0
