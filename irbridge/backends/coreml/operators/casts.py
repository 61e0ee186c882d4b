"""Writes casts. MIL does not define a cast beyond the new type's range, so wrapping and rounding are spelled out."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.coreml.graph_writer import GraphWriter
from irbridge.backends.coreml.program import Variable
from irbridge.backends.coreml.rules import RULES, Lowerer, NodeContext
from irbridge.backends.coreml.storage import CARRIERS, COMPUTED
from irbridge.build.builder import Builder
from irbridge.ir import Value, dtypes
from irbridge.ir.dtypes import BOOL, FLOAT16, FLOAT32, UINT32
from irbridge.lowering.arithmetic import wrapped_into
from irbridge.lowering.retype import Retag


@RULES.rejects(ops.Cast)
def cast_form(at: NodeContext, op: ops.Cast, x: Value) -> str | None:
    if op.keeps_storage and x.const is not None and not _is_constexpr(at.dialect.ios, op, x):
        return f"Core ML cannot keep a {x.dtype} constant narrow"
    if op.to is BOOL or (dtypes.holds(op.to, x.dtype) and not op.saturate):
        return None
    if op.to.is_float:
        return None if op.to in COMPUTED and not op.saturate else f"Core ML cannot round to {op.to}"
    if x.dtype.is_float:
        return None if op.rounding == "trunc" else "Core ML's cast truncates"
    if dtypes.holds(op.to, x.dtype):
        return None
    return f"Core ML's cast does not wrap into {op.to}"


def _is_constexpr(ios: int, op: ops.Cast, x: Value) -> bool:
    return op.keeps_storage and x.const is not None and (x.dtype, op.to) == (FLOAT16, FLOAT32) and ios >= 16


@RULES.writes({ops.Cast: "cast"})
def cast(w: GraphWriter, op: ops.Cast, x: Value) -> Variable:
    if _is_constexpr(w.ios, op, x):
        return w.result("constexpr_cast", source_val=w.get(x), output_dtype="fp32")
    if op.to is BOOL:
        operand = w.get(x)
        return operand if x.dtype is BOOL else w.result("not_equal", x=operand, y=w.literal(0, operand.dtype))
    operand, carrier = w.stored(x), CARRIERS[op.to]
    if CARRIERS[x.dtype] is carrier:
        return operand
    return w.constant(x, carrier) if operand.tensor and operand.dtype in COMPUTED else w.cast(operand, carrier)


@RULES.writes({Retag: ""})
def retag(w: GraphWriter, op: Retag, x: Value) -> Variable:
    return w.stored(x) if CARRIERS[x.dtype] is CARRIERS[op.to] else w.cast(w.stored(x), CARRIERS[op.to])


@RULES.lowers(ops.Cast)
def spelled_out(b: Lowerer, op: ops.Cast, x: Value) -> Value | None:
    if UINT32 in (x.dtype, op.to):
        return None
    if op.keeps_storage:
        return _narrow_constant(b, op, x, b.dialect.ios)
    if op.to.is_integer:
        return None if x.dtype.is_float else wrapped_into(b, x, op.to)
    if op.to in COMPUTED:
        return None
    from irbridge.lowering.decompositions.casts import rounded_to_format

    return b.apply(Retag(op.to), rounded_to_format(b, b.cast(x, FLOAT32), op.to, saturate=op.saturate))


def _narrow_constant(b: Builder, op: ops.Cast, x: Value, ios: int) -> Value:
    if x.dtype.is_integer and x.dtype.bits <= 8 and op.to in (FLOAT16, FLOAT32) and x.rank and ios >= 16:
        return b.apply(ops.Dequantize((0,) * x.rank), x, b.scalar(1, op.to, x.rank))
    return b.apply(op.replace(keeps_storage=False), x)
