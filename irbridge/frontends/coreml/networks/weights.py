"""Reads WeightParams as lazy constants: float32, float16, or 1 to 8 bits with scales or a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError
from irbridge.formats.coreml.schema import Message
from irbridge.frontends.coreml.operators.operands import as_type, rescaled
from irbridge.ir import Array, Tensor, Value, dtypes
from irbridge.ir.dtypes import FLOAT16, FLOAT32
from irbridge.ir.tensors import DeferredTensor, tensor_from_bytes
from irbridge.ir.types import require

_LONGEST_EAGER = 1024
_WIDTHS = (1, 2, 3, 4, 6, 8)
"""The IR has an unsigned type of each of these widths."""


def weight(b: Builder, message: Message, shape: Sequence[int], channel_axis: int = 0) -> Value:
    """Reads a weight as float32. A matrix stays compressed, with scales that vary along `channel_axis`."""
    return as_type(b, stored_weight(b, message, shape, channel_axis), FLOAT32)


def stored_weight(b: Builder, message: Message, shape: Sequence[int], channel_axis: int = 0) -> Value:
    """Reads a weight as `weight` does, but does not widen float16."""
    shape, count = tuple(shape), math.prod(shape)
    require(min(shape, default=0) > 0, f"weights of the shape {list(shape)} are empty")
    if message.floatValue:
        _check_length(len(message.floatValue), count, shape, "values")
        if count <= _LONGEST_EAGER:
            return b.constant(np.reshape(message.floatValue[:], shape), FLOAT32)
        return Value.of(DeferredTensor(FLOAT32, shape, partial(_packed_floats, message, shape)))
    if halves := message.float16Value:
        _check_length(len(halves), 2 * count, shape, "bytes")
        return Value.of(tensor_from_bytes(halves, FLOAT16, shape))
    return decompressed(b, _codes(message, shape), message.quantization, channel_axis)


def element_count(message: Message, likely: int) -> int:
    """Counts a vector that has one value or `likely` many. Where packed bits do not show which, it is the latter."""
    if message.floatValue or message.float16Value:
        return len(message.floatValue) or len(message.float16Value) // 2
    return likely if 8 * len(message.rawValue) >= likely * message.quantization.numberOfBits else 1


def _check_length(found: int, needed: int, shape: Sequence[int], unit: str) -> None:
    if found != needed:
        raise InvalidModelError(f"weights of the shape {list(shape)} need {needed} {unit}, but there are {found}")


def _packed_floats(message: Message, shape: tuple[int, ...]) -> Array:
    """The field comes first on the wire, and reading it there is a hundred times as fast as by the element."""
    data = message.SerializeToString()
    start = next(place for place in range(1, len(data)) if data[place] < 0x80) + 1
    return np.frombuffer(data, "<f4", math.prod(shape), start).reshape(shape)


def _codes(message: Message, shape: tuple[int, ...]) -> Tensor:
    bits, count = message.quantization.numberOfBits, math.prod(shape)
    data = message.rawValue or message.int8RawValue
    require(data, f"the weights of the shape {list(shape)} are missing")
    require(1 <= bits <= 8 and (bits == 8 or message.rawValue), f"weights cannot have {bits} bits")
    _check_length(len(data), (count * bits + 7) // 8, shape, "bytes")
    dtype = dtypes.integer(next(width for width in _WIDTHS if width >= bits), signed=not message.rawValue)
    if bits == 8:
        return tensor_from_bytes(data, dtype, shape)
    return DeferredTensor(dtype, shape, lambda: _unpacked(data, bits, count).astype(dtype.numpy).reshape(shape))


def _unpacked(data: bytes, bits: int, count: int) -> Array:
    """Unlike in a program's weight file, the highest bit comes first."""
    rows = np.unpackbits(np.frombuffer(data, np.uint8), count=count * bits).reshape(count, bits)
    return np.packbits(rows, axis=1)[:, 0] >> (8 - bits)


def decompressed(b: Builder, quantized: Tensor, quantization: Message, channel_axis: int) -> Value:
    if quantization.HasField("lookupTableQuantization"):
        table = quantization.lookupTableQuantization.floatValue[:]
        _check_length(len(table), 1 << quantization.numberOfBits, quantized.shape, "table entries")
        value = looked_up(b, Value.of(quantized), np.array(table, np.float32))
    else:
        scale, bias = quantization.linearQuantization.scale[:], quantization.linearQuantization.bias[:]
        value = rescaled(
            b, Value.of(quantized), np.array(scale, np.float32), np.array(bias or [0], np.float32), channel_axis
        )
    return value if value.rank > 1 else b.dense(value) or value


def looked_up(b: Builder, quantized: Value, table: Array) -> Value:
    whole = np.resize(table, 1 << quantized.dtype.bits)
    return b.apply(ops.Palette(), quantized, b.constant(whole.reshape((1,) * quantized.rank + (-1, 1))))
