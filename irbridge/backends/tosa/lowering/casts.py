"""Lowers casts to the pairs of types that CAST takes. It rounds to nearest, saturates integers and extends signs."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tosa.element_types import HOLDERS, SIGNED
from irbridge.backends.tosa.lowering.holding import from_top_bits, held
from irbridge.backends.tosa.rules import RULES, Lowerer
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.ir import DType, Value, dtypes
from irbridge.ir.dtypes import BOOL, FLOAT32, INT8, INT32, INT48, UINT32
from irbridge.lowering.arithmetic import is_whole
from irbridge.lowering.retype import Retag

_SIGN_BIT = 1 << 31


def _step(b: Builder, op: ops.Cast, x: Value, dtype: DType) -> Value:
    """Makes an intermediate cast, which leaves a constant as narrow in the file as the whole cast would."""
    return b.apply(ops.Cast(dtype, keeps_storage=op.keeps_storage), x)


@RULES.lowers(ops.Cast)
def _from_missing_type(b: Lowerer, op: ops.Cast, x: Value) -> Value | None:
    if INT48 in (x.dtype, op.to):
        raise UnsupportedError("TOSA can only rescale int48")
    return b.apply(op, held(b, x)) if x.dtype in HOLDERS else None


@RULES.lowers(ops.Cast)
def _to_missing_type(b: Lowerer, op: ops.Cast, x: Value) -> Value | None:
    if (holder := HOLDERS.get(op.to)) is None:
        return None
    if op.to.is_float:
        from irbridge.lowering.decompositions.casts import rounded_to_format

        x = rounded_to_format(b, b.cast(x, FLOAT32), op.to, saturate=op.saturate)
        if op.to is dtypes.FLOAT4E2M1:  # It has no NaN.
            x = b.select(b.equal(x, x), x, -0.0)
    elif x.dtype.is_float:
        x = b.clamp(b.apply(op.replace(to=INT8), x), *op.to.range)
    elif not dtypes.holds(op.to, x.dtype):
        x = from_top_bits(b, b.apply(ops.ShiftLeft(), b.cast(x, INT8), 8 - op.to.bits), op.to)
    return b.apply(Retag(op.to), b.cast(x, holder))


@RULES.lowers(ops.Cast)
def _saturating(b: Lowerer, op: ops.Cast, *operands: Value) -> Value | None:
    if not (op.saturate and op.to.is_float):
        return None
    return b.cast(b.clamp(b.cast(operands[0], FLOAT32), *op.to.range), op.to)


@RULES.lowers(ops.Cast)
def _from_unsigned(b: Lowerer, op: ops.Cast, x: Value) -> Value | None:
    if x.dtype not in SIGNED:
        return None
    bits = b.bitcast(x, SIGNED[x.dtype])
    if x.dtype is not UINT32:
        return b.cast(b.apply(ops.BitAnd(), _step(b, op, bits, INT32), x.dtype.range[1]), op.to)
    # Each half is exact in float32, so only their sum rounds.
    high, low = b.apply(ops.LogicalShiftRight(), bits, 16), b.apply(ops.BitAnd(), bits, 0xFFFF)
    return b.cast(b.add(b.mul(b.cast(high, FLOAT32), 1 << 16), b.cast(low, FLOAT32)), op.to)


@RULES.lowers(ops.Cast)
def _with_bool(b: Lowerer, op: ops.Cast, x: Value) -> Value | None:
    if x.dtype is BOOL:
        return b.cast(_step(b, op, x, INT8), op.to)
    return b.not_equal(x, 0) if op.to is BOOL else None


@RULES.lowers(ops.Cast)
def _float_to_integer(b: Lowerer, op: ops.Cast, x: Value) -> Value | None:
    if not (x.dtype.is_float and op.to.is_integer and x.dtype.bits > 8):
        return None
    if op.rounding == "trunc":
        return b.cast(x if is_whole(x) else b.apply(ops.Trunc(), x), op.to, rounding="nearest")
    x = b.cast(x, FLOAT32)
    if op.to is not UINT32:
        return b.cast(b.cast(b.clamp(x, *op.to.range), INT32, rounding="nearest"), op.to)
    # Floats in the upper half of the range are whole, so taking the sign bit's value off them is exact.
    lower, upper = (b.cast(part, INT32, rounding="nearest") for part in (b.clamp(x, 0), b.sub(x, _SIGN_BIT)))
    return b.bitcast(b.select(b.less(x, _SIGN_BIT), lower, b.apply(ops.BitXor(), upper, -_SIGN_BIT)), UINT32)


@RULES.lowers(ops.Cast)
def _through_float32(b: Lowerer, op: ops.Cast, x: Value) -> Value | None:
    if FLOAT32 in (x.dtype, op.to):
        return None
    return b.apply(op.replace(keeps_storage=False), _step(b, op, x, FLOAT32))
