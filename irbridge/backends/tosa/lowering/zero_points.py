"""Lowers integer products whose zero points TOSA cannot take. It wants signed operands, and one constant for each.

A product is linear in each operand, so (x - z) * y = x * y - z * (1 * y), where 1 is a tensor of ones.
"""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tosa.element_types import HOLDERS, SIGNED, is_tosa_int4
from irbridge.backends.tosa.lowering.matrices import integer_product
from irbridge.backends.tosa.lowering.unsigned import recentred
from irbridge.backends.tosa.lowering.windows import lower_convolution
from irbridge.backends.tosa.rules import RULES, Lowerer
from irbridge.build.builder import Builder
from irbridge.ir import Node, Value
from irbridge.ir.dtypes import INT8, INT32
from irbridge.ir.types import replaced
from irbridge.lowering.windows import padded_input


def _is_plain(zero_point: Value) -> bool:
    return zero_point.const is not None and zero_point.shape == (1,)


def _signed(b: Builder, x: Value, zero_point: Value, *, may_be_int4: bool = False) -> tuple[Value, Value]:
    if zero_point.shape != (1,) and (number := zero_point.scalar()) is not None:
        zero_point = b.constant([number], zero_point.dtype)
    if x.dtype in SIGNED:
        return recentred(b, x), recentred(b, zero_point)
    if x.dtype in HOLDERS and not (may_be_int4 and zero_point.scalar() == 0 and is_tosa_int4(x)):
        return _as_int8(b, x), _as_int8(b, zero_point)
    return x, zero_point


def _as_int8(b: Builder, x: Value) -> Value:
    """An NPU takes only constant weights."""
    wide = b.cast(x, INT8)
    return b.dense(wide) or wide


@RULES.lowers(ops.IntegerConv, ops.IntegerMatMul)
def _signed_operands(b: Lowerer, op: ops.IntegerConv | ops.IntegerMatMul, *operands: Value) -> Value | None:
    x, y, x_zp, y_zp, *bias = operands
    x, x_zp = _signed(b, x, x_zp)
    y, y_zp = _signed(b, y, y_zp, may_be_int4=isinstance(op, ops.IntegerConv) and x.dtype is INT8)
    signed = (x, y, x_zp, y_zp, *bias)
    return None if signed == operands else b.apply(op, *signed)


@RULES.lowers(ops.IntegerMatMul)
def _matmul(b: Lowerer, op: ops.IntegerMatMul, x: Value, y: Value, x_zp: Value, y_zp: Value) -> Value | None:
    if x.shape[-1] == 0:
        return b.full(b.node.output.shape, 0, op.result)
    if _is_plain(x_zp) and _is_plain(y_zp):
        return integer_product(b, op, b.node)
    if op.result is not INT32:
        return None
    units = (1,) * (x.rank - 1)
    if not _is_plain(y_zp):
        zero = b.constant([0], y.dtype)
        ones = b.full((*units[1:], x.shape[-1], 1), 1, y.dtype)
        product, sums, offset = b.apply(op, x, y, x_zp, zero), b.apply(op, x, ones, x_zp, zero), y_zp
    else:
        zero = b.constant([0], x.dtype)
        ones = b.full((*units, x.shape[-1]), 1, x.dtype)
        product, sums, offset = b.apply(op, x, y, zero, y_zp), b.apply(op, ones, y, zero, y_zp), x_zp
    return b.sub(product, b.mul(sums, b.cast(offset, INT32)))


@RULES.lowers(ops.IntegerConv)
def _convolution(b: Lowerer, op: ops.IntegerConv, *operands: Value) -> Value | None:
    x_zp, weight_zp = operands[2:4]
    if _is_plain(x_zp) and _is_plain(weight_zp):
        return lower_convolution(b, op, *operands)
    if op.result is not INT32:
        return None
    return (
        _without_input_zero_point(b, op, b.node) if _is_plain(weight_zp) else _without_weight_zero_point(b, op, b.node)
    )


def _without_weight_zero_point(b: Builder, op: ops.IntegerConv, node: Node) -> Value:
    x, weight, x_zp, weight_zp, *bias = node.inputs
    zero, conv = b.constant([0], weight.dtype), op.conv
    # With one group, one filter of ones serves every channel.
    is_shared = conv.groups == 1 and isinstance(conv, ops.Conv) and conv.layout is not ops.Layout.DEPTHWISE_LAST
    ones = b.full(replaced(weight.shape, 0, 1) if is_shared else weight.shape, 1, weight.dtype)
    offsets = b.reshape(b.cast(weight_zp, INT32), replaced((1,) * x.rank, conv.channel_axis, weight_zp.size))
    return b.sub(b.apply(op, x, weight, x_zp, zero, *bias), b.mul(b.apply(op, x, ones, x_zp, zero), offsets))


def _without_input_zero_point(b: Builder, op: ops.IntegerConv, node: Node) -> Value:
    x, weight, x_zp, weight_zp, *bias = node.inputs
    zero, conv = b.constant([0], x.dtype), op.conv
    _, channels, spatial = conv.split_shape(x.shape)
    if isinstance(conv, ops.Conv):
        # Once the padding holds the zero point, all windows have the same sum of weights.
        if conv.is_padded:
            x = b.apply(ops.BitXor(), padded_input(b, conv, b.apply(ops.BitXor(), x, x_zp)), x_zp)
        op = op.replace(conv=conv.without_pads())
        spatial = tuple((k - 1) * d + 1 for k, d in zip(conv.split_weight(weight.shape)[2], conv.dilations))
    sums = b.apply(op, b.full(conv.join_shape(1, channels, spatial), 1, x.dtype), weight, zero, weight_zp)
    return b.sub(b.apply(op, x, weight, zero, weight_zp, *bias), b.mul(sums, b.cast(x_zp, INT32)))
