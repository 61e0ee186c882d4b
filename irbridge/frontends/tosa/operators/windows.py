"""Reads convolutions, pools, matrix products, Fourier transforms and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.tosa.call import Call, pairs, sizes, zero_point
from irbridge.frontends.tosa.operators.fixed_point import less_zero_point, plus_zero_point
from irbridge.frontends.tosa.registry import reads
from irbridge.ir import DType, Shape, Value, dims
from irbridge.ir.dtypes import FLOAT16, FLOAT32, INT16
from irbridge.ir.types import dims_fit, require
from irbridge.ops.convolution import Convolution
from irbridge.ops.windows import Layout, Windowed

_LARGEST_RESIZED = 16383


def _chosen_accumulator(call: Call, x: Value) -> DType | None:
    """Returns the accumulator's type. Only float16 has a choice, and None stands for float32."""
    return FLOAT16 if x.dtype is FLOAT16 and call.accumulator is FLOAT16 else None


def _check_tiling(call: Call, op: Windowed, x: Value, kernel: Shape) -> None:
    """Checks that the windows tile the input exactly. Early converters left a remainder, which is ignored."""
    for size, taps, stride, dilation, pads in zip(x.shape[1:], kernel, op.strides, op.dilations, op.pads):
        span = size + pads[0] + pads[1] - (taps - 1) * dilation - 1
        require(not dims.is_less(span, 0), "the window must fit into the padded input")
        rule = f"the stride {stride} must divide the padded size less the window, which is {span}"
        call.require_since_1_0(not isinstance(span, int) or span % stride == 0, rule)


def _convolve(b: Builder, call: Call, op: Convolution, operands: Sequence[Value]) -> Value:
    x, weight, bias, input_zp, weight_zp = operands
    zero_point(input_zp, "input_zp")
    zero_point(weight_zp, "weight_zp")
    op, result = op.replace(local_bound=call.attributes.get("local_bound", False)), call.result_dtype
    if x.dtype.is_integer:
        return b.apply(ops.IntegerConv(op, result), x, weight, input_zp, weight_zp, bias)
    op = op.replace(result=None if result is x.dtype else result, accumulator=_chosen_accumulator(call, x))
    return b.apply(op, x, weight, bias)


@reads("CONV2D", "CONV3D", "DEPTHWISE_CONV2D")
def convolution(b: Builder, call: Call, x: Value, weight: Value, *rest: Value) -> Value:
    count = x.rank - 2
    window = call.ints("stride", count, 1), call.ints("dilation", count, 1), pairs(call.ints("pad", 2 * count, 0))
    if call.op == "DEPTHWISE_CONV2D":
        op, kernel = ops.Conv(*window, Layout.DEPTHWISE_LAST, dims.fixed(weight.shape[2])), weight.shape[:2]
    else:
        op, kernel = ops.Conv(*window, Layout.CHANNELS_LAST), weight.shape[1:-1]
    _check_tiling(call, op, x, dims.fixed_shape(kernel))
    return _convolve(b, call, op, (x, weight, *rest))


@reads("TRANSPOSE_CONV2D")
def transposed_convolution(b: Builder, call: Call, x: Value, weight: Value, *rest: Value) -> Value:
    """A positive out_pad grows the result, whereas the IR's pads crop it."""
    growth, kernel = pairs(call.ints("out_pad", 4)), dims.fixed_shape(weight.shape[1:3])
    require(all(min(pair) > -taps for pair, taps in zip(growth, kernel)), "each out_pad must exceed minus the kernel")
    pads = tuple((-before, -after) for before, after in growth)
    op = ops.ConvTranspose(call.ints("stride", 2, 1), (1, 1), pads, Layout.CHANNELS_LAST)
    return _convolve(b, call, op, (x, weight, *rest))


@reads("FULLY_CONNECTED")
def fully_connected(b: Builder, call: Call, x: Value, weight: Value, *rest: Value) -> Value:
    """Reads the operator as a convolution over a single pixel."""

    def as_pixel(matrix: Value) -> Value:
        shape = (matrix.shape[0], 1, 1, matrix.shape[1])
        if matrix.const is None:
            return b.reshape(matrix, shape)
        return b.constant(matrix.const.reshape(dims.fixed_shape(shape)), name=matrix.name)

    op = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)), Layout.CHANNELS_LAST)
    return b.flatten(_convolve(b, call, op, (as_pixel(x), as_pixel(weight), *rest)), at=1)


def _pool(b: Builder, call: Call, kind: type[ops.MaxPool | ops.AvgPool], x: Value, shapes: Sequence[Value]) -> Any:
    """The adaptive pools of 1.1 take their window from shape operands."""
    given = {key: dims.fixed_shape(sizes(b, shape, key)) for key, shape in zip(("kernel", "stride", "pad"), shapes)}
    call = call._replace(attributes=call.attributes | given)
    kernel, pads = call.ints("kernel", 2, 1), pairs(call.ints("pad", 4, 0))
    require(all(max(pair) < taps for pair, taps in zip(pads, kernel)), "each pad must be smaller than the kernel")
    op = kind(call.ints("stride", 2, 1), (1, 1), pads, Layout.CHANNELS_LAST, kernel)
    _check_tiling(call, op, x, kernel)
    return op


@reads("MAX_POOL2D", "MAX_POOL2D_ADAPTIVE")
def max_pool(b: Builder, call: Call, x: Value, *shapes: Value) -> Value:
    return b.apply(_pool(b, call, ops.MaxPool, x, shapes).replace(ignore_nan=call.ignores_nan(x)), x)


@reads("AVG_POOL2D", "AVG_POOL2D_ADAPTIVE")
def average_pool(b: Builder, call: Call, x: Value, input_zp: Value, output_zp: Value, *shapes: Value) -> Value:
    op = _pool(b, call, ops.AvgPool, x, shapes)
    before, after = zero_point(input_zp, "input_zp"), zero_point(output_zp, "output_zp")
    if before is None or after is None:
        return plus_zero_point(b, b.apply(op, b.cast(less_zero_point(b, x, input_zp), INT16)), output_zp)
    return b.apply(op.replace(input_zp=before, output_zp=after, accumulator=_chosen_accumulator(call, x)), x)


@reads("MATMUL", "MATMUL_T")
def matmul(b: Builder, call: Call, x: Value, y: Value, x_zp: Value, y_zp: Value) -> Value:
    zero_point(x_zp, "A_zp")
    zero_point(y_zp, "B_zp")
    batches_fit = dims_fit(x.shape[0], y.shape[0]) or call.generation.release > (1, 0)
    require(batches_fit, f"A and B must have one batch size, not {x.shape[0]} and {y.shape[0]}")
    y, result = b.transpose(y, (0, 2, 1)) if call.op == "MATMUL_T" else y, call.result_dtype
    if x.dtype.is_integer:
        return b.apply(ops.IntegerMatMul(result), x, y, x_zp, y_zp)
    if x.dtype is not y.dtype:
        x, y = b.cast(x, FLOAT32), b.cast(y, FLOAT32)
    return b.apply(ops.MatMul(None if result is x.dtype else result), x, y)


@reads("FFT2D", "RFFT2D")
def fourier(b: Builder, call: Call, *parts: Value) -> Sequence[Value]:
    plane = dims.fixed_shape(parts[0].shape[1:])
    require(all(size.bit_count() == 1 for size in plane), f"H and W must be powers of two, not {list(plane)}")
    local_bound = call.attributes["local_bound"]
    op = ops.Fft2d(call.attributes["inverse"], local_bound) if call.op == "FFT2D" else ops.Rfft2d(local_bound)
    return b.emit(op, *parts)


@reads("RESIZE")
def resize(b: Builder, call: Call, x: Value, scale: Value, offset: Value, border: Value) -> Value:
    require(call.attributes["mode"] != "UNKNOWN", "mode must be NEAREST or BILINEAR")
    ratios = dims.fixed_shape(sizes(b, scale, "scale", 4))
    require(min(ratios) > 0, f"each value of scale must be positive, but they are {list(ratios)}")
    offsets, borders = dims.fixed_shape(sizes(b, offset, "offset", 2)), dims.fixed_shape(sizes(b, border, "border", 2))
    steps: Any = ratios[0::2], ratios[1::2], offsets, borders
    for size, n, d, first, last in zip(x.shape[1:3], *steps):
        _check_resized_axis(call, size, n, d, first, last)
    return b.apply(ops.RationalResize(*steps, call.attributes["mode"] == "BILINEAR"), x)  # type: ignore[call-arg]


def _check_resized_axis(call: Call, size: Any, n: int, d: int, offset: int, border: int) -> None:
    require(n <= 2048, f"a numerator of scale must be at most 2048, not {n}")
    call.require_since_1_0(d < 16 * n, "a denominator of scale must be below 16 times the numerator")
    call.require_since_1_0(-n <= offset < 16 * n, f"the offset {offset} must lie in [-n, 16n) for the numerator n")
    call.require_since_1_0(-16 * n <= border < n, f"the border {border} must lie in [-16n, n) for the numerator n")
    if isinstance(size, int):
        steps, remainder = divmod((size - 1) * n - offset + border, d)
        require(max(size, steps + 1) <= _LARGEST_RESIZED, f"H and W must be at most {_LARGEST_RESIZED}")
        call.require_since_1_0(remainder == 0, "the denominator must divide (size - 1) * n - offset + border")
