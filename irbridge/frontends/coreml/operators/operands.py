"""Bringing operands to the type and the shape that the IR wants."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import DType, Value, dtypes
from irbridge.ir.types import replaced, require, wrap_axis


def as_type(b: Builder, parameter: Value, dtype: DType) -> Value:
    """From iOS 17, weights may have another float type than the input. A narrower matrix stays narrow in the file."""
    if parameter.dtype is dtype:
        return parameter
    require(parameter.dtype.is_float == dtype.is_float, f"operands of {parameter.dtype} and {dtype} do not go together")
    is_weight = parameter.const is not None and parameter.rank > 1 and parameter.dtype.bits < dtype.bits
    return b.apply(ops.Cast(dtype, keeps_storage=is_weight), parameter)


def widened(b: Builder, x: Value) -> Value:
    """As float32, for the steps inside one operation whose values would overflow or vanish in a narrower type."""
    return x if x.dtype is dtypes.FLOAT64 else b.cast(x, dtypes.FLOAT32)


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """A scalar or a vector, shaped to broadcast along one axis."""
    require(vector.rank <= 1, f"a parameter must be a scalar or a vector, not {vector.type}")
    return b.reshape(vector, replaced((1,) * rank, wrap_axis(axis, rank), vector.size))
