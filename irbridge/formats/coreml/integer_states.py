"""Holds an integer state exactly in Core ML, whose states are float16.

Each integer is split into digits of 11 bits, which float16 holds. The digits are joined along the first axis, the
lowest first, and only the highest has a sign. Zeros stand for zero, so such a state starts as any other does.
"""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import DType, TensorType, Value, dtypes
from irbridge.ir.dtypes import FLOAT16, INT32
from irbridge.ir.types import replaced, require

DIGITS_KEY = "digits_of"
"""In a state's entry of the boundary record, this names the integer type that the state holds the digits of."""

_DIGIT_BITS = 11


def needs_digits(dtype: DType) -> bool:
    return dtype.is_integer and dtypes.holds(INT32, dtype) and not dtypes.holds(FLOAT16, dtype)


def _count(dtype: DType) -> int:
    return math.ceil(dtype.bits / _DIGIT_BITS)


def type_of_digits(whole: TensorType) -> TensorType:
    return TensorType(FLOAT16, replaced(whole.shape, 0, whole.shape[0] * _count(whole.dtype)))


def type_of_integers(digits: TensorType, dtype: DType) -> TensorType:
    fits = digits.dtype is FLOAT16 and digits.rank and needs_digits(dtype) and digits.shape[0] % _count(dtype) == 0
    require(fits, f"a state of {digits} cannot hold the digits of {dtype}")
    return TensorType(dtype, replaced(digits.shape, 0, digits.shape[0] // _count(dtype)))


def to_digits(b: Builder, x: Value) -> Value:
    rest, digits = b.cast(x, INT32), []
    for _ in range(_count(x.dtype) - 1):
        higher = b.apply(ops.FloorDiv(), rest, 1 << _DIGIT_BITS)
        digits.append(b.sub(rest, b.mul(higher, 1 << _DIGIT_BITS)))
        rest = higher
    return b.cast(b.concat([*digits, rest], 0), FLOAT16)


def from_digits(b: Builder, digits: Value, dtype: DType) -> Value:
    *lower, total = b.split(b.cast(digits, INT32), 0, _count(dtype))
    for digit in reversed(lower):
        total = b.add(b.mul(total, 1 << _DIGIT_BITS), digit)
    return b.cast(total, dtype)
