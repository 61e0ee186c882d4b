"""Keeps Vela from fusing a rescale into a preceding operator that would compute it wrongly."""

from __future__ import annotations

from irbridge import ops
from irbridge.analysis.movement import look_through
from irbridge.backends.tosa.accumulators import is_moved_accumulator
from irbridge.backends.tosa.npu.units import lacking, npu_lower, npu_reject, u55_lower, u55_reject
from irbridge.backends.tosa.rules import Lowerer, NodeContext
from irbridge.ir import Op, Value
from irbridge.ir.dtypes import INT16, INT32, UINT16

_WRITTEN_IN_PARTS = (ops.Concat, ops.Pad, ops.Tile, ops.Broadcast)


@npu_reject(ops.Rescale)
def _misplaced(at: NodeContext, op: ops.Rescale, x: Value, *factors: Value) -> str | None:
    assert at.dialect.unit is not None
    if is_moved_accumulator(x, op.axis) or x.dtype.bits > 32 or x.dtype.kind != "i":
        return None
    x = look_through(x, ops.Reshape)
    if op.axis is not None and x.producer and isinstance(x.producer.op, _WRITTEN_IN_PARTS):
        return "Vela would give each part of the operand the multipliers of the first channels"
    is_fused = x.made_by(ops.ReduceMin) and x.dtype is not INT32 and not op.input_zp and at.dialect.unit.is_u55_or_u65
    return "Vela would make it part of a pool that cannot rescale" if is_fused else None


@npu_lower(ops.Rescale)
def _after_a_copy(b: Lowerer, op: ops.Rescale, x: Value, *factors: Value) -> Value | None:
    if _misplaced(b.context, op, x) is None:
        return None
    copy = b.maximum(x, INT32.range[0]) if x.dtype is INT32 else b.cast(x, INT32)
    return b.apply(op.replace(input_zp=0), b.sub(copy, op.input_zp), *factors)


@npu_reject(ops.Rescale, ops.Table)
def _computed_parameters(at: NodeContext, op: Op, x: Value, *parameters: Value) -> str | None:
    is_fixed = all(each.const is not None for each in parameters)
    return None if is_fixed else "an NPU needs constant tables, multipliers and shifts"


@u55_reject(ops.Rescale)
def _wide_unsigned(at: NodeContext, op: ops.Rescale, x: Value, *factors: Value) -> str | None:
    return lacking(at, "arithmetic on uint16") if UINT16 in (x.dtype, op.to) else None


@u55_lower(ops.Rescale)
def _as_signed(b: Lowerer, op: ops.Rescale, x: Value, *factors: Value) -> Value | None:
    """Rescales uint16 as int16. Flipping the highest bit moves a number by half of the range."""
    half = 1 << 15
    if x.dtype is UINT16:
        return b.apply(
            op.replace(input_zp=op.input_zp - half), b.apply(ops.BitXor(), b.bitcast(x, INT16), -half), *factors
        )
    if op.to is not UINT16:
        return None
    signed = b.apply(op.replace(to=INT16, output_zp=op.output_zp - half), x, *factors)
    return b.bitcast(b.apply(ops.BitXor(), signed, -half), UINT16)
