"""Reads the operands that configure an operator: axes, sizes and single numbers."""

from __future__ import annotations

from collections.abc import Iterable

from irbridge import limits
from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError
from irbridge.ir import Shape, Value, dims, dtypes
from irbridge.ir.types import require, wrap_axis
from irbridge.lowering.decompositions.precision import widen


def is_given(operand: Value | None) -> bool:
    """Before optional operands could be skipped, exporters passed an empty tensor."""
    return operand is not None and 0 not in operand.shape


def check_per_axis(operand: Value, role: str) -> None:
    if operand.rank > 1 or dims.is_less(2 * limits.MAX_RANK, operand.size):
        raise InvalidModelError(f"{role} must be a short vector, not {operand.type}")


def sizes_of(b: Builder, operand: Value, role: str, low: int = -dims.LARGEST_SIZE) -> Shape:
    """Reads one or two sizes for each axis. One that depends on the data becomes a symbol of at least `low`."""
    check_per_axis(operand, role)
    return b.dims_of(operand, low)


def fixed_integers(b: Builder, operand: Value | None, role: str) -> tuple[int, ...]:
    """Reads integers that must be known while converting. An absent operand gives none."""
    if operand is None or not is_given(operand):
        return ()
    check_per_axis(operand, role)
    if (known := b.known_dims(operand)) is None:
        raise operand.not_constant(role)
    return dims.fixed_shape(known)


def as_scalar(b: Builder, operand: Value, role: str) -> Value:
    if dims.is_equal(operand.size, 1) is False:
        raise InvalidModelError(f"{role} must be one number, not {operand.type}")
    return b.reshape(operand, ())


def distinct_axes(axes: Iterable[int], rank: int) -> list[int]:
    wrapped = [wrap_axis(axis, rank) for axis in axes]
    require(len(set(wrapped)) == len(wrapped), "an axis is repeated")
    return wrapped


def as_float(b: Builder, x: Value) -> Value:
    """Casts narrow floats to float32, and integers to a float type that holds them."""
    if x.dtype.is_float:
        return widen(b, x)
    return b.cast(x, dtypes.FLOAT32 if x.dtype.bits <= 16 else dtypes.FLOAT64)
