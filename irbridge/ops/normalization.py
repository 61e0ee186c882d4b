"""Defines softmax and the norms. Whatever the type, their sums are meant to be taken in at least float32."""

from __future__ import annotations

import numpy as np

from irbridge.ir.dims import Shape
from irbridge.ir.dtypes import Array
from irbridge.ir.op import Op
from irbridge.ir.types import TensorType, TypeRuleError, check_axes, require
from irbridge.ops.elementwise import FLOATS
from irbridge.ops.reductions import AlongAxis


def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


class Softmax(AlongAxis):
    ignores_zero_sign = True
    result_range = 0, 1
    kinds = FLOATS

    def evaluate(self, x: Array) -> Array:
        return softmax(x, self.axis)


class LogSoftmax(AlongAxis):
    ignores_zero_sign = True
    kinds = FLOATS

    def evaluate(self, x: Array) -> Array:
        shifted = x - x.max(self.axis, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True))


def _check_parameters(x: TensorType, shape: Shape, parameters: tuple[TensorType, ...]) -> TensorType:
    require(x.dtype.is_float, "a norm takes floats")
    for parameter in parameters:
        if not parameter.fits(x.with_shape(shape)):
            raise TypeRuleError(f"the parameter {parameter} does not suit the input {x}")
    return x


def _standardise(x: Array, axes: tuple[int, ...], epsilon: float) -> Array:
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axes, keepdims=True) + epsilon)


def _per_channel(vector: Array, rank: int) -> Array:
    return vector.reshape(-1, *[1] * (rank - 2))


class LayerNorm(Op):
    """Normalises x over all axes from `axis` on. The optional scale and bias have the shape of those axes."""

    is_norm = True
    axis: int
    epsilon: float

    def infer(self, x: TensorType, *parameters: TensorType) -> TensorType:
        check_axes([self.axis], x.rank)
        return _check_parameters(x, x.shape[self.axis :], parameters)

    def evaluate(self, x: Array, scale: Array | float = 1, bias: Array | float = 0) -> Array:
        return _standardise(x, tuple(range(self.axis, x.ndim)), self.epsilon) * scale + bias


class RmsNorm(Op):
    """Divides x by its root mean square over all axes from `axis` on. An optional scale has their shape."""

    is_norm = True
    axis: int
    epsilon: float

    def infer(self, x: TensorType, *scale: TensorType) -> TensorType:
        check_axes([self.axis], x.rank)
        return _check_parameters(x, x.shape[self.axis :], scale)

    def evaluate(self, x: Array, scale: Array | float = 1) -> Array:
        return x / np.sqrt((x * x).mean(tuple(range(self.axis, x.ndim)), keepdims=True) + self.epsilon) * scale


class InstanceNorm(Op):
    """Normalises each channel of x [N, C, *spatial] over its spatial axes, then applies a scale [C] and a bias [C]."""

    keeps_axes = True
    is_norm = True
    epsilon: float

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        require(x.rank > 2, "an instance norm needs spatial axes")
        return _check_parameters(x, x.shape[1:2], (scale, bias))

    def evaluate(self, x: Array, scale: Array, bias: Array) -> Array:
        normal = _standardise(x, tuple(range(2, x.ndim)), self.epsilon)
        return normal * _per_channel(scale, x.ndim) + _per_channel(bias, x.ndim)


class BatchNorm(Op):
    """Normalises x [N, C, ...] by stored statistics. It also takes a scale, a bias, a mean and a variance, each [C]."""

    keeps_axes = True
    epsilon: float

    def infer(self, x: TensorType, *parameters: TensorType) -> TensorType:
        require(x.rank > 1 and len(parameters) == 4, "a batch norm needs channels, and four parameters")
        return _check_parameters(x, x.shape[1:2], parameters)

    def evaluate(self, x: Array, *parameters: Array) -> Array:
        scale, bias, mean, variance = (_per_channel(vector, x.ndim) for vector in parameters)
        return (x - mean) * (scale / np.sqrt(variance + self.epsilon)) + bias


class LocalResponseNorm(Op):
    """Divides x by (bias + alpha / size * s) ** beta; s sums squares over channels c - (size-1)//2 to c + size//2."""

    keeps_axes = True
    is_norm = True
    size: int
    alpha: float
    beta: float
    bias: float

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank > 2 and self.size > 0, "a response norm needs spatial axes and a positive size")
        return _check_parameters(x, (), ())

    def evaluate(self, x: Array) -> Array:
        squares = np.pad(x * x, [(0, 0), ((self.size - 1) // 2, self.size // 2)] + [(0, 0)] * (x.ndim - 2))
        total = sum(squares[:, start : start + x.shape[1]] for start in range(self.size))
        return x / (self.bias + self.alpha / self.size * total) ** self.beta
