"""Models the NPU's memory regions, which know for every byte whether anything has written it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from irbridge.errors import InvalidModelError
from irbridge.ir import Array

_WRITTEN = -1
"""Every bit of a written byte is set in the region's mask, so this also holds for an element of several bytes."""


@dataclass(frozen=True, kw_only=True)
class Window:
    """Selects elements of a region as a strided array does. The offset and the strides count bytes."""

    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def dense(cls, offset: int, count: int, dtype: Any = np.uint8) -> Window:
        return cls(offset=offset, dtype=np.dtype(dtype), shape=(count,), strides=(np.dtype(dtype).itemsize,))


class Region:
    def __init__(self, name: str, size: int, constants: Array | None = None) -> None:
        """A region with `constants` is read-only. Any other starts with nothing written."""
        self._name = name
        self._bytes = np.zeros(size, np.uint8) if constants is None else constants
        self._mask = np.zeros(size, np.int8) if constants is None else None

    def read(self, window: Window, *, allows_gaps: bool = False) -> Array:
        """Returns a view, which a later write may change."""
        if self._mask is not None and not allows_gaps and not (is_written := self._marks(window) == _WRITTEN).all():
            address = window.offset + int(np.argwhere(~is_written)[0] @ window.strides)
            raise InvalidModelError(f"it reads byte {address:,} of {self._name}, which nothing has written")
        return self._view(self._bytes, window)

    def write(self, window: Window, values: Array) -> None:
        self._marks(window)[...] = _WRITTEN
        self._view(self._bytes, window)[...] = values

    def copy(self, source: Window, to: Region, target: Window) -> None:
        """Moves bytes whether or not they were written, since a DMA transfer rounds its length up."""
        values = self._view(self._bytes, source)
        to._marks(target)[...] = _WRITTEN if self._mask is None else self._marks(source)
        to._view(to._bytes, target)[...] = values

    def snapshot(self) -> Array:
        """Returns each byte as an int16, which is negative if nothing has written it."""
        return np.where(self._mask == _WRITTEN, self._bytes, np.int16(-1))

    def restore(self, snapshot: Array) -> None:
        self._bytes, self._mask = snapshot.astype(np.uint8), np.where(snapshot < 0, np.int8(0), np.int8(_WRITTEN))

    def forget(self) -> None:
        if self._mask is not None:
            self._mask[...] = 0

    def _marks(self, window: Window) -> Array:
        if self._mask is None:
            raise InvalidModelError(f"it writes to {self._name}, which is read-only")
        return self._view(self._mask, replace(window, dtype=np.dtype(f"i{window.dtype.itemsize}")))

    def _view(self, array: Array, window: Window) -> Array:
        first, end = window.offset, window.offset + window.dtype.itemsize
        for size, stride in zip(window.shape, window.strides):
            first, end = first + min((size - 1) * stride, 0), end + max((size - 1) * stride, 0)
        if first < 0 or end > len(array):
            raise InvalidModelError(f"it uses bytes {first:,} to {end:,} of {self._name}, which has {len(array):,}")
        return np.ndarray(window.shape, window.dtype, array, window.offset, window.strides)  # type: ignore[arg-type]
