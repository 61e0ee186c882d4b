"""Gives a convolution the offset of its result as a bias, without letting the accumulator overflow."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Array, Value
from irbridge.ir.tensors import DeferredTensor
from irbridge.passes.quantization.core.channels import Channels
from irbridge.passes.quantization.to_integers.scaled import MOST_ERROR, Scaled, compact, varying_axes


def offset_as_bias(b: Builder, steps: Scaled) -> Scaled | None:
    """Takes a result in quantised steps. Returns None if it is no convolution, or the bias would be too coarse.

    In a nearly dead channel the weights' scale is so small that the bias, counted in it, overflows.
    Such a channel gets a coarser scale, and weights that are smaller to match.
    """
    op = steps.data.made_by(ops.IntegerConv)
    if op is None or len(steps.data.operands) > 4 or varying_axes(*steps.arrays) - {op.conv.channel_axis}:
        return None
    x, weight, x_zero_point, weight_zero_point = steps.data.operands
    channels, room = Channels(op.conv, weight), op.result.range[1] - 1 - steps.peak
    if (room <= 0).any() or (steps.scale < 0).any():
        return None
    scale = compact(np.maximum(steps.scale, np.abs(steps.offset) / room))
    bias = np.rint(np.where(scale > 0, steps.offset / scale, 0))
    weight_error = np.where(scale > steps.scale, channels.taps * 2.0 ** (x.dtype.bits - 1) * scale, 0)
    biased = steps.with_error(np.abs(bias * scale - steps.offset) + weight_error).without_offset()
    if not biased.error.max() <= MOST_ERROR / 2:
        return None
    if weight_error.any():
        if weight.const is None or weight_zero_point.const is None:
            return None
        ratios = channels.along_result(np.where(scale > 0, steps.scale / scale, 1).ravel()).ravel()
        weight = _shrunk(b, weight, weight_zero_point.array(), ratios, channels)
    vector = b.constant(channels.along_result(bias.ravel()).ravel(), op.result)
    data = b.apply(op, x, weight, x_zero_point, weight_zero_point, vector)
    return replace(biased, data=data, scale=scale, peak=steps.peak + np.abs(bias))


def _shrunk(b: Builder, weight: Value, zero_points: Array, ratios: Array, channels: Channels) -> Value:
    assert weight.const is not None
    centres = np.broadcast_to(zero_points, channels.count)[channels.outputs].astype(np.float32)
    shrink = partial(_toward, centres, ratios[channels.outputs].astype(np.float32))
    return b.constant(DeferredTensor(weight.dtype, weight.const.shape, shrink, weight.const), name=weight.name)


def _toward(centres: Array, ratios: Array, weight: Array) -> Array:
    return np.rint((weight - centres) * ratios) + centres
