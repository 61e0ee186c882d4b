"""Which output channel each element of a convolution's weight belongs to."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.ir import Array, Value, dims


class Channels:
    """`index` broadcasts against the weight, so `vector[index]` spreads a number for each channel over it."""

    def __init__(self, conv: ops.Convolution, weight: Value) -> None:
        shape = dims.fixed_shape(weight.shape)
        self.count = dims.fixed(conv.split_weight(shape)[0])
        self.taps = dims.fixed(weight.size) // self.count
        """The most products in one result."""
        self._result_shape = dims.fixed_shape(conv.join_shape(1, self.count, [1] * (weight.rank - 2)))
        index, ones = np.arange(self.count), (1,) * (weight.rank - 2)
        if conv.layout is ops.Layout.DEPTHWISE_LAST:
            self.index = index.reshape(*ones, *shape[-2:])
        elif isinstance(conv, ops.ConvTranspose) and not conv.channels_last:
            by_group = index.reshape(conv.groups, -1, *ones)
            self.index = by_group if conv.groups == 1 else by_group.repeat(shape[0] // conv.groups, 0)
        else:
            self.index = index.reshape(-1, 1, *ones)

    def vector(self, parameter: Array) -> Array | None:
        """A number for each channel, from an array that broadcasts against the weight. None if a channel has two."""
        index, numbers = np.broadcast_arrays(self.index, parameter)
        vector = np.zeros(self.count)
        vector[index] = numbers
        return vector if (vector[index] == numbers).all() else None

    def sums(self, weight: Array) -> Array:
        others = tuple(axis for axis, size in enumerate(self.index.shape) if size == 1)
        return np.bincount(self.index.ravel(), weight.sum(others, np.float64).ravel(), self.count)

    def along_result(self, vector: Array) -> Array:
        return np.broadcast_to(vector, self.count).reshape(self._result_shape)
