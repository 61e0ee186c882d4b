"""Writes layer, RMS and instance norms as 16-bit operators that TFLite Micro and every Ethos-U have.

The model gives scales only for a norm's input and result. The scales in between follow from bounds that hold for any
data, and the steps are ordered so that small rows keep their digits with those scales too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from irbridge import ops
from irbridge.backends.tflite.integer.reductions import MOST_TERMS, part_length
from irbridge.backends.tflite.integer.steps import FLOOR, MARGIN, Steps, peak_of
from irbridge.backends.tflite.integer.terms import (
    Term,
    extent,
    quantized_op,
    requantized,
    widened,
)
from irbridge.build.builder import Builder
from irbridge.ir import Array, Value, dims
from irbridge.passes.quantization.core.parameters import QuantParams


def has_integer_form(length: int) -> bool:
    """Says whether rows of this length can be averaged in 16 bits."""
    return length <= MOST_TERMS[16] or part_length(length) is not None


def _row_means(steps: Steps, x: Term, peak: float) -> Term:
    rows, length, mean = x.integers.shape[1], dims.fixed(x.integers.shape[2]), ops.ReduceMean((2,))
    if length > MOST_TERMS[16] and (part := part_length(length)):
        parts = x._replace(integers=steps.b.reshape(x.integers, (1, -1, part)))
        x = steps.apply(mean, peak_of(x), parts)
        x = x._replace(integers=steps.b.reshape(x.integers, (1, rows, -1)))
    return steps.apply(mean, peak, x)


def normalized(b: Builder, x: Term, epsilon: float, reach: float, *, centres: bool) -> Term:
    """Returns `x / sqrt(mean(x ** 2) + epsilon)` along the last of three axes, saturated beyond `reach`.

    If `centres` is set, the mean is taken off first.
    """
    steps, rank = Steps(b), x.integers.rank
    count, is_wide = dims.fixed(x.integers.shape[2]), x.bits > 8
    low, high = extent(x.qparams)
    spread = (high - low) / 2 if centres else peak_of(x)  # No row's standard deviation exceeds this.
    x = widened(b, x, 16)
    if centres:
        x = steps.apply(ops.Sub(), high - low, x, _row_means(steps, x, peak_of(x)))
    offset = steps.constant(epsilon, rank)
    if is_wide:  # Squares of 16 bits would lose the small rows, so each row is first scaled to a peak of about 1.
        magnitudes = Term.exact(quantized_op(b, ops.Abs(), [x], x.qparams), x.qparams)
        root = steps.rough_inverse_root(magnitudes._replace(integers=b.reduce(ops.ReduceMax, magnitudes.integers, [2])))
        gain = steps.mul(root, root, peak_of(root) ** 2)
        x, spread = steps.mul(x, gain, 1.1 * MARGIN), 1.1 * MARGIN
        offset = steps.mul(gain, steps.constant(math.sqrt(epsilon), rank), peak_of(gain) * math.sqrt(epsilon))
        offset = steps.mul(offset, offset, peak_of(offset) ** 2)
    variance = _row_means(steps, steps.mul(x, x, peak_of(x) ** 2), spread**2)
    if peak_of(offset) > variance.qparams.scale / 4:
        variance = steps.apply(ops.Add(), spread**2 + peak_of(offset), variance, offset)
    # What the rough root leaves of the variance is near 1, where the table is accurate.
    rough = steps.rough_inverse_root(variance)
    rest = steps.mul(steps.mul(variance, rough, MARGIN * math.sqrt(peak_of(variance))), rough, MARGIN**2)
    fine = steps.rough_inverse_root(rest, FLOOR / 2)
    return steps.mul(x, steps.mul(rough, fine, peak_of(rough) * peak_of(fine)), MARGIN * min(math.sqrt(count), reach))


def useful_reach(parameters: Sequence[Array], qparams: QuantParams) -> float:
    """Returns the magnitude beyond which a normalised value saturates the result, whatever its scale and bias."""
    scale, bias = parameters[0] if parameters else 1, parameters[1] if len(parameters) > 1 else 0
    with np.errstate(divide="ignore"):
        return float(np.max((max(map(abs, extent(qparams))) + np.abs(bias)) / np.abs(scale)))


def with_parameters(b: Builder, x: Term, parameters: Sequence[Array], qparams: QuantParams) -> Value:
    """Returns `x * scale + bias`, quantised. Either parameter may be missing."""
    steps, rank, reach = Steps(b), x.integers.rank, max(map(abs, extent(qparams)))
    largest_bias = float(np.abs(parameters[1]).max()) if len(parameters) > 1 else 0
    if parameters and (parameters[0] != 1).any():
        x = steps.mul(x, steps.constant(parameters[0], rank), reach + largest_bias)
    if largest_bias:
        x = steps.apply(ops.Add(), reach, x, steps.constant(parameters[1], rank))
    return requantized(b, x, qparams).integers
