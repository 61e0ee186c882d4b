"""Defines the values that a custom rule computes with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Array, DType, Expr, Op, Shape, Value, dtypes

Operand: TypeAlias = "Tensor | float | Expr | Array | Sequence[Any]"
"""A tensor, a number, a size from a `shape`, or an array."""


def _binary(op: Op, *, swapped: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        return combined(self._builder, op, *((other, self) if swapped else (self, other)))

    return method


class Tensor:
    """A tensor of the graph that is being built. Its operators broadcast and promote types as NumPy's do."""

    __array_ufunc__ = None  # So `array * tensor` is left to this class.

    def __init__(self, builder: Builder, value: Value) -> None:
        self._builder, self._value = builder, value

    @property
    def shape(self) -> Shape:
        """A size that is not fixed is an expression, which takes integer arithmetic."""
        return self._value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype.numpy

    @property
    def ndim(self) -> int:
        return self._value.rank

    def constant(self) -> Array:
        """Returns the elements. If they are computed at run time, the node is refused with the way to freeze them."""
        return np.array(self._value.array("an input of the custom operator"))

    __add__, __radd__ = _binary(ops.Add()), _binary(ops.Add(), swapped=True)
    __sub__, __rsub__ = _binary(ops.Sub()), _binary(ops.Sub(), swapped=True)
    __mul__, __rmul__ = _binary(ops.Mul()), _binary(ops.Mul(), swapped=True)
    __truediv__, __rtruediv__ = _binary(ops.Div()), _binary(ops.Div(), swapped=True)
    __floordiv__, __rfloordiv__ = _binary(ops.FloorDiv()), _binary(ops.FloorDiv(), swapped=True)
    __mod__, __rmod__ = _binary(ops.Mod()), _binary(ops.Mod(), swapped=True)
    __pow__, __rpow__ = _binary(ops.Pow()), _binary(ops.Pow(), swapped=True)
    __gt__, __lt__ = _binary(ops.Greater()), _binary(ops.Greater(), swapped=True)
    __ge__, __le__ = _binary(ops.GreaterEqual()), _binary(ops.GreaterEqual(), swapped=True)
    __and__ = __rand__ = _binary(ops.And())
    __or__ = __ror__ = _binary(ops.Or())
    __xor__ = __rxor__ = _binary(ops.Xor())

    def __eq__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return combined(self._builder, ops.Equal(), self, other)

    def __ne__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return ~(self == other)

    def __neg__(self) -> Tensor:
        return combined(self._builder, ops.Neg(), self)

    def __abs__(self) -> Tensor:
        return combined(self._builder, ops.Abs(), self)

    def __invert__(self) -> Tensor:
        return combined(self._builder, ops.BitNot() if self._value.dtype.is_integer else ops.Not(), self)

    def __matmul__(self, other: Operand) -> Tensor:
        return Tensor(self._builder, self._builder.matmul(*promoted(self._builder, [self, other])))

    def __rmatmul__(self, other: Operand) -> Tensor:
        return Tensor(self._builder, self._builder.matmul(*promoted(self._builder, [other, self])))

    def __getitem__(self, key: Any) -> Tensor:
        """Indexes the tensor with integers, slices, None and an ellipsis."""
        b, items = self._builder, list(key) if isinstance(key, tuple) else [key]
        if not all(item is None or item is ... or isinstance(item, slice | int | np.integer) for item in items):
            raise TypeError("an index is an integer, a slice, None or ...; use ops.take for others")
        rest = self.ndim - sum(item is not None and item is not ... for item in items)
        if rest < 0 or items.count(...) > 1:
            raise IndexError(f"these indices do not suit rank {self.ndim}")
        at = items.index(...) if ... in items else len(items)
        items[at : at + 1] = [slice(None)] * rest
        given = [item for item in items if item is not None]
        cut = b.python_slice(self._value, dict(enumerate(map(_bounds, given))))
        if any(not isinstance(item, slice) and size == 0 for item, size in zip(given, cut.shape)):
            raise IndexError(f"an index lies outside the shape {list(self.shape)}")
        sizes = iter([size for item, size in zip(given, cut.shape) if isinstance(item, slice)])
        shape = [1 if item is None else next(sizes) for item in items if item is None or isinstance(item, slice)]
        return Tensor(b, b.reshape(cut, shape))

    def __bool__(self) -> bool:
        raise TypeError("a tensor's elements are not known while the graph is built; choose with ops.where")

    def __repr__(self) -> str:
        return f"Tensor({self._value.type})"


def _bounds(item: Any) -> tuple[Any, Any, int]:
    if isinstance(item, slice):
        return item.start, item.stop, 1 if item.step is None else item.step
    return int(item), int(item) + 1 or None, 1


def as_dtype(given: Any) -> DType:
    return dtypes.of_array(np.empty(0, given))


def promoted(b: Builder, operands: Sequence[Operand], *, floats: bool = False) -> list[Value]:
    """Gives the operands one type. Numbers and arrays take the tensors', unless they are floats beside integers.

    Where NumPy would make float64 of integers, this makes float32.
    """
    typed = [x._value.dtype for x in operands if isinstance(x, Tensor)]
    plain = [np.asarray(0 if isinstance(x, Expr) else x) for x in operands if not isinstance(x, Tensor)]
    if any(array.dtype.kind not in "biuf" for array in plain):
        raise TypeError("an operand is neither a tensor nor numbers")
    wanted = [dtype for dtype in typed if dtype.is_float] or typed
    dtype = (
        as_dtype(np.result_type(*(each.numpy for each in wanted)))
        if len(set(wanted)) > 1
        else [*wanted, dtypes.BOOL][0]
    )
    if not dtype.is_float and (floats or any(array.dtype.kind == "f" for array in plain)):
        dtype = dtypes.FLOAT32
    elif dtype is dtypes.BOOL and any(array.dtype.kind != "b" for array in plain):
        dtype = dtypes.INT32
    return [b.cast(x._value, dtype) if isinstance(x, Tensor) else _constant(b, x, dtype) for x in operands]


def _constant(b: Builder, given: Any, dtype: DType) -> Value:
    if isinstance(given, Expr):
        return b.scalar(given, dtype)
    if (array := dtypes.held_exactly(np.asarray(given), dtype)) is None:
        raise OverflowError(f"{dtype} does not hold {given}")
    return b.constant(array, dtype)


_BITWISE: dict[Op, Op] = {ops.And(): ops.BitAnd(), ops.Or(): ops.BitOr(), ops.Xor(): ops.BitXor()}


def combined(b: Builder, op: Op, *operands: Operand) -> Tensor:
    """Applies an elementwise op. One that takes only floats, or divides, makes floats of integers."""
    values = promoted(b, operands, floats=isinstance(op, ops.Div) or getattr(op, "kinds", "") == "f")
    return Tensor(b, b.apply(_BITWISE.get(op, op) if values[0].dtype.is_integer else op, *values))
