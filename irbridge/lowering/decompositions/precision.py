"""Gives decompositions the types to compute in, and the limits of types."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir.dtypes import FLOAT32, INT32, DType
from irbridge.ir.graph import Value
from irbridge.ir.op import Op


def widen(b: Builder, x: Value) -> Value:
    """Casts a float that is narrower than float32 to float32, and leaves anything else as it is."""
    return b.cast(x, FLOAT32) if x.dtype.is_float and x.dtype.bits < 32 else x


def in_float32(function: Callable[..., Value]) -> Callable[..., Value]:
    """Runs a decomposition on widened operands, and gives the result the first operand's type."""

    @wraps(function)
    def widened(b: Builder, op: Op, *operands: Value) -> Value:
        return b.cast(function(b, op, *(widen(b, x) for x in operands)), operands[0].dtype)

    return widened


def widen_integer(b: Builder, x: Value) -> Value:
    """Casts an integer that is narrower than int32 to int32, in which every target has arithmetic."""
    return b.cast(x, INT32) if x.dtype.is_integer and x.dtype.bits < 32 else x


def lowest(dtype: DType) -> float:
    return -math.inf if dtype.is_float else dtype.range[0]


def is_nan(b: Builder, x: Value) -> Value:
    return b.apply(ops.IsNan(), x)
