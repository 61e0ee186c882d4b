"""Reads the operators that change the element type."""

from __future__ import annotations

from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.registry import element_type, reads
from irbridge.ir import DType, Value, dtypes

_SMALLEST_WEIGHT = 256
"""A matrix of this many bytes that is cast to float is a compressed weight, and stays one."""


def _convert(b: Builder, x: Value, to: DType, saturate: int, round_mode: str) -> Value:
    if x.dtype is to:
        return x
    if to is dtypes.FLOAT8E8M0:
        raise UnsupportedError(f"a cast to {to}, which rounds '{round_mode}' to a power of two, is not supported")
    if to.is_float and (to.bits == 4 or (to.bits == 8 and saturate)):  # The 4-bit float has no infinity or NaN.
        return b.cast(x, to, saturate=True)
    if x.dtype.is_float and to.is_integer and to.bits < 8:  # ONNX's reference keeps the low bits of the integer.
        x = b.cast(x, dtypes.INT32)
    if x.const is not None and x.dtype in (dtypes.INT8, dtypes.UINT8) and to.is_float and to.bits > 8 and x.rank > 1:
        return b.cast(x, to, keeps_storage=x.const.size >= _SMALLEST_WEIGHT)
    return b.cast(x, to)


@reads("Cast", since=6)
def cast(b: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _convert(b, x, element_type(to), saturate, round_mode)


@reads("CastLike")
def cast_like(b: Builder, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _convert(b, x, like.dtype, saturate, round_mode)


@reads("BitCast")
def bit_cast(b: Builder, x: Value, *, to: int) -> Value:
    dtype = element_type(to)
    if dtypes.BOOL in (x.dtype, dtype) and x.dtype.bits == dtype.bits and not (x.dtype.is_float or dtype.is_float):
        return b.cast(x, dtype)
    return b.bitcast(x, dtype)
