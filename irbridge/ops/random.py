"""Defines the op that draws random numbers."""

from __future__ import annotations

from typing import Literal

from irbridge.errors import UnsupportedError
from irbridge.ir import dims
from irbridge.ir.dims import Shape
from irbridge.ir.dtypes import Array, DType
from irbridge.ir.types import TensorType, require
from irbridge.ops.control_flow import Payload, Unfoldable


class Random(Unfoldable):
    """Draws floats. `parameters` are the ends of a uniform distribution, or the mean and deviation of a normal one.

    Each node has a `draw` of its own, so that two are never merged. A seed repeats the numbers on one runtime only.
    """

    distribution: Literal["uniform", "normal"]
    shape: Shape
    dtype: DType
    parameters: tuple[float, float]
    seed: int | None
    draw: Payload

    def infer(self) -> TensorType:
        require(self.dtype.is_float, "random numbers are floats")
        require(not any(dims.is_less(size, 0) for size in self.shape), "a size is negative")
        return TensorType(self.dtype, self.shape)

    def evaluate(self) -> Array:
        raise UnsupportedError("it draws random numbers, which no other runtime would repeat")
