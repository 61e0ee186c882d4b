"""Lets the first convolutions read 8-bit pixels as they are, so that quantising the input loses nothing."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.analysis.movement import look_through
from irbridge.analysis.reachability import downstream
from irbridge.build.builder import Builder
from irbridge.ir import Array, Graph, Node, Value
from irbridge.ir.dtypes import FLOAT32, UINT8
from irbridge.passes.quantization.calibration.layers import Layer


def _is_pixels(x: Value) -> bool:
    source = look_through(x, ops.Movement)
    return source.dtype is FLOAT32 and bool(source.made_by(ops.Cast)) and source.operands[0].dtype is UINT8


def _is_normalization(node: Node) -> bool:
    is_affine = isinstance(node.op, ops.Add | ops.Sub | ops.Mul | ops.Div) and node.inputs[1].const is not None
    return is_affine and node.inputs[0].shape == node.output.shape


def fold_normalization(b: Builder, node: Node) -> Value | None:
    """Moves the factors and offsets between the pixels and a convolution into its weight and bias.

    Its padding stands for the mean colour, which becomes a border of the nearest whole pixel values.
    """
    conv, layer = node.op, Layer.of(node)
    if layer is None or not isinstance(conv, ops.Conv) or conv.symbols() or not node.inputs[0].type.is_static:
        return None
    x, transposes = node.inputs[0], list[ops.Transpose]()
    factor, offset = np.ones((1,) * x.rank), np.zeros((1,) * x.rank)  # The layer reads factor * x + offset.
    while (maker := x.producer) and (_is_normalization(maker) or isinstance(maker.op, ops.Transpose)):
        if isinstance(maker.op, ops.Transpose):
            transposes.insert(0, maker.op)
        else:
            number = maker.inputs[1].array().astype(np.float64)
            for each in transposes:
                number = number.transpose(each.perm)
            if isinstance(maker.op, ops.Add | ops.Sub):
                offset = offset + factor * number * (1 if isinstance(maker.op, ops.Add) else -1)
            else:
                factor = factor * number ** (1 if isinstance(maker.op, ops.Mul) else -1)
        x = maker.inputs[0]
    axis = layer.channel_axis
    is_by_channel = all(each.size == each.shape[axis] for each in (factor, offset)) and factor.all()
    if not (_is_pixels(x) and is_by_channel) or ((factor == 1).all() and not offset.any()):
        return None
    for each in transposes:
        x = b.apply(each, x)
    factor, offset = (np.broadcast_to(each.ravel(), x.shape[axis]) for each in (factor, offset))  # type: ignore[arg-type]
    border = np.rint(-offset / factor) if conv.is_padded else np.zeros(1)
    if not 0 <= border.min() <= border.max() <= 255:
        return None
    if border.any():
        x, conv = _with_border(b, x, conv, border), conv.without_pads()
    weight, channels = node.inputs[1].array(), layer.channels
    bias = layer.bias() + channels.sums(weight * offset[channels.inputs])
    return b.apply(
        conv, x, b.constant(weight * factor[channels.inputs], FLOAT32, node.inputs[1].name), b.constant(bias, FLOAT32)
    )


def _with_border(b: Builder, x: Value, conv: ops.Conv, colour: Array) -> Value:
    pads = dict(zip(conv.spatial_axes, conv.pads))
    if (colour == colour[0]).all():
        return b.pad(x, pads, value=float(colour[0]))
    colour = colour.reshape([-1 if axis == conv.channel_axis else 1 for axis in range(x.rank)])
    for axis, sizes in pads.items():
        shapes = ((*x.shape[:axis], size, *x.shape[axis + 1 :]) for size in sizes)
        before, after = (b.constant(np.broadcast_to(colour, shape), FLOAT32) for shape in shapes)  # type: ignore[arg-type]
        x = b.concat([before, x, after], axis)
    return x


def pixel_values(graph: Graph) -> set[Value]:
    """Finds the float tensors that hold nothing but whole numbers from 0 to 255, whatever the samples show."""
    casts = (node.output for node in graph.nodes if isinstance(node.op, ops.Cast) and _is_pixels(node.output))
    found = set(casts)

    def is_whole(x: Value) -> bool:
        return x in found or (x.const is not None and bool(np.isin(x.array(), np.arange(256)).all()))

    for node in graph.nodes if found else ():
        adds_whole = not isinstance(node.op, ops.Pad) or node.op.value in range(256)
        if isinstance(node.op, ops.Movement) and not found.isdisjoint(node.inputs) and adds_whole:
            found.update(node.outputs if all(map(is_whole, node.inputs)) else ())
    return found


def normalized_pixels(graph: Graph) -> set[Value]:
    """Finds the normalised pixels that no convolution could absorb. They need 16 bits to lose nothing."""
    pixels = pixel_values(graph)
    return downstream(graph, pixels, lambda node: _is_normalization(node) or isinstance(node.op, ops.Movement)) - pixels
