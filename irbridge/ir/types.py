"""Defines tensor types, and the rules on shapes that ops share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from irbridge.errors import InvalidModelError
from irbridge.ir import dims
from irbridge.ir.dims import Dim, Expr, Shape
from irbridge.ir.dtypes import UNKNOWN, DType


class TypeRuleError(InvalidModelError):
    """An op's operands or attributes break its type rule. The frontend adds the file and the node."""


def require(holds: object, rule: str) -> None:
    if not holds:
        raise TypeRuleError(rule)


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def is_static(self) -> bool:
        return Expr not in map(type, self.shape)

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(dtype, self.shape)

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def fits(self, other: TensorType) -> bool:
        """Says whether the two may be the same type at run time."""
        return self == other or (self.dtype is other.dtype and shapes_fit(self.shape, other.shape))

    def __repr__(self) -> str:
        return "unknown" if self.dtype is UNKNOWN else f"{self.dtype}{list(self.shape)}"


UNKNOWN_TYPE = TensorType(UNKNOWN, ())


def dims_fit(a: Dim, b: Dim) -> bool:
    """Says whether two sizes may be equal at run time, as two different symbols may."""
    return a == b or isinstance(a, Expr) or isinstance(b, Expr)


def shapes_fit(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    return len(a) == len(b) and all(map(dims_fit, a, b))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Returns the shape that these shapes broadcast to, by NumPy's rule."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shape == result:
            continue
        rank = max(len(shape), len(result))
        pairs = list(zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape))
        if not all(a == 1 or b == 1 or dims_fit(a, b) for a, b in pairs):
            raise TypeRuleError(f"shapes {list(result)} and {list(shape)} do not broadcast")
        result = tuple(_broadcast_dim(a, b) for a, b in pairs)
    return result


def _broadcast_dim(a: Dim, b: Dim) -> Dim:
    if a == b or b == 1:
        return a
    if a == 1 or not isinstance(b, Expr):
        return b
    return dims.maximum(a, b) if isinstance(a, Expr) else a


def wrap_axis(axis: int, rank: int) -> int:
    """Turns an axis that may count from the end into a non-negative one."""
    if not -rank <= axis < rank:
        raise TypeRuleError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def check_axes(axes: Sequence[int], rank: int) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < rank for axis in axes):
        raise TypeRuleError(f"axes {list(axes)} are not distinct axes of rank {rank}")


def replaced(shape: Sequence[Dim], axis: int, *sizes: Dim) -> Shape:
    """Returns the shape with one axis replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def inverse_permutation(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def moves_only_unit_axes(shape: Sequence[Dim], perm: Sequence[int]) -> bool:
    """Says whether this transpose leaves the elements in their order, so that it is only a reshape."""
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)
