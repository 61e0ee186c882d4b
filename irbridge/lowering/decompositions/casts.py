"""Decomposes casts that round otherwise than a target does, and emulates the float types that it lacks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.ir import dtypes
from irbridge.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, Array, DType
from irbridge.ir.graph import Value
from irbridge.lowering.decompositions.precision import is_nan, widen, widen_integer
from irbridge.lowering.decompositions.registry import decomposes


def _is_exotic(dtype: DType) -> bool:
    return dtype.is_float and dtype not in (dtypes.FLOAT16, FLOAT32, FLOAT64)


def _as_stored(numbers: Any, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(numbers, np.float32).astype(dtype.numpy).astype(np.float32)


def rounded_to_format(b: Builder, x: Value, dtype: DType, *, saturate: bool = False) -> Value:
    """Returns the float32 values that float32 `x` would have after a Cast to a narrower float type."""
    import ml_dtypes

    if dtype is dtypes.FLOAT8E8M0:
        raise UnsupportedError(f"rounding to {dtype} is not supported")
    info, largest = ml_dtypes.finfo(dtype.numpy), dtype.range[1]
    x = b.clamp(x, -largest, largest) if saturate else x
    # A logarithm that errs next to a power of two does no harm: both spacings round to that power.
    first, last = max(int(info.minexp), int(info.nmant) - 126), int(math.log2(largest))
    exponent = b.apply(ops.Clamp(first, last, ignore_nan=True), b.floor(b.mul(b.log(b.abs(x)), 1 / math.log(2))))
    spacings = b.constant(2.0 ** (np.arange(first, last + 1) - int(info.nmant)), FLOAT32)
    spacing = b.gather(spacings, b.cast(b.sub(exponent, first), INT32), 0)
    y = b.mul(b.round(b.div(x, spacing)), spacing)
    above, below, for_nan = map(float, _as_stored([math.inf, -math.inf, math.nan], dtype))
    y = y if math.isnan(for_nan) else b.select(is_nan(b, x), for_nan, y)
    if saturate:
        return y
    return b.select(b.greater(y, largest), above, b.select(b.less(y, -largest), below, y))


def decoded(b: Builder, patterns: Value, dtype: DType) -> Value:
    """Returns the float32 values of a float type of up to 8 bits, given its bit patterns as int32."""
    table = np.arange(1 << dtype.bits, dtype=np.uint8).view(dtype.numpy).astype(np.float32)
    return b.gather(b.constant(table, FLOAT32), patterns, 0)


@decomposes(ops.Cast)
def from_missing_float(b: Builder, op: ops.Cast, x: Value) -> Value | None:
    """A value that only passes through the type never has to be held in it, and a constant is held as its bits."""
    if not _is_exotic(x.dtype) or _is_exotic(op.to):
        return None
    if earlier := x.made_by(ops.Cast):
        wide = rounded_to_format(b, b.cast(x.operands[0], FLOAT32), x.dtype, saturate=earlier.saturate)
    elif x.const is not None and x.dtype.bits <= 8:
        signed = x.const.map(dtypes.INT8, lambda piece: (piece.view(np.uint8) ^ 128).view(np.int8))
        wide = decoded(b, b.add(b.cast(b.constant(signed), INT32, keeps_storage=True), 128), x.dtype)
    else:
        return None
    return b.apply(op.replace(keeps_storage=False), wide)


@decomposes(ops.Cast)
def with_truths(b: Builder, op: ops.Cast, x: Value) -> Value | None:
    if op.to is BOOL:
        return b.not_equal(widen_integer(b, b.cast(x, FLOAT32) if _is_exotic(x.dtype) else x), 0)
    if x.dtype is BOOL:
        return b.select(x, b.scalar(1, op.to, x.rank), 0)
    return None


@decomposes(ops.Cast)
def saturating(b: Builder, op: ops.Cast, x: Value) -> Value | None:
    if not (op.saturate and op.to.is_float) or _is_exotic(op.to):
        return None
    return b.cast(b.clamp(b.cast(x, FLOAT64 if FLOAT64 in (x.dtype, op.to) else FLOAT32), *op.to.range), op.to)


@decomposes(ops.Cast)
def to_nearest_integer(b: Builder, op: ops.Cast, x: Value) -> Value | None:
    if not (x.dtype.is_float and op.to.is_integer and op.rounding == "nearest"):
        return None
    whole, (low, high) = b.round(widen(b, x)), op.to.range
    # The float next to the greatest integer may lie above it.
    fits = dtypes.holds(whole.dtype, op.to)
    top = high if fits else float(np.nextafter(whole.dtype.numpy.type(high), whole.dtype.numpy.type(0)))
    y = b.cast(b.clamp(b.select(is_nan(b, whole), 0, whole), low, top), op.to)
    return y if fits else b.select(b.greater(whole, top), high, y)
