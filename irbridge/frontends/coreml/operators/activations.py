"""Reads activations with parameters."""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.coreml.operators.operands import along, as_type
from irbridge.frontends.coreml.registry import reads
from irbridge.frontends.rules import choice
from irbridge.ir import Value


@reads("clip")
def clip(b: Builder, x: Value, alpha: float, beta: float) -> Value:
    return b.clamp(x, None if alpha == -math.inf else min(alpha, beta), None if beta == math.inf else beta)


@reads("threshold")
def threshold(b: Builder, x: Value, alpha: float) -> Value:
    return b.clamp(x, alpha)


@reads("thresholded_relu")
def thresholded_relu(b: Builder, x: Value, alpha: float) -> Value:
    """Unlike ONNX's, it keeps an element that equals the threshold."""
    return b.select(b.less(x, _of_type(b, alpha, x)), 0, x)


@reads("clamped_relu")
def clamped_relu(b: Builder, x: Value, alpha: float, beta: float) -> Value:
    return b.clamp(b.apply(ops.LeakyRelu(alpha), x), None, beta)


@reads("leaky_relu")
def leaky_relu(b: Builder, x: Value, alpha: float = 0.01) -> Value:
    return b.apply(ops.LeakyRelu(alpha), x)


@reads("elu")
def elu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    return b.apply(ops.Elu(alpha), x)


@reads("sigmoid_hard")
def sigmoid_hard(b: Builder, x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b.apply(ops.HardSigmoid(alpha, beta), x)


@reads("linear_activation")
def linear_activation(b: Builder, x: Value, alpha: float, beta: float = 0.0) -> Value:
    return b.add(b.mul(x, _of_type(b, alpha, x)), _of_type(b, beta, x))


@reads("scaled_tanh")
def scaled_tanh(b: Builder, x: Value, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return b.mul(b.tanh(b.mul(x, _of_type(b, beta, x))), _of_type(b, alpha, x))


@reads("gelu")
def gelu(b: Builder, x: Value, mode: str = "EXACT") -> Value:
    modes = {"EXACT": ops.Gelu(), "TANH_APPROXIMATION": ops.Gelu(approximate=True), "SIGMOID_APPROXIMATION": None}
    op = choice("'mode'", mode, modes)
    return b.apply(op, x) if op else b.mul(x, b.sigmoid(b.mul(x, 1.702)))


@reads("prelu")
def prelu(b: Builder, x: Value, alpha: Value) -> Value:
    return b.apply(ops.PRelu(), x, _per_channel(b, alpha, x))


@reads("softplus_parametric")
def softplus_parametric(b: Builder, x: Value, alpha: Value, beta: Value) -> Value:
    return b.mul(b.apply(ops.Softplus(), b.mul(x, _per_channel(b, beta, x))), _per_channel(b, alpha, x))


def _per_channel(b: Builder, vector: Value, x: Value) -> Value:
    return along(b, as_type(b, vector, x.dtype), 1, x.rank)


def _of_type(b: Builder, number: float, x: Value) -> Value:
    return as_type(b, b.constant(number), x.dtype)
