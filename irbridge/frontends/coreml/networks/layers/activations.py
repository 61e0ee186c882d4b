"""Reads activations and the other functions of one blob."""

from __future__ import annotations

from collections.abc import Callable

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError
from irbridge.formats.coreml.schema import Message
from irbridge.frontends.coreml.networks.blobs import (
    as_sizes,
    floats,
)
from irbridge.frontends.coreml.networks.registry import Parameters, member, reads
from irbridge.frontends.coreml.networks.weights import element_count, weight
from irbridge.frontends.coreml.operators import activations as mil
from irbridge.frontends.coreml.operators.elementwise import UNARY
from irbridge.ir import Value, dims
from irbridge.ir.types import wrap_axis

_PLAIN = {"ReLU": "relu", "tanh": "tanh", "sigmoid": "sigmoid", "softsign": "softsign", "softplus": "softplus"}
_WITH_NUMBERS: dict[str, Callable[..., Value]] = {
    "linear": mil.linear_activation,
    "leakyReLU": mil.leaky_relu,
    "thresholdedReLU": mil.thresholded_relu,
    "scaledTanh": mil.scaled_tanh,
    "sigmoidHard": mil.sigmoid_hard,
    "ELU": mil.elu,
}
_FUNCTIONS = "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf"


def _per_channel(b: Builder, message: Message, x: Value) -> Value:
    count = element_count(message, dims.fixed(x.shape[wrap_axis(-3, x.rank)]))
    return b.reshape(weight(b, message, (count,)), (count, 1, 1))


@reads("activation", any_type=True)
def activation(b: Builder, x: Value, *, p: Parameters) -> Value:
    if (kind := p.WhichOneof("NonlinearityType")) is None:
        raise InvalidModelError("it names no function")
    given = getattr(p, kind)
    if kind == "linear" and (given.alpha, given.beta) == (1, 0):  # How coremltools writes an identity or a cast.
        return x
    x = floats(b, x)
    if kind in _PLAIN:
        return b.apply(UNARY[_PLAIN[kind]], x)
    if kind in _WITH_NUMBERS:
        return _WITH_NUMBERS[kind](b, x, *(getattr(given, field.name) for field in given.DESCRIPTOR.fields))
    alpha = _per_channel(b, given.alpha, x)
    if kind == "PReLU":
        return b.apply(ops.PRelu(), x, alpha)
    return b.mul(b.apply(ops.Softplus(), b.mul(x, _per_channel(b, given.beta, x))), alpha)


@reads("unary")
def unary(b: Builder, x: Value, *, p: Parameters) -> Value:
    x, kind = b.add(b.mul(x, p.scale or 1), p.shift), member(p, "type")
    if kind == "POWER":
        return b.pow(x, p.alpha)
    if kind == "THRESHOLD":
        return b.clamp(x, p.alpha)
    if shifted := {"RSQRT": b.rsqrt, "INVERSE": b.reciprocal, "LOG": b.log}.get(kind):
        return shifted(b.add(x, p.epsilon or 1e-6))
    return b.apply(UNARY[kind.lower()], x)


@reads(*_FUNCTIONS, "sign")
def function(b: Builder, x: Value, *, p: Parameters) -> Value:
    return b.apply(UNARY[p.kind], x)


@reads("ceil", "floor", "round", any_type=True)
def rounding(b: Builder, x: Value, *, p: Parameters) -> Value:
    return as_sizes(b, b.apply(UNARY[p.kind], x)) if x.dtype.is_float else x


@reads("exp2")
def exp2(b: Builder, x: Value) -> Value:
    return b.pow(2, x)


@reads("gelu")
def gelu(b: Builder, x: Value, *, p: Parameters) -> Value:
    return mil.gelu(b, x, member(p, "mode"))


@reads("clip")
def clip(b: Builder, x: Value, *, p: Parameters) -> Value:
    return mil.clip(b, x, p.minVal, p.maxVal)


@reads("clampedReLU")
def clamped_relu(b: Builder, x: Value, *, p: Parameters) -> Value:
    return b.clamp(x, 0, p.beta) if p.alpha == 0 <= p.beta else mil.clamped_relu(b, x, p.alpha, p.beta)
