"""Lowers gathers to GATHER's form of [N, K, C] by [N, W], and splits long concatenations."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tosa import level
from irbridge.backends.tosa.element_types import HOLDERS
from irbridge.backends.tosa.lowering.holding import packed, stays_packed, unpacked
from irbridge.backends.tosa.rules import RULES, Lowerer
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.lowering.embeddings import rows_before_decompressing
from irbridge.lowering.gathers import run_as_slice
from irbridge.lowering.retype import Retag


@RULES.lowers(ops.Concat)
def _in_batches(b: Lowerer, op: ops.Concat, *operands: Value) -> Value | None:
    parts, most = operands, level.MAX_LIST
    if len(parts) <= most:
        return None
    return b.apply(op, *(b.apply(op, *parts[start : start + most]) for start in range(0, len(parts), most)))


@RULES.lowers(ops.Gather, ops.ScatterRows)
def _int32_indices(b: Lowerer, op: ops.Indexing, data: Value, indices: Value, *updates: Value) -> Value | None:
    return None if indices.dtype is INT32 else b.apply(op, data, b.cast(indices, INT32), *updates)


@RULES.lowers(ops.Gather)
def _as_slice(b: Lowerer, op: ops.Gather, data: Value, indices: Value) -> Value | None:
    return run_as_slice(b, op, data, indices)


@RULES.lowers(ops.Gather)
def _before_decompressing(b: Lowerer, op: ops.Gather, table: Value, indices: Value) -> Value | None:
    return None if op.wraps else rows_before_decompressing(b, op, table, indices)


@RULES.lowers(ops.Gather)
def _before_unpacking(b: Lowerer, op: ops.Gather, data: Value, indices: Value) -> Value | None:
    row = dims.fixed(dims.product(data.shape[op.axis + 1 :]))
    if not stays_packed(data, row):
        return None
    rows = b.apply(op, packed(b, data, (*data.shape[: op.axis + 1], data.dtype.byte_count(row))), indices)
    return b.apply(Retag(data.dtype), b.reshape(unpacked(b, rows, data.dtype), b.node.output.shape))


@RULES.lowers(ops.Gather)
def _as_rows(b: Lowerer, op: ops.Gather, data: Value, indices: Value) -> Value | None:
    """All axes before the gathered one are the batch, so the indices are repeated, and the data is not transposed."""
    if op.wraps or data.dtype in HOLDERS or (data.rank, indices.rank, op.axis, op.batch_dims) == (3, 2, 1, 1):
        return None
    batch, between = dims.product(data.shape[: op.batch_dims]), dims.product(data.shape[op.batch_dims : op.axis])
    count = dims.product(indices.shape[op.batch_dims :])
    picks = b.broadcast(b.reshape(indices, (batch, 1, count)), (batch, between, count))
    rows = b.reshape(data, (batch * between, data.shape[op.axis], dims.product(data.shape[op.axis + 1 :])))
    return b.reshape(b.apply(ops.Gather(1, 1), rows, b.flatten(picks, 2)), b.node.output.shape)
