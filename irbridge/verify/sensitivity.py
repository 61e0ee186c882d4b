"""Measures how far rounding alone moves the results of a quantised model.

Runtimes round a few elements of each layer in another direction. Through a deep network those steps multiply, and
they may move the choice of an ArgMax, so no fixed tolerance tells how far two correct runtimes lie apart.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irbridge import ops
from irbridge.driver.running import evaluate_model
from irbridge.ir import Array, Model, Node
from irbridge.verify.comparison import Tolerance, compare

_DITHER = 0.49
"""A share of a step. It leaves alone what is already a whole number of steps, and moves the rest by one at most."""
_RUNS = 8
_MARGIN = 2.0
"""A runtime may be this many times as far off as the worst of the few dithered runs."""


def beyond_rounding(model: Model, inputs: Sequence[Array], results: Sequence[Array], tolerance: Tolerance) -> set[int]:
    """Returns the indices of a runtime's results that differ from the evaluator's, by more than rounding moves them."""
    evaluated = evaluate_model(model, inputs)
    distances = {
        index: _distance(result, wanted)
        for index, (result, wanted) in enumerate(zip(results, evaluated))
        if not compare("", result, wanted, tolerance).ok
    }
    for seed in range(_RUNS):
        if distances:
            moved = [_distance(*pair) for pair in zip(_dithered(model, inputs, seed), evaluated)]
            distances = {index: far for index, far in distances.items() if not far <= _MARGIN * moved[index]}
    return set(distances)


def _distance(got: Array, want: Array) -> float:
    """Returns NaN, which nothing explains, if the shapes or the places of the infinities and NaNs differ."""
    got, want = got.astype(np.float64), want.astype(np.float64)
    if got.shape != want.shape or not np.array_equal(finite := np.isfinite(want), np.isfinite(got)):
        return np.nan
    return float(np.linalg.norm(got[finite] - want[finite]))


def _dithered(model: Model, inputs: Sequence[Array], seed: int) -> list[Array]:
    """Runs the model with each quantised activation rounded to either of its two neighbouring steps."""
    rng = np.random.default_rng(seed)

    def observe(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> list[Array] | None:
        if not (isinstance(op := node.op, ops.Quantize) and op.to.is_integer and node.inputs[0].const is None):
            return None
        x, scale = (operand.astype(np.float32) for operand in operands[:2])
        noise = _DITHER * (2 * rng.random(x.shape, np.float32) - 1) * op.spread(scale, x.shape)
        return [np.asarray(op.evaluate(x + noise, scale, *operands[2:])).astype(results[0].dtype)]

    return evaluate_model(model, inputs, observe)
