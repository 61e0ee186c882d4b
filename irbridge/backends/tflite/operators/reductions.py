"""Writes the ops that work along axes: reductions, softmax, running sums and ranking."""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.backends.tflite.draft import Wire
from irbridge.backends.tflite.element_types import CARRIERS
from irbridge.backends.tflite.graph_writer import GraphWriter
from irbridge.backends.tflite.npu.placement import takes_mean
from irbridge.backends.tflite.rules import RULES, Lowerer, NodeContext
from irbridge.ir import Op, Value, dims
from irbridge.ir.dtypes import INT32, INT64

_REDUCTIONS: dict[type[Op], str] = {
    ops.ReduceSum: "SUM", ops.ReduceMean: "MEAN", ops.ReduceProd: "REDUCE_PROD", ops.ReduceMax: "REDUCE_MAX",
    ops.ReduceMin: "REDUCE_MIN", ops.ReduceAny: "REDUCE_ANY", ops.ReduceAll: "REDUCE_ALL",
}  # fmt: skip


@RULES.writes(_REDUCTIONS)
def reduce(w: GraphWriter, op: ops.Reduce, x: Value) -> Wire:
    if w.dialect.npu and isinstance(op, ops.ReduceMean) and (image := _as_image(x, op.axes)):
        rows, shape = w.reshape(w.get(x), image), (*image[:2], 1, image[3])
        means = w.add("MEAN", [rows, w.integers([2])], rows.dtype, shape, w.scaling, keep_dims=True)
        return w.reshape(means, w.node.output.shape)
    return w.result(_REDUCTIONS[type(op)], x, w.integers(op.axes), keep_dims=True)


def _as_image(x: Value, axes: tuple[int, ...]) -> tuple[int, ...] | None:
    """Returns a shape whose width is made of these axes, if an NPU takes the mean only in that shape."""
    start, stop = min(axes), max(axes) + 1
    if not x.type.is_static or stop - start != len(axes):
        return None
    shape = dims.fixed_shape(x.shape)
    image = (1, math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:]))
    return image if takes_mean(image, [2]) and not takes_mean(shape, axes) else None


@RULES.writes({ops.ArgMax: "ARG_MAX", ops.ArgMin: "ARG_MIN"})
def arg_extreme(w: GraphWriter, op: ops.ArgExtreme, x: Value) -> Wire:
    dtype = INT64 if op.dtype is INT64 else INT32
    axis, shape = w.constant(op.axis, INT32), w.node.output.shape
    found = w.add(RULES.operator(op), [x, axis], dtype, shape, output_type=dtype.name.upper())
    return w.cast(found, CARRIERS[op.dtype])


@RULES.writes({ops.CumSum: "CUMSUM"})
def running_sum(w: GraphWriter, op: ops.CumSum, x: Value) -> Wire:
    return w.result("CUMSUM", x, w.constant(op.axis, INT32))


@RULES.writes({ops.Softmax: "SOFTMAX"})
def softmax(w: GraphWriter, op: ops.Softmax, x: Value) -> Wire:
    return w.result("SOFTMAX", x, beta=1.0)


@RULES.writes({ops.LogSoftmax: "LOG_SOFTMAX"})
def log_softmax(w: GraphWriter, op: ops.LogSoftmax, x: Value) -> Wire:
    return w.result("LOG_SOFTMAX", x)


@RULES.writes({ops.TopK: "TOPK_V2"})
def top_k(w: GraphWriter, op: ops.TopK, x: Value) -> list[Wire]:
    shape = w.node.output.shape
    values, indices = Wire(dtype=CARRIERS[x.dtype], shape=shape, scaling=w.scaling), Wire(dtype=INT32, shape=shape)
    w.add_operator("TOPK_V2", [x, w.reshape(w.sizes.emit(op.k), ())], [values, indices])
    return [values, w.cast(indices, CARRIERS[op.dtype])]


@RULES.rejects(ops.Softmax, ops.LogSoftmax, ops.TopK)
def _other_axis(at: NodeContext, op: ops.AlongAxis | ops.TopK, x: Value) -> str | None:
    if op.axis != x.rank - 1:
        return f"{RULES.operator(op)} works along the last axis"
    return "TOPK_V2 finds the largest" if isinstance(op, ops.TopK) and not op.largest else None


@RULES.lowers(ops.Softmax, ops.LogSoftmax, ops.TopK)
def _along_last_axis(b: Lowerer, op: ops.AlongAxis | ops.TopK, x: Value) -> list[Value] | None:
    if op.axis != x.rank - 1:
        results = b.emit(op.replace(axis=x.rank - 1), b.move_axis(x, op.axis, -1))
        return [b.move_axis(y, -1, op.axis) for y in results]
    if not isinstance(op, ops.TopK) or op.largest:
        return None
    from irbridge.lowering.decompositions.reductions import in_opposite_order

    values, indices = b.emit(op.replace(largest=True), in_opposite_order(b, x))
    return [in_opposite_order(b, values), indices]
