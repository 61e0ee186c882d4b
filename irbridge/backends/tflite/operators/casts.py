"""Casts. CAST truncates floats and wraps integers, as C++ does."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tflite.draft import Wire
from irbridge.backends.tflite.element_types import CARRIERS, CAST_TYPES
from irbridge.backends.tflite.graph_writer import GraphWriter
from irbridge.backends.tflite.rules import RULES, Lowerer, NodeContext
from irbridge.ir import Value, dtypes
from irbridge.ir.dtypes import FLOAT32, INT32
from irbridge.lowering.arithmetic import wrapped_into
from irbridge.lowering.retype import Retag


@RULES.rejects(ops.Cast)
def _cast_form(at: NodeContext, op: ops.Cast, x: Value) -> str | None:
    if op.saturate and op.to.is_float:
        return "CAST does not saturate"
    if op.rounding == "nearest" and x.dtype.is_float and op.to.is_integer:
        return "CAST truncates"
    is_held = op.to in CAST_TYPES or op.to is dtypes.INT48 or dtypes.holds(op.to, x.dtype)
    return None if is_held else f"TFLite cannot round to {op.to}"


@RULES.writes({ops.Cast: "CAST"})
def cast(w: GraphWriter, op: ops.Cast, x: Value) -> Wire:
    to = op.to if op.to in CAST_TYPES and not dtypes.holds(op.to, x.dtype) else CARRIERS[op.to]
    if to.is_float and not _shows_rounding(w, w.node.output):
        to = FLOAT32
    source = w.stored(x)
    if source.dtype is not to and source.dtype is not None and source.dtype.is_float:
        source = w.get(x)  # Of the narrow floats, older releases convert only to and from float32.
    if to.is_float:
        source = source if source.dtype is to else w.cast(source, FLOAT32)
    return w.cast(source, to, w.scaling)


def _shows_rounding(w: GraphWriter, y: Value) -> bool:
    """Arithmetic on 16-bit floats runs in float32, so rounding its operands would only cost time and digits."""
    return y in w.graph.outputs or any(
        user.op.is_discontinuous or isinstance(user.op, ops.Cast | ops.Bitcast) for user in w.users.get(y, ())
    )


@RULES.writes({Retag: ""})
def retag(w: GraphWriter, op: Retag, x: Value) -> Wire:
    return w.cast(w.get(x), CARRIERS[op.to])


@RULES.lowers(ops.Cast)
def _to_missing_type(b: Lowerer, op: ops.Cast, x: Value) -> Value | None:
    if op.to in CAST_TYPES:
        return b.cast(b.clamp(b.cast(x, FLOAT32), *op.to.range), op.to) if op.saturate and op.to.is_float else None
    if op.to.is_integer:
        rounds = x.dtype.is_float and op.rounding == "nearest"
        return None if rounds else wrapped_into(b, b.cast(x, INT32), op.to)
    from irbridge.lowering.decompositions.casts import rounded_to_format

    return b.apply(Retag(op.to), rounded_to_format(b, b.cast(x, FLOAT32), op.to, saturate=op.saturate))


@RULES.rejects(ops.Bitcast)
def _bitcast_form(at: NodeContext, op: ops.Bitcast, x: Value) -> str | None:
    if x.dtype.is_integer and op.to.is_integer:
        return "between integers, a CAST keeps the bits"
    is_held = {x.dtype, op.to} <= CAST_TYPES - {dtypes.BOOL}
    return None if is_held else f"TFLite cannot see the bits of {x.dtype} as {op.to}"


@RULES.writes({ops.Bitcast: "BITCAST"})
def bitcast(w: GraphWriter, op: ops.Bitcast, x: Value) -> Wire:
    return w.add("BITCAST", [w.cast(w.stored(x), x.dtype)], op.to, x.shape)
