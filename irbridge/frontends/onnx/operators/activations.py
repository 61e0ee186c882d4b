"""Reads activation functions with parameters, and the softmax family."""

from __future__ import annotations

import math
from collections.abc import Callable

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError, quoted
from irbridge.frontends.onnx.registry import (
    MICROSOFT,
    Floats,
    NodeFacts,
    reads,
)
from irbridge.frontends.operands import as_scalar
from irbridge.frontends.rules import choice
from irbridge.ir import Op, Value, dims, dtypes
from irbridge.ir.types import require, shapes_fit, wrap_axis
from irbridge.lowering.decompositions.precision import widen

# Each fused activation's op, and how many parameters it takes.
_FUSED: dict[str, tuple[Callable[..., Op], int]] = {
    "Relu": (lambda: ops.Clamp(0), 0),
    "Tanh": (ops.Tanh, 0),
    "Sigmoid": (ops.Sigmoid, 0),
    "Softplus": (ops.Softplus, 0),
    "Softsign": (ops.Softsign, 0),
    "HardSwish": (ops.HardSwish, 0),
    "Elu": (ops.Elu, 1),
    "LeakyRelu": (ops.LeakyRelu, 1),
    "HardSigmoid": (ops.HardSigmoid, 2),
    "Clip": (ops.Clamp, 2),
}


@reads("Relu")
def relu(b: Builder, x: Value) -> Value:
    return b.maximum(x, 0) if x.made_by(ops.Dims) else b.clamp(x, 0)


@reads("Clip")
def clip_by_attributes(b: Builder, x: Value, *, min: float | None = None, max: float | None = None) -> Value:
    return clip(b, x, *(None if bound is None else b.scalar(bound, x.dtype) for bound in (min, max)))


@reads("Clip", since=11)
def clip(b: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """Where the bounds are not in order, the upper one wins."""
    low, high = (bound and as_scalar(b, bound, "a bound") for bound in (low, high))
    require(all(bound is None or bound.dtype is x.dtype for bound in (low, high)), "a bound has another type")
    least, most = low.scalar() if low else -math.inf, high.scalar() if high else math.inf
    if least is not None and most is not None and least <= most and not x.made_by(ops.Dims):
        return b.clamp(x, None if least == -math.inf else least, None if most == math.inf else most)
    raised = b.maximum(x, low) if low else x
    return b.minimum(raised, high) if high else raised


@reads("LeakyRelu")
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return b.apply(ops.LeakyRelu(alpha), x)


@reads("PRelu")
def prelu(b: Builder, x: Value, slope: Value, *, node: NodeFacts) -> Value:
    if node.opset < 7 and slope.rank == 1 and x.rank > 2:  # Before broadcasting, a vector was one slope a channel.
        slope = b.reshape(slope, slope.shape + (1,) * (x.rank - 2))
    return b.apply(ops.PRelu(), x, slope)


@reads("Elu")
def elu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.apply(ops.Elu(alpha), x)


@reads("Selu")
def selu(b: Builder, x: Value, *, alpha: float = 1.67326319217681885, gamma: float = 1.05070102214813232) -> Value:
    return b.mul(b.apply(ops.Elu(alpha), x), gamma)


@reads("Celu")
def celu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    scaled = b.div(x, alpha)
    if alpha > 0:
        return b.mul(b.apply(ops.Elu(), scaled), alpha)
    return b.select(b.greater(x, 0), x, b.mul(b.sub(b.exp(scaled), 1), alpha))


@reads("Gelu")
def gelu(b: Builder, x: Value, *, approximate: str = "none") -> Value:
    return b.apply(ops.Gelu(choice("approximate", approximate, {"none": False, "tanh": True})), x)


@reads("HardSigmoid")
def hard_sigmoid(b: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b.apply(ops.HardSigmoid(alpha, beta), x)


@reads("Mish")
def mish(b: Builder, x: Value) -> Value:
    return b.mul(x, b.tanh(b.apply(ops.Softplus(), x)))


@reads("Swish")
def swish(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.apply(ops.Silu(), x) if alpha == 1 else b.mul(x, b.sigmoid(b.mul(x, alpha)))


@reads("SwiGLU", since=28)
def swiglu(b: Builder, gate: Value, x: Value, *, alpha: float = 1.0) -> Value:
    require(shapes_fit(gate.shape, x.shape), "its inputs must have one shape")
    return b.mul(swish(b, gate, alpha=alpha), x)


@reads("GeGLU", since=29)
def geglu(b: Builder, gate: Value, x: Value, *, approximate: str = "none") -> Value:
    require(shapes_fit(gate.shape, x.shape), "its inputs must have one shape")
    return b.cast(b.mul(gelu(b, widen(b, gate), approximate=approximate), widen(b, x)), x.dtype)


@reads("ThresholdedRelu")
def thresholded_relu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.select(b.greater(x, alpha), x, 0)


@reads("Shrink")
def shrink(b: Builder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = x if x.dtype.is_float else b.cast(x, dtypes.FLOAT32)
    above = b.select(b.greater(real, lambd), b.sub(real, bias), 0)
    return b.cast(b.select(b.less(real, -lambd), b.add(real, bias), above), x.dtype)


@reads("Dropout")
def dropout_by_attributes(
    b: Builder, x: Value, *, ratio: float = 0.5, is_test: int = 0, node: NodeFacts
) -> tuple[Value, Value | None]:
    """The mask had the input's type before opset 10."""
    return x, b.full(x.shape, 1, dtypes.BOOL if node.opset >= 10 else x.dtype) if node.wants(1) else None


@reads("Dropout", since=12)
def dropout(
    b: Builder, x: Value, ratio: Value | None = None, training: Value | None = None, *, seed: int = 0, node: NodeFacts
) -> tuple[Value, Value | None]:
    if training and training.scalar() != 0 and not (ratio and ratio.scalar() == 0):
        raise UnsupportedError("Dropout in training mode draws random numbers; export the model for inference")
    return dropout_by_attributes(b, x, node=node)


def _hardmax(b: Builder, x: Value, axis: int) -> Value:
    first = b.unsqueeze(b.apply(ops.ArgMax(axis), x), axis)
    return b.cast(b.equal(first, b.iota(x.shape[axis], axis=axis, rank=x.rank)), x.dtype)


_ALONG_AXIS: dict[str, Callable[[Builder, Value, int], Value]] = {
    "Softmax": Builder.softmax,
    "LogSoftmax": lambda b, x, axis: b.apply(ops.LogSoftmax(axis), x),
    "Hardmax": _hardmax,
}


@reads(*_ALONG_AXIS)
def softmax_flattened(b: Builder, x: Value, *, axis: int = 1, node: NodeFacts) -> Value:
    """Before opset 13, all axes from `axis` on are normalised together."""
    axis = wrap_axis(axis, x.rank)
    rows = b.reshape(x, (*x.shape[:axis], dims.product(x.shape[axis:])))
    return b.reshape(_ALONG_AXIS[node.operator](b, rows, axis), x.shape)


@reads(*_ALONG_AXIS, since=13)
def softmax(b: Builder, x: Value, *, axis: int = -1, node: NodeFacts) -> Value:
    return _ALONG_AXIS[node.operator](b, x, wrap_axis(axis, x.rank))


@reads("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def biased_gelu(b: Builder, x: Value, bias: Value | None = None, *, node: NodeFacts) -> Value:
    return b.apply(ops.Gelu(approximate=node.operator == "FastGelu"), b.add(x, bias) if bias else x)


@reads("QuickGelu", domain=MICROSOFT)
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return swish(b, x, alpha=alpha)


@reads("BiasSplitGelu", domain=MICROSOFT)
def gated_gelu(b: Builder, x: Value, bias: Value) -> Value:
    left, right = b.split(b.add(x, bias), -1, 2)
    return b.mul(left, b.apply(ops.Gelu(), right))


def fused_activation(b: Builder, x: Value, name: str, parameters: Floats) -> Value:
    if not name:
        return x
    if name not in _FUSED:
        raise UnsupportedError(f"the fused activation {quoted(name)} is not supported")
    make, count = _FUSED[name]
    require(len(parameters) >= count, f"{name} needs {count} parameter(s)")
    return b.apply(make(*parameters[:count]), x)


@reads("Affine")
def affine(b: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    """Reads an experimental operator that ONNX dropped with opset 10. Old image models hold it."""
    return b.add(b.mul(x, alpha), beta)
