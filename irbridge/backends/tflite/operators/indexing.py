"""Writes gathers and scatters. TFLite's own scatter can only add into zeros, so one that replaces becomes a gather."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.backends.tflite.draft import Wire
from irbridge.backends.tflite.graph_writer import GraphWriter
from irbridge.backends.tflite.rules import RULES, Lowerer, NodeContext
from irbridge.build.builder import Builder
from irbridge.build.compressed import is_compressed_constant
from irbridge.ir import Array, Dim, Op, TensorType, Value, dims
from irbridge.ir.dtypes import FLOAT16, INT4, INT32, INT64
from irbridge.lowering.embeddings import rows_before_decompressing
from irbridge.lowering.gathers import consecutive_run, run_as_slice


@RULES.rejects(ops.Gather, ops.GatherND)
def _index_form(at: NodeContext, op: ops.Gather | ops.GatherND, data: Value, indices: Value) -> str | None:
    if op.wraps or indices.dtype not in (INT32, INT64):
        return "TFLite's indices are int32 or int64, and not negative"
    if isinstance(op, ops.GatherND):
        return "GATHER_ND has no batch axes" if op.batch_dims else None
    if consecutive_run(op, data, indices):
        return "a slice runs on every accelerator"
    is_table = is_compressed_constant(data) and not data.made_by(ops.Densify) and not op.batch_dims
    return "only the rows that are looked up need decompressing" if is_table and _has_row_form(op, data) else None


def _has_row_form(op: ops.Gather, table: Value) -> bool:
    b = Builder()
    return rows_before_decompressing(b, op, table, b.input(TensorType(INT32, (1,)))) is not None


@RULES.lowers(ops.Gather, ops.GatherND)
def _plainer_gather(b: Lowerer, op: ops.Gather | ops.GatherND, data: Value, indices: Value) -> Value | None:
    if indices.dtype not in (INT32, INT64):
        return b.apply(op, data, b.cast(indices, INT32))
    if isinstance(op, ops.GatherND):
        return None
    return run_as_slice(b, op, data, indices) or (None if op.wraps else rows_before_decompressing(b, op, data, indices))


@RULES.writes({ops.Gather: "GATHER"})
def gather(w: GraphWriter, op: ops.Gather, data: Value, indices: Value) -> Wire:
    """A narrow table is widened only after the look-up. Rows of int4 must then fill whole bytes."""
    table, options = w.stored(data), {"axis": op.axis, "batch_dims": op.batch_dims}
    if table.dtype is FLOAT16 or (table.dtype is INT4 and dims.product(data.shape[op.axis + 1 :]) % 2 == 0):
        return w.add("GATHER", [table, indices], table.dtype, w.node.output.shape, table.scaling, **options)
    return w.result("GATHER", data, indices, **options)


@RULES.writes({ops.GatherND: "GATHER_ND"})
def gather_by_coordinates(w: GraphWriter, op: ops.GatherND, data: Value, indices: Value) -> Wire:
    return w.result("GATHER_ND", data, indices)


class SegmentMax(Op):
    """Takes values [W] and their segments [W], and gives each of `count` segments its maximum, or the lowest int32."""

    depends_on_type = True
    count: Dim

    def infer(self, values: TensorType, segments: TensorType) -> TensorType:
        return values.with_shape((self.count,))

    def evaluate(self, values: Array, segments: Array) -> Array:
        result = np.full(dims.fixed(self.count), INT32.range[0], np.int32)
        np.maximum.at(result, segments, values)
        return result


@RULES.writes({SegmentMax: "UNSORTED_SEGMENT_MAX"})
def segment_max(w: GraphWriter, op: SegmentMax, values: Value, segments: Value) -> Wire:
    return w.result("UNSORTED_SEGMENT_MAX", values, segments, w.sizes.emit(op.count))


def _with_rows_replaced(b: Builder, rows: Value, places: Value, updates: Value) -> Value:
    """Looks each row up among the old rows and the updates. Of the updates for one place, the last wins."""
    count, places = rows.shape[0], b.cast(places, INT32)
    if places.size == 1:
        return b.apply(ops.SliceUpdate((0,)), rows, updates, b.reshape(places, ()))
    writers = b.apply(SegmentMax(count), b.add(b.iota(places.size), count), places)
    sources = b.maximum(writers, b.iota(count))
    return b.gather(b.concat([rows, updates], 0), b.dense(sources) or sources, 0)


@RULES.lowers(ops.ScatterRows)
def _scatter_rows(b: Lowerer, op: ops.ScatterRows, data: Value, indices: Value, updates: Value) -> Value:
    starts = b.mul(b.iota(data.shape[0], rank=2), data.shape[1])
    places = b.reshape(b.add(b.cast(indices, INT32), starts) if data.shape[0] != 1 else indices, (indices.size,))
    return b.reshape(_with_rows_replaced(b, b.flatten(data, 2), places, b.flatten(updates, 2)), data.shape)


@RULES.lowers(ops.ScatterND)
def _replacing_scatter(b: Lowerer, op: ops.ScatterND, data: Value, indices: Value, updates: Value) -> Value | None:
    if op.combine != "replace":
        return None
    from irbridge.lowering.decompositions.gathers import flat_indices

    depth = dims.fixed(indices.shape[-1])
    places = flat_indices(b, b.flatten(indices, -1), data.shape[:depth], op.wraps)
    rows = _with_rows_replaced(b, b.flatten(data, depth), places, b.flatten(updates, indices.rank - 1))
    return b.reshape(rows, data.shape)
