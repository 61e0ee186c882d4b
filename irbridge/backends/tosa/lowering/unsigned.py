"""Computes on the same bits in a signed type the unsigned ops that no wider signed type can do."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tosa.element_types import SIGNED
from irbridge.backends.tosa.rules import RULES, Lowerer
from irbridge.build.builder import Builder
from irbridge.ir import DType, Node, Op, Value, dtypes
from irbridge.ir.dtypes import INT32, UINT32
from irbridge.lowering.arithmetic import uint32_quotient
from irbridge.lowering.by_op import Priority
from irbridge.passes.quantization.core.parameters import unit_rescale

_HALF, _LOW_HALF = 16, 0xFFFF


def middle(dtype: DType) -> int:
    return 1 << dtype.bits - 1


def recentred(b: Builder, x: Value) -> Value:
    """Converts between unsigned and signed by moving half the range, which keeps order and differences."""
    signed = dtypes.integer(x.dtype.bits, signed=True)
    to = dtypes.integer(x.dtype.bits, signed=x.dtype is not signed)
    if x.const is not None or x.dtype.bits > 16:
        return b.bitcast(b.apply(ops.BitXor(), b.bitcast(x, signed), -middle(signed)), to)
    # Every NPU has RESCALE, and not all have bitwise operators.
    return with_zero_points(b, x, to, *((middle(to), 0) if to is signed else (0, middle(to))))


def with_zero_points(b: Builder, x: Value, to: DType, old: int, new: int) -> Value:
    """Computes x - old + new with saturation, as a Rescale by one."""
    return unit_rescale(b, ops.Rescale(to, old, new), x)


def saturated(b: Builder, x: Value, dtype: DType) -> Value:
    """Converts to another signed type. Values beyond its range become its least or its greatest value."""
    return x if x.dtype is dtype else with_zero_points(b, x, dtype, 0, 0)


def _in_signed_order(b: Builder, op: Op, node: Node) -> Value:
    y = b.apply(op, *(recentred(b, x) for x in node.inputs))
    return y if isinstance(op, ops.ArgExtreme) or node.output.dtype not in SIGNED else recentred(b, y)


@RULES.lowers(ops.MaxPool, ops.ReduceMax, ops.ReduceMin, ops.ArgExtreme)
def _ordering(b: Lowerer, op: Op, *operands: Value) -> Value | None:
    return _in_signed_order(b, op, b.node) if operands[0].dtype in SIGNED else None


@RULES.lowers(ops.Greater, ops.GreaterEqual, ops.Maximum, ops.Minimum)
def _comparison(b: Lowerer, op: Op, *operands: Value) -> Value | None:
    return _in_signed_order(b, op, b.node) if operands[0].dtype is UINT32 else None


@RULES.lowers(ops.AvgPool)
def _average(b: Lowerer, op: ops.AvgPool, *operands: Value) -> Value | None:
    if b.node.output.dtype is not dtypes.UINT8:
        return None
    return _in_signed_order(b, op.replace(input_zp=op.input_zp - 128, output_zp=op.output_zp - 128), b.node)


@RULES.lowers(ops.ShiftRight)
def _shift(b: Lowerer, op: ops.ShiftRight, *operands: Value) -> Value | None:
    return b.apply(ops.LogicalShiftRight(), *operands) if b.node.output.dtype in SIGNED and not op.round else None


@RULES.lowers(ops.Add, ops.Sub, ops.ReduceSum, priority=Priority.EARLY)
def _sum_of_halves(b: Lowerer, op: Op, *operands: Value) -> Value | None:
    """Signed overflow is undefined in TOSA, so the halves are summed apart."""
    if b.node.output.dtype is not UINT32:
        return None
    if isinstance(op, ops.ReduceSum) and operands[0].size // b.node.output.size not in range(1 << 15):
        return None
    bits = [b.bitcast(x, INT32) for x in operands]
    low = b.apply(op, *(b.apply(ops.BitAnd(), x, _LOW_HALF) for x in bits))
    high = b.apply(op, *(b.apply(ops.LogicalShiftRight(), x, _HALF) for x in bits))
    high = b.apply(ops.ShiftLeft(), b.add(high, b.apply(ops.ShiftRight(), low, _HALF)), _HALF)
    return b.bitcast(b.apply(ops.BitOr(), high, b.apply(ops.BitAnd(), low, _LOW_HALF)), UINT32)


@RULES.lowers(ops.Div)
def _quotient(b: Lowerer, op: ops.Div, x: Value, y: Value) -> Value | None:
    return uint32_quotient(b, x, y, Builder.bitcast) if x.dtype is UINT32 else None


@RULES.lowers(ops.Abs)
def _magnitude(b: Lowerer, op: ops.Abs, *operands: Value) -> Value | None:
    return operands[0] if b.node.output.dtype.kind == "u" else None
