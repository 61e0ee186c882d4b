"""Takes the zero points off an 8-bit weight, for a target whose weights have none."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from irbridge.ir import Array, DType
from irbridge.ir.dtypes import INT8

LARGEST_WEIGHT = 127


def always_fits(dtype: DType, zero_points: Iterable[int]) -> bool:
    """Says whether one shift takes every value of the type, less its zero point, into int8."""
    (first, *others), (low, high) = set(zero_points), dtype.range
    return not others and INT8.range[0] <= low - first and high - first <= INT8.range[1]


def coarsening(centred: Array, axis: int) -> Array:
    """Returns the factor by which each channel's scale must grow for its values to fit, in the weight's rank."""
    peaks = np.abs(centred).max(tuple(each for each in range(centred.ndim) if each != axis), keepdims=True)
    return np.maximum(peaks / LARGEST_WEIGHT, 1)
