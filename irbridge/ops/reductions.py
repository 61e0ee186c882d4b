"""Defines the ops that work along axes: reductions, running sums and ranking."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from irbridge.ir import dims
from irbridge.ir.dims import Dim
from irbridge.ir.dtypes import INT32, Array, DType
from irbridge.ir.op import Op, SignUse
from irbridge.ir.types import TensorType, check_axes, replaced, require
from irbridge.ops.elementwise import BOOLS, FLOATS, NUMBERS

if TYPE_CHECKING:
    from irbridge.build.builder import Builder
    from irbridge.ir.graph import Value


class Reduce(Op):
    """A reduction. The reduced axes stay in the result, with size 1."""

    kinds: ClassVar[str] = NUMBERS
    function: ClassVar[Callable[..., Any]]
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        check_axes(self.axes, x.rank)
        require(x.dtype.kind in self.kinds, f"{self.name} does not take {x.dtype}")
        return x.with_shape(1 if axis in self.axes else size for axis, size in enumerate(x.shape))

    def evaluate(self, x: Array) -> Array:
        return type(self).function(x, axis=self.axes, keepdims=True)

    def simplify(self, b: Builder, x: Value) -> Value | None:
        if any(x.shape[axis] == 0 for axis in self.axes):  # Each result is the neutral element.
            neutral = self.replace(axes=(0,)).evaluate(np.empty(0, np.float64 if x.dtype.is_float else x.dtype.numpy))
            return b.full(self.infer(x.type).shape, neutral.item(), x.dtype)
        return x if all(x.shape[axis] == 1 for axis in self.axes) else None

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        return self.replace(axes=tuple(sorted(map(perm.index, self.axes))))


class ReduceSum(Reduce):
    is_modular = True
    on_unsigned = SignUse.WRAPPING
    function = np.sum


class ReduceProd(Reduce):
    is_modular = True
    on_unsigned = SignUse.WRAPPING
    function = np.prod


class ReduceMean(Reduce):
    kinds = FLOATS

    def evaluate(self, x: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return x.sum(self.axes, keepdims=True) / dims.fixed(dims.product(x.shape[axis] for axis in self.axes))


class ReduceAny(Reduce):
    kinds, function = BOOLS, np.any


class ReduceAll(Reduce):
    kinds, function = BOOLS, np.all


class ReduceMax(Reduce):
    compares_only = True
    ignore_nan: bool = False

    def evaluate(self, x: Array) -> Array:
        if self.ignore_nan and x.size:
            return np.fmax.reduce(x, self.axes, keepdims=True)
        return x.max(self.axes, keepdims=True, initial=-np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)


class ReduceMin(Reduce):
    compares_only = True
    ignore_nan: bool = False

    def evaluate(self, x: Array) -> Array:
        if self.ignore_nan and x.size:
            return np.fmin.reduce(x, self.axes, keepdims=True)
        return x.min(self.axes, keepdims=True, initial=np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).max)


class ArgExtreme(Op):
    """Finds the first index of the extreme, and drops the axis. A NaN is the extreme, unless `ignore_nan` is set."""

    is_discontinuous = True
    on_unsigned = SignUse.ORDER
    axis: int
    dtype: DType = INT32
    ignore_nan: bool = False

    def infer(self, x: TensorType) -> TensorType:
        check_axes([self.axis], x.rank)
        require(x.dtype.kind in NUMBERS and x.shape[self.axis] != 0, f"{self.name} needs numbers along the axis")
        return TensorType(self.dtype, replaced(x.shape, self.axis))


class ArgMax(ArgExtreme):
    def evaluate(self, x: Array) -> Array:
        return np.argmax(x == np.fmax.reduce(x, self.axis, keepdims=True) if self.ignore_nan else x, self.axis)


class ArgMin(ArgExtreme):
    def evaluate(self, x: Array) -> Array:
        if self.ignore_nan:
            return np.argmax(x == np.fmin.reduce(x, self.axis, keepdims=True), self.axis)
        return np.argmin(x, self.axis)


class AlongAxis(Op):
    """An op that works along one axis and keeps the type."""

    kinds: ClassVar[str] = NUMBERS
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        check_axes([self.axis], x.rank)
        require(x.dtype.kind in self.kinds, f"{self.name} does not take {x.dtype}")
        return x

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        return self.replace(axis=perm.index(self.axis))


class CumSum(AlongAxis):
    """Adds to each element all those before it. Readers express exclusive and reversed sums with other ops."""

    is_modular = True
    on_unsigned = SignUse.WRAPPING

    def evaluate(self, x: Array) -> Array:
        return np.cumsum(x, self.axis)


class TopK(Op):
    """Returns the k largest or smallest values, in order, and their indices. In a tie, the lower index comes first."""

    is_discontinuous = True
    compares_only = True
    axis: int
    k: Dim
    largest: bool = True
    dtype: DType = INT32

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        check_axes([self.axis], x.rank)
        require(not dims.is_less(x.shape[self.axis], self.k) and not dims.is_less(self.k, 0), "k is out of range")
        values = x.with_shape(replaced(x.shape, self.axis, self.k))
        return values, values.with_dtype(self.dtype)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        keys = x if not self.largest else -x if x.dtype.kind == "f" else ~x
        indices = np.argsort(keys, self.axis, kind="stable").take(np.arange(dims.fixed(self.k)), self.axis)
        return np.take_along_axis(x, indices, self.axis), indices
