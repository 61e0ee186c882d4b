"""Reads matrix products and normalisations."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.tflite import quantization
from irbridge.frontends.tflite.call import Call
from irbridge.frontends.tflite.registry import reads
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.ir.types import require, wrap_axis

_LEAST_NORM = 1e-6


@reads("FULLY_CONNECTED", has_weights=True)
def fully_connected(
    b: Builder, x: Value, weight: Value, bias: Value | None = None, *, keep_num_dims: bool, call: Call
) -> Value:
    """Unless it keeps them, the input's axes are regrouped into rows as long as the weight's."""
    require(weight.rank == 2, "the weight must be a matrix")
    rows = x if keep_num_dims else b.reshape(x, (-1, weight.shape[1]))
    if rows is not x and (given := quantization.quantization_of(call.record(0))):
        # Integer targets look for a Dequantize directly before each product.
        rows = quantization.dequantized(b, call.as_stored(rows, call.record(0)), given)
    return b.apply(ops.Linear(), rows, weight, *([b.reshape(call.real_bias(bias, 0, 1), [-1])] if bias else []))


@reads("BATCH_MATMUL", has_weights=True)
def batch_matmul(b: Builder, x: Value, y: Value, *, adj_x: bool, adj_y: bool) -> Value:
    require(min(x.rank, y.rank) >= 2, "its operands must be matrices")
    if x.dtype.is_integer:
        x, y = b.cast(x, INT32), b.cast(y, INT32)
    return b.matmul(b.move_axis(x, -1, -2) if adj_x else x, b.move_axis(y, -1, -2) if adj_y else y)


@reads("SOFTMAX")
def softmax(b: Builder, x: Value, *, beta: float) -> Value:
    return b.softmax(x if beta == 1 else b.mul(x, beta), -1)


@reads("LOG_SOFTMAX")
def log_softmax(b: Builder, x: Value) -> Value:
    return b.apply(ops.LogSoftmax(wrap_axis(-1, x.rank)), x)


@reads("L2_NORMALIZATION")
def l2_normalization(b: Builder, x: Value) -> Value:
    return b.div(x, b.maximum(b.sqrt(b.sum(b.mul(x, x), [-1])), _LEAST_NORM))


@reads("LOCAL_RESPONSE_NORMALIZATION")
def local_response(b: Builder, x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    """TFLite's alpha weighs the sum of the squares, and the IR's their mean."""
    require(x.rank == 4 and radius >= 0, "it needs an input of rank 4, and a radius")
    size = 2 * min(radius, dims.bounds(x.shape[3])[1]) + 1
    return b.move_axis(b.apply(ops.LocalResponseNorm(size, alpha * size, beta, bias), b.move_axis(x, 3, 1)), 1, 3)
