"""Packs one weight as integers or as a palette. Only its scales stay in memory until it is written."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Array, DType, Tensor, Value, dtypes
from irbridge.ir.tensors import ArrayTensor, DeferredTensor
from irbridge.passes.quantization.core.channels import WeightAxes
from irbridge.passes.quantization.core.rounding import best_scales, rounded
from irbridge.passes.quantization.weight_only.palettes import Histogram

_SLAB_ELEMENTS = 1 << 20
_LEAST_IMPORTANCE = 0.1
_TABLE_SHARE = 1 / 8
"""Tables of float16 may add this share to the bytes of a palette's indices."""


@dataclass(frozen=True, kw_only=True)
class Packed:
    quantized: Tensor
    table: Tensor | None
    scale: Tensor
    blocks: tuple[int, ...]
    snr_db: float
    tables: int | None = None
    """The target writes so many scaled copies of the table, and no scales."""

    @property
    def nbytes(self) -> int:
        if self.table and self.tables:
            return self.quantized.nbytes + self.tables * self.table.nbytes
        return sum(part.nbytes for part in (self.quantized, self.table, self.scale) if part)

    def unpacked(self, b: Builder, name: str) -> Value:
        data = b.constant(self.quantized, name=name)
        data = b.apply(ops.Palette(), data, b.constant(self.table)) if self.table else data
        return b.apply(ops.Dequantize(self.blocks), data, b.constant(self.scale, name=name and f"{name}_scale"))


class Blocking(NamedTuple):
    """Says which elements share a scale: a whole channel, or runs of `size` along the summed axis."""

    shape: tuple[int, ...]
    axes: WeightAxes
    size: int | None

    @classmethod
    def of(cls, shape: tuple[int, ...], axes: WeightAxes, size: int | None) -> Blocking:
        is_shorter = size is not None and (size < shape[axes.summed] or (size == shape[axes.summed] and len(shape) > 2))
        return cls(shape, axes, size if is_shorter else None)

    @property
    def blocks(self) -> tuple[int, ...]:
        if self.size is None:
            return tuple(int(axis == self.axes.channels) for axis in range(len(self.shape)))
        return tuple(self.size if axis == self.axes.summed else 1 for axis in range(len(self.shape)))

    def slabs(self) -> Iterator[tuple[slice, ...]]:
        """Yields runs of channels, so that no temporary array is as large as the weight."""
        axis, count = self.axes.channels, self.shape[self.axes.channels]
        run = max(_SLAB_ELEMENTS * count // math.prod(self.shape), 1)
        return ((slice(None),) * axis + (slice(start, start + run),) for start in range(0, count, run))

    def reduced(self, array: Array, function: Callable[[Array], Array]) -> Array:
        """Computes the scales, with a function that gives one for each row of a float32 matrix."""
        parts = [self._reduced(array[slab].astype(np.float32, copy=False), function) for slab in self.slabs()]
        return np.concatenate(parts, self.axes.channels)

    def _reduced(self, slab: Array, function: Callable[[Array], Array]) -> Array:
        if self.size is None:
            rows = np.moveaxis(slab, self.axes.channels, 0)
            return function(rows.reshape(len(rows), -1)).reshape([-1 if block else 1 for block in self.blocks])
        rows = np.moveaxis(slab, self.axes.summed, -1)
        if missing := -rows.shape[-1] % self.size:
            rows = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, missing)])
        return np.moveaxis(function(rows.reshape(-1, self.size)).reshape(*rows.shape[:-1], -1), -1, self.axes.summed)

    def with_scales(self, array: Array, scale: Array) -> Iterator[tuple[tuple[slice, ...], Array, Array]]:
        """Yields each slab's place, its elements, and scales that broadcast against them, in float32."""
        spread = ops.Dequantize(self.blocks).spread
        for slab in self.slabs():
            part = array[slab].astype(np.float32, copy=False)
            yield slab, part, spread(scale[slab].astype(np.float32), part.shape)

    def encoded(self, encode: Callable[[Array, Array], Array], scale: Array, dtype: DType, array: Array) -> Array:
        quantized = np.empty(self.shape, dtype.numpy)
        for slab, part, scales in self.with_scales(array, scale):
            quantized[slab] = encode(part, scales)
        return quantized


def as_integers(weight: Tensor, array: Array, blocking: Blocking, bits: int, gains: Array | None = None) -> Packed:
    """`gains` says how large the input is that each column of a matrix meets, relative to the others."""
    errors: list[float] = []
    importance = None
    if gains is not None:
        powers = np.square(gains.astype(np.float32)) + _LEAST_IMPORTANCE * np.square(gains.astype(np.float32)).mean()
        size = blocking.size or len(powers)
        importance = np.pad(powers / powers.mean(), (0, -len(powers) % size)).reshape(-1, size)

    def search(rows: Array) -> Array:
        scales, row_errors = best_scales(rows, bits, importance)
        errors.append(row_errors.sum())
        return scales

    scale, dtype = _stored(blocking.reduced(array, search), weight.dtype), dtypes.integer(bits, signed=True)
    encode = partial(blocking.encoded, partial(rounded, bits=bits, kernel=blocking.axes.kernel), scale, dtype)
    quantized = DeferredTensor(dtype, weight.shape, encode, weight)
    return Packed(
        quantized=quantized,
        table=None,
        scale=ArrayTensor(scale, weight.dtype),
        blocks=blocking.blocks,
        snr_db=_snr(array, blocking, sum(errors)),
    )


def channels_per_table(blocking: Blocking, bits: int) -> int:
    """Returns the shortest run of channels that divides them all, and whose table is small beside its indices."""
    count = blocking.shape[blocking.axes.channels]
    least = (16 << bits) / (_TABLE_SHARE * bits * math.prod(blocking.shape) / count)
    return next((run for run in range(math.ceil(least), count) if count % run == 0), count)


def as_palette(weight: Tensor, array: Array, blocking: Blocking, bits: int, run: int | None = None) -> Packed:
    """Channels are brought to one size by their root mean square, or by their extreme, whichever loses less.

    With `run`, so many neighbouring channels share a scale, and the target will write a table for each run.
    """
    fits = []
    for size_of in (_root_mean_square, _extreme):
        sizes = blocking.reduced(array, size_of)
        scale = _stored(
            size_of(sizes.reshape(-1, run)).repeat(run).reshape(sizes.shape) if run else sizes, weight.dtype
        )
        reach = max(float(np.abs(part / scales).max()) for _, part, scales in blocking.with_scales(array, scale))
        histogram = Histogram(reach)
        for _, part, scales in blocking.with_scales(array, scale):
            histogram.add(part, scales)
        fits.append((histogram.palette(1 << bits), scale))
    palette, scale = min(fits, key=lambda fit: fit[0].error)
    dtype = dtypes.integer(bits, signed=False)
    quantized = DeferredTensor(dtype, weight.shape, partial(blocking.encoded, palette.indices, scale, dtype), weight)
    table = ArrayTensor(palette.entries.reshape(*[1] * array.ndim, -1, 1), weight.dtype)
    return Packed(
        quantized=quantized,
        table=table,
        scale=ArrayTensor(scale, weight.dtype),
        blocks=blocking.blocks,
        snr_db=_snr(array, blocking, palette.error),
        tables=run and scale.size // run,
    )


def _root_mean_square(rows: Array) -> Array:
    return np.sqrt(np.square(rows, dtype=np.float64).mean(1))


def _extreme(rows: Array) -> Array:
    return np.abs(rows).max(1)


def _stored(scale: Array, dtype: DType) -> Array:
    """Casts scales to the weight's type. One that vanishes there serves only elements that all but vanish too."""
    stored = scale.astype(dtype.numpy)
    return np.where(stored == 0, np.array(2.0**-24, dtype.numpy), stored)


def _snr(array: Array, blocking: Blocking, error: float) -> float:
    power = sum(float(np.square(array[slab].astype(np.float64)).sum()) for slab in blocking.slabs())
    return 10 * math.log10(power / error) if error > 0 and power > 0 else math.inf
