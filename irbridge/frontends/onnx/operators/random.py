"""Reads the operators that draw random numbers."""

from __future__ import annotations

import math

from irbridge.build import random
from irbridge.build.builder import Builder
from irbridge.frontends.onnx.registry import Ints, element_type, reads
from irbridge.ir import DType, Value
from irbridge.ir.dtypes import FLOAT32
from irbridge.ir.types import require


def _seed(seed: float | None) -> int | None:
    """Converts the seed to an unsigned integer, as runtimes do."""
    require(seed is None or math.isfinite(seed), "the seed is no number")
    return None if seed is None else int(seed) % (1 << 31)


def _type(dtype: int | None, x: Value) -> DType:
    return x.dtype if dtype is None else element_type(dtype)


@reads("RandomUniform")
def uniform(
    b: Builder, *, shape: Ints, dtype: int = 1, low: float = 0, high: float = 1, seed: float | None = None
) -> Value:
    return random.drawn(b, "uniform", shape, element_type(dtype), (low, high), _seed(seed))


@reads("RandomUniformLike")
def uniform_like(
    b: Builder, x: Value, *, dtype: int | None = None, low: float = 0, high: float = 1, seed: float | None = None
) -> Value:
    return random.drawn(b, "uniform", x.shape, _type(dtype, x), (low, high), _seed(seed))


@reads("RandomNormal")
def normal(
    b: Builder, *, shape: Ints, dtype: int = 1, mean: float = 0, scale: float = 1, seed: float | None = None
) -> Value:
    return random.drawn(b, "normal", shape, element_type(dtype), (mean, scale), _seed(seed))


@reads("RandomNormalLike")
def normal_like(
    b: Builder, x: Value, *, dtype: int | None = None, mean: float = 0, scale: float = 1, seed: float | None = None
) -> Value:
    return random.drawn(b, "normal", x.shape, _type(dtype, x), (mean, scale), _seed(seed))


@reads("Bernoulli", since=15)
def bernoulli(b: Builder, x: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    return b.cast(random.bernoulli(b, x.shape, x, _seed(seed)), _type(dtype, x))


@reads("Multinomial", since=7)
def multinomial(b: Builder, x: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Value:
    return b.cast(
        random.categorical(b, b.softmax(b.cast(x, FLOAT32), -1), sample_size, _seed(seed)), element_type(dtype)
    )
