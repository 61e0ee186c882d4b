"""Reads and writes feature maps: the [height, width, depth] tensors that an operation takes and gives.

The registers call the two inputs IFM and IFM2, and the output OFM. Each may lie in up to four tiles, which lets Vela
keep only some rows of a tensor in a rolling buffer. Within a tile the layout is NHWC, or NHCWB16, in which each row
holds its channels in bricks of 16.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from irbridge.errors import InvalidModelError, UnsupportedError
from irbridge.ir import Array
from irbridge.runtimes.ethos_u.machine import Machine
from irbridge.runtimes.ethos_u.memory import Window
from irbridge.runtimes.ethos_u.registers import as_signed

Shape = tuple[int, int, int]
_BRICK = 16
_MOST_ELEMENTS = 1 << 28


def element_type(m: Machine, name: str) -> np.dtype[Any]:
    r = m.registers
    return np.dtype(f"<{'i' if r[f'{name}_PRECISION.signed'] else 'u'}{1 << r[f'{name}_PRECISION.size']}")


def as_element(number: int, dtype: np.dtype[Any], bits: int = 16) -> int:
    """Interprets a register's bits with the sign of a feature map's type."""
    return as_signed(number, bits) if dtype.kind == "i" else number


def zero_point(m: Machine, name: str) -> int:
    """An input of 32 bits or more has no zero point."""
    dtype = element_type(m, name)
    return 0 if dtype.itemsize > 2 else as_element(m.registers[f"{name}_ZERO_POINT"], dtype)


def output_shape(m: Machine) -> Shape:
    r = m.registers
    return checked((r.size("OFM_HEIGHT"), r.size("OFM_WIDTH"), r.size("OFM_DEPTH")))


def checked(shape: Shape) -> Shape:
    if shape[0] * shape[1] * shape[2] > _MOST_ELEMENTS:
        raise UnsupportedError(f"a feature map of {list(shape)} is beyond the limit of {_MOST_ELEMENTS:,} elements")
    return shape


def load(m: Machine, name: str, shape: Shape) -> Array:
    """Returns an input feature map as int64, less its zero point."""
    r = m.registers
    if m.is_u85 and r.mode(f"{name}_PRECISION.storage") == "CHAINED":
        chained = m.chained.get(r[f"{name}_REGION"])
        if chained is None or chained.shape != shape:
            raise InvalidModelError(f"{name} comes from a chaining buffer that holds no result of {list(shape)}")
        return chained.astype(element_type(m, name)).astype(np.int64) - zero_point(m, name)
    region, values = m.region(r[f"{name}_REGION"]), np.empty(checked(shape), np.int64)
    for part, window in _windows(m, name, shape):
        values[part] = region.read(window).reshape(values[part].shape)
    return values - zero_point(m, name)


def store(m: Machine, values: Array) -> None:
    """Writes the output feature map. Values beyond its type lose their high bits."""
    r, values = m.registers, values.astype(element_type(m, "OFM"))
    if m.is_u85:
        m.result_flag = bool(values.flat[-1])
        storage, reverse = r.mode("OFM_PRECISION.storage"), r.mode("OFM_PRECISION.reverse")
        if storage == "CHAINED":
            m.chained[r["OFM_REGION"]] = values
        if storage != "TILES":
            return
        values = values if reverse == "NONE" else np.flip(values, "HWC".index(reverse))
        values = values.transpose(["HWC".index(axis) for axis in r.mode("OFM_PRECISION.transpose")])
    region = m.region(r["OFM_REGION"])
    for part, window in _windows(m, "OFM", (values.shape[0], values.shape[1], values.shape[2])):
        region.write(window, values[part].reshape(window.shape))


def _windows(m: Machine, name: str, shape: Shape) -> Iterator[tuple[tuple[slice, ...], Window]]:
    """Yields the parts of a feature map that are each a strided array, with their place in memory."""
    r, dtype, (height, width, depth) = m.registers, element_type(m, name), shape
    strides, size = (r[f"{name}_STRIDE_Y"], r[f"{name}_STRIDE_X"]), dtype.itemsize
    bricks = depth // _BRICK if r.mode(f"{name}_PRECISION.layout") == "NHCWB16" else 0
    brick_stride, split = r[f"{name}_STRIDE_C"] if bricks else 0, min(r.size(f"{name}_WIDTH0"), width)
    for side, (left, right) in enumerate([(0, split), (split, width)][: 1 + (split < width)]):
        middle = min(r.size(f"{name}_HEIGHT{side}"), height)
        for level, (top, bottom) in enumerate([(0, middle), (middle, height)][: 1 + (middle < height)]):
            base, plane = r[f"{name}_BASE{2 * level + side}"], (bottom - top, right - left)
            area = slice(top, bottom), slice(left, right)
            if bricks:
                window = Window(
                    offset=base, dtype=dtype, shape=(*plane, bricks, _BRICK), strides=(*strides, brick_stride, size)
                )
                yield (*area, slice(bricks * _BRICK)), window
            if rest := depth - bricks * _BRICK:
                window = Window(
                    offset=base + bricks * brick_stride, dtype=dtype, shape=(*plane, rest), strides=(*strides, size)
                )
                yield (*area, slice(bricks * _BRICK, depth)), window
