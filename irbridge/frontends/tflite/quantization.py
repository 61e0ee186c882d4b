"""Turns a tensor's quantisation parameters into Quantize and Dequantize nodes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.formats.tflite.records import DTYPES, Quantization, TensorRecord
from irbridge.ir import DType, Value, dims
from irbridge.ir.dtypes import FLOAT32
from irbridge.ir.types import require


def quantization_of(record: TensorRecord) -> Quantization | None:
    """Returns the parameters of an integer tensor. Converters also leave some on floats.

    A scale of 0 stands for none, except on a constant of zeros, whose range is empty.
    """
    dtype, given = DTYPES.get(record.type), record.quantization
    if not (given and dtype and dtype.is_integer):
        return None
    if given.blockwise or given.scale.any():
        return given
    is_zero = record.data and dtype.bits <= 16 and np.isin(record.data.array(), given.zero_point).all()
    return replace(given, scale=np.ones_like(given.scale)) if is_zero else None


def is_quantized(record: TensorRecord) -> bool:
    """Says whether kernels take the tensor for real numbers. Wider integers are plain, unless they are a bias."""
    return quantization_of(record) is not None and DTYPES[record.type].bits <= 16


def per_tensor(record: TensorRecord) -> tuple[float, int] | None:
    """Returns the scale and the zero point of a quantised tensor that has only one of each."""
    given = record.quantization
    if given and is_quantized(record) and len(given.scale) == 1 and 0 < given.scale[0] < np.inf:
        return float(given.scale[0]), int(given.zero_point[0])
    return None


def _parameters(b: Builder, x: Value, given: Quantization, dtype: DType) -> tuple[tuple[int, ...], list[Value]]:
    scale, zero_point, count = given.scale, given.zero_point, len(given.scale)
    require(count and np.isfinite(scale).all() and scale.min() >= 0, "a scale is missing, negative or not finite")
    low, high = dtype.range
    require(low <= zero_point.min() and zero_point.max() <= high, f"a zero point lies outside the range of {dtype}")
    fits = count == 1 or (0 <= given.axis < x.rank and x.shape[given.axis] == count)
    require(fits, f"{x.type} has {count} scales along axis {given.axis}")
    blocks = tuple(int(count > 1 and axis == given.axis) for axis in range(x.rank))
    shape = [count if block else 1 for block in blocks]
    parameters = [b.constant(scale.reshape(shape), FLOAT32), b.constant(zero_point.reshape(shape), dtype)]
    return blocks, parameters[:1] if x.const is not None and x.dtype is dtype and not zero_point.any() else parameters


def dequantized(b: Builder, x: Value, given: Quantization) -> Value:
    blocks, parameters = _parameters(b, x, given, x.dtype)
    return b.apply(ops.Dequantize(blocks), x, *parameters)


def quantized(b: Builder, x: Value, given: Quantization, dtype: DType) -> Value:
    blocks, parameters = _parameters(b, x, given, dtype)
    return b.apply(ops.Quantize(blocks, dtype), b.cast(x, FLOAT32), *parameters)


def dequantized_by_blocks(b: Builder, x: Value, block_size: int, scale: Value, zero_point: Value | None) -> Value:
    require(x.rank and block_size > 0, "blockwise quantisation needs an axis and a block size")
    shape = (*x.shape[:-1], dims.ceildiv(x.shape[-1], block_size))
    parameters = [b.cast(scale, FLOAT32), *([b.cast(zero_point, x.dtype)] if zero_point else [])]
    return b.apply(ops.Dequantize((*[1] * (x.rank - 1), block_size)), x, *(b.reshape(p, shape) for p in parameters))


def saturation_bounds(record: TensorRecord) -> tuple[float, float]:
    """Returns the real numbers from which on quantising to this tensor gives the ends of its type's range."""
    if (parameters := per_tensor(record)) is None:
        return -np.inf, np.inf
    (scale, zero_point), (low, high) = parameters, DTYPES[record.type].range
    return (low - zero_point + 0.49) * scale, (high - zero_point - 0.49) * scale
