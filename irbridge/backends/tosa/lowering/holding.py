"""Converts values of the types that TOSA lacks to the types that hold them."""

from __future__ import annotations

import numpy as np

from irbridge import limits, ops
from irbridge.backends.stored_data import PackedBytes
from irbridge.backends.tosa.element_types import HOLDERS
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.ir import DType, Value, dims
from irbridge.ir.dtypes import INT8
from irbridge.lowering.retype import Retag


def held(b: Builder, x: Value) -> Value:
    """Returns the same values in the type that holds them."""
    if x.made_by(Retag):
        return x.operands[0]
    if x.const is None:
        raise UnsupportedError(f"TOSA cannot compute with {x.dtype}")
    if stays_packed(x, x.const.size):
        return b.reshape(unpacked(b, packed(b, x, (x.const.nbytes,)), x.dtype), x.shape)
    holder = HOLDERS[x.dtype]
    return b.constant(x.const.map(holder, lambda piece: piece.astype(holder.numpy)), name=x.name)


def stays_packed(x: Value, row: int) -> bool:
    """Says whether x is a large constant of sub-byte integers, in which rows of this length fill whole bytes."""
    is_large = x.const is not None and x.const.size > limits.MAX_FOLDED_GROWTH
    return is_large and x.dtype.is_integer and x.dtype.bits in (1, 2, 4) and row * x.dtype.bits % 8 == 0


def packed(b: Builder, x: Value, shape: dims.Shape) -> Value:
    assert x.const is not None
    return b.constant(PackedBytes(x.const, dims.fixed_shape(shape)), name=x.name)


def unpacked(b: Builder, data: Value, dtype: DType) -> Value:
    """Unpacks bytes into their integers, as int8 along a new last axis. The first lies in the lowest bits."""
    to_top = b.constant(np.arange(8 - dtype.bits, -1, -dtype.bits), INT8)
    return from_top_bits(b, b.apply(ops.ShiftLeft(), b.unsqueeze(data, -1), to_top), dtype)


def from_top_bits(b: Builder, x: Value, dtype: DType) -> Value:
    """Returns the sub-byte integers that lie in the highest bits of int8."""
    return b.apply(ops.ShiftRight() if dtype.kind == "i" else ops.LogicalShiftRight(), x, 8 - dtype.bits)
