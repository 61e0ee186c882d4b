"""Finds the scale with which a row of numbers is best rounded to small integers, and rounds it."""

from __future__ import annotations

import math

import numpy as np

from irbridge.ir import Array

_CHUNK_ELEMENTS = 1 << 16
"""Each candidate makes several passes over the rows, so they are taken in runs that stay in the cache."""
_LEAST_SCALE = 1e-30
_MOST_TAPS = 1024

_CORRELATION = 0.7


def quantized_range(bits: int) -> tuple[int, int]:
    """Integer hardware wants 8-bit weights symmetric. Narrower ones need every value of their type."""
    most = (1 << bits - 1) - 1
    return -most - (bits < 8), most


def rounded(x: Array, scale: Array, bits: int, kernel: tuple[int, ...] = ()) -> Array:
    """Returns the quantised values as floats. Along the `kernel` axes, each tap makes up for those before it.

    Neighbouring pixels are alike, so errors of opposite signs in neighbouring taps all but cancel in the result.
    """
    if not 1 < math.prod(x.shape[axis] for axis in kernel) <= _MOST_TAPS:
        steps = x / scale
        return np.clip(np.rint(steps, out=steps), *quantized_range(bits), out=steps)
    front = range(len(kernel))
    taps, scales = (np.moveaxis(each, kernel, front) for each in (x, np.broadcast_to(scale, x.shape)))
    quantized, errors = np.empty(taps.shape, np.float32), np.empty(taps.shape, np.float32)
    # The best guess of a pixel from its earlier neighbours, if correlation falls geometrically along each axis.
    steps_back = [(back, -((-_CORRELATION) ** sum(back))) for back in np.ndindex(*[2] * len(kernel)) if any(back)]
    for tap in np.ndindex(taps.shape[: len(kernel)]):
        earlier = [(tuple(np.subtract(tap, back)), share) for back, share in steps_back]
        wanted = taps[tap] - sum(share * errors[other] for other, share in earlier if min(other) >= 0)
        quantized[tap] = np.clip(np.rint(wanted / scales[tap]), *quantized_range(bits))
        errors[tap] = quantized[tap] * scales[tap] - wanted
    return np.moveaxis(quantized, front, kernel)


def best_scales(rows: Array, bits: int, importance: Array | None = None) -> tuple[Array, Array]:
    """Returns the scale of each row of a float32 matrix, and the sum of the squared errors that it leaves there.

    Where the type reaches further below zero than above, the scale has the sign that gives the longer side to the
    row's largest element. `importance` weighs each element's error in the search. Its rows repeat over the matrix.
    """
    run = max(_CHUNK_ELEMENTS // rows.shape[1], 1)
    with np.errstate(all="ignore"):
        found = []
        for places in (np.arange(start, min(start + run, len(rows))) for start in range(0, len(rows), run)):
            found.append(
                _search(rows[places], bits, None if importance is None else importance[places % len(importance)])
            )
    scales, errors = zip(*found)
    return np.concatenate(scales), np.concatenate(errors)


def _search(rows: Array, bits: int, importance: Array | None) -> tuple[Array, Array]:
    """Each candidate says how many steps away the largest element lies. Least squares then refits the scale."""
    low, high = quantized_range(bits)
    largest = np.take_along_axis(rows, np.abs(rows).argmax(1)[:, None], 1)
    peak = np.where(np.abs(largest) > _LEAST_SCALE, np.abs(largest) if low == -high else -largest, 1)
    unit = rows / peak
    reaches = high * np.array([1, 0.993, 1.007, 0.985, 1.02]) if bits >= 8 else np.linspace(-1, 1.5, 8) - low
    best, least = np.ones(len(rows), np.float32), np.full(len(rows), np.inf, np.float32)
    quantized = np.empty_like(unit)
    for reach in reaches.astype(np.float32):
        np.clip(np.rint(np.multiply(unit, reach, out=quantized), out=quantized), low, high, out=quantized)
        weighted = quantized if importance is None else quantized * importance
        energy = _dot(weighted, quantized)
        scale = np.where(energy > 0, _dot(weighted, unit) / energy, 1 / reach)
        quantized *= scale[:, None]
        quantized -= unit
        error = _dot(quantized if importance is None else quantized * importance, quantized)
        best, least = np.where(error < least, scale, best), np.minimum(error, least)
    if importance is not None:
        quantized = rounded(unit, best[:, None], bits) * best[:, None] - unit
        least = _dot(quantized, quantized)
    # A row of zeros gets a small scale rather than none, since runtimes divide by it.
    peak = np.where(np.abs(largest) > _LEAST_SCALE, peak, 1e-4)[:, 0]
    return best * peak, least * np.square(peak, dtype=np.float64)


def _dot(x: Array, y: Array) -> Array:
    return np.einsum("ij,ij->i", x, y)
