"""Defines the element types, and how their values are stored in arrays and in files."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
BY_NAME: dict[str, DType] = {}


class DType:
    """An element type. There is one instance of each, so compare with `is`.

    `kind` is "b" (bool), "i" (signed), "u" (unsigned), "f" (float) or "?" (none of these).
    In an array, an integer type that NumPy lacks lies in the next wider one.
    """

    def __init__(self, name: str, kind: str, bits: int, storage: str | None = None) -> None:
        self.name, self.kind, self.bits, self._storage = name, kind, bits, storage or name
        self.is_float = kind == "f"
        self.is_integer = kind in "iu"
        BY_NAME[name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.is_float and self.name not in ("float16", "float32", "float64"):
            import ml_dtypes

            return np.dtype(getattr(ml_dtypes, self.name))
        return np.dtype(self._storage)

    @cached_property
    def range(self) -> tuple[Any, Any]:
        """The least and the greatest finite value of this type."""
        if self.kind == "i":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        if self.kind in "ub":
            return 0, 1 if self.kind == "b" else (1 << self.bits) - 1
        if self.numpy.kind == "f" and self.bits >= 16:
            info = np.finfo(self.numpy)
        else:
            import ml_dtypes

            info = ml_dtypes.finfo(self.numpy)
        return float(info.min), float(info.max)

    def byte_count(self, elements: int) -> int:
        return (elements * self.bits + 7) // 8


BOOL = DType("bool", "b", 8)
INT2 = DType("int2", "i", 2, "int8")
INT4 = DType("int4", "i", 4, "int8")
INT8 = DType("int8", "i", 8)
INT16 = DType("int16", "i", 16)
INT32 = DType("int32", "i", 32)
INT48 = DType("int48", "i", 48, "int64")
INT64 = DType("int64", "i", 64)
UINT1 = DType("uint1", "u", 1, "uint8")
UINT2 = DType("uint2", "u", 2, "uint8")
UINT3 = DType("uint3", "u", 3, "uint8")
UINT4 = DType("uint4", "u", 4, "uint8")
UINT6 = DType("uint6", "u", 6, "uint8")
UINT8 = DType("uint8", "u", 8)
UINT16 = DType("uint16", "u", 16)
UINT32 = DType("uint32", "u", 32)
UINT64 = DType("uint64", "u", 64)
FLOAT4E2M1 = DType("float4_e2m1fn", "f", 4)
FLOAT8E4M3 = DType("float8_e4m3fn", "f", 8)
FLOAT8E4M3FNUZ = DType("float8_e4m3fnuz", "f", 8)
FLOAT8E5M2 = DType("float8_e5m2", "f", 8)
FLOAT8E5M2FNUZ = DType("float8_e5m2fnuz", "f", 8)
FLOAT8E8M0 = DType("float8_e8m0fnu", "f", 8)
BFLOAT16 = DType("bfloat16", "f", 16)
FLOAT16 = DType("float16", "f", 16)
FLOAT32 = DType("float32", "f", 32)
FLOAT64 = DType("float64", "f", 64)
UNKNOWN = DType("unknown", "?", 0, "object")
"""The type of a value that is not a numeric tensor of known type and rank. Only opaque nodes handle it."""


def named(name: str) -> DType:
    return BY_NAME[name]


def of_array(array: Array) -> DType:
    return BY_NAME[array.dtype.name]


def integer(bits: int, *, signed: bool) -> DType:
    return BY_NAME[f"{'' if signed else 'u'}int{bits}"]


def holds(wide: DType, narrow: DType) -> bool:
    """Says whether `wide` can represent every value of `narrow` exactly."""
    if wide is narrow or narrow is BOOL:
        return True
    if wide.is_integer:
        return narrow.is_integer and wide.range[0] <= narrow.range[0] and narrow.range[1] <= wide.range[1]
    if not wide.is_float or wide.bits < 16:
        return False
    if narrow.is_integer:
        return narrow.bits <= {FLOAT64: 53, FLOAT32: 24, FLOAT16: 11, BFLOAT16: 8}[wide]
    return narrow.is_float and narrow.bits < wide.bits and narrow.range[1] <= wide.range[1]


def are_integers_of_one_width(a: DType, b: DType) -> bool:
    return a.is_integer and b.is_integer and a.bits == b.bits


def wrap_to(array: Array, dtype: DType) -> Array:
    """Keeps the low bits of integers, as a two's complement cast does."""
    stored = array.astype(dtype.numpy)
    spare = stored.itemsize * 8 - dtype.bits
    return np.asarray((stored << spare) >> spare) if spare else stored


def pack(array: Array, dtype: DType) -> Array:
    """Returns an array's canonical bytes: row-major and little-endian, with sub-byte values packed low bit first."""
    flat = np.ascontiguousarray(array, dtype.numpy).reshape(-1).view(np.uint8)
    if dtype.bits == 48:
        return flat.reshape(-1, 8)[:, :6].reshape(-1)
    if dtype.bits >= 8:
        return flat
    if dtype.bits == 4:
        packed = flat[0::2] & 15
        packed[: flat.size // 2] |= flat[1::2] << 4
        return packed
    bits = np.unpackbits(flat[:, None], axis=1, count=dtype.bits, bitorder="little")
    return np.packbits(bits.reshape(-1), bitorder="little")


def unpack(data: Array, dtype: DType, count: int) -> Array:
    """Reads the first `count` elements from canonical bytes into a flat array."""
    data = data[: dtype.byte_count(count)]
    if dtype.bits == 48:
        wide = np.zeros((count, 8), np.uint8)
        wide[:, 2:] = data.reshape(count, 6)
        return wide.view(np.int64).reshape(count) >> 16
    if dtype.bits >= 8:
        return data != 0 if dtype is BOOL else data.view(dtype.numpy)
    if dtype.bits == 4:
        values = np.empty(data.size * 2, np.uint8)
        values[0::2], values[1::2] = data & 15, data >> 4
    else:
        bits = np.unpackbits(data, count=count * dtype.bits, bitorder="little")
        values = np.packbits(bits.reshape(count, dtype.bits), axis=1, bitorder="little").reshape(count)
    return wrap_to(values[:count], dtype) if dtype.kind == "i" else values[:count].view(dtype.numpy)


def held_exactly(array: Array, dtype: DType) -> Array | None:
    """Converts a user's data to this type, or returns None if that would change an integer. Floats may round."""
    if array.dtype == dtype.numpy:
        return array
    if array.dtype.kind == "V" and not array.dtype.name.startswith(("bfloat", "float", "int", "uint")):
        # An .npy file keeps only the bits of types that NumPy lacks.
        return array.view(dtype.numpy) if array.itemsize == dtype.numpy.itemsize else None
    if array.dtype.kind not in "biufV":
        return None
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy)
    return converted if dtype.is_float or np.array_equal(converted, array) else None
