"""Represents the operator that is being read, and answers the questions that many rules ask about it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.formats.tosa.records import DTYPES
from irbridge.formats.tosa.tables import (
    Attributes,
)
from irbridge.frontends.tosa.declarations import Declared
from irbridge.frontends.tosa.generations import Generation
from irbridge.ir import DType, Shape, Value
from irbridge.ir.dtypes import INT8
from irbridge.ir.types import TypeRuleError, require

_LONGEST_SHAPE = 1024


class Call(NamedTuple):
    op: str
    operands: Sequence[Value]
    attributes: Attributes
    results: Sequence[Declared]
    generation: Generation

    @property
    def result_dtype(self) -> DType:
        return self.results[0].dtype

    @property
    def accumulator(self) -> DType | None:
        return DTYPES.get(self.attributes["acc_type"])

    def require_since_1_0(self, holds: object, rule: str) -> None:
        require(holds or self.generation.is_early, rule)

    def ints(self, key: str, count: int, least: int | None = None) -> tuple[int, ...]:
        values = self.attributes[key]
        if len(values) != count:
            raise TypeRuleError(f"{key} must have {count} values, not {len(values)}")
        if least is not None and min(values, default=least) < least:
            raise TypeRuleError(f"each value of {key} must be at least {least}, but they are {list(values)}")
        return values

    def axis(self, x: Value) -> int:
        if not 0 <= (axis := self.attributes["axis"]) < x.rank:
            raise TypeRuleError(f"the axis must be at least 0 and below the rank {x.rank}, but it is {axis}")
        return axis

    def ignores_nan(self, x: Value) -> bool:
        mode = self.attributes.get("nan_mode", "UNKNOWN")
        self.require_since_1_0(mode != "UNKNOWN" or not x.dtype.is_float, "nan_mode must be PROPAGATE or IGNORE")
        return mode == "IGNORE" and x.dtype.is_float


def sizes(b: Builder, shape: Value, name: str, count: int | None = None) -> Shape:
    """Returns the values of a shape operand."""
    if not isinstance(shape.size, int) or shape.size > _LONGEST_SHAPE:
        raise UnsupportedError(f"a shape of {shape.size} values is beyond the limit of {_LONGEST_SHAPE}")
    require(count in (None, shape.size), f"{name} must have {count} values, not {shape.size}")
    if (values := b.known_dims(shape)) is None:
        raise shape.not_constant(f"the shape {name}")
    return values


def pairs(flat: Shape) -> tuple[tuple[int, int], ...]:
    """TOSA lists the pad before and the pad after each axis in turn."""
    return tuple(zip(flat[0::2], flat[1::2]))  # type: ignore[arg-type]


def zero_point(operand: Value, name: str) -> int | None:
    """Returns a zero point, or None if it is known only at run time. Only that of int8 may differ from 0."""
    require(operand.shape == (1,), f"{name} must have the shape [1]")
    value = operand.scalar()
    if operand.dtype is INT8:
        return None if value is None else int(value)
    require(not value, f"{name} must be 0 unless its type is int8, but it is {value}")
    return 0
