"""Defines convolutions over any number of spatial axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from irbridge.ir.dims import Dim, Shape
from irbridge.ir.dtypes import INT32, Array, DType
from irbridge.ir.op import Op
from irbridge.ir.types import TensorType, TypeRuleError, dims_fit, require
from irbridge.ops.windows import Layout, Windowed


class Convolution(Windowed):
    """Takes x, a weight and an optional bias, which has the result's type and one element or one for each channel.

    `result` is set where it is wider than the operands. `accumulator` and `local_bound` record what the source
    allows in the way of rounding; they do not change the meaning.
    """

    ignores_zero_sign = True
    groups: int = 1
    result: DType | None = None
    accumulator: DType | None = None
    local_bound: bool = False

    def split_weight(self, shape: Shape) -> tuple[Dim, Dim, Shape]:
        """Splits a weight's shape into its output channels, the input channels of one group, and the kernel sizes."""
        if self.layout is Layout.DEPTHWISE_LAST:
            return shape[-2] * shape[-1], 1, shape[:-2]
        return self.split_shape(shape)

    def spatial_sizes(self, spatial: Shape, kernel: Shape) -> Shape:
        raise NotImplementedError

    def result_shape(self, x: TensorType, weight: TensorType, bias: TensorType | None) -> Shape:
        require(weight.rank == x.rank > 2 and self.groups > 0, "the weight must have the input's rank, of 3 or more")
        outputs, inputs, kernel = self.split_weight(weight.shape)
        self.check_window(x, kernel)
        batch, channels, spatial = self.split_shape(x.shape)
        depthwise_fits = self.layout is not Layout.DEPTHWISE_LAST or weight.shape[-2] == self.groups
        if not (dims_fit(channels, inputs * self.groups) and dims_fit(outputs % self.groups, 0) and depthwise_fits):
            raise TypeRuleError(f"the weight {weight} does not suit the input {x} with {self.groups} group(s)")
        if bias is not None and bias.shape != (1,) and not (bias.rank == 1 and dims_fit(bias.shape[0], outputs)):
            raise TypeRuleError(f"the bias {bias} does not suit {outputs} output channels")
        return self.join_shape(batch, outputs, self.spatial_sizes(spatial, kernel))

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType | None = None) -> TensorType:
        dtype = self.result or x.dtype
        require(x.dtype.is_float and weight.dtype is x.dtype, "the input and the weight must be of one float type")
        require(bias is None or bias.dtype is dtype, "the bias must have the result's type")
        return TensorType(dtype, self.result_shape(x, weight, bias))

    def grouped_weight(self, weight: Array) -> Array:
        """Rearranges the weight to [*kernel, group, input channel, output channel]."""
        if self.layout is Layout.DEPTHWISE_LAST:
            return weight[..., None, :]
        last = self.as_last(weight)
        return np.moveaxis(last.reshape(self.groups, -1, *last.shape[1:]), (0, 1), (-3, -1))

    def convolve(self, x: Array, weight: Array) -> Array:
        """Convolves channels-last x with a grouped weight, and returns a channels-last result."""
        raise NotImplementedError

    def evaluate(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        y = self.convolve(self.as_last(x), self.grouped_weight(weight))
        return self.from_last(y if bias is None else y + bias)


def _mix_channels(x: Array, weight: Array) -> Array:
    """Multiplies [..., groups * inputs] by [groups, inputs, outputs], which gives [..., groups * outputs]."""
    groups, inputs, outputs = weight.shape
    if inputs == 1:
        y = x[..., None] * weight[:, 0]
    else:
        y = (x.reshape(-1, groups, inputs).transpose(1, 0, 2) @ np.ascontiguousarray(weight)).transpose(1, 0, 2)
    return y.reshape(*x.shape[:-1], groups * outputs)


class Conv(Convolution):
    """A zero-padded convolution. Its weight is [O, C/groups, *kernel], or [O, *kernel, C/groups] channels last."""

    def spatial_sizes(self, spatial: Shape, kernel: Shape) -> Shape:
        return self.window_counts(spatial, kernel)

    def convolve(self, x: Array, weight: Array) -> Array:
        total: Any = 0
        for place, elements in self.taps(x, weight.shape[:-3], 0):
            total += _mix_channels(elements, weight[place])
        return total


class ConvTranspose(Convolution):
    """A transposed convolution, in which input i and tap k land on i * stride + k * dilation - pad before.

    The weight is [C, O/groups, *kernel], or channels-last [O, *kernel, C/groups].
    Pads crop the result, and negative ones extend it with elements that hold only the bias.
    """

    def split_weight(self, shape: Shape) -> tuple[Dim, Dim, Shape]:
        require(self.layout is not Layout.DEPTHWISE_LAST, "a transposed convolution has no depthwise layout")
        if self.channels_last:
            return super().split_weight(shape)
        return shape[1] * self.groups, shape[0] // self.groups, shape[2:]

    def spatial_sizes(self, spatial: Shape, kernel: Shape) -> Shape:
        steps = zip(spatial, kernel, self.strides, self.dilations, self.pads)
        return tuple((n - 1) * s + (k - 1) * d + 1 - before - after for n, k, s, d, (before, after) in steps)

    def grouped_weight(self, weight: Array) -> Array:
        if self.channels_last:
            return super().grouped_weight(weight)
        return np.moveaxis(weight.reshape(self.groups, -1, *weight.shape[1:]), (0, 1, 2), (-3, -2, -1))

    def convolve(self, x: Array, weight: Array) -> Array:
        kernel, spatial = weight.shape[:-3], x.shape[1:-1]
        pads: Any = self.pads
        sizes: Any = self.replace(pads=tuple((min(p, 0), min(q, 0)) for p, q in pads)).spatial_sizes(spatial, kernel)
        total = np.zeros((len(x), *sizes, weight.shape[-3] * weight.shape[-1]), x.dtype)
        for place in np.ndindex(*kernel):
            starts = [k * d - min(p, 0) for k, d, (p, _) in zip(place, self.dilations, pads)]
            lands = (slice(a, a + n * s, s) for a, n, s in zip(starts, spatial, self.strides))
            total[:, *lands] += _mix_channels(x, weight[place])
        return total[:, *(slice(max(p, 0), n - max(q, 0)) for n, (p, q) in zip(sizes, pads))]


class IntegerConv(Op):
    """Takes (x, weight, x_zero_point, weight_zero_point, bias?), and convolves exactly, less the zero points.

    A zero point has its operand's type and shape [1]; the weight's may be [O] instead. Padding adds nothing.
    """

    depends_on_type = True
    conv: Convolution
    result: DType = INT32

    def infer(
        self, x: TensorType, weight: TensorType, x_zp: TensorType, weight_zp: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        require(x.dtype.is_integer and weight.dtype.is_integer, "the input and the weight must be integers")
        require(bias is None or bias.dtype is self.result, "the bias must have the result's type")
        shape = self.conv.result_shape(x, weight, bias)
        require(x_zp == (x.dtype, (1,)), "the input's zero point must be one element of its type")
        fits = weight_zp.dtype is weight.dtype and weight_zp.shape in ((1,), (shape[self.conv.channel_axis],))
        require(fits, "the weight's zero point must have its type, and one element or one for each output channel")
        return TensorType(self.result, shape)

    def evaluate(self, x: Array, weight: Array, x_zp: Array, weight_zp: Array, bias: Array | None = None) -> Array:
        # float64 holds these sums exactly, and has fast matrix products.
        grouped = self.conv.grouped_weight(weight).astype(np.float64)
        grouped = grouped - (weight_zp if weight_zp.size == 1 else weight_zp.reshape(self.conv.groups, 1, -1))
        y = self.conv.convolve(self.conv.as_last(x).astype(np.float64) - x_zp, grouped).astype(np.int64)
        return self.conv.from_last(y if bias is None else y + bias)
