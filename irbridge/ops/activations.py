"""Defines the activation functions."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from irbridge.ir.dtypes import Array
from irbridge.ir.types import TensorType, require
from irbridge.ops.elementwise import NUMBERS, Binary, Elementwise

if TYPE_CHECKING:
    from irbridge.build.builder import Builder
    from irbridge.ir.graph import Value

_ERF_STEPS, _ERF_END = 2048, 6


@cache
def _erf_table() -> Array:
    return np.array([math.erf(i / _ERF_STEPS) for i in range(_ERF_STEPS * _ERF_END + 1)])


def erf(x: Array) -> Array:
    """Computes erf, which NumPy lacks, to within 1e-15 by three Taylor terms from the nearest tabulated point."""
    size = np.fmin(np.abs(x.astype(np.float64)), _ERF_END)
    index = np.rint(size * _ERF_STEPS)
    point = index / _ERF_STEPS
    step = size - point
    series = step * (1 - step * (point - step * (2 * point * point - 1) / 3))
    value = _erf_table()[index.astype(np.intp)] + 2 / math.sqrt(math.pi) * np.exp(-point * point) * series
    return (np.sign(x) * value).astype(x.dtype)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


class Erf(Elementwise):
    result_range = -1, 1
    function = erf


class Sigmoid(Elementwise):
    ignores_zero_sign = True
    result_range = 0, 1
    function = sigmoid


class Clamp(Elementwise):
    """Clips to the bounds that are not None, so ReLU is Clamp(0). With `ignore_nan`, NaN becomes the lower bound."""

    compares_only = True
    kinds = NUMBERS
    low: float | None = None
    high: float | None = None
    ignore_nan: bool = False

    def infer(self, x: TensorType) -> TensorType:
        low, high = self.limits
        require(low <= high, f"the bounds {low} and {high} are not in order")
        return super().infer(x)

    @property
    def limits(self) -> tuple[float, float]:
        return -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high

    def evaluate(self, x: Array) -> Array:
        low, high = self.limits
        if x.dtype.kind != "f":
            return np.clip(x, int(max(low, np.iinfo(x.dtype).min)), int(min(high, np.iinfo(x.dtype).max)))
        return np.fmin(np.fmax(x, low), high) if self.ignore_nan else np.clip(x, low, high)

    def simplify(self, b: Builder, x: Value) -> Value | None:
        least, most = x.dtype.range if x.dtype.is_integer else (-math.inf, math.inf)
        if earlier := x.made_by(Clamp):
            least, most = max(least, earlier.limits[0]), min(most, earlier.limits[1])
        low, high = self.limits
        return x if low <= least and high >= most and not self.ignore_nan else None


class Softplus(Elementwise):
    ignores_zero_sign = True

    def evaluate(self, x: Array) -> Array:
        return np.logaddexp(x, 0)


class Softsign(Elementwise):
    result_range = -1, 1

    def evaluate(self, x: Array) -> Array:
        return x / (1 + np.abs(x))


class Silu(Elementwise):
    def evaluate(self, x: Array) -> Array:
        return x * sigmoid(x)


class Gelu(Elementwise):
    """Computes GELU exactly, or by the tanh formula if `approximate` is set."""

    approximate: bool = False

    def evaluate(self, x: Array) -> Array:
        if self.approximate:
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        return 0.5 * x * (1 + erf(x / math.sqrt(2)))


class Elu(Elementwise):
    alpha: float = 1.0

    def evaluate(self, x: Array) -> Array:
        return np.where(x > 0, x, self.alpha * np.expm1(x))


class LeakyRelu(Elementwise):
    alpha: float

    def evaluate(self, x: Array) -> Array:
        return np.where(x >= 0, x, self.alpha * x)


class HardSigmoid(Elementwise):
    result_range = 0, 1
    alpha: float
    beta: float

    def evaluate(self, x: Array) -> Array:
        return np.clip(self.alpha * x + self.beta, 0, 1)


class HardSwish(Elementwise):
    def evaluate(self, x: Array) -> Array:
        return x * np.clip(x / 6 + 0.5, 0, 1)


class PRelu(Binary):
    """Multiplies the negative elements of its first operand by its second, the slope."""

    def evaluate(self, x: Array, slope: Array) -> Array:
        return np.where(x >= 0, x, slope * x)
