"""Defines the bit-exact integer arithmetic that quantised models use in place of real arithmetic."""

from __future__ import annotations

from typing import Literal

import numpy as np

from irbridge.ir.dtypes import INT8, INT16, INT32, Array, DType
from irbridge.ir.op import Op
from irbridge.ir.types import TensorType, check_axes, dims_fit, require
from irbridge.ops.elementwise import INTEGERS, Binary, Elementwise


class Rescale(Op):
    """Maps (x, multiplier, shift) to clip(((x - input_zp) * multiplier + 2**(shift-1) >> shift) + output_zp).

    The multiplier is int32 or int16 and the shift int8. Both are vectors: of one element, or along `axis`.
    With "double" rounding and a shift above 31, 2**30 is also added, with the sign of x - input_zp.
    "inexact" allows either, and is evaluated as "single".
    """

    depends_on_type = True
    to: DType
    input_zp: int = 0
    output_zp: int = 0
    rounding: Literal["single", "double", "inexact"] = "single"
    axis: int | None = None

    def infer(self, x: TensorType, multiplier: TensorType, shift: TensorType) -> TensorType:
        require(x.dtype.is_integer and self.to.is_integer, "only integers are rescaled")
        require(multiplier.dtype in (INT16, INT32) and shift.dtype is INT8, "wrong type of multiplier or shift")
        check_axes([] if self.axis is None else [self.axis], x.rank)
        count = 1 if self.axis is None else x.shape[self.axis]
        matches = multiplier.rank == 1 and multiplier.shape == shift.shape and dims_fit(shift.shape[0], count)
        require(matches, f"the multiplier and the shift must have shape [{count}]")
        return x.with_dtype(self.to)

    def evaluate(self, x: Array, multiplier: Array, shift: Array) -> Array:
        shape = [-1 if axis == self.axis else 1 for axis in range(x.ndim)]
        multiplier, shift = (vector.astype(np.int64).reshape(shape) for vector in (multiplier, shift))
        value = x.astype(np.int64) - self.input_zp
        half = np.int64(1) << (shift - 1)
        if self.rounding == "double":
            half = half + np.where(shift > 31, np.where(value >= 0, 1 << 30, -(1 << 30)), 0)
        return np.clip(((value * multiplier + half) >> shift) + self.output_zp, *self.to.range)

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        return self if self.axis is None else self.replace(axis=perm.index(self.axis))


class Table(Op):
    """Looks x up in a table: of 256 entries for int8, or of 513 for int16, interpolated to int32 with 7 more bits."""

    def infer(self, x: TensorType, table: TensorType) -> TensorType:
        require(x.dtype in (INT8, INT16), "a table is indexed by int8 or int16")
        entries = 256 if x.dtype is INT8 else 513
        require(table == (x.dtype, (entries,)), f"the table must be {x.dtype}[{entries}]")
        return x if x.dtype is INT8 else x.with_dtype(INT32)

    def evaluate(self, x: Array, table: Array) -> Array:
        wide, entries = x.astype(np.int32), table.astype(np.int32)
        if x.itemsize == 1:
            return table[wide + 128]
        index = (wide + 32768) >> 7
        return (entries[index] << 7) + (entries[index + 1] - entries[index]) * (wide & 127)

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        return self


class FixedMul(Binary):
    """The int32 product of integers of up to 32 bits: x * y + 2**(shift-1) >> shift, or its low bits if shift is 0."""

    kinds = INTEGERS
    shift: int = 0

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        require(0 <= self.shift <= 63 and x.dtype.bits <= 32, "the shift lies in 0..63 and operands within 32 bits")
        return super().infer(x, y).with_dtype(INT32)

    def evaluate(self, x: Array, y: Array) -> Array:
        product = x.astype(np.int64) * y
        return ((product >> (self.shift - 1)) + 1) >> 1 if self.shift else product


class QuantizedNegate(Elementwise):
    """Negates quantised values, as clip(output_zp - (x - input_zp))."""

    depends_on_type = True
    kinds = INTEGERS
    input_zp: int = 0
    output_zp: int = 0

    def evaluate(self, x: Array) -> Array:
        info = np.iinfo(x.dtype)
        return np.clip(self.output_zp + self.input_zp - x.astype(np.int64), info.min, info.max)
