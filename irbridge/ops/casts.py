"""Defines the ops that change the element type."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np

from irbridge.ir import dtypes
from irbridge.ir.dtypes import Array, DType
from irbridge.ir.types import TensorType, require
from irbridge.ops.elementwise import Elementwise

if TYPE_CHECKING:
    from irbridge.build.builder import Builder
    from irbridge.ir.graph import Value


def saturate_to(x: Array, dtype: DType) -> Array:
    """Converts whole floats to integers, clamped to the type's range. NaN becomes 0."""
    low, high = dtype.range
    wide = np.nan_to_num(x.astype(np.float64 if dtype.bits > 16 else x.dtype))
    if dtype.bits < 64:
        return np.clip(wide, low, high).astype(dtype.numpy)
    # float64 cannot hold the greatest 64-bit integer, and rounds it up.
    return np.where(wide >= float(high), dtype.numpy.type(high), np.maximum(wide, float(low)).astype(dtype.numpy))


class Cast(Elementwise):
    """Converts to another type. Integers wrap, floats round to the nearest even, and anything but zero is true.

    From float to integer, `rounding` is "trunc" (toward zero; undefined out of range) or "nearest" (halves to even,
    saturating). With `saturate`, a float beyond the range of a float type becomes its largest value.
    `keeps_storage` marks the widening of a constant that is to stay narrow in the file, so it is never folded.
    """

    depends_on_type = True
    to: DType
    rounding: Literal["trunc", "nearest"] = "trunc"
    saturate: bool = False
    keeps_storage: bool = False

    @property
    def foldable(self) -> bool:
        return not self.keeps_storage

    def infer(self, x: TensorType) -> TensorType:
        return x.with_dtype(self.to)

    def evaluate(self, x: Array) -> Array:
        if self.to is dtypes.BOOL:
            return x != 0
        if self.to.is_float:
            x = x.astype(np.float32) if x.dtype.kind != "f" and self.to.numpy.kind != "f" else x
            return (np.clip(x, *self.to.range) if self.saturate else x).astype(self.to.numpy)
        if x.dtype.kind == "f":
            return saturate_to(np.rint(x) if self.rounding == "nearest" else np.trunc(x), self.to)
        return dtypes.wrap_to(x, self.to)

    def simplify(self, b: Builder, x: Value) -> Value | None:
        if x.dtype is self.to and not self.saturate:
            return x
        earlier = x.made_by(Cast)
        # Only a round trip is dropped: a target may have needed the middle type to get from one end to the other.
        if earlier and not (earlier.saturate or self.saturate) and x.operands[0].dtype is self.to:
            return x.operands[0] if dtypes.holds(x.dtype, self.to) else None
        return None


class Bitcast(Elementwise):
    """Reinterprets the bits as another type of the same width."""

    depends_on_type = True
    sees_storage = True
    to: DType

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype.bits == self.to.bits, f"{x.dtype} and {self.to} differ in width")
        return x.with_dtype(self.to)

    def evaluate(self, x: Array) -> Array:
        same_bits = x.view(self.to.numpy)
        return dtypes.wrap_to(same_bits, self.to) if self.to.is_integer else same_bits

    def simplify(self, b: Builder, x: Value) -> Value | None:
        if x.dtype is self.to:
            return x
        return b.apply(self, x.operands[0]) if x.made_by(Bitcast) else None
