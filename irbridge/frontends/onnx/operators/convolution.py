"""Reads convolutions of floats and of integers, and Col2Im, which is a transposed one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irbridge import limits, ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.operators.activations import fused_activation
from irbridge.frontends.onnx.operators.quantization import dequantize_bias, dequantized, quantized, zero_point_vector
from irbridge.frontends.onnx.operators.windows import AUTO_PADS, explicit_window, halves, window
from irbridge.frontends.onnx.registry import (
    MICROSOFT,
    Floats,
    Ints,
    reads,
)
from irbridge.frontends.rules import choice
from irbridge.ir import Dim, Value, dims
from irbridge.ir.types import require, shapes_fit
from irbridge.ops.windows import to_channels_first, to_channels_last


def _check_kernel(x: Value, weight: Value, kernel_shape: Ints) -> None:
    require(x.rank == weight.rank > 2, "the input and the weight must have one rank of 3 or more")
    require(not kernel_shape or shapes_fit(kernel_shape, weight.shape[2:]), "kernel_shape is not the weight's")


def _convolution(
    x: Value, weight: Value, auto_pad: str, dilations: Ints, group: int, kernel_shape: Ints, pads: Ints, strides: Ints
) -> ops.Conv:
    _check_kernel(x, weight, kernel_shape)
    return ops.Conv(*window(x.shape[2:], weight.shape[2:], auto_pad, pads, strides, dilations), groups=group)


@reads("Conv")
def conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    op = _convolution(x, weight, auto_pad, dilations, group, kernel_shape, pads, strides)
    return b.apply(op, x, weight, *filter(None, [bias]))


@reads("ConvInteger")
def conv_integer(
    b: Builder,
    x: Value,
    weight: Value,
    x_zero_point: Value | None = None,
    weight_zero_point: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    op = ops.IntegerConv(_convolution(x, weight, auto_pad, dilations, group, kernel_shape, pads, strides))
    return b.apply(
        op, x, weight, zero_point_vector(b, x, x_zero_point), zero_point_vector(b, weight, weight_zero_point)
    )


@reads("QLinearConv")
@reads("QLinearConv", domain=MICROSOFT)
def quantized_conv(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    x = b.transpose(x, to_channels_first(x.rank)) if channels_last else x
    op = _convolution(x, weight, auto_pad, dilations, group, kernel_shape, pads, strides)
    operands = [dequantized(b, x, x_scale, x_zero_point), dequantized(b, weight, weight_scale, weight_zero_point, 0)]
    operands += [dequantize_bias(b, bias, x_scale, weight_scale)] if bias else []
    y = quantized(b, b.apply(op, *operands), y_scale, y_zero_point, x.dtype)
    return b.transpose(y, to_channels_last(y.rank)) if channels_last else y


@reads("ConvTranspose")
def conv_transpose(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    _check_kernel(x, weight, kernel_shape)
    mode, rank = choice("auto_pad", auto_pad, AUTO_PADS), x.rank - 2
    strides, dilations, given = explicit_window(rank, pads, strides, dilations)
    extras, wanted = output_padding or (0,) * rank, output_shape[-rank:] or (None,) * rank
    require(len(extras) == len(wanted) == rank, "output_padding and output_shape need a size for each spatial axis")
    crops = []
    for axis, (size, kernel) in enumerate(zip(x.shape[2:], weight.shape[2:])):
        full = (size - 1) * strides[axis] + (dims.fixed(kernel) - 1) * dilations[axis] + 1 + extras[axis]
        before, after = _crop(full, wanted[axis], size * strides[axis], mode, given[axis])
        crops.append((before, after - extras[axis]))
    return b.apply(ops.ConvTranspose(strides, dilations, tuple(crops), groups=group), x, weight, *filter(None, [bias]))


def _crop(full: Dim, wanted: int | None, same: Dim, mode: str, given: tuple[Dim, Dim]) -> tuple[Dim, Dim]:
    """As in ONNX Runtime, only output_shape can extend the result, and it does so at the end."""
    if wanted is not None:
        before, _ = halves(dims.maximum(full - wanted, 0), mode == "SAME_UPPER")
        return before, full - wanted - before
    if mode.startswith("SAME"):
        return halves(dims.maximum(full - same, 0), mode == "SAME_UPPER")
    return given if mode == "NOTSET" else (0, 0)


@reads("FusedConv", domain=MICROSOFT)
def fused_convolution(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    skip: Value | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    window: dict[str, Any] = {
        "auto_pad": auto_pad,
        "dilations": dilations,
        "kernel_shape": kernel_shape,
        "pads": pads,
        "strides": strides,
    }
    y = conv(b, x, weight, bias, group=group, **window)
    return fused_activation(b, b.add(y, skip) if skip else y, activation, activation_params)


@reads("Col2Im", since=18)
def columns_to_image(
    b: Builder, x: Value, image: Value, block: Value, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Value:
    """Builds a transposed convolution whose weight sends each channel to its own place in the block."""
    sizes, kernel = b.dims_of(image, 0), dims.fixed_shape(b.dims_of(block, 1))
    require(
        x.rank == 3 and len(sizes) == len(kernel) and min(kernel, default=0) > 0, "the block does not suit the image"
    )
    window, places = ops.ConvTranspose(*explicit_window(len(kernel), pads, strides, dilations)), math.prod(kernel)
    if not x.dtype.is_float or places * places > limits.MAX_TABLE_ELEMENTS:
        raise UnsupportedError(f"Col2Im of {x.dtype} in blocks of {list(kernel)} is not supported")
    batch, channels, counts = x.shape[0], x.shape[1] // places, window.window_counts(sizes, kernel)
    reached = zip(window.pads, window.spatial_sizes(counts, kernel), sizes)
    window = window.replace(pads=tuple((before, after + end - size) for (before, after), end, size in reached))
    weight = b.constant(np.eye(places, dtype=bool).reshape(places, 1, *kernel), x.dtype)
    y = b.apply(window, b.reshape(x, (batch * channels, places, *counts)), weight)
    return b.reshape(y, (batch, channels, *sizes))
