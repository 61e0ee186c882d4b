"""Writes changes of element type, and sizes as tensors."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.rules import RULES, NodeContext, needs_opset, writes
from irbridge.formats.onnx.element_types import CODES
from irbridge.ir import Value, dtypes
from irbridge.ir.dtypes import INT32, INT64


@writes(ops.Cast, "Cast", typed_by=None)
def cast(w: GraphWriter, op: ops.Cast, x: Value) -> Wire:
    if op.to.is_float and op.to.bits == 8:
        rounding = "nearest" if op.to is dtypes.FLOAT8E8M0 else None
        return w.node("Cast", x, to=CODES[op.to], saturate=op.saturate, round_mode=rounding)
    if x.dtype.is_float and op.to.is_integer and op.to.bits < 8:  # Runtimes round on the direct way.
        return w.cast(w.cast(x, INT32), op.to)
    return w.cast(x, op.to)


@RULES.rejects(ops.Cast)
def cast_variants(at: NodeContext, op: ops.Cast, x: Value) -> str | None:
    if op.rounding == "nearest" and x.dtype.is_float and op.to.is_integer:
        return "Cast truncates"
    return "Cast saturates only to float8" if op.saturate and op.to.is_float and op.to.bits > 8 else None


@writes(ops.Bitcast, "BitCast", typed_by=None)
def bitcast(w: GraphWriter, op: ops.Bitcast, x: Value) -> Wire:
    return w.node("BitCast", x, to=CODES[op.to])


@needs_opset(ops.Bitcast)
def bitcast_opset(at: NodeContext, op: ops.Bitcast, x: Value) -> int:
    return 26


@RULES.rejects(ops.Bitcast)
def bitcast_of_integers(at: NodeContext, op: ops.Bitcast, x: Value) -> str | None:
    return None if x.dtype.is_float or op.to.is_float else "between integers, a Cast keeps the bits in any opset"


@writes(ops.Dims, "Shape", typed_by=None)
def sizes_as_tensor(w: GraphWriter, op: ops.Dims) -> Wire:
    vector = w.sizes.vector(op.values)
    return w.cast(vector if len(op.shape) == 1 else w.node("Reshape", vector, w.integers(op.shape)), op.dtype, INT64)


@writes(ops.Iota, "Range", typed_by=None)
def iota(w: GraphWriter, op: ops.Iota) -> Wire:
    end = w.node("Reshape", w.sizes.emit(op.size), w.integers([]))
    return w.cast(w.node("Range", w.constant(0, INT64), end, w.constant(1, INT64)), op.dtype, INT64)


@writes(ops.BindDim, "Reshape", typed_by=None)
def bind_dim(w: GraphWriter, op: ops.BindDim, x: Value) -> Wire:
    w.sizes.bind(op.size, w.node("Reshape", w.cast(x, INT64), w.integers([1])))
    return w.wire(x)
