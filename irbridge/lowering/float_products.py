"""Computes integer products in floats where their results only become floats, for a target with no integer product.

The exact integer would take several products of digits. One float product differs from it by rounding only.
"""

from __future__ import annotations

from irbridge import ops
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Graph, Node, Value, dims
from irbridge.ir.dtypes import FLOAT32
from irbridge.ir.types import replaced


def multiply_as_floats(graph: Graph) -> None:
    rewrite(graph, _float_product, share=True)


def _float_product(b: Rewriter, node: Node) -> Replacement:
    if node.op != ops.Cast(FLOAT32) or (product := node.inputs[0].producer) is None:
        return None
    op = product.op
    if not isinstance(op, ops.IntegerMatMul | ops.IntegerConv) or len(product.inputs) > 4:
        return None
    x, weight, x_zp, weight_zp = product.inputs
    if weight.const is None or weight_zp.const is None or x.dtype.bits != 8 or weight.dtype.bits != 8:
        return None
    if x_zp.size != 1 or not b.is_used_once(product.output):
        return None
    b.origin = product.origin
    centred = b.sub(b.cast(x, FLOAT32), b.cast(b.reshape(x_zp, (1,) * x.rank), FLOAT32))
    if isinstance(op, ops.IntegerConv):
        is_plain = isinstance(op.conv, ops.Conv) and op.conv.layout is not ops.Layout.DEPTHWISE_LAST
        return b.apply(op.conv, centred, _widened(b, weight, weight_zp)) if is_plain else None
    if dims.product(weight.shape[:-2]) != 1:
        return None
    rows = b.transpose(b.reshape(weight, weight.shape[-2:]), (1, 0))
    return b.apply(ops.Linear(), centred, _widened(b, rows, weight_zp))


def _widened(b: Rewriter, weight: Value, zero_point: Value) -> Value:
    """Widens a weight whose first axis is the outputs. It stays 8 bits in the file."""
    if (number := zero_point.scalar()) is not None:
        zero_point = b.scalar(number, weight.dtype)
    shape = replaced((1,) * weight.rank, 0, zero_point.size)
    ones = b.full(shape, 1, FLOAT32)
    blocks = tuple(int(size != 1) for size in shape)
    return b.apply(ops.Dequantize(blocks), weight, b.dense(ones) or ones, b.reshape(zero_point, shape))
