"""Brings operands to the type and the shape that the IR wants."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Array, DType, Value, dims, dtypes
from irbridge.ir.types import replaced, require, wrap_axis


def as_type(b: Builder, parameter: Value, dtype: DType) -> Value:
    """From iOS 17, weights may have another float type than the input. A narrower matrix stays narrow in the file."""
    if parameter.dtype is dtype:
        return parameter
    require(parameter.dtype.is_float == dtype.is_float, f"operands of {parameter.dtype} and {dtype} do not go together")
    is_weight = parameter.const is not None and parameter.rank > 1 and parameter.dtype.bits < dtype.bits
    return b.apply(ops.Cast(dtype, keeps_storage=is_weight), parameter)


def widened(b: Builder, x: Value) -> Value:
    """Casts to float32, for the steps of an operation whose values would overflow or vanish in a narrower type."""
    return x if x.dtype is dtypes.FLOAT64 else b.cast(x, dtypes.FLOAT32)


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """Reshapes a scalar or a vector so that it broadcasts along one axis."""
    require(vector.rank <= 1, f"a parameter must be a scalar or a vector, not {vector.type}")
    return b.reshape(vector, replaced((1,) * rank, wrap_axis(axis, rank), vector.size))


def rescaled(b: Builder, quantized: Value, scale: Array, bias: Array, axis: int) -> Value:
    """Builds `quantized * scale + bias` as a dequantisation, which is `scale * (quantized - zero point)`."""
    channels = dims.fixed(quantized.shape[axis])
    require({scale.size, bias.size} <= {1, channels}, f"there must be one scale and bias, or {channels} of them")
    scale, bias = (
        x.reshape([-1 if a == axis else 1 for a in range(quantized.rank)]) for x in np.broadcast_arrays(scale, bias)
    )
    op = ops.Dequantize(tuple(int(size > 1) for size in scale.shape))
    if not bias.any():
        return b.apply(op, quantized, b.constant(scale))
    with np.errstate(all="ignore"):
        if (is_flat := ~np.isfinite(bias / scale)).any():  # A channel of equal weights has the scale 0.
            values = quantized.array("the quantised weight")
            quantized = b.constant(np.where(is_flat, 0, values).astype(values.dtype), quantized.dtype)
            scale = np.where(is_flat, np.ones_like(scale), scale)
        return b.apply(op, quantized, b.constant(scale), b.constant(-bias / scale))
