"""Writes gathers and scatters, and the ops that give a number of indices that depends on the data."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.rules import RULES, Lowerer, NodeContext, needs_opset, writes
from irbridge.ir import Value
from irbridge.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from irbridge.lowering.retype import compute_in

_REDUCTION_OPSETS = {"add": 16, "mul": 16, "max": 18, "min": 18}


def _indices(w: GraphWriter, indices: Value) -> Wire:
    return w.wire(indices) if indices.dtype is INT32 else w.cast(indices, INT64)


@writes(ops.Gather, "Gather")
@writes(ops.GatherElements, "GatherElements")
def gather(w: GraphWriter, op: ops.Gather | ops.GatherElements, data: Value, indices: Value) -> Wire:
    return w.node(op.name, data, _indices(w, indices), axis=op.axis)


@RULES.rejects(ops.Gather)
def gather_in_batches(at: NodeContext, op: ops.Gather, data: Value, indices: Value) -> str | None:
    return "Gather has no batch axes" if op.batch_dims else None


@RULES.lowers(ops.Gather)
def gather_by_coordinates(b: Lowerer, op: ops.Gather, data: Value, indices: Value) -> Value | None:
    if not (shared := op.batch_dims):
        return None
    if all(size == 1 for size in data.shape[:shared]):
        return b.apply(op.replace(batch_dims=0), data, b.reshape(indices, indices.shape[shared:]))
    if b.dialect.ceiling < 12:
        return None
    picked = b.apply(ops.GatherND(shared, op.wraps), b.move_axis(data, op.axis, shared), b.unsqueeze(indices, -1))
    skipped = range(indices.rank, indices.rank + op.axis - shared)
    return b.transpose(
        picked, (*range(shared), *skipped, *range(shared, indices.rank), *range(skipped.stop, picked.rank))
    )


@writes(ops.GatherND, "GatherND")
def gather_nd(w: GraphWriter, op: ops.GatherND, data: Value, indices: Value) -> Wire:
    return w.node("GatherND", data, w.cast(indices, INT64), batch_dims=op.batch_dims or None)


@needs_opset(ops.GatherND)
def gather_nd_opset(at: NodeContext, op: ops.GatherND, *operands: Value) -> int | None:
    return 12 if op.batch_dims else None


@writes(ops.ScatterElements, "ScatterElements")
def scatter_elements(w: GraphWriter, op: ops.ScatterElements, data: Value, indices: Value, updates: Value) -> Wire:
    reduction = None if op.combine == "replace" else op.combine
    return w.node("ScatterElements", data, _indices(w, indices), updates, axis=op.axis, reduction=reduction)


@writes(ops.ScatterND, "ScatterND")
def scatter_nd(w: GraphWriter, op: ops.ScatterND, data: Value, indices: Value, updates: Value) -> Wire:
    reduction = None if op.combine == "replace" else op.combine
    return w.node("ScatterND", data, w.cast(indices, INT64), updates, reduction=reduction)


@needs_opset(ops.ScatterElements, ops.ScatterND)
def scatter_opset(at: NodeContext, op: ops.ScatterElements | ops.ScatterND, *operands: Value) -> int | None:
    return _REDUCTION_OPSETS.get(op.combine)


@RULES.rejects(ops.ScatterElements, ops.ScatterND)
def combines_narrow_floats(
    at: NodeContext, op: ops.ScatterElements | ops.ScatterND, data: Value, *others: Value
) -> str | None:
    is_narrow = data.dtype.is_float and data.dtype.bits < 32
    return f"ONNX Runtime does not combine {data.dtype} in a scatter" if is_narrow and op.combine != "replace" else None


@RULES.lowers(ops.ScatterElements, ops.ScatterND)
def combine_in_float32(b: Lowerer, op: ops.ScatterElements | ops.ScatterND, *operands: Value) -> list[Value] | None:
    if not combines_narrow_floats(b.context, op, *operands):
        return None
    return compute_in(b, b.node, {b.node.output.dtype: FLOAT32})


@RULES.lowers(ops.ScatterRows)
def scatter_rows(b: Lowerer, op: ops.ScatterRows, data: Value, indices: Value, updates: Value) -> Value:
    return b.apply(ops.ScatterElements(1), data, b.broadcast(b.unsqueeze(indices, -1), updates.shape), updates)


@writes(ops.NonZero, "NonZero", typed_by=None)
def non_zero(w: GraphWriter, op: ops.NonZero, x: Value) -> Wire:
    data = x if w.dialect.has_kernel("NonZero", x.dtype) else w.cast(x, BOOL)
    return w.cast(w.node("Transpose", w.node("NonZero", data), perm=(1, 0)), op.dtype, INT64)


@writes(ops.NonMaxSuppression, "NonMaxSuppression", typed_by=None)
def non_max_suppression(w: GraphWriter, op: ops.NonMaxSuppression, boxes: Value, scores: Value, *iou: Value) -> Wire:
    limits = [w.constant([limit], FLOAT32) for limit in (op.iou_threshold, op.score_threshold) if limit is not None]
    limits[: len(iou)] = [w.cast(threshold, FLOAT32) for threshold in iou]
    operands = w.cast(boxes, FLOAT32), w.cast(scores, FLOAT32), w.integers([op.max_per_class])
    return w.cast(w.node("NonMaxSuppression", *operands, *limits), op.dtype, INT64)
