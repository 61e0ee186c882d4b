"""Reads reductions, running sums and products, and ranking."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends import formulas
from irbridge.frontends.onnx.registry import Ints, NodeFacts, reads
from irbridge.frontends.operands import as_float, as_scalar, fixed_integers
from irbridge.ir import Dim, Value, dims
from irbridge.ir.dtypes import BOOL, INT64
from irbridge.ir.types import wrap_axis

_Formula = Callable[[Builder, Value, Sequence[int]], Value]


def _log_sum_exp(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    largest = b.reduce(ops.ReduceMax, x, axes)
    shift = b.select(b.less(b.abs(largest), math.inf), largest, 0)
    return b.add(b.log(b.sum(b.exp(b.sub(x, shift)), axes)), shift)


def _in_floats(formula: _Formula) -> _Formula:
    return lambda b, x, axes: b.cast(formula(b, as_float(b, x), axes), x.dtype)


_REDUCTIONS: dict[str, _Formula] = {
    "ReduceSum": lambda b, x, axes: b.sum(x, axes),
    "ReduceProd": lambda b, x, axes: b.reduce(ops.ReduceProd, x, axes),
    "ReduceMax": lambda b, x, axes: b.reduce(ops.ReduceAny if x.dtype is BOOL else ops.ReduceMax, x, axes),
    "ReduceMin": lambda b, x, axes: b.reduce(ops.ReduceAll if x.dtype is BOOL else ops.ReduceMin, x, axes),
    "ReduceMean": formulas.mean,
    "ReduceSumSquare": formulas.sum_of_squares,
    "ReduceL1": lambda b, x, axes: b.sum(b.abs(x), axes),
    "ReduceL2": _in_floats(lambda b, x, axes: b.sqrt(formulas.sum_of_squares(b, x, axes))),
    "ReduceLogSum": _in_floats(lambda b, x, axes: b.log(b.sum(x, axes))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
}
_WITH_LATE_AXES_OPERAND = [operator for operator in _REDUCTIONS if operator != "ReduceSum"]


def _reduce(b: Builder, operator: str, x: Value, axes: Sequence[int], keepdims: int) -> Value:
    axes = sorted({wrap_axis(axis, x.rank) for axis in axes})
    reduced = _REDUCTIONS[operator](b, x, axes)
    return reduced if keepdims else b.squeeze(reduced, *axes)


@reads(*_REDUCTIONS)
def reduce_by_attribute(b: Builder, x: Value, *, axes: Ints = (), keepdims: int = 1, node: NodeFacts) -> Value:
    return _reduce(b, node.operator, x, axes or range(x.rank), keepdims)


@reads("ReduceSum", since=13)
@reads(*_WITH_LATE_AXES_OPERAND, since=18)
def reduce(
    b: Builder,
    x: Value,
    axes: Value | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    node: NodeFacts,
) -> Value:
    """Over no axes, the steps before and after the reduction itself still apply."""
    given = fixed_integers(b, axes, "'axes'")
    return _reduce(b, node.operator, x, given if given or noop_with_empty_axes else range(x.rank), keepdims)


@reads("ArgMax", "ArgMin")
def arg_extreme(
    b: Builder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, node: NodeFacts
) -> Value:
    axis = wrap_axis(axis, x.rank)
    op = (ops.ArgMax if node.operator == "ArgMax" else ops.ArgMin)(axis, INT64)
    index = b.sub(x.shape[axis] - 1, b.apply(op, b.reverse(x, axis))) if select_last_index else b.apply(op, x)
    return b.unsqueeze(index, axis) if keepdims else index


def _shifted(b: Builder, x: Value, axis: int, distance: int, filler: float) -> Value:
    return b.slice(b.pad(x, {axis: (distance, 0)}, "constant", filler), axis, 0, x.shape[axis])


def _running_product(b: Builder, x: Value, axis: int) -> Value:
    """Each round doubles the run of elements that a product covers."""
    for round in range(max(dims.fixed(x.shape[axis]) - 1, 0).bit_length()):
        x = b.mul(x, _shifted(b, x, axis, 1 << round, 1))
    return x


@reads("CumSum", "CumProd")
def running(b: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0, node: NodeFacts) -> Value:
    along = wrap_axis(fixed_integers(b, as_scalar(b, axis, "the axis"), "the axis")[0], x.rank)
    is_sum = node.operator == "CumSum"
    x = b.reverse(x, along) if reverse else x
    x = _shifted(b, x, along, 1, 0 if is_sum else 1) if exclusive else x
    x = b.apply(ops.CumSum(along), x) if is_sum else _running_product(b, x, along)
    return b.reverse(x, along) if reverse else x


@reads("LogCumSumExp", since=29)
def running_log_sum_exp(b: Builder, x: Value, *, axis: int = 0) -> Value:
    """Each round doubles the run that a sum covers. One shift by the maximum would underflow the early sums."""
    axis, y = wrap_axis(axis, x.rank), as_float(b, x)
    size = x.shape[axis]
    for round in range(max(dims.bounds(size)[1] - 1, 0).bit_length()):
        if isinstance(size, int):
            earlier = _shifted(b, y, axis, 1 << round, -math.inf)
        else:  # The distance may be far beyond the size, which is too much to pad by.
            places = b.sub(b.iota(size, axis=axis, rank=x.rank), 1 << round)
            gathered = b.gather(y, b.reshape(b.maximum(places, 0), (size,)), axis)
            earlier = b.select(b.less(places, 0), -math.inf, gathered)
        gap = b.select(b.equal(y, earlier), 0, b.abs(b.sub(y, earlier)))  # Equal infinities have no difference.
        y = b.add(b.maximum(y, earlier), b.apply(ops.Softplus(), b.neg(gap)))
    return b.cast(y, x.dtype)


def _top(b: Builder, x: Value, k: Dim, axis: int, largest: int) -> tuple[Value, ...]:
    return b.emit(ops.TopK(wrap_axis(axis, x.rank), k, bool(largest), INT64), x)


@reads("TopK")
def top_k_by_attribute(b: Builder, x: Value, *, k: int, axis: int = -1) -> tuple[Value, ...]:
    return _top(b, x, k, axis, largest=1)


@reads("TopK", since=10)
def top_k(b: Builder, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Value, ...]:
    """Without `sorted` any order is right, and so the sorted one is."""
    return _top(b, x, b.dims_of(as_scalar(b, k, "k"), 0)[0], axis, largest)
