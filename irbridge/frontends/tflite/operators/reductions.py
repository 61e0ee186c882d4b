"""Reads reductions, running sums and rankings."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends import formulas
from irbridge.frontends.operands import as_scalar, fixed_integers
from irbridge.frontends.tflite.call import Call
from irbridge.frontends.tflite.operators.movement import one_axis
from irbridge.frontends.tflite.registry import reads
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import BOOL, INT32, INT64
from irbridge.ir.types import require, wrap_axis

_REDUCTIONS: dict[str, type[ops.Reduce]] = {
    "MEAN": ops.ReduceMean, "SUM": ops.ReduceSum, "REDUCE_PROD": ops.ReduceProd, "REDUCE_MAX": ops.ReduceMax,
    "REDUCE_MIN": ops.ReduceMin, "REDUCE_ANY": ops.ReduceAny, "REDUCE_ALL": ops.ReduceAll,
}  # fmt: skip


@reads(*_REDUCTIONS)
def reduction(b: Builder, x: Value, axes: Value, *, keep_dims: bool, call: Call) -> Value:
    """Without axes nothing is reduced. The mean of plain integers is truncated."""
    kind, along = _REDUCTIONS[call.operator.code], fixed_integers(b, b.reshape(axes, [axes.size]), "the axes")
    if not (along and x.rank):
        return x
    if kind is ops.ReduceMean and x.dtype.is_integer:
        total = b.sum(x if x.dtype.bits >= 32 else b.cast(x, INT32), along, keep=keep_dims)
        count = dims.product(x.shape[axis] for axis in {wrap_axis(axis, x.rank) for axis in along})
        return b.cast(b.div(total, count), x.dtype)
    return b.reduce(kind, x, along, keep=keep_dims)


@reads("ARG_MAX", "ARG_MIN")
def index_of_extreme(b: Builder, x: Value, axis: Value, *, call: Call) -> Value:
    kind = ops.ArgMax if call.operator.code == "ARG_MAX" else ops.ArgMin
    require(call.result_dtype() in (INT32, INT64), "an index is int32 or int64")
    return b.apply(kind(one_axis(b, axis, x.rank), call.result_dtype()), b.cast(x, INT32) if x.dtype is BOOL else x)


@reads("CUMSUM")
def running_sum(b: Builder, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    return formulas.running_sum(b, x, one_axis(b, axis, x.rank), exclusive=exclusive, reverse=reverse)


@reads("TOPK_V2", keeps_scale=True)
def top_k(b: Builder, x: Value, k: Value, *, call: Call) -> list[Value]:
    values, indices = b.emit(ops.TopK(wrap_axis(-1, x.rank), b.dims_of(as_scalar(b, k, "k"), 0)[0]), x)
    return [values, b.cast(indices, call.result_dtype(1))]
