"""Writes matrix products."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tflite.draft import Wire
from irbridge.backends.tflite.graph_writer import GraphWriter
from irbridge.backends.tflite.rules import RULES, NodeContext
from irbridge.ir import Op, Value


@RULES.rejects(ops.MatMul, ops.Linear)
def _empty_sum(at: NodeContext, op: Op, x: Value, *others: Value) -> str | None:
    return "TFLite's products need something to sum" if x.shape[-1] == 0 else None


@RULES.writes({ops.MatMul: "BATCH_MATMUL"})
def matmul(w: GraphWriter, op: ops.MatMul, x: Value, y: Value) -> Wire:
    return w.result("BATCH_MATMUL", x, y)


@RULES.writes({ops.Linear: "FULLY_CONNECTED"})
def linear(w: GraphWriter, op: ops.Linear, x: Value, weight: Value, bias: Value | None = None) -> Wire:
    return w.result("FULLY_CONNECTED", x, weight, bias, keep_num_dims=x.rank != 2)
