"""Writes a quantised softmax, as TFLite's own operator where that is accurate, and otherwise step by step.

The 16-bit kernel reads its exponentials from a table that ends at `exp(-10)`. Each score below that still adds two
steps to the row's sum, so the most probable of 1,000 classes loses 6%.
"""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.backends.tflite.integer.arithmetic import (
    KERNEL_STEPS,
    UNIT_QPARAMS,
    follows_table,
    require_headroom_for_sum,
    with_kernel_error,
)
from irbridge.backends.tflite.integer.region import Request, computes
from irbridge.backends.tflite.integer.steps import FLOOR, MARGIN, Steps
from irbridge.backends.tflite.integer.terms import Estimate, Term
from irbridge.formats.tflite.accuracy import ALLOWED_STEPS
from irbridge.ir import Value, dims
from irbridge.passes.quantization.to_integers.scaled import StaysFloat

_STEP = UNIT_QPARAMS[16].scale
_LEAK = 2 * _STEP
_LARGEST_8_BIT_SUM = 512
"""LiteRT's reference kernel aborts if a row's exponentials add up to this. `verify` runs it beside an NPU."""
_WIDEST_GAP = 17
"""The exponential of a score that lies further below the greatest rounds to 0, even at the finer of its scales."""
_NEWTON_STEPS = 2
_SPELLED_STEPS = 16
"""The table of exponentials and the rounding of the products cost about this many steps."""


@computes(ops.Softmax)
def _softmax(at: Request, op: ops.Softmax, x: Value) -> Term:
    """A probability changes by at most half of the change of the scores."""
    (term,), dialect, length = at.terms(x), at.region.dialect, dims.bounds(x.shape[op.axis])[1]
    qparams, estimate = UNIT_QPARAMS[term.bits], Estimate((0, 1), term.estimate.error / 2)
    if not dialect.keeps_source_kernels:
        if term.bits == 8 and dialect.npu and length >= _LARGEST_8_BIT_SUM:
            raise StaysFloat("TFLite's 8-bit kernel overflows on such long rows")
        if term.bits > 8:
            wanted, leak = at.wanted or qparams, (length - 1) * _LEAK
            if leak + KERNEL_STEPS * _STEP > ALLOWED_STEPS[wanted.dtype.bits] * wanted.scale:
                return _spelled_out(at, term, op.axis, length)
            estimate = estimate._replace(error=estimate.error + leak)
    return at.apply(op, [term], with_kernel_error(estimate, qparams), qparams)


def _spelled_out(at: Request, scores: Term, axis: int, length: int) -> Term:
    """A row's sum lies between 1 and its length, which 16 bits resolve too coarsely at the low end.

    It is therefore taken twice: finely up to a `knee`, where it saturates, and coarsely from there on.
    """
    b, dialect, steps = at.b, at.region.dialect, Steps(at.b)
    if (dialect.integer_ports and not dialect.npu) or length > FLOOR**-2:
        raise StaysFloat("TFLite's 16-bit kernel is inaccurate on such long rows")
    if dialect.is_u85 and follows_table(scores.integers):
        raise StaysFloat("Vela 5.2 would mix up its table with that of an operator just before it")
    greatest = scores._replace(integers=b.reduce(ops.ReduceMax, scores.integers, [axis]))
    gaps = steps.apply(ops.Sub(), _WIDEST_GAP, scores, greatest)
    require_headroom_for_sum(scores, greatest, gaps.qparams)
    powers, knee = steps.apply(ops.Exp(), 1, gaps), max(length ** (1 / 3), length * FLOOR)
    fine = steps.raised(_fine_sum(steps, gaps, powers, axis, length, knee), 1 / knee)
    coarse = steps.raised(steps.apply(ops.ReduceSum((axis,)), length, powers), knee / length)
    least = round(knee / coarse.qparams.scale) * coarse.qparams.scale
    factor = steps.mul(_share(steps, fine, 1), _share(steps, coarse, least), MARGIN)
    own_steps = _SPELLED_STEPS + knee / 2 + math.sqrt(length) / 4
    return at.apply(ops.Mul(), [powers, factor], Estimate((0, 1), scores.estimate.error / 2 + own_steps * _STEP))


def _fine_sum(steps: Steps, gaps: Term, powers: Term, axis: int, length: int, limit: float) -> Term:
    """Many small exponentials count together although each rounds to 0, so they are computed again, finely."""
    total, step = ops.ReduceSum((axis,)), powers.qparams.scale
    small = round(0.5 / math.sqrt(length) / step) * step
    above = steps.raised(steps.apply(ops.Sub(), 1, powers, steps.constant(small, gaps.integers.rank)), 0)
    below = steps.apply(total, min(limit, length * small), steps.apply(ops.Exp(), small, gaps))
    return steps.apply(ops.Add(), limit, steps.apply(total, limit, above), below)


def _share(steps: Steps, x: Term, least: float) -> Term:
    """Returns `least / x` for an x of at least that. Newton's method mends the errors of the table of roots."""
    # The table's entry before `least` may be for half of it, and must not saturate.
    root, two = steps.apply(ops.Rsqrt(), math.sqrt(2 / least), x), steps.constant(2, x.integers.rank)
    reciprocal = steps.mul(root, root, MARGIN**2 / least)
    for _ in range(_NEWTON_STEPS):
        correction = steps.apply(ops.Sub(), MARGIN**2, two, steps.mul(x, reciprocal, MARGIN**2))
        reciprocal = steps.mul(reciprocal, correction, MARGIN / least)
    return reciprocal if least == 1 else steps.mul(reciprocal, steps.constant(least, x.integers.rank), MARGIN)
