"""Defines quantised, palettised and sparse data. Over constants these are compressed weights, which never fold."""

from __future__ import annotations

from typing import Any

import numpy as np

from irbridge.ir import dims, dtypes
from irbridge.ir.dtypes import FLOAT32, UINT8, Array, DType
from irbridge.ir.op import Op
from irbridge.ir.types import TensorType, TypeRuleError, check_axes, dims_fit, replaced, require
from irbridge.ops.casts import saturate_to


class BlockScaled(Op):
    """Takes x, a scale and an optional zero point. Both have x's rank, and each of their elements serves a block of x.

    `blocks` has the block's length along each axis: 0 for the whole axis, 1 for a parameter at each index.
    The last block may be short.
    """

    depends_on_type = True
    blocks: tuple[int, ...]

    def check_parameters(self, x: TensorType, scale: TensorType, zero_point: TensorType | None) -> None:
        require(scale.dtype.is_float, "a scale must be a float")
        require(x.rank == scale.rank == len(self.blocks), "the scale and the blocks must have the data's rank")
        for size, count, block in zip(x.shape, scale.shape, self.blocks):
            if block < 0 or not dims_fit(count, dims.ceildiv(size, block) if block else 1):
                raise TypeRuleError(f"the scale {scale} does not suit {x} in blocks of {list(self.blocks)}")
        require(zero_point is None or zero_point.shape == scale.shape, "the zero point must have the scale's shape")

    def spread(self, parameter: Array, shape: tuple[int, ...]) -> Array:
        """Repeats a scale or zero point so that it broadcasts against the data."""
        for axis, block in enumerate(self.blocks):
            if block > 1 and parameter.shape[axis] > 1:
                parameter = parameter.take(np.arange(shape[axis]) // block, axis)
        return parameter

    @property
    def is_per_tensor(self) -> bool:
        return not any(self.blocks)

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        return self.replace(blocks=tuple(self.blocks[axis] for axis in perm))


class Dequantize(BlockScaled):
    """Computes scale * (x - zero_point) in the scale's type. The zero point has the type of x or of the scale."""

    decompresses = True

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType | None = None) -> TensorType:
        self.check_parameters(x, scale, zero_point)
        require(zero_point is None or zero_point.dtype in (x.dtype, scale.dtype), "wrong type of zero point")
        return x.with_dtype(scale.dtype)

    def evaluate(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        y = x.astype(np.float64 if x.dtype.kind in "iu" and x.itemsize > 2 else scale.dtype)
        if zero_point is not None:
            y -= self.spread(zero_point, x.shape)
        y *= self.spread(scale, x.shape)
        return y


class Quantize(BlockScaled):
    """Computes x / scale + zero_point as `to`, saturating. For an integer, the quotient is rounded half to even."""

    ignores_zero_sign = True
    to: DType

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType | None = None) -> TensorType:
        self.check_parameters(x, scale, zero_point)
        require(x.dtype is scale.dtype, "the input must have the scale's type")
        require(zero_point is None or zero_point.dtype is self.to, "the zero point must have the result's type")
        return x.with_dtype(self.to)

    def evaluate(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        quotient = x / self.spread(scale, x.shape)
        offset: Any = 0 if zero_point is None else self.spread(zero_point, x.shape)
        if self.to.is_float:
            return np.clip(quotient + offset, *self.to.range)
        return saturate_to(np.rint(quotient) + offset, self.to)


class DynamicQuantize(Op):
    """Quantises float32 to (uint8 data, scale, zero point), spanning its range and 0. All zeros get a scale of 1."""

    keeps_axes = True
    ignores_zero_sign = True

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        require(x.dtype is FLOAT32, "dynamic quantisation takes float32")
        return x.with_dtype(UINT8), TensorType(FLOAT32, ()), TensorType(UINT8, ())

    def evaluate(self, x: Array) -> tuple[Any, ...]:
        low, high = x.min(initial=0), x.max(initial=0)
        scale = (high - low) / np.float32(255) if high > low else np.float32(1)
        zero_point = np.clip(np.rint(-low / scale), 0, 255)
        return np.clip(np.rint(x / scale) + zero_point, 0, 255), scale, zero_point


class Palette(Op):
    """Takes indices and a table [*groups, entries, V], and looks each index up in the table of its group.

    Along each axis the groups are equal runs of consecutive indices. If V > 1, an entry fills V neighbours
    along `vector_axis`.
    """

    depends_on_type = True
    decompresses = True
    moves_data = True
    vector_axis: int = 0

    def infer(self, indices: TensorType, table: TensorType) -> TensorType:
        require(indices.dtype.kind == "u" and table.rank == indices.rank + 2, "the table does not suit the indices")
        check_axes([self.vector_axis], indices.rank)
        divides = all(groups != 0 and size % groups == 0 for size, groups in zip(indices.shape, table.shape))
        require(divides, "the table's groups do not divide the indices")
        length = indices.shape[self.vector_axis] * table.shape[-1]
        return table.with_shape(replaced(indices.shape, self.vector_axis, length))

    def evaluate(self, indices: Array, table: Array) -> Array:
        places = np.indices(indices.shape, sparse=True)
        groups = (place * count // size for place, count, size in zip(places, table.shape, indices.shape))
        vectors = np.moveaxis(table[*groups, indices], -1, self.vector_axis + 1)
        return vectors.reshape(*indices.shape[: self.vector_axis], -1, *indices.shape[self.vector_axis + 1 :])


class Densify(Op):
    """Takes a mask and values, and puts the values where the mask is set, in row-major order. The rest is zero."""

    depends_on_type = True
    decompresses = True
    moves_data = True

    def infer(self, mask: TensorType, values: TensorType) -> TensorType:
        require(mask.dtype is dtypes.UINT1 and values.rank == 1, "the mask must be uint1 and the values a vector")
        return values.with_shape(mask.shape)

    def evaluate(self, mask: Array, values: Array) -> Array:
        require(np.count_nonzero(mask) == values.size, "the mask does not have one set bit for each value")
        dense = np.zeros(mask.shape, values.dtype)
        dense[mask != 0] = values
        return dense
