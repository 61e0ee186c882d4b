"""Speeds up a strided int8 convolution of few channels, which is how most networks read a picture.

XNNPACK's int8 kernels take a pixel's channels 4 or 8 at a time, and pay for each pixel of the window. So the pixels
of one stride are regarded as one pixel with more channels. That moves no data, and zeros fill the weight where the
window ends within such a pixel, so the results stay the same. TFLite Micro would only have more to multiply.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from irbridge.backends.tflite.draft import DraftGraph, DraftOperator, Wire, reshape_operand
from irbridge.ir import ArrayTensor, dims
from irbridge.ir.dtypes import INT8

_MOST_CHANNELS = 4


def merge_strided_pixels(graph: DraftGraph) -> None:
    graph.operators = [made for x in graph.operators for made in (*(_merged_input(x) if _is_narrow(x) else ()), x)]
    graph.remove_dead_operators()


def _is_narrow(layer: DraftOperator) -> bool:
    if layer.code != "CONV_2D" or layer.foreign or layer.options["dilation_w_factor"] != 1:
        return False
    x, weight = layer.operands[:2]
    is_constant = weight.data is not None and x.dtype is weight.dtype is INT8
    is_strided = 1 < layer.options["stride_w"] <= dims.fixed(weight.shape[2])
    return is_constant and is_strided and x.shape[3] == weight.shape[3] in range(_MOST_CHANNELS + 1)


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

    made = [_operator(layer, "RESHAPE", x, sizes, shape)]
    if x is not layer.operand():
        padded = (*layer.operand().shape[:2], before + length + after, shape[3])
        amounts = Wire.of_integers([*pads[:2], [before, after], pads[3]])
        made.append(_operator(layer, "PAD", made[0].outputs[0], amounts, padded))
    filled = np.pad(weight.data.array(), [(0, 0), (0, 0), (unused, taps * stride - width - unused), (0, 0)])
    data = ArrayTensor(filled.reshape(outputs, height, taps, stride * channels))
    layer.inputs[:2] = made[-1].outputs[0], replace(weight, shape=data.shape, data=data)
    layer.options["stride_w"] = 1
    return made


def _operator(layer: DraftOperator, code: str, x: Wire, parameter: Wire, shape: dims.Shape) -> DraftOperator:
    y = Wire(dtype=x.dtype, shape=shape, scaling=x.scaling)
    y.producer = DraftOperator(code=code, inputs=[x, parameter], outputs=[y], options={}, origin=layer.origin)
    return y.producer
