"""Defines quantisation parameters, and builds Quantize, Dequantize and Rescale nodes from them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Array, DType, Node, Value, dtypes
from irbridge.ir.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, UINT16
from irbridge.ops.casts import saturate_to

QUANTIZED_TYPES = (INT8, UINT8, INT16, UINT16)


class QuantParams(NamedTuple):
    """The quantised value q stands for scale * (q - zero_point). The scale is positive, and is one step."""

    dtype: DType
    scale: float
    zero_point: int

    @property
    def signed(self) -> QuantParams:
        """Returns the parameters that go with the values which `to_signed` gives."""
        dtype = dtypes.integer(self.dtype.bits, signed=True)
        return QuantParams(dtype, self.scale, self.zero_point - unsigned_excess(self.dtype))

    def quantized(self, real: Array) -> Array:
        real = real.astype(np.float32) if real.itemsize < 4 else real
        return saturate_to(np.rint(real / self.scale) + self.zero_point, self.dtype)

    def quantized_number(self, real: float) -> int:
        return int(self.quantized(np.array(real, np.float64)))

    def exact_number(self, real: float) -> int | None:
        nearest = self.quantized_number(real)
        return nearest if math.isclose(self.scale * (nearest - self.zero_point), real, rel_tol=1e-6) else None

    def quantize(self, b: Builder, real: Value) -> Value:
        return b.apply(ops.Quantize((0,) * real.rank, self.dtype), real, *self._operands(b, real.dtype, real.rank))

    def dequantize(self, b: Builder, quantized: Value, dtype: DType = FLOAT32) -> Value:
        return b.apply(ops.Dequantize((0,) * quantized.rank), quantized, *self._operands(b, dtype, quantized.rank))

    def _operands(self, b: Builder, dtype: DType, rank: int) -> tuple[Value, Value]:
        return b.scalar(self.scale, dtype, rank), b.scalar(self.zero_point, self.dtype, rank)


def dequantize_channels(b: Builder, data: Value, scale: Array, *zero_point: Array) -> Value:
    """Dequantises a weight or a bias by parameters that broadcast against it."""
    op = ops.Dequantize(tuple(int(size != 1) for size in scale.shape))
    return b.apply(op, data, b.constant(scale, FLOAT32), *(b.constant(each, data.dtype) for each in zero_point))


def qparams_of(node: Node | None) -> QuantParams | None:
    """Returns the parameters of a Quantize or Dequantize of 8 or 16 bits, if they are single constants."""
    if node is None or not isinstance(node.op, ops.BlockScaled):
        return None
    dtype = node.op.to if isinstance(node.op, ops.Quantize) else node.inputs[0].dtype
    if dtype not in QUANTIZED_TYPES:
        return None
    scale, zero_point = node.inputs[1].scalar(), node.inputs[2].scalar() if len(node.inputs) > 2 else 0
    if scale is None or zero_point is None or not 0 < scale < math.inf:
        return None
    is_in_range = dtype.range[0] <= zero_point <= dtype.range[1] and zero_point == int(zero_point)
    return QuantParams(dtype, scale, int(zero_point)) if is_in_range else None


def dequantized_from(x: Value) -> QuantParams | None:
    return qparams_of(x.producer) if x.made_by(ops.Dequantize) else None


def unsigned_excess(dtype: DType) -> int:
    """Returns how much higher this type stores a real number than the signed type of its width does."""
    return 1 << dtype.bits - 1 if dtype.kind == "u" else 0


def _sign_change(to: DType) -> ops.Rescale:
    # Integer hardware has zero points for int8 and uint16, so each offset is put on the side that can hold it.
    if to.bits == 8:
        return ops.Rescale(to, input_zp=-128) if to is UINT8 else ops.Rescale(to, output_zp=-128)
    return ops.Rescale(to, output_zp=32768) if to is UINT16 else ops.Rescale(to, input_zp=32768)


def unit_rescale(b: Builder, op: ops.Rescale, x: Value) -> Value:
    """Applies a Rescale by exactly one, which changes only the type and the zero point."""
    return b.apply(op, x, b.scalar(1 << 30, INT32, 1), b.scalar(30, INT8, 1))


def is_unit_rescale(x: Value) -> bool:
    return bool(x.made_by(ops.Rescale)) and [part.scalar() for part in x.operands[1:]] == [1 << 30, 30]


def is_sign_change(x: Value) -> bool:
    """Tells whether `with_sign_of` made this value."""
    if x.dtype not in QUANTIZED_TYPES or x.made_by(ops.Rescale) != _sign_change(x.dtype):
        return False
    return x.operands[0].dtype.bits == x.dtype.bits and x.operands[0].dtype is not x.dtype and is_unit_rescale(x)


def with_sign_of(b: Builder, quantized: Value, dtype: DType) -> Value:
    """Shifts quantised values between the signed and the unsigned type of their width, keeping their order."""
    if quantized.dtype is dtype:
        return quantized
    if is_sign_change(quantized):
        return quantized.operands[0]
    if quantized.const is not None:
        change = unsigned_excess(dtype) - unsigned_excess(quantized.dtype)
        return b.constant(
            quantized.const.map(dtype, lambda piece: piece.astype(np.int32) + change), name=quantized.name
        )
    return unit_rescale(b, _sign_change(dtype), quantized)


def to_signed(b: Builder, quantized: Value) -> Value:
    return with_sign_of(b, quantized, dtypes.integer(quantized.dtype.bits, signed=True))
