"""Defines pooling. Padding is neither a candidate for the maximum nor, by default, counted in the average."""

from __future__ import annotations

from functools import reduce

import numpy as np

from irbridge.ir.dims import Shape
from irbridge.ir.dtypes import Array, DType
from irbridge.ir.types import TensorType, require
from irbridge.ops.windows import Windowed


class Pool(Windowed):
    kernel: tuple[int, ...] = ()

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype.kind in "iuf", f"cannot pool {x.dtype}")
        self.check_window(x, self.kernel)
        batch, channels, spatial = self.split_shape(x.shape)
        return x.with_shape(self.join_shape(batch, channels, self.window_counts(spatial, self.kernel)))

    def is_global(self, shape: Shape) -> bool:
        """Says whether one window without padding covers all spatial axes of an input of this shape."""
        return self.split_shape(shape)[2] == self.kernel and not self.is_padded


class MaxPool(Pool):
    compares_only = True
    ignore_nan: bool = False

    def evaluate(self, x: Array) -> Array:
        lowest = (np.nan if self.ignore_nan else -np.inf) if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        taps = (elements for _, elements in self.taps(self.as_last(x), self.kernel, lowest))
        return self.from_last(reduce(np.fmax if self.ignore_nan else np.maximum, taps))


class AvgPool(Pool):
    """Averages each window. With `count_pads`, padding counts as zeros.

    Integers: the sum of x - input_zp is multiplied by the count's 32-bit fixed-point reciprocal, rounded half up,
    and clipped after adding output_zp. `accumulator` records what the source allows; it does not change the meaning.
    """

    count_pads: bool = False
    input_zp: int = 0
    output_zp: int = 0
    accumulator: DType | None = None

    def counts(self, spatial: tuple[int, ...]) -> Array:
        """Returns the divisor of each window, as [1, *spatial, 1]."""
        taps = self.taps(np.ones((1, *spatial, 1), np.int64), self.kernel, int(self.count_pads))
        return reduce(np.add, (elements for _, elements in taps))

    def evaluate(self, x: Array) -> Array:
        last = self.as_last(x if x.dtype.kind == "f" else x.astype(np.int64) - self.input_zp)
        total = reduce(np.add, (elements for _, elements in self.taps(last, self.kernel, 0)))
        counts = self.counts(last.shape[1:-1])
        if x.dtype.kind == "f":
            return self.from_last(total / counts.astype(x.dtype))
        multiplier, shift = fixed_point_reciprocal(counts)
        mean = (total * multiplier + (1 << (shift - 1))) >> shift
        return self.from_last(np.clip(mean + self.output_zp, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max))


def fixed_point_reciprocal(counts: Array) -> tuple[Array, Array]:
    """Returns the multiplier and shift that divide by each count, as TOSA's `reciprocal_scale` defines them."""
    bits = np.frexp(np.maximum(counts, 1) - 1)[1].astype(np.int64)
    return (((1 << 30) + 1) << bits) // np.maximum(counts, 1), 30 + bits
