"""Offers the operations that a custom rule can build with, under NumPy's names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.custom.tensors import Operand, Tensor, as_dtype, combined, promoted
from irbridge.ir import Dim, Expr, Op, Value, dtypes
from irbridge.ir.types import wrap_axis

Axes: TypeAlias = "int | Sequence[int] | None"


def _unary(op: Op) -> Callable[[Operations, Operand], Tensor]:
    return lambda self, x: combined(self._builder, op, x)


def _binary(op: Op) -> Callable[[Operations, Operand, Operand], Tensor]:
    return lambda self, x, y: combined(self._builder, op, x, y)


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, int | np.integer | Expr) else list(given)


class Operations:
    """A rule gets this as its first argument.

    Each method means what NumPy's function of that name does, where there is one.
    """

    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    abs, negative, sign = _unary(ops.Abs()), _unary(ops.Neg()), _unary(ops.Sign())
    floor, ceil, round, trunc = _unary(ops.Floor()), _unary(ops.Ceil()), _unary(ops.Round()), _unary(ops.Trunc())
    exp, log, sqrt = _unary(ops.Exp()), _unary(ops.Log()), _unary(ops.Sqrt())
    reciprocal, rsqrt, isnan = _unary(ops.Reciprocal()), _unary(ops.Rsqrt()), _unary(ops.IsNan())
    sin, cos, tan = _unary(ops.Sin()), _unary(ops.Cos()), _unary(ops.Tan())
    arcsin, arccos, arctan = _unary(ops.Asin()), _unary(ops.Acos()), _unary(ops.Atan())
    sinh, cosh, tanh = _unary(ops.Sinh()), _unary(ops.Cosh()), _unary(ops.Tanh())
    erf, sigmoid, softplus = _unary(ops.Erf()), _unary(ops.Sigmoid()), _unary(ops.Softplus())
    relu, gelu, silu = _unary(ops.Clamp(0)), _unary(ops.Gelu()), _unary(ops.Silu())
    add, subtract, multiply, divide = _binary(ops.Add()), _binary(ops.Sub()), _binary(ops.Mul()), _binary(ops.Div())
    maximum, minimum, power = _binary(ops.Maximum()), _binary(ops.Minimum()), _binary(ops.Pow())

    def _value(self, x: Operand, *, floats: bool = False) -> Value:
        return promoted(self._builder, [x], floats=floats)[0]

    def _tensor(self, value: Value) -> Tensor:
        return Tensor(self._builder, value)

    def square(self, x: Operand) -> Tensor:
        return self.multiply(x, x)

    def clip(self, x: Operand, low: Operand | None = None, high: Operand | None = None) -> Tensor:
        value = self._value(x)
        if value.dtype.is_float and isinstance(low, int | float | None) and isinstance(high, int | float | None):
            return self._tensor(self._builder.clamp(value, low, high))
        raised = self._tensor(value) if low is None else self.maximum(x, low)
        return raised if high is None else self.minimum(raised, high)

    def where(self, condition: Operand, x: Operand, y: Operand) -> Tensor:
        b = self._builder
        return self._tensor(b.select(b.cast(self._value(condition), dtypes.BOOL), *promoted(b, [x, y])))

    def matmul(self, x: Operand, y: Operand) -> Tensor:
        return self._tensor(self._builder.matmul(*promoted(self._builder, [x, y])))

    def softmax(self, x: Operand, axis: int = -1) -> Tensor:
        return self._tensor(self._builder.softmax(self._value(x, floats=True), axis))

    def _reduced(self, kind: type[ops.Reduce], x: Value, axis: Axes, keepdims: bool) -> Tensor:
        axes = range(x.rank) if axis is None else _listed(axis)
        return self._tensor(self._builder.reduce(kind, x, axes, keep=keepdims))

    def _countable(self, x: Operand) -> Value:
        """Truths and small integers are summed as int32."""
        value = self._value(x)
        return value if value.dtype.is_float or value.dtype.bits >= 32 else self._builder.cast(value, dtypes.INT32)

    def sum(self, x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduced(ops.ReduceSum, self._countable(x), axis, keepdims)

    def prod(self, x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduced(ops.ReduceProd, self._countable(x), axis, keepdims)

    def mean(self, x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduced(ops.ReduceMean, self._value(x, floats=True), axis, keepdims)

    def max(self, x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduced(ops.ReduceMax, self._value(x), axis, keepdims)

    def min(self, x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduced(ops.ReduceMin, self._value(x), axis, keepdims)

    def cumsum(self, x: Operand, axis: int) -> Tensor:
        value = self._countable(x)
        return self._tensor(self._builder.apply(ops.CumSum(wrap_axis(axis, value.rank)), value))

    def argmax(self, x: Operand, axis: int) -> Tensor:
        value = self._value(x)
        return self._tensor(self._builder.apply(ops.ArgMax(wrap_axis(axis, value.rank), dtypes.INT64), value))

    def reshape(self, x: Operand, shape: Dim | Sequence[Dim]) -> Tensor:
        return self._tensor(self._builder.reshape(self._value(x), _sizes(shape)))

    def transpose(self, x: Operand, axes: Sequence[int] | None = None) -> Tensor:
        value = self._value(x)
        perm = reversed(range(value.rank)) if axes is None else (wrap_axis(axis, value.rank) for axis in axes)
        return self._tensor(self._builder.transpose(value, perm))

    def expand_dims(self, x: Operand, axis: int | Sequence[int]) -> Tensor:
        return self._tensor(self._builder.unsqueeze(self._value(x), *_listed(axis)))

    def squeeze(self, x: Operand, axis: int | Sequence[int]) -> Tensor:
        return self._tensor(self._builder.squeeze(self._value(x), *_listed(axis)))

    def broadcast_to(self, x: Operand, shape: Sequence[Dim]) -> Tensor:
        return self._tensor(self._builder.broadcast(self._value(x), _sizes(shape)))

    def concatenate(self, parts: Sequence[Operand], axis: int = 0) -> Tensor:
        return self._tensor(self._builder.concat(promoted(self._builder, parts), axis))

    def stack(self, parts: Sequence[Operand], axis: int = 0) -> Tensor:
        return self._tensor(self._builder.stack(promoted(self._builder, parts), axis))

    def split(self, x: Operand, sections: int, axis: int = 0) -> list[Tensor]:
        """Splits a tensor into that many equal parts."""
        value = self._value(x)
        if isinstance(size := value.shape[axis], int) and size % sections:
            raise ValueError(f"{size} elements do not make {sections} equal parts")
        return [self._tensor(part) for part in self._builder.split(value, axis, sections)]

    def pad(
        self, x: Operand, widths: Sequence[tuple[int, int]], mode: str = "constant", constant_values: float = 0
    ) -> Tensor:
        """`widths` has (before, after) for each axis. The modes are "constant", "edge", "reflect" and "wrap"."""
        value = self._value(x)
        if len(widths) != value.rank or mode not in ("constant", "edge", "reflect", "wrap"):
            raise ValueError("pad takes two widths for each axis, and the mode constant, edge, reflect or wrap")
        return self._tensor(self._builder.pad(value, dict(enumerate(widths)), mode, constant_values))

    def take(self, x: Operand, indices: Operand, axis: int) -> Tensor:
        return self._tensor(self._builder.gather(self._value(x), self._value(indices), axis, wraps=True))

    def astype(self, x: Operand, dtype: Any) -> Tensor:
        return self._tensor(self._builder.cast(self._value(x), as_dtype(dtype)))

    def asarray(self, data: Any, dtype: Any = None) -> Tensor:
        """Makes a constant. Without `dtype`, floats are float32 and integers int32."""
        return self._tensor(self._value(data) if dtype is None else self._builder.constant(data, as_dtype(dtype)))

    def arange(self, size: Dim, dtype: Any = np.int32) -> Tensor:
        return self._tensor(self._builder.cast(self._builder.iota(size), as_dtype(dtype)))

    def full(self, shape: Sequence[Dim], number: float, dtype: Any = np.float32) -> Tensor:
        return self._tensor(self._builder.full(_sizes(shape), number, as_dtype(dtype)))


def _sizes(shape: Any) -> list[Dim]:
    return [size if isinstance(size, Expr) else int(size) for size in _listed(shape)]
