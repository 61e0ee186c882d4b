"""Defines the ops that turn sizes into data, and data into sizes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irbridge.ir import dims
from irbridge.ir.dims import Dim, Shape
from irbridge.ir.dtypes import INT32, Array, DType
from irbridge.ir.op import Op, SignUse
from irbridge.ir.types import TensorType, require


class Dims(Op):
    """An integer tensor whose elements, in row-major order, are symbolic sizes."""

    on_unsigned = SignUse.WRAPPING
    values: Shape
    shape: tuple[int, ...]
    dtype: DType = INT32

    def infer(self) -> TensorType:
        require(
            self.dtype.is_integer and dims.product(self.shape) == len(self.values), "the sizes do not fill the shape"
        )
        return TensorType(self.dtype, self.shape)

    def evaluate(self) -> Array:
        return np.array(dims.fixed_shape(self.values), np.int64).reshape(self.shape)


class Iota(Op):
    """Counts from 0 to size - 1."""

    on_unsigned = SignUse.WRAPPING
    size: Dim
    dtype: DType = INT32

    def infer(self) -> TensorType:
        require(not dims.is_less(self.size, 0), "the size is negative")
        return TensorType(self.dtype, (self.size,))

    def evaluate(self) -> Array:
        return np.arange(dims.fixed(self.size))


class DataDependent(Op):
    """An op that gives the symbol `size` its value. Where the operands are constants, that value is known at once."""

    depends_on_type = True
    size: Dim

    @property
    def defines(self) -> Sequence[str]:
        return dims.symbols_in([self.size])


class BindDim(DataDependent):
    """Passes an integer scalar through, and names its value so that attributes and types can use it.

    `declared` is the value that the source's own types state for it.
    """

    declared: int | None = None

    on_unsigned = SignUse.NONE

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype.is_integer and x.rank == 0, "a size must be an integer scalar")
        return x

    def evaluate(self, x: Array) -> Array:
        return x

    def bound_sizes(self, x: Array) -> dict[str, int]:
        return dict.fromkeys(self.defines, int(x))


class NonZero(DataDependent):
    """Lists the coordinates of the non-zero elements in row-major order, as [size, rank]."""

    is_discontinuous = True
    on_unsigned = SignUse.NONE
    dtype: DType = INT32

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank > 0, "a scalar has no coordinates")
        return TensorType(self.dtype, (self.size, x.rank))

    def evaluate(self, x: Array) -> Array:
        return np.argwhere(x)


class NonMaxSuppression(DataDependent):
    """Takes boxes [N, B, 4] and scores [N, C, B], and lists `size` rows of (batch, class, box), best first in a class.

    A box is two opposite corners, (y1, x1, y2, x2). It is kept if its score exceeds `score_threshold`,
    unless it overlaps a kept box by more than `iou_threshold`, or than the scalar operand `iou` if there is one.
    """

    is_discontinuous = True
    max_per_class: int
    iou_threshold: float
    score_threshold: float | None = None
    dtype: DType = INT32

    def infer(self, boxes: TensorType, scores: TensorType, iou: TensorType | None = None) -> TensorType:
        require(iou in (None, (boxes.dtype, ())), "the overlap threshold must be a scalar of the boxes' type")
        require(boxes.rank == scores.rank == 3 and boxes.shape[2] == 4, "boxes are [N, B, 4] and scores [N, C, B]")
        return TensorType(self.dtype, (self.size, 3))

    def evaluate(self, boxes: Array, scores: Array, iou: Array | None = None) -> Array:
        op, pairs = self if iou is None else self.replace(iou_threshold=float(iou)), np.ndindex(scores.shape[:2])
        return np.array([(n, c, box) for n, c in pairs for box in op._keep(boxes[n], scores[n, c])]).reshape(-1, 3)

    def _keep(self, boxes: Array, scores: Array) -> list[int]:
        low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
        areas = (high - low).prod(1)
        left = np.argsort(-scores, kind="stable")
        left = left if self.score_threshold is None else left[scores[left] > self.score_threshold]
        kept: list[int] = []
        while left.size and len(kept) < self.max_per_class:
            best, left = left[0], left[1:]
            kept.append(best)
            shared = np.maximum(np.minimum(high[left], high[best]) - np.maximum(low[left], low[best]), 0).prod(1)
            left = left[~(shared / (areas[left] + areas[best] - shared) > self.iou_threshold)]
        return kept
