"""Reads convolutions and pools, which are all channels last."""

from __future__ import annotations

from collections.abc import Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends import formulas
from irbridge.frontends.operands import sizes_of
from irbridge.frontends.tflite.call import ACTIVATION, Call
from irbridge.frontends.tflite.quantization import quantization_of
from irbridge.frontends.tflite.registry import reads
from irbridge.ir import Shape, Value, dims
from irbridge.ir.types import require
from irbridge.ops.windows import Layout, Pads


def window_pads(padding: str, spatial: Shape, kernel: Shape, strides: Sequence[int], dilations: Sequence[int]) -> Pads:
    """Returns the explicit pads. An odd element of padding goes to the end."""
    require(len(spatial) == len(kernel) == len(strides), f"its operands must have rank {len(strides) + 2}")
    require(min(*strides, *dilations) > 0, "strides and dilations must be positive")
    if padding == "VALID":
        return ((0, 0),) * len(strides)
    spans = [(dims.fixed(size) - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]
    return tuple((total // 2, total - total // 2) for total in map(formulas.same_padding, spatial, spans, strides))


def _window(call: Call, axes: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns the strides and the dilations along these axes, which are among "dhw"."""
    strides = tuple(call.options[f"stride_{axis}"] for axis in axes)
    return strides, tuple(call.options.get(f"dilation_{axis}_factor", 1) for axis in axes)


def _bias(call: Call, position: int, *, x: int) -> list[Value]:
    return [call.real_bias(call.real(position), x, 1)] if call.has(position) else []


def _weight(call: Call) -> Value:
    given = quantization_of(record := call.record(1))
    if given and record.type in ("INT8", "INT4") and given.zero_point.any():
        raise UnsupportedError("its signed weights have a zero point, which kernels ignore or refuse")
    return call.real(1)


@reads("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", stored=True, has_weights=True)
def convolution(call: Call) -> Value:
    """The weight is [O, H, W, I / groups], or depthwise [1, H, W, O], or in three dimensions [D, H, W, I, O]."""
    b, code, x, weight = call.b, call.operator.code, call.real(0), _weight(call)
    strides, dilations = _window(call, "dhw" if code == "CONV_3D" else "hw")
    require(x.rank == weight.rank == len(strides) + 2, f"its operands must have rank {len(strides) + 2}")
    if code != "CONV_2D":
        weight = b.transpose(weight, (4, 0, 1, 2, 3) if code == "CONV_3D" else (3, 1, 2, 0))
    require(weight.shape[-1] != 0, "the weight has no input channels")
    groups = dims.fixed(x.shape[-1] // weight.shape[-1]) if isinstance(x.shape[-1], int) or code != "CONV_2D" else 1
    pads = window_pads(call.options["padding"], x.shape[1:-1], weight.shape[1:-1], strides, dilations)
    op = ops.Conv(strides, dilations, pads, Layout.CHANNELS_LAST, groups)
    return call.activated(b.apply(op, x, weight, *_bias(call, 2, x=0)), call.options[ACTIVATION])


@reads("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE", stored=True, has_weights=True)
def transposed_convolution(call: Call) -> Value:
    """The result's shape is given. It is padded as the convolution from that shape would be."""
    b, shape, weight, x = call.b, sizes_of(call.b, call.stored(0), "the shape", 0), _weight(call), call.real(2)
    strides, dilations = _window(call, "hw" if call.operator.code == "TRANSPOSE_CONV" else "dhw")
    require(x.rank == weight.rank == len(shape) == len(strides) + 2, f"its operands must have rank {len(strides) + 2}")
    weight = b.move_axis(weight, 3, 0) if len(strides) == 3 else weight
    kernel = weight.shape[1:-1]
    forward = window_pads(call.options["padding"], shape[1:-1], kernel, strides, dilations)
    op = ops.ConvTranspose(strides, dilations, tuple((before, 0) for before, _ in forward), Layout.CHANNELS_LAST)
    sizes = zip(forward, op.spatial_sizes(x.shape[1:-1], kernel), shape[1:-1])
    op = op.replace(pads=tuple((before, uncropped - wanted) for (before, _), uncropped, wanted in sizes))
    return call.activated(b.apply(op, x, weight, *_bias(call, 3, x=2)), call.options[ACTIVATION])


def pool(kind: type[ops.Pool], x: Value, padding: str, kernel: tuple[int, int], strides: tuple[int, int]) -> ops.Pool:
    pads = window_pads(padding, x.shape[1:-1], kernel, strides, (1, 1))
    return kind(strides, (1, 1), pads, Layout.CHANNELS_LAST, kernel)


@reads("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D", keeps_scale=True)
def pool_2d(
    b: Builder,
    x: Value,
    *,
    padding: str,
    stride_w: int,
    stride_h: int,
    filter_width: int,
    filter_height: int,
    call: Call,
) -> Value:
    code = call.operator.code
    kind = ops.MaxPool if code == "MAX_POOL_2D" else ops.AvgPool
    op = pool(kind, x, padding, (filter_height, filter_width), (stride_h, stride_w))
    return b.sqrt(b.apply(op, b.mul(x, x))) if code == "L2_POOL_2D" else b.apply(op, x)
