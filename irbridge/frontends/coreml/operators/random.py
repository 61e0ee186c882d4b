"""Reads the operations that draw random numbers. A negative seed means that there is none."""

from __future__ import annotations

from typing import Literal

from irbridge.build import random
from irbridge.build.builder import Builder
from irbridge.frontends.coreml.registry import reads
from irbridge.frontends.rules import choice
from irbridge.ir import Value
from irbridge.ir.dtypes import FLOAT32


def given_seed(seed: int) -> int | None:
    return None if seed < 0 else seed


def _drawn(
    b: Builder,
    distribution: Literal["uniform", "normal"],
    shape: Value,
    first: Value | None,
    second: Value | None,
    seed: int,
) -> Value:
    """The result has the type of the parameters."""
    low, high = (
        float(b.reshape(x, ()).array("a parameter")) if x else default for x, default in ((first, 0), (second, 1))
    )
    dtype = (first or second or b.scalar(0, FLOAT32)).dtype
    return random.drawn(b, distribution, b.dims_of(shape, 0), dtype, (low, high), given_seed(seed))


@reads("random_uniform")
def uniform(b: Builder, shape: Value, low: Value | None = None, high: Value | None = None, seed: int = -1) -> Value:
    return _drawn(b, "uniform", shape, low, high, seed)


@reads("random_normal")
def normal(b: Builder, shape: Value, mean: Value | None = None, stddev: Value | None = None, seed: int = -1) -> Value:
    return _drawn(b, "normal", shape, mean, stddev, seed)


@reads("random_bernoulli")
def bernoulli(b: Builder, shape: Value, prob: Value | None = None, seed: int = -1) -> Value:
    prob = prob or b.scalar(0.5, FLOAT32)
    return b.cast(random.bernoulli(b, b.dims_of(shape, 0), prob, given_seed(seed)), prob.dtype)


@reads("random_categorical")
def categorical(b: Builder, x: Value, mode: str = "logits", size: int = 1, seed: int = -1) -> Value:
    weights = b.softmax(b.cast(x, FLOAT32), -1) if choice("'mode'", mode, {"logits": True, "probs": False}) else x
    return b.cast(random.categorical(b, weights, size, given_seed(seed)), x.dtype)
