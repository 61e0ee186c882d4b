"""Builds other random distributions from the uniform and normal ones that the IR has."""

from __future__ import annotations

from typing import Literal

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import DType, Shape, Value
from irbridge.ir.dtypes import FLOAT32, INT32
from irbridge.ir.types import require


def drawn(
    b: Builder,
    distribution: Literal["uniform", "normal"],
    shape: Shape,
    dtype: DType,
    parameters: tuple[float, float],
    seed: int | None,
) -> Value:
    return b.apply(ops.Random(distribution, shape, dtype, parameters, seed, ops.Payload(None)))


def bernoulli(b: Builder, shape: Shape, chance: Value | float, seed: int | None) -> Value:
    """Draws booleans, each of which is true with this probability."""
    chance = b.cast(chance, FLOAT32) if isinstance(chance, Value) else chance
    return b.less(drawn(b, "uniform", shape, FLOAT32, (0, 1), seed), chance)


def categorical(b: Builder, weights: Value, count: int, seed: int | None) -> Value:
    """Draws `count` positions along the last axis, each with a probability in proportion to its weight."""
    require(weights.rank and count > 0, "it needs a vector of classes, and at least one draw")
    last = weights.rank - 1
    ends = b.apply(ops.CumSum(last), b.cast(weights, FLOAT32))
    inner, total = b.split(ends, last, [weights.shape[last] - 1, 1])
    points = b.mul(drawn(b, "uniform", (*weights.shape[:-1], count), FLOAT32, (0, 1), seed), total)
    passed = b.greater_equal(b.unsqueeze(points, -1), b.unsqueeze(inner, -2))
    return b.sum(b.cast(passed, INT32), [-1], keep=False)
