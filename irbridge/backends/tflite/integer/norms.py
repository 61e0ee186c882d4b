"""Writes layer, RMS and instance norms as 16-bit operators that TFLite Micro and every Ethos-U have.

The model gives scales only for a norm's input and result. The scales in between follow from bounds that hold for any
data, and the steps are ordered so that small rows keep their digits with those scales too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from irbridge import ops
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


def normalized(b: Builder, x: Term, axes: Sequence[int], epsilon: float, *, centres: bool) -> Term:
    """Returns `x / sqrt(mean(x ** 2) + epsilon)` along the axes, after taking off the mean if `centres` is set."""
    steps, mean, rank = Steps(b), ops.ReduceMean(tuple(axes)), x.integers.rank
    count, is_wide = dims.fixed(dims.product(x.integers.shape[axis] for axis in axes)), x.bits > 8
    low, high = extent(x.qparams)
    spread = (high - low) / 2 if centres else peak_of(x)  # No row's standard deviation exceeds this.
    x = widened(b, x, 16)
    if centres:
        x = steps.apply(ops.Sub(), high - low, x, steps.apply(mean, peak_of(x), x))
    offset = steps.constant(epsilon, rank)
    if is_wide:  # Squares of 16 bits would lose the small rows, so each row is first scaled to a peak of about 1.
        magnitudes = Term.exact(quantized_op(b, ops.Abs(), [x], x.qparams), x.qparams)
        root = steps.rough_inverse_root(
            magnitudes._replace(integers=b.reduce(ops.ReduceMax, magnitudes.integers, axes))
        )
        gain = steps.mul(root, root, peak_of(root) ** 2)
        x, spread = steps.mul(x, gain, 1.1 * MARGIN), 1.1 * MARGIN
        offset = steps.mul(gain, steps.constant(math.sqrt(epsilon), rank), peak_of(gain) * math.sqrt(epsilon))
        offset = steps.mul(offset, offset, peak_of(offset) ** 2)
    variance = steps.apply(mean, spread**2, steps.mul(x, x, peak_of(x) ** 2))
    if peak_of(offset) > variance.qparams.scale / 4:
        variance = steps.apply(ops.Add(), spread**2 + peak_of(offset), variance, offset)
    # What the rough root leaves of the variance is near 1, where the table is accurate.
    rough = steps.rough_inverse_root(variance)
    rest = steps.mul(steps.mul(variance, rough, MARGIN * math.sqrt(peak_of(variance))), rough, MARGIN**2)
    fine = steps.rough_inverse_root(rest, FLOOR / 2)
    return steps.mul(x, steps.mul(rough, fine, peak_of(rough) * peak_of(fine)), MARGIN * math.sqrt(count))


def with_parameters(b: Builder, x: Term, parameters: Sequence[Array], qparams: QuantParams) -> Value:
    """Returns `x * scale + bias`, quantised. Either parameter may be missing."""
    steps, rank, reach = Steps(b), x.integers.rank, max(map(abs, extent(qparams)))
    largest_bias = float(np.abs(parameters[1]).max()) if len(parameters) > 1 else 0
    if parameters and (parameters[0] != 1).any():
        x = steps.mul(x, steps.constant(parameters[0], rank), reach + largest_bias)
    if largest_bias:
        x = steps.apply(ops.Add(), reach, x, steps.constant(parameters[1], rank))
    return requantized(b, x, qparams).integers
