"""Fits the table of a palette, by k-means in one dimension over a histogram."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from irbridge.ir import Array

_CELLS = 1 << 14
_ROUNDS = 100


def _cells(x: Array, scale: Array, reach: float) -> Array:
    """Zero lies in the middle of a cell."""
    return np.clip(np.rint(x / scale * ((_CELLS // 2) / reach)) + _CELLS // 2, 0, _CELLS).astype(np.intp)


@dataclass(frozen=True, kw_only=True)
class Palette:
    entries: Array
    reach: float
    error: float
    """This is the sum of the squared errors in the weight."""

    def indices(self, x: Array, scale: Array) -> Array:
        places = np.linspace(-self.reach, self.reach, _CELLS + 1)
        nearest = np.searchsorted((self.entries[1:] + self.entries[:-1]) / 2, places).astype(np.uint8)
        return nearest[_cells(x, scale, self.reach)]


class Histogram:
    """Counts elements divided by their scales. Each counts by its scale's square, as its error does."""

    def __init__(self, reach: float) -> None:
        self._reach, self._mass = reach or 1.0, np.zeros(_CELLS + 1)

    def add(self, x: Array, scale: Array) -> None:
        weights = np.broadcast_to(np.square(scale, dtype=np.float64), x.shape)
        self._mass += np.bincount(_cells(x, scale, self._reach).ravel(), weights.ravel(), _CELLS + 1)

    def palette(self, count: int) -> Palette:
        """Runs Lloyd's algorithm, from the spacing that is best for many entries: the cube root of the density."""
        used = self._mass > 0
        places, mass = np.linspace(-self._reach, self._reach, _CELLS + 1)[used], self._mass[used]
        if len(places) <= count:
            entries = np.pad(places, (0, count - len(places)), "edge")
        else:
            spacing = np.cumsum(np.cbrt(mass * np.gradient(places) ** 2))
            entries = np.interp((np.arange(count) + 0.5) / count * spacing[-1], spacing, places)
            masses, moments = (np.append(0, np.cumsum(x)) for x in (mass, mass * places))
            for _ in range(_ROUNDS):
                ends = np.concatenate([[0], np.searchsorted(places, (entries[1:] + entries[:-1]) / 2), [len(places)]])
                owned = np.diff(masses[ends])
                entries = np.sort(np.divide(np.diff(moments[ends]), owned, out=entries, where=owned > 0))
        errors = places - entries[np.searchsorted((entries[1:] + entries[:-1]) / 2, places)]
        within_cells = mass.sum() * (2 * self._reach / _CELLS) ** 2 / 12
        return Palette(entries=entries, reach=self._reach, error=float(mass @ np.square(errors) + within_cells))
