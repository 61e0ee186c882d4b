"""Rounds a scaled tensor to 8 or 16 bits, which is the last step of every integer computation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Value
from irbridge.ir.dtypes import INT8, INT32, INT48
from irbridge.passes.quantization.core.parameters import QuantParams
from irbridge.passes.quantization.to_integers import arithmetic
from irbridge.passes.quantization.to_integers.arithmetic import RESCALE_LIMIT
from irbridge.passes.quantization.to_integers.bias import offset_as_bias
from irbridge.passes.quantization.to_integers.scaled import MOST_ERROR, Scaled, StaysFloat, compact, varying_axes


def requantize(b: Builder, x: Scaled, qparams: QuantParams) -> Value:
    """Each quantised value is within one of what exact arithmetic gives. The parameters must be signed."""
    if x.qparams == qparams and not x.error.any():
        return x.data
    if product := _before_reshape(x):
        return b.reshape(requantize(b, product, qparams), x.data.shape)
    zero_point, span = qparams.zero_point if qparams.dtype is INT8 else 0, 1 << qparams.dtype.bits
    steps = arithmetic.without_wide_zero_point(x).times(1 / qparams.scale).plus(qparams.zero_point - zero_point)
    if steps.offset.any():
        saturating = steps.reach + span
        steps = replace(steps, offset=compact(np.clip(steps.offset, -saturating, saturating)))
        steps = offset_as_bias(b, steps) or steps
    if steps.offset.any() or not arithmetic.suits_rescale(steps.scale):
        (steps,) = arithmetic.aligned(b, [steps])
    steps = _within_rescale_range(b, steps, span)
    if not steps.error.max() <= MOST_ERROR:
        failure = StaysFloat("32-bit arithmetic cannot keep it within one step, since its scales lie too far apart")
        failure.excess = float(steps.error.max()) / MOST_ERROR
        raise failure
    return arithmetic.rescale(b, steps, steps.scale, qparams.dtype, zero_point)


def _before_reshape(x: Scaled) -> Scaled | None:
    """Finds the convolution behind a linear layer, so that it gets the bias and its Rescale follows directly."""
    if not (x.data.made_by(ops.Reshape) and (source := x.data.operands[0]).made_by(ops.IntegerConv)):
        return None
    if source.shape[-1:] != x.data.shape[-1:] or varying_axes(*x.arrays) - {x.data.rank - 1}:
        return None
    return x.moved(source, lambda array: array.reshape(*[1] * (source.rank - 1), -1))


def _within_rescale_range(b: Builder, steps: Scaled, span: int) -> Scaled:
    """Cuts the factor and the data down to where the result saturates anyway."""
    if steps.data.dtype is INT48:
        # Only a 16-bit multiplier can be applied to 48 bits. Where that is too coarse, an exact shift comes first.
        multiplier, shift = arithmetic.multiplier_and_shift(steps.scale, 15)
        slip = np.abs(np.ldexp(multiplier, -shift) - steps.scale)
        direct = steps.with_error(slip * np.minimum(steps.peak, (span / 2 + 256) / steps.scale))
        if direct.error.max() <= MOST_ERROR and steps.reach.max() < RESCALE_LIMIT and shift.min() >= 2:
            return direct
        steps = arithmetic.as_int32(b, steps)
    steps = replace(steps, scale=np.minimum(steps.scale, span))
    if steps.reach.max() < RESCALE_LIMIT:
        return steps
    steps = arithmetic.as_int32(b, steps)
    limit = compact(np.minimum(np.ceil(span / steps.scale), INT32.range[1]))
    data = b.minimum(b.maximum(steps.data, b.constant(-limit, INT32)), b.constant(limit, INT32))
    return replace(steps, data=data, peak=limit)
