"""Writes layer, RMS and instance norms as 16-bit operators that TFLite Micro and every Ethos-U have.

The model gives scales only for a norm's input and result. The scales in between follow from bounds that hold for any
data, and the steps are ordered so that small rows keep their digits with those scales too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from irbridge import ops
from irbridge.backends.tflite.integer.terms import (
    Term,
    constant_term,
    extent,
    qparams_over,
    quantized_op,
    requantized,
    widened,
)
from irbridge.build.builder import Builder
from irbridge.ir import Array, ArrayTensor, Op, Value, dims
from irbridge.passes.quantization.core.parameters import QuantParams

_FLOOR = 1 / 128
"""RSQRT interpolates in a table, which is accurate only above this share of its input's range."""
_MARGIN = 1.05


class _Steps:
    """Builds 16-bit operators. Each is given the greatest magnitude that its result can have."""

    def __init__(self, b: Builder) -> None:
        self.b = b

    def apply(self, op: Op, peak: float, *operands: Term) -> Term:
        qparams = qparams_over(0, peak, 16)
        return Term.exact(quantized_op(self.b, op, operands, qparams), qparams)

    def mul(self, x: Term, y: Term, peak: float) -> Term:
        return self.apply(ops.Mul(), peak, x, y)

    def constant(self, numbers: Array | float, rank: int) -> Term:
        array = np.asarray(numbers, np.float32)
        return constant_term(self.b, ArrayTensor(array.reshape((1,) * (rank - array.ndim) + array.shape)), 16)

    def rough_inverse_root(self, x: Term, share: float = _FLOOR) -> Term:
        """Returns about `x ** -0.5`, for an x that is first raised to that share of its range."""
        least = round(share * x.qparams.dtype.range[1])
        raised = x._replace(integers=self.b.clamp(x.integers, least))
        return self.apply(ops.Rsqrt(), _MARGIN * (least * x.qparams.scale) ** -0.5, raised)


def _peak(x: Term) -> float:
    return max(map(abs, extent(x.qparams)))


def normalized(b: Builder, x: Term, axes: Sequence[int], epsilon: float, *, centres: bool) -> Term:
    """Returns `x / sqrt(mean(x ** 2) + epsilon)` along the axes, after taking off the mean if `centres` is set."""
    steps, mean, rank = _Steps(b), ops.ReduceMean(tuple(axes)), x.integers.rank
    count, is_wide = dims.fixed(dims.product(x.integers.shape[axis] for axis in axes)), x.bits > 8
    low, high = extent(x.qparams)
    spread = (high - low) / 2 if centres else _peak(x)  # No row's standard deviation exceeds this.
    x = widened(b, x, 16)
    if centres:
        x = steps.apply(ops.Sub(), high - low, x, steps.apply(mean, _peak(x), x))
    offset = steps.constant(epsilon, rank)
    if is_wide:  # Squares of 16 bits would lose the small rows, so each row is first scaled to a peak of about 1.
        magnitudes = Term.exact(quantized_op(b, ops.Abs(), [x], x.qparams), x.qparams)
        root = steps.rough_inverse_root(
            magnitudes._replace(integers=b.reduce(ops.ReduceMax, magnitudes.integers, axes))
        )
        gain = steps.mul(root, root, _peak(root) ** 2)
        x, spread = steps.mul(x, gain, 1.1 * _MARGIN), 1.1 * _MARGIN
        offset = steps.mul(gain, steps.constant(math.sqrt(epsilon), rank), _peak(gain) * math.sqrt(epsilon))
        offset = steps.mul(offset, offset, _peak(offset) ** 2)
    variance = steps.apply(mean, spread**2, steps.mul(x, x, _peak(x) ** 2))
    if _peak(offset) > variance.qparams.scale / 4:
        variance = steps.apply(ops.Add(), spread**2 + _peak(offset), variance, offset)
    # What the rough root leaves of the variance is near 1, where the table is accurate.
    rough = steps.rough_inverse_root(variance)
    rest = steps.mul(steps.mul(variance, rough, _MARGIN * math.sqrt(_peak(variance))), rough, _MARGIN**2)
    fine = steps.rough_inverse_root(rest, _FLOOR / 2)
    return steps.mul(x, steps.mul(rough, fine, _peak(rough) * _peak(fine)), _MARGIN * math.sqrt(count))


def with_parameters(b: Builder, x: Term, parameters: Sequence[Array], qparams: QuantParams) -> Value:
    """Returns `x * scale + bias`, quantised. Either parameter may be missing."""
    steps, rank, reach = _Steps(b), x.integers.rank, max(map(abs, extent(qparams)))
    largest_bias = float(np.abs(parameters[1]).max()) if len(parameters) > 1 else 0
    if parameters and (parameters[0] != 1).any():
        x = steps.mul(x, steps.constant(parameters[0], rank), reach + largest_bias)
    if largest_bias:
        x = steps.apply(ops.Add(), reach, x, steps.constant(parameters[1], rank))
    return requantized(b, x, qparams).integers
