"""Rejects the rescales and tables that an NPU lacks, and rescales uint16 as int16 for an Ethos-U55."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tosa.npu.units import lacking, npu_reject, u55_lower, u55_reject
from irbridge.backends.tosa.rules import Lowerer, NodeContext
from irbridge.ir import Op, Value
from irbridge.ir.dtypes import INT16, UINT16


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
