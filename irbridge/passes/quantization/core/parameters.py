"""The real numbers that a quantised tensor can stand for. Its integers are called codes, and its scale a step."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Array, DType, Node, Value, dtypes
from irbridge.ir.dtypes import INT8, INT16, INT32, UINT8, UINT16
from irbridge.ops.casts import saturate_to

QUANTIZED_TYPES = (INT8, UINT8, INT16, UINT16)


class QuantParams(NamedTuple):
    """Code c stands for scale * (c - zero_point). The scale is positive."""

    dtype: DType
    scale: float
    zero_point: int

    @property
    def signed(self) -> QuantParams:
        """The same real numbers, with the codes that `to_signed` gives."""
        dtype = dtypes.integer(self.dtype.bits, signed=True)
        return QuantParams(dtype, self.scale, self.zero_point - unsigned_excess(self.dtype))

    def quantized(self, real: Array) -> Array:
        real = real.astype(np.float32) if real.itemsize < 4 else real
        return saturate_to(np.rint(real / self.scale) + self.zero_point, self.dtype)

    def quantized_number(self, real: float) -> int:
        return int(self.quantized(np.array(real, np.float64)))

    def exact_number(self, real: float) -> int | None:
        quantized_number = self.quantized_number(real)
        return (
            quantized_number
            if math.isclose(self.scale * (quantized_number - self.zero_point), real, rel_tol=1e-6)
            else None
        )

    def dequantize(self, b: Builder, quantized: Value, dtype: DType) -> Value:
        scale, zero_point = (
            b.scalar(self.scale, dtype, quantized.rank),
            b.scalar(self.zero_point, self.dtype, quantized.rank),
        )
        return b.apply(ops.Dequantize((0,) * quantized.rank), quantized, scale, zero_point)


def qparams_of(node: Node | None) -> QuantParams | None:
    """Of a Quantize or Dequantize that has one constant scale and zero point, and 8 or 16 bits."""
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
    """By how much the codes of this type exceed those of the signed type that stand for the same numbers."""
    return 1 << dtype.bits - 1 if dtype.kind == "u" else 0


def _sign_change(to: DType) -> ops.Rescale:
    # Integer hardware has zero points for int8 and uint16, so each offset is put on the side that can hold it.
    if to.bits == 8:
        return ops.Rescale(to, input_zp=-128) if to is UINT8 else ops.Rescale(to, output_zp=-128)
    return ops.Rescale(to, output_zp=32768) if to is UINT16 else ops.Rescale(to, input_zp=32768)


def is_sign_change(x: Value) -> bool:
    """Whether `with_sign_of` made this value."""
    if x.dtype not in QUANTIZED_TYPES or x.made_by(ops.Rescale) != _sign_change(x.dtype):
        return False
    source, multiplier, shift = x.operands
    is_counterpart = source.dtype.bits == x.dtype.bits and source.dtype is not x.dtype
    return is_counterpart and (multiplier.scalar(), shift.scalar()) == (1 << 30, 30)


def with_sign_of(b: Builder, quantized: Value, dtype: DType) -> Value:
    """Shift codes between the signed and the unsigned type of their width, keeping their order."""
    if quantized.dtype is dtype:
        return quantized
    if is_sign_change(quantized):
        return quantized.operands[0]
    if quantized.const is not None:
        change = unsigned_excess(dtype) - unsigned_excess(quantized.dtype)
        return b.constant(
            quantized.const.map(dtype, lambda piece: piece.astype(np.int32) + change), name=quantized.name
        )
    return b.apply(_sign_change(dtype), quantized, b.scalar(1 << 30, INT32, 1), b.scalar(30, INT8, 1))


def to_signed(b: Builder, quantized: Value) -> Value:
    return with_sign_of(b, quantized, dtypes.integer(quantized.dtype.bits, signed=True))
