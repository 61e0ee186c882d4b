"""Regards the pixels within a convolution's stride as one pixel with more channels, where that is faster.

It moves no data, and zeros fill the weight where the window ends within such a pixel, so the results stay the same.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from irbridge.backends.tflite.draft import DraftGraph, DraftOperator, Wire, reshape_operand
from irbridge.backends.tflite.npu.placement import LARGEST_PADDED_STRIDE
from irbridge.backends.tflite.rules import Dialect
from irbridge.ir import ArrayTensor, dims
from irbridge.ir.dtypes import INT8

_MOST_CHANNELS = 4


def merge_strided_pixels(graph: DraftGraph, dialect: Dialect) -> None:
    operators: list[DraftOperator] = []
    for operator in graph.operators:
        operators += *(_merged_input(operator) if _gains(operator, dialect) else ()), operator
    graph.operators = operators
    graph.remove_dead_operators()


def _gains(layer: DraftOperator, dialect: Dialect) -> bool:
    if layer.code != "CONV_2D" or layer.options["dilation_w_factor"] != 1:
        return False
    (x, weight), stride = layer.operands[:2], layer.options["stride_w"]
    if weight.dtype is not INT8 or x.shape[3] != weight.shape[3] or not 1 < stride <= dims.fixed(weight.shape[2]):
        return False
    if dialect.is_u55_or_u65:  # Vela splits a convolution with a long stride into one for each result.
        return bool(stride > LARGEST_PADDED_STRIDE)
    # XNNPACK's int8 kernels take 4 or 8 channels at a time, and pay for each pixel of the window. That slows the first
    # layer of most networks. TFLite Micro would only have more to multiply.
    return not dialect.integer_ports and x.dtype is INT8 and dims.fixed(weight.shape[3]) <= _MOST_CHANNELS


def _before_padding(layer: DraftOperator) -> tuple[Wire, list[list[int]]]:
    """XNNPACK joins a PAD to the convolution only if nothing stands between them, so the pixels are merged earlier."""
    pad = layer.operand().made_by("PAD") if layer.options["padding"] == "VALID" else None
    amounts = pad and pad.operand(1).data
    if pad and amounts and not amounts.array()[3].any():
        return pad.operand(), amounts.array().tolist()
    return layer.operand(), [[0, 0]] * 4


def _merged_input(layer: DraftOperator) -> list[DraftOperator]:
    """Changes the layer, and returns the operators that make its new input. Without any, the layer is as it was."""
    (x, pads), weight, stride = _before_padding(layer), layer.operand(1), layer.options["stride_w"]
    outputs, height, width, channels = dims.fixed_shape(weight.shape)
    if not isinstance(x.shape[2], int) or x.shape[2] % stride or weight.data is None:
        return []
    is_same, length = layer.options["padding"] == "SAME", x.shape[2] // stride
    left = (width - stride) // 2 if is_same else pads[2][0]
    before, unused = -(-left // stride), -left % stride
    taps = -(-(unused + width) // stride)
    after = dims.fixed(layer.outputs[0].shape[2]) + taps - 1 - before - length
    shape = (*x.shape[:2], length, stride * channels)
    if not (sizes := reshape_operand(shape)) or after < 0 or (is_same and before != (taps - 1) // 2):
        return []

    made = [DraftOperator.making(replace(x, shape=shape), "RESHAPE", [x, sizes], layer.origin)]
    if x is not layer.operand():
        padded = (*layer.operand().shape[:2], before + length + after, shape[3])
        amounts = Wire.of_integers([*pads[:2], [before, after], pads[3]])
        made.append(DraftOperator.making(replace(x, shape=padded), "PAD", [*made[0].outputs, amounts], layer.origin))
    filled = np.pad(weight.data.array(), [(0, 0), (0, 0), (unused, taps * stride - width - unused), (0, 0)])
    data = ArrayTensor(filled.reshape(outputs, height, taps, stride * channels))
    layer.inputs[:2] = made[-1].outputs[0], replace(weight, shape=data.shape, data=data)
    layer.options["stride_w"] = 1
    return made
