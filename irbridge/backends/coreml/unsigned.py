"""uint32, which travels as the int32 with the same bits."""

from __future__ import annotations

from functools import partial

from irbridge import ops
from irbridge.backends.coreml.storage import Retag
from irbridge.build.builder import Builder
from irbridge.build.rewrite import Replacement
from irbridge.ir import DType, Node, Value
from irbridge.ir.dtypes import FLOAT32, INT32, UINT32
from irbridge.lowering.retype import compute_in

_BLIND_TO_SIGN = (Retag, ops.Equal, ops.If, ops.While, ops.NonZero, ops.BindDim, ops.Opaque)
_SAME_BITS = (
    ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.ReduceSum, ops.ReduceProd, ops.CumSum, ops.MatMul, ops.BitAnd, ops.BitOr,
    ops.BitXor, ops.BitNot, ops.ShiftLeft, ops.LogicalShiftRight, ops.CountLeadingZeros, ops.Iota, ops.Dims,
)  # fmt: skip
_BY_ORDER = (
    ops.Greater, ops.GreaterEqual, ops.Maximum, ops.Minimum, ops.ReduceMax, ops.ReduceMin, ops.ArgExtreme, ops.TopK,
)  # fmt: skip
_HALF = 1 << 16


def depends_on_sign(node: Node) -> bool:
    """For a node that touches uint32."""
    op = node.op
    return not (op.moves_data or isinstance(op, _BLIND_TO_SIGN) or getattr(op, "combine", None) == "replace")


def as_signed(b: Builder, node: Node) -> Replacement:
    op, x = node.op, node.inputs[0] if node.inputs else node.output
    if isinstance(op, _SAME_BITS):
        return compute_in(b, node, {UINT32: INT32}, partial(_retagged, b))
    if isinstance(op, _BY_ORDER) and x.dtype is UINT32 and getattr(op, "dtype", None) is not UINT32:
        return compute_in(b, node, {UINT32: INT32}, partial(_top_bit_flipped, b))
    if isinstance(op, ops.ShiftRight) and not op.round:
        return b.apply(ops.LogicalShiftRight(), *node.inputs)
    if isinstance(op, ops.Div | ops.FloorDiv):
        return _quotient(b, *node.inputs)
    return _cast(b, op, x) if isinstance(op, ops.Cast) else None


def _retagged(b: Builder, x: Value, dtype: DType) -> Value:
    return b.apply(Retag(dtype), x)


def _top_bit_flipped(b: Builder, x: Value, dtype: DType) -> Value:
    """This keeps the order, from either type to the other. No step overflows."""
    signed, least = _retagged(b, x, INT32), INT32.range[0]
    flipped = b.select(b.less(signed, 0), b.sub(b.minimum(signed, -1), least), b.add(b.maximum(signed, 0), least))
    return _retagged(b, flipped, dtype)


def _quotient(b: Builder, x: Value, y: Value) -> Value:
    """Twice the quotient of half the dividend, which is at most 1 short."""
    half, divisor = (_retagged(b, value, INT32) for value in (b.apply(ops.LogicalShiftRight(), x, 1), y))
    estimate = b.mul(_retagged(b, b.select(b.less(divisor, 0), 0, b.floordiv(half, divisor)), UINT32), 2)
    return b.add(estimate, b.cast(b.greater_equal(b.sub(x, b.mul(estimate, y)), y), UINT32))


def _cast(b: Builder, op: ops.Cast, x: Value) -> Value | None:
    if op.to is not UINT32:
        signed = _retagged(b, x, INT32)
        if op.to.is_float:
            high, low = (b.cast(b.mod(part, _HALF), FLOAT32) for part in (b.floordiv(signed, _HALF), signed))
            signed = b.add(b.mul(high, _HALF), low)
        return b.apply(op.replace(keeps_storage=False), signed)
    if not x.dtype.is_float:
        return _retagged(b, b.cast(x, INT32), UINT32)
    if op.rounding != "trunc":
        return None
    wide = b.cast(x, FLOAT32)
    return _retagged(b, b.cast(b.select(b.less(wide, 2.0**31), wide, b.sub(wide, 2.0**32)), INT32), UINT32)
