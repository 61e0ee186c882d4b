"""Represents a float tensor as an integer tensor and the constants that say what it means."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from irbridge.ir import Array, Node, Value
from irbridge.ir.dtypes import INT8, INT16
from irbridge.passes.quantization.core.parameters import QuantParams

MOST_ERROR = 0.95
"""The error is in steps. Two numbers less than a step apart are at most a step apart when rounded."""


class StaysFloat(Exception):
    """A computation has no integer form. The text says why, and `node` where; no node means that it never was one."""

    node: Node | None = None
    excess = 0.0
    """If it is above 1, a result whose scale is this many times coarser would have an integer form."""


@dataclass(frozen=True, kw_only=True)
class Scaled:
    """The value is scale * (data - zero_point) + offset, to within `error`. The data is signed.

    `peak` bounds |data - zero_point| for every input, which is what rules overflow out.
    The arrays are float64, and broadcast against the data without adding axes to it.
    """

    data: Value
    zero_point: int
    scale: Array
    offset: Array
    peak: Array
    error: Array

    @classmethod
    def of(cls, data: Value, scale: Array | float, peak: Array | float | None = None, zero_point: int = 0) -> Scaled:
        """Makes an exact value with no offset. Without `peak`, the data may fill its type."""
        zero, (low, high) = np.zeros((1,) * data.rank), data.dtype.range
        bound = max(high - zero_point, zero_point - low) if peak is None else peak
        return cls(data=data, zero_point=zero_point, scale=zero + scale, offset=zero, peak=zero + bound, error=zero)

    @property
    def is_quantized(self) -> bool:
        return self.data.dtype in (INT8, INT16)

    @property
    def qparams(self) -> QuantParams | None:
        """Returns the parameters, if the data is an ordinary quantised tensor."""
        if not self.is_quantized or self.scale.size > 1 or self.scale.item() <= 0 or self.offset.any():
            return None
        return QuantParams(self.data.dtype, self.scale.item(), self.zero_point)

    @property
    def reach(self) -> Array:
        """The value lies at most this far from the offset."""
        return self.peak * np.abs(self.scale)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.scale, self.offset, self.peak, self.error

    def times(self, factor: Array | float) -> Scaled:
        scale, offset = compact(self.scale * factor), compact(self.offset * factor)
        return replace(self, scale=scale, offset=offset, error=compact(self.error * np.abs(factor)))

    def plus(self, addend: Array | float) -> Scaled:
        return replace(self, offset=compact(self.offset + addend))

    def with_error(self, more: Array | float) -> Scaled:
        return replace(self, error=compact(self.error + more))

    def without_offset(self) -> Scaled:
        return replace(self, offset=np.zeros((1,) * self.data.rank))

    def moved(self, data: Value, move: Callable[[Array], Array]) -> Scaled:
        """Takes rearranged data, and a function that rearranges the arrays to match."""
        scale, offset, peak, error = map(move, self.arrays)
        return replace(self, data=data, scale=scale, offset=offset, peak=peak, error=error)


def compact(array: Array) -> Array:
    """Shrinks to size 1 each axis along which nothing varies."""
    array = np.asarray(array)
    for axis, size in enumerate(array.shape):
        if size > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    return array


def varying_axes(*arrays: Array) -> set[int]:
    return {axis for array in arrays for axis, size in enumerate(array.shape) if size > 1}
