"""Reads reductions, running sums and ranking."""

from __future__ import annotations

from collections.abc import Callable

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends import formulas
from irbridge.frontends.coreml.operators.operands import widened
from irbridge.frontends.coreml.registry import Context, Ints, Values, reads
from irbridge.ir import DType, Value
from irbridge.ir.dtypes import INT32
from irbridge.ir.types import require, wrap_axis


def _log_sum_exp(b: Builder, x: Value, axes: Ints) -> Value:
    wide = widened(b, x)
    largest = b.reduce(ops.ReduceMax, wide, axes)
    return b.add(b.log(b.sum(b.exp(b.sub(wide, largest)), axes)), largest)


_REDUCTIONS: dict[str, Callable[[Builder, Value, Ints], Value]] = {
    "reduce_l1_norm": lambda b, x, axes: b.sum(b.abs(x), axes),
    "reduce_l2_norm": lambda b, x, axes: b.sqrt(formulas.sum_of_squares(b, widened(b, x), axes)),
    "reduce_log_sum": lambda b, x, axes: b.log(b.sum(widened(b, x), axes)),
    "reduce_log_sum_exp": _log_sum_exp,
    "reduce_max": lambda b, x, axes: b.reduce(ops.ReduceMax, x, axes),
    "reduce_mean": formulas.mean,
    "reduce_min": lambda b, x, axes: b.reduce(ops.ReduceMin, x, axes),
    "reduce_prod": lambda b, x, axes: b.reduce(ops.ReduceProd, x, axes),
    "reduce_sum": lambda b, x, axes: b.sum(x, axes),
    "reduce_sum_square": formulas.sum_of_squares,
}


@reads(*_REDUCTIONS)
def reduction(b: Builder, context: Context, x: Value, axes: Ints | None = None, keep_dims: bool = False) -> Value:
    return reduced(b, context.operation.type, x, axes, keep_dims)


def reduced(b: Builder, operation: str, x: Value, axes: Ints | None, keep_dims: bool) -> Value:
    axes = sorted({wrap_axis(axis, x.rank) for axis in (range(x.rank) if axes is None else axes)})
    result = b.cast(_REDUCTIONS[operation](b, x, axes), x.dtype)
    return result if keep_dims else b.squeeze(result, *axes)


@reads("reduce_argmax", "reduce_argmin")
def extreme_index(
    b: Builder, context: Context, x: Value, axis: int = -1, keep_dims: bool = False, output_dtype: DType = INT32
) -> Value:
    kind, axis = ops.ArgMax if context.operation.type == "reduce_argmax" else ops.ArgMin, wrap_axis(axis, x.rank)
    index = b.cast(b.apply(kind(axis), x), output_dtype)
    return b.unsqueeze(index, axis) if keep_dims else index


@reads("cumsum")
def cumsum(b: Builder, x: Value, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Value:
    return formulas.running_sum(b, x, wrap_axis(axis, x.rank), exclusive=exclusive, reverse=reverse)


@reads("topk")
def topk(
    b: Builder,
    x: Value,
    k: Value | None = None,
    axis: int = -1,
    ascending: bool = False,
    sort: bool = True,
    return_indices: bool = True,
    output_indices_dtype: DType = INT32,
) -> Values:
    """Without `sort` any order will do, so the sorted one does."""
    counts = (1,) if k is None else b.dims_of(k, 0)
    require(len(counts) == 1, "'k' must be one integer")
    values, indices = b.emit(ops.TopK(wrap_axis(axis, x.rank), counts[0], not ascending), x)
    return [values, b.cast(indices, output_indices_dtype)] if return_indices else [values]


@reads("argsort")
def argsort(b: Builder, x: Value, axis: int = -1, ascending: bool = False) -> Value:
    axis = wrap_axis(axis, x.rank)
    return b.emit(ops.TopK(axis, x.shape[axis], not ascending), x)[1]
