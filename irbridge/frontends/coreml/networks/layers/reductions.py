"""Reads reductions, running sums and ranking."""

from __future__ import annotations

from collections.abc import Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.coreml.networks.blobs import (
    constant_integers,
    floats,
    for_arithmetic,
    integers,
)
from irbridge.frontends.coreml.networks.registry import Parameters, member, reads
from irbridge.frontends.coreml.operators import reductions as mil
from irbridge.ir import Value
from irbridge.ir.types import require, wrap_axis

_OF_ANY_AXES = {
    "reduceL1": "l1_norm",
    "reduceL2": "l2_norm",
    "reduceMax": "max",
    "reduceMin": "min",
    "reduceSum": "sum",
    "reduceProd": "prod",
    "reduceMean": "mean",
    "reduceLogSum": "log_sum",
    "reduceSumSquare": "sum_square",
    "reduceLogSumExp": "log_sum_exp",
}
_OF_IMAGE_AXES = {"AVG": "mean", "SUMSQUARE": "sum_square", "L1": "l1_norm", "L2": "l2_norm"}


@reads(*_OF_ANY_AXES, any_type=True)
def reduction(b: Builder, x: Value, *, p: Parameters) -> Value:
    x = for_arithmetic(b, [x])[0] if p.kind in ("reduceSum", "reduceProd") else floats(b, x)
    return mil.reduced(b, f"reduce_{_OF_ANY_AXES[p.kind]}", x, None if p.reduceAll else p.axes, p.keepDims)


@reads("reduce")
def reduce_image(b: Builder, x: Value, *, p: Parameters) -> Value:
    mode, axes = member(p, "mode"), ["CHW".index(letter) - 3 for letter in member(p, "axis")]
    if mode == "ARGMAX":
        require(len(axes) == 1, "the position of a maximum is along one axis")
        return b.unsqueeze(b.apply(ops.ArgMax(wrap_axis(axes[0], x.rank)), x), axes[0])
    if mode == "LOGSUM":  # The sum of logarithms, where reduceLogSum is the logarithm of the sum.
        return b.sum(b.log(b.add(x, p.epsilon or 1e-6)), axes)
    return mil.reduced(b, f"reduce_{_OF_IMAGE_AXES.get(mode, mode.lower())}", x, axes, keep_dims=True)


@reads("argMax", "argMin")
def extreme_index(b: Builder, x: Value, *, p: Parameters) -> Value:
    axis = wrap_axis(p.axis, x.rank)
    index = b.apply((ops.ArgMax if p.kind == "argMax" else ops.ArgMin)(axis), x)
    return index if p.removeDim else b.unsqueeze(index, axis)


@reads("cumSum")
def cumulative_sum(b: Builder, x: Value, given: Value | None = None, *, p: Parameters) -> Value:
    axis = constant_integers(b, b.reshape(given, ()), "the axis")[0] if given else p.axis
    return mil.cumsum(b, x, axis, p.excludeFinalSum, p.reverse)


@reads("topK", any_type=True)
def top_k(b: Builder, x: Value, given: Value | None = None, *, p: Parameters) -> Sequence[Value]:
    (count,) = b.dims_of(b.reshape(integers(b, given), (1,)), 0) if given else (p.K,)
    return b.emit(ops.TopK(wrap_axis(p.axis, x.rank), count, not p.useBottomK), floats(b, x))


@reads("argSort")
def argsort(b: Builder, x: Value, *, p: Parameters) -> Value:
    return mil.argsort(b, x, p.axis, not p.descending)
