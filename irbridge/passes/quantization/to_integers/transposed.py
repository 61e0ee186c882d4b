"""Expresses a transposed convolution as a plain one, for the kinds that integer hardware lacks."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Value, dims
from irbridge.ir.types import replaced


def is_simple(conv: ops.ConvTranspose) -> bool:
    return conv.groups == 1 and max(conv.dilations) == 1 and len(conv.strides) <= 2


def as_plain(b: Builder, conv: ops.ConvTranspose, x: Value, weight: Value, zero: int) -> tuple[ops.Conv, Value, Value]:
    """Returns the op, its input and its weight. The input is spread out by the strides, with zeros in between."""
    outputs, inputs, kernel = conv.split_weight(weight.shape)
    first, pads = conv.spatial_axes[0], []
    if not conv.channels_last:
        grouped = b.reshape(weight, (conv.groups, inputs, outputs // conv.groups, dims.product(kernel)))
        weight = b.reshape(b.transpose(grouped, (0, 2, 1, 3)), (outputs, inputs, *kernel))
    for axis, (size, stride, dilation, cut) in enumerate(zip(kernel, conv.strides, conv.dilations, conv.pads), first):
        spread = b.pad(b.unsqueeze(x, axis + 1), {axis + 1: (0, stride - 1)}, value=zero)
        x = b.reshape(spread, replaced(x.shape, axis, x.shape[axis] * stride))
        before, after = (dims.fixed((size - 1) * dilation - amount) for amount in (cut[0], cut[1] + stride - 1))
        x = b.pad(x, {axis: (max(before, 0), max(after, 0))}, value=zero) if min(before, after) < 0 else x
        x = b.slice(x, axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
        pads.append((before, after) if min(before, after) >= 0 else (0, 0))
    plain = ops.Conv((1,) * len(kernel), conv.dilations, tuple(pads), conv.layout, conv.groups)
    return plain, x, b.reverse(weight, *conv.spatial_axes)
