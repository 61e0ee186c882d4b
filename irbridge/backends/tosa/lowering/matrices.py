"""Lowers matrix products to MATMUL, which takes rank 3 and does not broadcast, or to a 1x1 CONV2D."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tosa.rules import RULES, Lowerer
from irbridge.build.builder import Builder
from irbridge.ir import Node, Value, dims
from irbridge.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT8
from irbridge.ir.tensors import ViewTensor
from irbridge.lowering.windows import POINTWISE


def _as_pixels(b: Builder, x: Value) -> Value:
    return b.reshape(x, (1, 1, dims.product(x.shape[:-1]), x.shape[-1]))


def _as_filters(b: Builder, weight: Value) -> Value:
    return b.reshape(weight, (weight.shape[0], 1, 1, weight.shape[1]))


@RULES.lowers(ops.Linear)
def _linear(b: Lowerer, op: ops.Linear, x: Value, weight: Value, *bias: Value) -> Value | None:
    """CONV2D has the bias built in. But a weight that lies transposed in its file is copied as it is for MATMUL."""
    if x.shape[-1] == 0:
        return None
    if x.dtype is FLOAT32 and isinstance(weight.const, ViewTensor) and not weight.const.keeps_order:
        rows = b.reshape(x, (1, dims.product(x.shape[:-1]), x.shape[-1]))
        y = b.apply(ops.MatMul(), rows, b.unsqueeze(b.transpose(weight, (1, 0)), 0))
        y = b.add(y, bias[0]) if bias else y
    else:
        y = b.apply(POINTWISE, _as_pixels(b, x), _as_filters(b, weight), *bias)
    return b.reshape(y, b.node.output.shape)


@RULES.lowers(ops.MatMul)
def _matmul(b: Lowerer, op: ops.MatMul, x: Value, y: Value) -> Value | None:
    from irbridge.lowering.decompositions.linear_algebra import as_one_batch_axis

    result = b.node.output.dtype
    if x.shape[-1] == 0:
        return None
    if x.dtype.is_integer and x.dtype.bits <= 8:
        zero = b.constant([0], x.dtype)
        return b.cast(b.apply(ops.IntegerMatMul(), x, y, zero, zero), result)
    if x.dtype in (FLOAT16, BFLOAT16):
        wide = ops.MatMul(FLOAT32)
        return b.cast(as_one_batch_axis(b, x, y, lambda left, right: b.apply(wide, left, right)), result)
    return None


def integer_product(b: Builder, op: ops.IntegerMatMul, node: Node) -> Value | None:
    """Multiplies operands whose types and zero points MATMUL takes."""
    from irbridge.lowering.decompositions.linear_algebra import as_one_batch_axis

    x, y, *zero_points = node.inputs
    if y.const is not None and y.dtype is INT8 and dims.product(y.shape[:-2]) == 1:
        # An NPU encodes the weights of a convolution ahead of time.
        filters = _as_filters(b, b.transpose(b.reshape(y, y.shape[-2:]), (1, 0)))
        product = b.apply(ops.IntegerConv(POINTWISE, op.result), _as_pixels(b, x), filters, *zero_points)
        return b.reshape(product, node.output.shape)
    if x.rank == 3 and x.shape[0] == y.shape[0]:
        return None
    return as_one_batch_axis(b, x, y, lambda left, right: b.apply(op, left, right, *zero_points))
