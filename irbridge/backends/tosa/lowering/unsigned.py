"""Unsigned ops that no wider signed type can do, on the same bits in a signed type."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tosa.element_types import SIGNED
from irbridge.backends.tosa.lowering.registry import LOWERINGS
from irbridge.build.builder import Builder
from irbridge.ir import DType, Node, Op, Value, dtypes
from irbridge.ir.dtypes import INT8, INT32, UINT32

_HALF, _LOW_HALF = 16, 0xFFFF


def middle(dtype: DType) -> int:
    return 1 << dtype.bits - 1


def recentred(b: Builder, x: Value) -> Value:
    """From unsigned to signed or back, moved by half the range, which keeps order and differences."""
    signed = dtypes.integer(x.dtype.bits, signed=True)
    to = dtypes.integer(x.dtype.bits, signed=x.dtype is not signed)
    if x.const is not None or x.dtype.bits > 16:
        return b.bitcast(b.apply(ops.BitXor(), b.bitcast(x, signed), -middle(signed)), to)
    # Every NPU has RESCALE, and not all have bitwise operators.
    return with_zero_points(b, x, to, *((middle(to), 0) if to is signed else (0, middle(to))))


def with_zero_points(b: Builder, x: Value, to: DType, old: int, new: int) -> Value:
    """x - old + new, saturating: a Rescale by one."""
    return b.apply(ops.Rescale(to, old, new), x, b.constant([1 << 30], INT32), b.constant([30], INT8))


def _in_signed_order(b: Builder, op: Op, node: Node) -> Value:
    y = b.apply(op, *(recentred(b, x) for x in node.inputs))
    return y if isinstance(op, ops.ArgExtreme) or node.output.dtype not in SIGNED else recentred(b, y)


@LOWERINGS(ops.MaxPool, ops.ReduceMax, ops.ReduceMin, ops.ArgExtreme)
def _ordering(b: Builder, op: Op, node: Node) -> Value | None:
    return _in_signed_order(b, op, node) if node.inputs[0].dtype in SIGNED else None


@LOWERINGS(ops.Greater, ops.GreaterEqual, ops.Maximum, ops.Minimum)
def _comparison(b: Builder, op: Op, node: Node) -> Value | None:
    return _in_signed_order(b, op, node) if node.inputs[0].dtype is UINT32 else None


@LOWERINGS(ops.AvgPool)
def _average(b: Builder, op: ops.AvgPool, node: Node) -> Value | None:
    if node.output.dtype is not dtypes.UINT8:
        return None
    return _in_signed_order(b, op.replace(input_zp=op.input_zp - 128, output_zp=op.output_zp - 128), node)


@LOWERINGS(ops.ShiftRight)
def _shift(b: Builder, op: ops.ShiftRight, node: Node) -> Value | None:
    return b.apply(ops.LogicalShiftRight(), *node.inputs) if node.output.dtype in SIGNED and not op.round else None


@LOWERINGS(ops.Add, ops.Sub, ops.ReduceSum)
def _sum_of_halves(b: Builder, op: Op, node: Node) -> Value | None:
    """Signed overflow is undefined in TOSA, so the halves are summed apart."""
    if node.output.dtype is not UINT32:
        return None
    if isinstance(op, ops.ReduceSum) and node.inputs[0].size // node.output.size not in range(1 << 15):
        return None
    operands = [b.bitcast(x, INT32) for x in node.inputs]
    low = b.apply(op, *(b.apply(ops.BitAnd(), x, _LOW_HALF) for x in operands))
    high = b.apply(op, *(b.apply(ops.LogicalShiftRight(), x, _HALF) for x in operands))
    high = b.apply(ops.ShiftLeft(), b.add(high, b.apply(ops.ShiftRight(), low, _HALF)), _HALF)
    return b.bitcast(b.apply(ops.BitOr(), high, b.apply(ops.BitAnd(), low, _LOW_HALF)), UINT32)


@LOWERINGS(ops.Div)
def _quotient(b: Builder, op: ops.Div, node: Node) -> Value | None:
    """Twice the signed quotient of half the dividend is at most one short. A huge divisor goes once or not at all."""
    if node.output.dtype is not UINT32:
        return None
    x, y = node.inputs
    divisor = b.bitcast(y, INT32)
    half = b.div(b.bitcast(b.apply(ops.LogicalShiftRight(), x, 1), INT32), divisor)
    estimate = b.bitcast(b.select(b.less(divisor, 0), 0, b.apply(ops.ShiftLeft(), half, 1)), UINT32)
    is_short = b.greater_equal(b.sub(x, b.mul(estimate, y)), y)
    return b.apply(ops.BitOr(), estimate, b.cast(is_short, UINT32))


@LOWERINGS(ops.Abs)
def _magnitude(b: Builder, op: ops.Abs, node: Node) -> Value | None:
    return node.inputs[0] if node.output.dtype.kind == "u" else None
