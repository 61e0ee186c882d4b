"""Handles uint32, which travels as the int32 with the same bits."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.coreml.rules import RULES, Lowerer
from irbridge.build.builder import Builder
from irbridge.build.rewrite import Replacement
from irbridge.ir import DType, Op, SignUse, Value
from irbridge.ir.dtypes import FLOAT32, INT32, UINT32
from irbridge.lowering.arithmetic import uint32_quotient
from irbridge.lowering.retype import Retyping, retagged, retype

_HALF = 1 << 16


def needs_lowering(op: Op) -> bool:
    """Says whether a node that touches uint32 must be lowered."""
    return op.sign_use is not SignUse.NONE or not (op.moves_data or type(op) in RULES.forms)


def as_signed(b: Lowerer, op: Op, *operands: Value) -> Replacement:
    if isinstance(op, ops.ShiftRight) and not op.round:
        return b.apply(ops.LogicalShiftRight(), *operands)
    if isinstance(op, ops.Div | ops.FloorDiv):
        return uint32_quotient(b, operands[0], operands[1], retagged)
    if isinstance(op, ops.Clamp):  # Its bounds move with the top bit.
        low, high = (None if x is None else min(max(x, 0), UINT32.range[1]) + INT32.range[0] for x in (op.low, op.high))
        return _top_bit_flipped(b, b.clamp(_top_bit_flipped(b, operands[0], INT32), low, high), UINT32)
    return _cast(b, op, *operands) if isinstance(op, ops.Cast) else retype(b, _AS_INT32)


def _top_bit_flipped(b: Builder, x: Value, dtype: DType) -> Value:
    """This keeps the order, from either type to the other. No step overflows."""
    signed, least = retagged(b, x, INT32), INT32.range[0]
    flipped = b.select(b.less(signed, 0), b.sub(b.minimum(signed, -1), least), b.add(b.maximum(signed, 0), least))
    return retagged(b, flipped, dtype)


def _depends_on_order(b: Lowerer, dtype: DType) -> bool:
    """An index, unlike a value, must not have its top bit flipped."""
    op = b.node.op
    return op.sign_use is SignUse.ORDER and b.node.inputs[0].dtype is dtype and vars(op).get("dtype") is not dtype


_AS_INT32 = (
    Retyping({UINT32: INT32}.get, lambda b, _: b.node.op.sign_use in (SignUse.NONE, SignUse.WRAPPING), retagged),
    Retyping({UINT32: INT32}.get, _depends_on_order, _top_bit_flipped),
)


def _cast(b: Builder, op: ops.Cast, x: Value) -> Value | None:
    if op.to is not UINT32:
        signed = retagged(b, x, INT32)
        if op.to.is_float:
            high, low = (b.cast(b.mod(part, _HALF), FLOAT32) for part in (b.floordiv(signed, _HALF), signed))
            signed = b.add(b.mul(high, _HALF), low)
        return b.apply(op.replace(keeps_storage=False), signed)
    if not x.dtype.is_float:
        return retagged(b, b.cast(x, INT32), UINT32)
    if op.rounding != "trunc":
        return None
    wide = b.cast(x, FLOAT32)
    return retagged(b, b.cast(b.select(b.less(wide, 2.0**31), wide, b.sub(wide, 2.0**32)), INT32), UINT32)
