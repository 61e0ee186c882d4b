"""Represents real values as quantised tensors, with what is known of their range and of their error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.backends.tflite.scalings import QuantizedOp, scaling_of
from irbridge.build.builder import Builder
from irbridge.ir import Op, Tensor, Value
from irbridge.ir.dtypes import INT8, INT16
from irbridge.passes.quantization.core.parameters import QuantParams
from irbridge.passes.quantization.to_integers.scaled import StaysFloat

_TOP = INT16.range[1]
_LARGEST_RESCALING = 1 << 14
"""The kernels shift a value left before they multiply it, and a greater factor would overflow 32 bits."""


class Estimate(NamedTuple):
    """Says that a computed value lies between the two `ends`, and within `error` of the value that it stands for."""

    ends: tuple[float, float]
    error: float = 0

    @property
    def peak(self) -> float:
        return max(map(abs, self.ends))

    def rounded(self, qparams: QuantParams) -> Estimate:
        """Saturation is no error, since the parameters either cover the range or are the model's own."""
        (low, high), half = self.ends, qparams.scale / 2
        return Estimate(clipped((low - half, high + half), extent(qparams)), self.error + half)


class Term(NamedTuple):
    integers: Value
    qparams: QuantParams
    estimate: Estimate

    @classmethod
    def exact(cls, integers: Value, qparams: QuantParams) -> Term:
        return cls(integers, qparams, Estimate(extent(qparams)))

    @property
    def bits(self) -> int:
        return self.qparams.dtype.bits


def extent(qparams: QuantParams) -> tuple[float, float]:
    low, high = qparams.dtype.range
    return qparams.scale * (low - qparams.zero_point), qparams.scale * (high - qparams.zero_point)


def clipped(ends: tuple[float, float], limits: tuple[float, float]) -> tuple[float, float]:
    low, high = (min(max(end, limits[0]), limits[1]) for end in ends)
    return low, high


def qparams_over(low: float, high: float, bits: int) -> QuantParams:
    """Returns the least scale that holds the range and zero. TFLite's 16-bit tensors are symmetric."""
    low, high = min(low, 0), max(high, 0)
    if not np.isfinite(np.float32(high - low)):
        raise StaysFloat("a value in between has no bound")
    if bits == 16:
        return QuantParams(INT16, float(np.float32(max(-low, high) / _TOP)) or 1.0, 0)
    scale = float(np.float32((high - low) / 255)) or 1.0
    return QuantParams(INT8, scale, round(-low / scale) - 128)


def require_headroom(size: float, headroom: int, result: QuantParams) -> None:
    """Keeps an op float unless a size that its kernel works with is less than `headroom` steps of the result."""
    if size >= headroom * result.scale:
        raise StaysFloat("the scales of its operands and its result are too far apart")


def quantized_op(b: Builder, op: Op, operands: Sequence[Term], qparams: QuantParams) -> Value:
    return b.apply(
        QuantizedOp(op, tuple(scaling_of(x.qparams) for x in operands), qparams), *(x.integers for x in operands)
    )


def requantized(b: Builder, x: Term, qparams: QuantParams) -> Term:
    if x.qparams == qparams:
        return x
    if x.integers.const is not None:
        real = x.integers.const.map(
            qparams.dtype,
            lambda integers: qparams.quantized(x.qparams.scale * (integers - float(x.qparams.zero_point))),
        )
        return Term(b.constant(real, name=x.integers.name), qparams, x.estimate.rounded(qparams))
    if x.qparams.scale > _LARGEST_RESCALING * qparams.scale:
        raise StaysFloat("two scales are too far apart")
    return Term(quantized_op(b, ops.Identity(), [x], qparams), qparams, x.estimate.rounded(qparams))


def widened(b: Builder, x: Term, bits: int) -> Term:
    """Returns the same numbers in so many bits. An 8-bit value less its zero point has 9 bits, which leaves 7 spare."""
    if x.bits >= bits:
        return x
    return requantized(b, x, QuantParams(INT16, x.qparams.scale / 128, 0))._replace(estimate=x.estimate)


def constant_term(b: Builder, tensor: Tensor, bits: int, name: str = "") -> Term:
    """A single number lies at the end of its range, so it is exact."""
    array = tensor.array().astype(np.float64)
    low, high = float(array.min()), float(array.max())
    qparams = qparams_over(low, high, bits)
    integers = qparams.quantized(array)
    error = float(np.abs(qparams.scale * (integers - float(qparams.zero_point)) - array).max())
    return Term(b.constant(integers, qparams.dtype, name), qparams, Estimate((low, high), error))
