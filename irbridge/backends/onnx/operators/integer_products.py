"""Writes MatMulInteger and ConvInteger, which sum products of 8-bit integers in int32."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.operators.default_session import moved_to_unsigned
from irbridge.backends.onnx.operators.windows import has_fixed_pads, window_attributes
from irbridge.backends.onnx.rules import RULES, Lowerer, NodeContext, writes
from irbridge.formats.onnx.saturation import may_saturate
from irbridge.ir import Value
from irbridge.ir.dtypes import INT8, INT32, UINT8


def _operand(w: GraphWriter, x: Value, wire: Wire) -> Wire:
    """On x86 without VNNI, ONNX Runtime saturates pairs of products unless both operands are unsigned.

    Adding 128 to an operand and to its zero point changes no result.
    """
    if x.dtype is UINT8 or w.dialect.from_onnx:
        return wire
    if wire.tensor is not None:
        return w.pool.mapped(wire, UINT8, moved_to_unsigned)
    return w.cast(w.node("Add", w.cast(wire, INT32), w.constant(128, INT32)), UINT8)


def _vector(w: GraphWriter, zero_point: Value) -> Wire:
    """Returns the zero point as a scalar, or as a vector along the last axis."""
    return w.reshaped(zero_point, () if zero_point.size == 1 else zero_point.shape[-1:])


def _zero_point(w: GraphWriter, zero_point: Value) -> Wire:
    return _operand(w, zero_point, _vector(w, zero_point))


def _are_bytes(*values: Value) -> bool:
    return all(value.dtype in (INT8, UINT8) for value in values)


@writes(ops.IntegerMatMul, "MatMulInteger", typed_by=None)
def integer_matmul(w: GraphWriter, op: ops.IntegerMatMul, x: Value, y: Value, x_zp: Value, y_zp: Value) -> Wire:
    left, right = w.broadcasting([x, y], least_rank=2)
    if y.const is not None and y_zp.const is not None and not may_saturate(y):  # Signed weights run faster.
        weight = right, _vector(w, y_zp)
    else:
        weight = _operand(w, y, right), _zero_point(w, y_zp)
    return w.node("MatMulInteger", _operand(w, x, left), weight[0], _zero_point(w, x_zp), w.pool.zero_point_of(*weight))


@RULES.rejects(ops.IntegerMatMul)
def unusual_integer_matmul(
    at: NodeContext, op: ops.IntegerMatMul, x: Value, y: Value, x_zp: Value, y_zp: Value
) -> str | None:
    if op.result is not INT32 or not _are_bytes(x, y):
        return "MatMulInteger takes 8-bit integers and gives int32"
    by_column = y.const is not None and y.size == y.shape[-2] * y.shape[-1]
    if x_zp.size != 1 or not (y_zp.size == 1 or (by_column and x.const is None)):
        return "ONNX Runtime takes zero points only for whole operands, or for the columns of one matrix"
    return None


@RULES.lowers(ops.IntegerMatMul)
def multiply_wide_integers(b: Lowerer, op: ops.IntegerMatMul, *operands: Value) -> Value:
    x, y, x_zp, y_zp = (b.cast(part, b.node.output.dtype, keeps_storage=part.size != 1) for part in operands)
    return b.matmul(b.sub(x, x_zp), b.sub(y, y_zp))


@writes(ops.IntegerConv, "ConvInteger", typed_by=None)
def integer_conv(
    w: GraphWriter, op: ops.IntegerConv, x: Value, weight: Value, x_zp: Value, weight_zp: Value, *bias: Value
) -> Wire:
    operands = [_operand(w, value, w.wire(value)) for value in (x, weight)]
    zero_points = _zero_point(w, x_zp), _zero_point(w, weight_zp)
    attributes = window_attributes(op.conv, weight.shape[2:])
    total = w.node("ConvInteger", *operands, *zero_points, group=op.conv.groups, **attributes)
    if not bias or bias[0].scalar() == 0:
        return total
    return w.node("Add", total, w.reshaped(bias[0], (*bias[0].shape, *[1] * (x.rank - 2))))


@RULES.rejects(ops.IntegerConv)
def unusual_integer_conv(
    at: NodeContext, op: ops.IntegerConv, x: Value, weight: Value, x_zp: Value, weight_zp: Value, *bias: Value
) -> str | None:
    if op.conv.channels_last or not isinstance(op.conv, ops.Conv) or not has_fixed_pads(op.conv):
        return "ConvInteger has channels first and fixed pads, and is not transposed"
    if op.result is not INT32 or not _are_bytes(x, weight) or weight_zp.size != 1:
        return "ConvInteger takes 8-bit integers with one zero point each, and gives int32"
    return None
