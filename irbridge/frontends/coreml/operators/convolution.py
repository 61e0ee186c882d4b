"""Reads convolutions and pools."""

from __future__ import annotations

import math

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.coreml.operators.operands import as_type, rescaled, widened
from irbridge.frontends.coreml.registry import Context, Ints, reads
from irbridge.frontends.rules import choice
from irbridge.ir import Dim, Shape, Value, dims
from irbridge.ir.types import require
from irbridge.ops.windows import Pads

_PAD_TYPES = {name: name for name in ("valid", "custom", "same", "same_lower")}


def _per_axis(name: str, given: Ints | None, x: Value) -> tuple[int, ...]:
    sizes = (1,) * (x.rank - 2) if given is None else tuple(given)
    require(len(sizes) == x.rank - 2 > 0 and min(sizes) > 0, f"'{name}' needs a positive size for each spatial axis")
    return sizes


def _spans(weight: Value, dilations: Ints) -> list[int]:
    require(weight.rank == len(dilations) + 2, "the weight must have the input's rank")
    return [(dims.fixed(size) - 1) * dilation + 1 for size, dilation in zip(weight.shape[2:], dilations)]


def _given_pads(pad_type: str, pad: Ints | None, count: int) -> Pads:
    """`pad` counts only for the type "custom"."""
    if choice("'pad_type'", pad_type, _PAD_TYPES) != "custom" or pad is None:
        return ((0, 0),) * count
    require(len(pad) == 2 * count, "'pad' needs two amounts for each spatial axis")
    return tuple(zip(pad[0::2], pad[1::2]))


def _halves(total: Dim, pad_type: str) -> tuple[Dim, Dim]:
    half = total // 2
    return (total - half, half) if pad_type == "same_lower" else (half, total - half)


def _pads(pad_type: str, pad: Ints | None, sizes: Shape, spans: Ints, strides: Ints) -> Pads:
    if not pad_type.startswith("same"):
        return _given_pads(pad_type, pad, len(sizes))
    totals = []
    for size, span, stride in zip(sizes, spans, strides):
        total = span - stride + -size % stride
        totals.append(0 if span == 1 else total if span >= stride else dims.maximum(total, 0))
    return tuple(_halves(total, choice("'pad_type'", pad_type, _PAD_TYPES)) for total in totals)


def _parameters(b: Builder, x: Value, *given: Value | None) -> list[Value]:
    return [as_type(b, parameter, x.dtype) for parameter in given if parameter is not None]


@reads("conv")
def conv(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    strides: Ints | None = None,
    pad_type: str = "valid",
    pad: Ints | None = None,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Value:
    strides, dilations = _per_axis("strides", strides, x), _per_axis("dilations", dilations, x)
    pads = _pads(pad_type, pad, x.shape[2:], _spans(weight, dilations), strides)
    return b.apply(ops.Conv(strides, dilations, pads, groups=groups), x, *_parameters(b, x, weight, bias))


@reads("conv_quantized")
def conv_quantized(
    b: Builder,
    x: Value,
    weight: Value,
    quantization_type: str,
    quant_scale: Value,
    quant_bias: Value,
    bias: Value | None = None,
    nbits: int = 8,
    strides: Ints | None = None,
    pad_type: str = "valid",
    pad: Ints | None = None,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Value:
    """Each weight has a byte of its own, whatever `nbits` is. Only the weights are scaled, and not the bias."""
    if not choice("'quantization_type'", quantization_type, {"linear": True, "lut": False}):
        raise UnsupportedError("the operation has no parameter for the table that 'lut' needs")
    require(weight.dtype.is_integer and weight.rank, "the weight must hold integers")
    scale, shift = (given.array("a scale or bias").astype(np.float32).ravel() for given in (quant_scale, quant_bias))
    filters = rescaled(b, weight, scale, shift, 0)
    return conv(b, x, filters, bias and b.cast(bias, x.dtype), strides, pad_type, pad, dilations, groups)


@reads("conv_transpose")
def conv_transpose(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    pad: Ints | None = None,
    output_shape: Ints | None = None,
    pad_type: str = "valid",
    strides: Ints | None = None,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Value:
    """`output_shape` moves the far edge. With "same", what is cut off is shared between the edges."""
    strides, dilations = _per_axis("strides", strides, x), _per_axis("dilations", dilations, x)
    require(output_shape is None or len(output_shape) == x.rank, "'output_shape' must have the input's rank")
    pads, same = [], pad_type.startswith("same")
    axes = zip(x.shape[2:], _spans(weight, dilations), strides, _given_pads(pad_type, pad, len(strides)))
    for axis, (size, span, stride, (before, after)) in enumerate(axes, 2):
        whole = (size - 1) * stride + span
        wanted = output_shape[axis] if output_shape else size * stride if same else whole - before - after
        before = _halves(dims.maximum(whole - wanted, 0), pad_type)[0] if same else before
        pads.append((before, whole - wanted - before))
    op = ops.ConvTranspose(strides, dilations, tuple(pads), groups=groups)
    return b.apply(op, x, *_parameters(b, x, weight, bias))


def _overhang(size: Dim, kernel: int, stride: int, padding: Dim) -> Dim:
    """Finds how far `ceil_mode` reaches beyond the padding. It drops a last window that starts in the padding."""
    count = dims.ceildiv(size + padding - kernel, stride) + 1
    if padding != 0 and dims.is_less(padding + 2 * (stride - 1), 2 * kernel) is not True:
        count = dims.maximum(dims.minimum(count, dims.ceildiv(2 * size + padding, 2 * stride)), count - 1)
    elif not isinstance(size, int):  # A fixed amount that gives this count for every size.
        return stride - 1
    return dims.maximum((count - 1) * stride + kernel - size - padding, 0)


@reads("avg_pool", "l2_pool", "max_pool")
def pool(
    b: Builder,
    context: Context,
    x: Value,
    kernel_sizes: Ints,
    pad_type: str,
    strides: Ints | None = None,
    pad: Ints | None = None,
    ceil_mode: bool = False,
    exclude_padding_from_average: bool | None = None,
) -> Value:
    kind = context.operation.type
    require(kind == "avg_pool" or exclude_padding_from_average is None, "only an average can exclude padding")
    return pooled(b, kind, x, kernel_sizes, pad_type, strides, pad, ceil_mode, bool(exclude_padding_from_average))


def pooled(
    b: Builder,
    kind: str,
    x: Value,
    kernel: Ints,
    pad_type: str,
    strides: Ints | None,
    pad: Ints | None = None,
    ceil_mode: bool = False,
    excludes_padding: bool = False,
) -> Value:
    kernel, strides = _per_axis("kernel_sizes", kernel, x), _per_axis("strides", strides, x)
    pads, dilations = _pads(pad_type, pad, x.shape[2:], kernel, strides), (1,) * len(kernel)
    windows = zip(x.shape[2:], kernel, strides, (before + after for before, after in pads))
    extras = [_overhang(*window) if ceil_mode else 0 for window in windows]
    reach = tuple((before, after + extra) for (before, after), extra in zip(pads, extras))
    if kind == "max_pool":
        return b.apply(ops.MaxPool(strides, dilations, reach, kernel=kernel), x)
    average = ops.AvgPool(strides, dilations, reach, kernel=kernel)
    if kind == "l2_pool":
        mean = b.apply(average.replace(count_pads=True), b.mul(wide := widened(b, x), wide))
        return b.cast(b.sqrt(b.mul(mean, math.prod(kernel))), x.dtype)
    if excludes_padding or all(pair == (0, 0) for pair in pads):
        return b.apply(average, x)
    if reach == pads:
        return b.apply(average.replace(count_pads=True), x)
    # The padding counts, but the overhang does not.
    return b.apply(average.replace(pads=tuple((0, extra) for extra in extras)), b.pad(x, dict(enumerate(pads, 2))))
