"""Reads quantisation, dequantisation, and exact products of quantised matrices."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.onnx.registry import MICROSOFT, element_type, reads
from irbridge.frontends.operands import as_scalar
from irbridge.ir import DType, Shape, Value, dims, dtypes
from irbridge.ir.types import replaced, require, wrap_axis
from irbridge.lowering.decompositions.precision import widen


def _blocked(
    b: Builder, x: Value, scale: Value, zero_point: Value | None, axis: int, block_size: int = 0
) -> tuple[tuple[int, ...], list[Value]]:
    """Returns the IR's block sizes, and the quantisation parameters at the data's rank."""
    shape: Shape
    blocks: tuple[int, ...]
    if scale.size == 1 and (scale.rank <= 1 or not block_size):
        shape, blocks = (1,) * x.rank, (0,) * x.rank
    elif block_size:
        require(block_size > 0 and scale.rank == x.rank, "a blocked scale must have the data's rank")
        shape, blocks = scale.shape, dims.fixed_shape(replaced((1,) * x.rank, wrap_axis(axis, x.rank), block_size))
    else:
        shape = replaced((1,) * x.rank, wrap_axis(axis, x.rank), scale.size) if scale.rank == 1 else scale.shape
        shape = (1,) * (x.rank - len(shape)) + shape
        blocks = tuple(int(size != 1) for size in shape)
    if zero_point and zero_point.size == 1:
        zero_point = b.broadcast(b.reshape(zero_point, ()), shape)
    return blocks, [b.reshape(parameter, shape) for parameter in (scale, zero_point) if parameter]


def dequantized(b: Builder, x: Value, scale: Value, zero_point: Value | None, axis: int = 1) -> Value:
    """Dequantises an operand of a quantised operator. The parameters are scalars, lie along `axis`, or broadcast."""
    require(x.dtype.is_integer or x.dtype.bits <= 8, "the data must be quantised")
    if zero_point and scale.size == 1 != zero_point.size:
        scale = b.broadcast(b.reshape(scale, ()), zero_point.shape)
    blocks, parameters = _blocked(b, x, widen(b, scale), zero_point, axis)
    return b.apply(ops.Dequantize(blocks), x, *parameters)


def quantized(b: Builder, x: Value, scale: Value, zero_point: Value | None, default: DType, axis: int = 1) -> Value:
    blocks, parameters = _blocked(b, x, widen(b, scale), zero_point, axis)
    return b.apply(ops.Quantize(blocks, zero_point.dtype if zero_point else default), x, *parameters)


def dequantize_bias(b: Builder, bias: Value, x_scale: Value, weight_scale: Value) -> Value:
    """An int32 bias is in the accumulator's units."""
    scale = b.mul(as_scalar(b, x_scale, "the input's scale"), b.reshape(weight_scale, [-1]))
    bias = b.broadcast(bias, (*bias.shape[:-1], scale.size)) if scale.size != 1 else bias
    return dequantized(b, bias, scale, None, -1)


def zero_point_vector(b: Builder, x: Value, zero_point: Value | None) -> Value:
    return b.reshape(zero_point, [-1]) if zero_point else b.scalar(0, x.dtype, 1)


@reads("DequantizeLinear")
@reads("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    require(not zero_point or zero_point.dtype is x.dtype, "the zero point must have the data's type")
    result = element_type(output_dtype) if output_dtype else scale.dtype
    require(result.is_float and result.bits >= 16, "the result must be a float of 16 bits or more")
    scale = b.cast(scale, result) if dtypes.holds(result, scale.dtype) else widen(b, scale)
    blocks, parameters = _blocked(b, x, scale, zero_point, axis, block_size)
    return b.cast(b.apply(ops.Dequantize(blocks), x, *parameters), result)


@reads("QuantizeLinear")
@reads("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """The division has the scale's type, unless `precision` names another."""
    to = element_type(output_dtype) if output_dtype else zero_point.dtype if zero_point else dtypes.UINT8
    require(to.is_integer or (to.is_float and to.bits <= 8), f"it cannot quantise to {to}")
    real = element_type(precision) if precision else scale.dtype
    real = real if real.is_float and real.bits >= 16 else dtypes.FLOAT32
    x = b.cast(x, real)
    blocks, parameters = _blocked(b, x, b.cast(scale, real), zero_point, axis, block_size)
    if saturate or to.bits != 8 or not to.is_float:
        return b.apply(ops.Quantize(blocks, to), x, *parameters)
    scale, *offset = (_spread(b, b.cast(parameter, real), blocks, x) for parameter in parameters)
    return b.cast(b.add(b.div(x, scale), offset[0] if offset else 0), to)


def _spread(b: Builder, parameter: Value, blocks: tuple[int, ...], x: Value) -> Value:
    for axis, block in enumerate(blocks):
        if block > 1:
            parameter = b.gather(parameter, b.floordiv(b.iota(x.shape[axis]), block), axis)
    return parameter


@reads("DynamicQuantizeLinear")
def dynamic_quantize(b: Builder, x: Value) -> tuple[Value, ...]:
    return b.emit(ops.DynamicQuantize(), x)


def _matrix_zero_point(b: Builder, x: Value, zero_point: Value | None, rank: int, axis: int) -> Value:
    """A vector has an element for each row of the first matrix, or for each column of the second."""
    if zero_point is None or zero_point.size == 1:
        return zero_point_vector(b, x, zero_point)
    return b.with_rank(b.unsqueeze(zero_point, 1) if zero_point.rank == 1 and axis == -2 else zero_point, rank)


@reads("MatMulInteger")
def matmul_integer(
    b: Builder, x: Value, y: Value, x_zero_point: Value | None = None, y_zero_point: Value | None = None
) -> Value:
    require(x.rank and y.rank, "a scalar is no matrix")
    if y.rank == 1:
        return b.squeeze(matmul_integer(b, x, b.unsqueeze(y, 1), x_zero_point, y_zero_point), -1)
    if x.rank == 1:
        return b.squeeze(matmul_integer(b, b.unsqueeze(x, 0), y, x_zero_point, y_zero_point), -2)
    rank = max(x.rank, y.rank)
    zero_points = _matrix_zero_point(b, x, x_zero_point, rank, -2), _matrix_zero_point(b, y, y_zero_point, rank, -1)
    return b.apply(ops.IntegerMatMul(), b.with_rank(x, rank), b.with_rank(y, rank), *zero_points)


@reads("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    b: Builder,
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero_point: Value | None = None,
    y_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    scale = b.mul(*(widen(b, b.reshape(s, ()) if s.size == 1 else s) for s in (x_scale, y_scale)))
    product = b.mul(b.cast(matmul_integer(b, x, y, x_zero_point, y_zero_point), scale.dtype), scale)
    return b.add(b.cast(product, x_scale.dtype), bias or 0)


@reads("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    b: Builder, x: Value, y: Value, y_scale: Value, y_zero_point: Value | None = None, bias: Value | None = None
) -> Value:
    data, scale, zero_point = dynamic_quantize(b, x)
    return matmul_integer_to_float(b, data, y, scale, y_scale, zero_point, y_zero_point, bias)
