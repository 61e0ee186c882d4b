"""Reads operators on quantised tensors, each as a float operator between Dequantize and Quantize."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError
from irbridge.frontends.onnx.operators import activations, linear_algebra, pooling
from irbridge.frontends.onnx.operators.quantization import dequantize_bias, dequantized, quantized
from irbridge.frontends.onnx.registry import MICROSOFT, Ints, NodeFacts, reads
from irbridge.ir import Value
from irbridge.ir.types import require
from irbridge.ops.windows import to_channels_first, to_channels_last


@reads("QLinearMatMul")
def matmul(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    y: Value,
    y_scale: Value,
    y_zero_point: Value,
    scale: Value,
    zero_point: Value,
) -> Value:
    product = b.matmul(dequantized(b, x, x_scale, x_zero_point, -2), dequantized(b, y, y_scale, y_zero_point, -1))
    return quantized(b, product, scale, zero_point, x.dtype, -2)


@reads("QGemm", domain=MICROSOFT)
def gemm(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    y: Value,
    y_scale: Value,
    y_zero_point: Value,
    addend: Value | None = None,
    scale: Value | None = None,
    zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """The addend joins the accumulator, so `alpha` scales it too. Without an output scale the result is a float."""
    matrices = dequantized(b, x, x_scale, x_zero_point), dequantized(b, y, y_scale, y_zero_point, 0 if transB else 1)
    addend = addend and dequantize_bias(b, addend, x_scale, y_scale)
    result = b.mul(linear_algebra.gemm(b, *matrices, addend, transA=transA, transB=transB), alpha)
    return quantized(b, result, scale, zero_point, x.dtype) if scale else result


@reads("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def binary(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y: Value,
    y_scale: Value,
    y_zero_point: Value | None,
    scale: Value,
    zero_point: Value | None = None,
    *,
    node: NodeFacts,
) -> Value:
    operands = dequantized(b, x, x_scale, x_zero_point), dequantized(b, y, y_scale, y_zero_point)
    return quantized(b, (b.add if node.operator == "QLinearAdd" else b.mul)(*operands), scale, zero_point, x.dtype)


def _triples(b: Builder, operands: tuple[Value, ...]) -> list[Value]:
    require(operands and len(operands) % 3 == 0, "each tensor needs a scale and a zero point")
    return [dequantized(b, *triple) for triple in zip(operands[::3], operands[1::3], operands[2::3])]


@reads("QLinearConcat", domain=MICROSOFT)
def concat(b: Builder, scale: Value, zero_point: Value, *operands: Value, axis: int) -> Value:
    return quantized(b, b.concat(_triples(b, operands), axis), scale, zero_point, zero_point.dtype)


@reads("QLinearWhere", domain=MICROSOFT)
def where(b: Builder, condition: Value, *operands: Value) -> Value:
    require(len(operands) == 8, "it needs two quantised tensors, a scale and a zero point")
    return quantized(b, b.select(condition, *_triples(b, operands[:6])), operands[6], operands[7], operands[0].dtype)


def _around(
    b: Builder,
    function: Callable[[Value], Value],
    x: Value,
    parameters: tuple[Value | None, ...],
    channels_last: int = 0,
) -> Value:
    """Applies a float function to quantised data. `parameters` are the scale and zero point of input and result."""
    x_scale, x_zero_point, scale, zero_point = (*parameters, None, None, None, None)[:4]
    if x_scale is None or scale is None or len(parameters) > 4:
        raise InvalidModelError("it needs a scale for its input and one for its result, each with its zero point")
    x = b.transpose(x, to_channels_first(x.rank)) if channels_last else x
    y = quantized(b, function(dequantized(b, x, x_scale, x_zero_point)), scale, zero_point, x.dtype)
    return b.transpose(y, to_channels_last(y.rank)) if channels_last else y


@reads("QLinearSigmoid", domain=MICROSOFT)
def sigmoid(b: Builder, x: Value, *parameters: Value | None) -> Value:
    return _around(b, b.sigmoid, x, parameters)


@reads("QLinearLeakyRelu", domain=MICROSOFT)
def leaky_relu(b: Builder, x: Value, *parameters: Value | None, alpha: float = 0.01) -> Value:
    return _around(b, lambda real: activations.leaky_relu(b, real, alpha=alpha), x, parameters)


@reads("QLinearSoftmax", domain=MICROSOFT)
def softmax(b: Builder, x: Value, *parameters: Value | None, opset: int, axis: int | None = None) -> Value:
    """`opset` is that of the Softmax that it stands for."""
    rule, default = (activations.softmax, -1) if opset >= 13 else (activations.softmax_flattened, 1)
    facts = NodeFacts("Softmax", opset, ())
    return _around(b, lambda real: rule(b, real, axis=default if axis is None else axis, node=facts), x, parameters)


@reads("QLinearGlobalAveragePool", domain=MICROSOFT)
def global_average_pool(b: Builder, x: Value, *parameters: Value | None, channels_last: int = 0) -> Value:
    return _around(b, lambda real: pooling.global_average_pool(b, real), x, parameters, channels_last)


@reads("QLinearAveragePool", domain=MICROSOFT)
def average_pool(
    b: Builder,
    x: Value,
    *parameters: Value | None,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    def pool(real: Value) -> Value:
        placing: dict[str, Any] = {"auto_pad": auto_pad, "ceil_mode": ceil_mode, "pads": pads, "strides": strides}
        return pooling.average_pool(b, real, kernel_shape=kernel_shape, count_include_pad=count_include_pad, **placing)

    return _around(b, pool, x, parameters, channels_last)
