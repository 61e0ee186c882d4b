"""Writes the ops that work along axes: reductions, running sums and ranking."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.rules import RULES, Lowerer, writes
from irbridge.ir import Value
from irbridge.ir.dtypes import BOOL, INT32, INT64, UINT64


@writes(ops.ReduceProd, "ReduceProd")
@writes(ops.ReduceMax, "ReduceMax")
@writes(ops.ReduceMin, "ReduceMin")
def reduce(w: GraphWriter, op: ops.Reduce, x: Value) -> Wire:
    if not op.axes:  # To ONNX, no axes are all axes.
        return w.wire(x)
    return w.over_axes(op.name, x, op.axes, input_since=13 if isinstance(op, ops.ReduceSum) else 18)


@writes(ops.ReduceSum, "ReduceSum")
def total(w: GraphWriter, op: ops.ReduceSum, x: Value) -> Wire:
    """ONNX Runtime's ReduceSum adds int64 in float64, but its CumSum is exact. The source's own sums are kept."""
    original = x.operands[0].dtype if x.made_by(ops.Cast) else x.dtype
    is_own = w.origin.operator == "ReduceSum" and original is not UINT64
    if x.dtype is not INT64 or is_own or original.bits <= 32:
        return reduce(w, op, x)
    sums = w.node("Pad", x, w.integers([int(axis in op.axes) for axis in range(x.rank)] + [0] * x.rank))
    for axis in op.axes:
        running = w.node("CumSum", sums, w.constant(axis, INT64))
        sums = w.node("Gather", running, w.integers([-1]), axis=axis)
    return sums


@writes(ops.ReduceMean, "ReduceMean")
def mean(w: GraphWriter, op: ops.ReduceMean, x: Value) -> Wire:
    """Runtimes have faster and quantised kernels for the mean of an image."""
    if x.rank > 3 and op.axes == tuple(range(2, x.rank)) and w.dialect.has_kernel("AveragePool", x.dtype):
        return w.node("GlobalAveragePool", x)
    return reduce(w, op, x)


@RULES.lowers(ops.ReduceAny, ops.ReduceAll)
def reduce_bools(b: Lowerer, op: ops.ReduceAny | ops.ReduceAll, x: Value) -> Value:
    """Reduces bools by counting them, which is also right for an axis that turns out to be empty."""
    if isinstance(op, ops.ReduceAny):
        return b.cast(b.sum(b.cast(x, INT32), op.axes), BOOL)
    return b.equal(b.sum(b.cast(b.logical_not(x), INT32), op.axes), 0)


@writes(ops.ArgMax, "ArgMax")
@writes(ops.ArgMin, "ArgMin")
def arg_extreme(w: GraphWriter, op: ops.ArgMax | ops.ArgMin, x: Value) -> Wire:
    return w.cast(w.node(op.name, x, axis=op.axis, keepdims=0), op.dtype, INT64)


@writes(ops.CumSum, "CumSum")
def running_sum(w: GraphWriter, op: ops.CumSum, x: Value) -> Wire:
    return w.node("CumSum", x, w.constant(op.axis, INT64))


@writes(ops.TopK, "TopK")
def top_k(w: GraphWriter, op: ops.TopK, x: Value) -> list[Wire]:
    values, indices = w.add("TopK", [x, w.sizes.emit(op.k)], 2, axis=op.axis, largest=op.largest).outputs
    return [values, w.cast(indices, op.dtype, INT64)]
