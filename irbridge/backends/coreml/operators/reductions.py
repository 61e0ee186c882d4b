"""Writes reductions, running sums and ranking."""

from __future__ import annotations

from typing import Any

from irbridge import ops
from irbridge.backends.coreml.graph_writer import GraphWriter
from irbridge.backends.coreml.operators.movement import slice_by_index
from irbridge.backends.coreml.program import Variable
from irbridge.backends.coreml.rules import RULES, NodeContext
from irbridge.backends.coreml.storage import stored_shape
from irbridge.ir import Op, Value
from irbridge.ir.dtypes import BOOL, INT32

_REDUCTIONS: dict[type[Op], str] = {
    ops.ReduceSum: "reduce_sum", ops.ReduceProd: "reduce_prod", ops.ReduceMean: "reduce_mean",
    ops.ReduceMax: "reduce_max", ops.ReduceMin: "reduce_min", ops.ReduceAny: "reduce_max", ops.ReduceAll: "reduce_min",
}  # fmt: skip


@RULES.writes(_REDUCTIONS)
def reduce(w: GraphWriter, op: ops.Reduce, x: Value) -> Variable:
    if not op.axes:
        return w.get(x)
    y = w.moved(_REDUCTIONS[type(op)], w.number(x), axes=op.axes, keep_dims=True)
    return w.cast(y, BOOL) if x.dtype is BOOL else y


@RULES.writes({ops.CumSum: "cumsum"})
def cumsum(w: GraphWriter, op: ops.CumSum, x: Value) -> Variable:
    return w.result("cumsum", x=w.get(x), axis=op.axis, exclusive=False, reverse=False)


@RULES.rejects(ops.ArgExtreme, ops.TopK)
def ties_among_integers(at: NodeContext, op: ops.ArgExtreme | ops.TopK, x: Value) -> str | None:
    """Among floats a tie is a matter of rounding. Among integers, such as a mask, models rely on the first."""
    return "Core ML does not say which of equal elements it picks" if x.dtype.is_integer else None


@RULES.writes({ops.ArgMax: "reduce_argmax", ops.ArgMin: "reduce_argmin"})
def arg_extreme(w: GraphWriter, op: ops.ArgExtreme, x: Value) -> Variable:
    newer = {"output_dtype": "int32"} if w.ios >= 17 else {}
    shape = stored_shape(w.node.output.shape)
    return w.op(RULES.operator(op), INT32, shape, x=w.get(x), axis=op.axis, keep_dims=x.rank == 1, **newer)


@RULES.writes({ops.TopK: "topk"})
def top_k(w: GraphWriter, op: ops.TopK, x: Value) -> list[Variable]:
    operand = w.get(x)
    order = {"axis": op.axis, "ascending": not op.largest}
    if isinstance(op.k, int):
        newer: dict[str, Any] = {"sort": True, "return_indices": True} if w.ios >= 16 else {}
        newer |= {"output_indices_dtype": "int32"} if w.ios >= 17 else {}
        return w.results("topk", w.node.outputs, x=operand, k=op.k, **order, **newer)
    ranking = w.op("argsort", INT32, x.shape, x=operand, **order)
    indices = slice_by_index(w, ranking, {op.axis: (0, op.k, 1, op.k)})
    newer = {"validate_indices": False} if w.ios >= 17 else {}
    return [w.moved("gather_along_axis", operand, indices=indices, axis=op.axis, **newer), indices]
