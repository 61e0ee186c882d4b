"""Defines the layouts and sliding windows that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Any, Self

import numpy as np

from irbridge.ir.dims import Dim, Shape
from irbridge.ir.dtypes import Array
from irbridge.ir.op import Op
from irbridge.ir.types import TensorType, require

Pads = tuple[tuple[Dim, Dim], ...]
"""The amounts of padding before and after each axis."""


class Layout(Enum):
    CHANNELS_FIRST = "channels_first"
    """Activations are [N, C, *spatial]."""
    CHANNELS_LAST = "channels_last"
    """Activations are [N, *spatial, C]."""
    DEPTHWISE_LAST = "depthwise_last"
    """Activations are channels last, each input channel is a group, and the weight is [*kernel, C, M]."""

    def __repr__(self) -> str:
        return self.value


def to_channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def to_channels_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def window_count(size: Dim, kernel: int, stride: int, dilation: int, pads: tuple[Dim, Dim]) -> Dim:
    """Counts the whole windows along an axis. A reader expresses rounding up as more padding."""
    return (size + pads[0] + pads[1] - (kernel - 1) * dilation - 1) // stride + 1


class Windowed(Op):
    """An op with a sliding window. `strides`, `dilations` and `pads` have an entry for each spatial axis."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Pads
    layout: Layout = Layout.CHANNELS_FIRST

    @property
    def channels_last(self) -> bool:
        return self.layout is not Layout.CHANNELS_FIRST

    @property
    def channel_axis(self) -> int:
        return len(self.strides) + 1 if self.channels_last else 1

    @property
    def spatial_axes(self) -> range:
        first = 1 if self.channels_last else 2
        return range(first, first + len(self.strides))

    @property
    def is_padded(self) -> bool:
        return any(map(any, self.pads))

    def without_pads(self) -> Self:
        return self.replace(pads=((0, 0),) * len(self.pads))

    def split_shape(self, shape: Shape) -> tuple[Dim, Dim, Shape]:
        """Splits a shape into its batch, its channels and its spatial sizes."""
        return (shape[0], shape[-1], shape[1:-1]) if self.channels_last else (shape[0], shape[1], shape[2:])

    def join_shape(self, batch: Dim, channels: Dim, spatial: Sequence[Dim]) -> Shape:
        require(all(not isinstance(size, int) or size >= 0 for size in spatial), "the window is larger than the input")
        return (batch, *spatial, channels) if self.channels_last else (batch, channels, *spatial)

    def check_window(self, x: TensorType, kernel: Sequence[Dim]) -> None:
        counts = {len(kernel), len(self.strides), len(self.dilations), len(self.pads)}
        require(x.rank > 2 and counts == {x.rank - 2}, f"the window's attributes do not suit an input of rank {x.rank}")
        positive = all(isinstance(size, int) and size > 0 for size in (*kernel, *self.strides, *self.dilations))
        require(positive, "kernel sizes, strides and dilations must be fixed and positive")

    def window_counts(self, spatial: Shape, kernel: Sequence[Any]) -> Shape:
        require(all(not isinstance(p, int) or p >= 0 for pair in self.pads for p in pair), "a pad is negative")
        return tuple(map(window_count, spatial, kernel, self.strides, self.dilations, self.pads))

    def as_last(self, x: Array) -> Array:
        return x if self.channels_last else x.transpose(to_channels_last(x.ndim))

    def from_last(self, y: Array) -> Array:
        return y if self.channels_last else y.transpose(to_channels_first(y.ndim))

    def taps(self, x: Array, kernel: Sequence[int], fill: Any) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Yields each position in the kernel, with the elements that all windows of channels-last `x` have there."""
        counts: Any = self.window_counts(x.shape[1:-1], kernel)
        pads: Any = ((0, 0), *self.pads, (0, 0))
        padded = np.pad(x, pads, constant_values=fill) if self.is_padded else x
        for place in np.ndindex(*kernel):
            steps = zip(place, self.dilations, self.strides, counts)
            yield place, padded[:, *(slice(k * d, k * d + n * s, s) for k, d, s, n in steps)]
