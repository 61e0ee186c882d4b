"""Runs the last steps of every operation: the output's zero point, clipping, and a table or a built-in function."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from irbridge.errors import UnsupportedError
from irbridge.ir import Array
from irbridge.runtimes.ethos_u.feature_maps import as_element, element_type, store
from irbridge.runtimes.ethos_u.machine import TABLE_BYTES, Machine
from irbridge.runtimes.ethos_u.memory import Window

_SLOT_BYTES = 256
_FRACTION_BITS = 7
_ROUNDED_UP = (
    4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39, 40, 41, 43, 44, 45, 46, 49,
    50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255,
)  # fmt: skip
"""TFLite's table of the sigmoid is one above the nearest integer at these places, which suits interpolation."""


def finish(m: Machine, scaled: Array) -> None:
    """Turns an operation's scaled results into its output feature map."""
    store(m, _u85_activation(m, scaled) if m.is_u85 else _u55_activation(m, scaled))


def _u55_activation(m: Machine, x: Array) -> Array:
    r, result = m.registers, element_type(m, "OFM")
    function, clip = r.mode("ACTIVATION"), r.mode("ACTIVATION.clip")
    dtype = result if clip == "OFM_TYPE" else np.dtype(clip)
    if function in ("TANH", "SIGMOID"):
        return _clipped(m, _sigmoid_or_tanh(function, x, _built_in_sigmoid(), result), dtype)
    if dtype.itemsize > 2:
        if function != "NONE":
            raise UnsupportedError("ACTIVATION asks for a table that is indexed by 32 bits")
        if result.itemsize == 4 and (x != x.astype(result)).any():
            raise UnsupportedError("a result overflows 32 bits, and what this NPU then gives is not established")
        return x
    x = _clipped(m, x + as_element(r["OFM_ZERO_POINT"], dtype), dtype)
    if function == "NONE":
        return x
    return _looked_up(m, x, dtype, result, int(function.removeprefix("TABLE_")) * _SLOT_BYTES)


def _u85_activation(m: Machine, x: Array) -> Array:
    r, result = m.registers, element_type(m, "OFM")
    function = r.mode("ACTIVATION")
    if function in ("TANH", "SIGMOID"):
        upper_bases = m.internal.read(Window.dense(TABLE_BYTES // 2, TABLE_BYTES // 4, "<i2"))[::2].astype(np.int64)
        return _clipped(m, _sigmoid_or_tanh(function, x, upper_bases + 0x8000, result), result)
    dtype = result if function == "NONE" else np.dtype(function.partition(">")[0])
    x = x + as_element(r["OFM_ZERO_POINT"], dtype)
    x = x if r["ACTIVATION.no_clip"] else _clipped(m, x, dtype)
    if function == "NONE":
        return x
    entry = np.dtype(function.partition(">")[2])
    return _looked_up(m, x.astype(dtype).astype(np.int64), dtype, entry, r["ACTIVATION.table"] * 256 * entry.itemsize)


def _clipped(m: Machine, x: Array, dtype: np.dtype[Any]) -> Array:
    low, high = (as_element(m.registers[name], dtype) for name in ("ACTIVATION_MIN", "ACTIVATION_MAX"))
    limits = np.iinfo(dtype)
    return np.minimum(np.maximum(x, max(low, limits.min)), min(high, limits.max))


def _looked_up(m: Machine, x: Array, index_type: np.dtype[Any], entry: np.dtype[Any], offset: int) -> Array:
    """A table for 8 bits has an entry for each value. One for 16 bits has 512 pairs of a base and a slope."""
    index, offset = x - np.iinfo(index_type).min, m.tables_offset + offset
    if index_type.itemsize == 1:
        return m.internal.read(Window.dense(offset, 256, entry))[index]
    bases, slopes = m.internal.read(Window.dense(offset, 1024, "<i2")).astype(np.int64).reshape(512, 2).T
    index, fraction = np.divmod(index, 1 << _FRACTION_BITS)
    exact = (bases[index] << _FRACTION_BITS) + slopes[index] * fraction
    if entry.itemsize > 2:
        return exact
    return np.clip(exact + (1 << _FRACTION_BITS - 1) >> _FRACTION_BITS, -0x8000, 0x7FFF)


@cache
def _built_in_sigmoid() -> Array:
    table = np.rint(65536 / (1 + np.exp(-np.arange(256) / 24))).astype(np.int64)
    table[list(_ROUNDED_UP)] += 1
    return table


def _sigmoid_or_tanh(function: str, x: Array, table: Array, result: np.dtype[Any]) -> Array:
    """Interpolates in 65536 * sigmoid(i / 24), with the input in steps of 1 / 12288, as TFLite's 16-bit kernels do."""
    if result != np.int16:
        raise UnsupportedError(f"ACTIVATION asks for the built-in {function} with results of {result}")
    bits = 9 if function == "SIGMOID" else 8
    index, fraction = np.divmod(np.abs(x), 1 << bits)
    inner = np.minimum(index, 254)
    upper = (table[inner] << bits) + (table[inner + 1] - table[inner]) * fraction
    upper = np.where(index > 254, (0xFFFE if function == "SIGMOID" else 0xFFFF) << bits, upper)
    exact = np.where(x < 0, (0x10000 << bits) - upper - 1, upper)
    return exact + 512 >> 10 if function == "SIGMOID" else exact - (0x8000 << bits) + 128 >> 8
