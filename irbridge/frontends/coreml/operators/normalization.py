"""Reads softmax and the norms."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.coreml.operators.operands import as_type, widened
from irbridge.frontends.coreml.registry import Ints, reads
from irbridge.ir import Shape, Value
from irbridge.ir.types import check_axes, inverse_permutation, require, wrap_axis


def _scale_and_bias(b: Builder, x: Value, shape: Shape, gamma: Value | None, beta: Value | None) -> list[Value]:
    return [
        b.full(shape, neutral, x.dtype) if given is None else as_type(b, given, x.dtype)
        for given, neutral in ((gamma, 1), (beta, 0))
    ]


@reads("softmax")
def softmax(b: Builder, x: Value, axis: int = -1) -> Value:
    return b.softmax(x, axis)


@reads("batch_norm")
def batch_norm(
    b: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    epsilon: float = 1e-5,
) -> Value:
    statistics = as_type(b, mean, x.dtype), as_type(b, variance, x.dtype)
    return b.apply(ops.BatchNorm(epsilon), x, *_scale_and_bias(b, x, mean.shape, gamma, beta), *statistics)


@reads("instance_norm")
def instance_norm(
    b: Builder, x: Value, gamma: Value | None = None, beta: Value | None = None, epsilon: float = 1e-5
) -> Value:
    return b.apply(ops.InstanceNorm(epsilon), x, *_scale_and_bias(b, x, x.shape[1:2], gamma, beta))


@reads("layer_norm")
def layer_norm(
    b: Builder,
    x: Value,
    axes: Ints | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    epsilon: float = 1e-5,
) -> Value:
    """The axes may be any, so they are moved to the end."""
    normalised = sorted(wrap_axis(axis, x.rank) for axis in (range(x.rank) if axes is None else axes))
    check_axes(normalised, x.rank)
    perm = (*(axis for axis in range(x.rank) if axis not in normalised), *normalised)
    first, moved = x.rank - len(normalised), b.transpose(x, perm)
    count = 2 if beta is not None else 1 if gamma is not None else 0
    parameters = _scale_and_bias(b, x, moved.shape[first:], gamma, beta)[:count] if count else []
    return b.transpose(b.apply(ops.LayerNorm(first, epsilon), moved, *parameters), inverse_permutation(perm))


@reads("l2_norm")
def l2_norm(b: Builder, x: Value, epsilon: float = 1e-6) -> Value:
    require(x.rank >= 3, "the input must have rank 3 or more")
    wide = widened(b, x)
    return b.cast(b.mul(wide, b.rsqrt(b.add(b.sum(b.mul(wide, wide), (-3, -2, -1)), epsilon))), x.dtype)


@reads("local_response_norm")
def local_response_norm(
    b: Builder, x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Value:
    """An even window reaches further back, as in PyTorch, and the IR's reaches further on."""
    flipped = [1] * (size % 2 == 0)
    return b.reverse(b.apply(ops.LocalResponseNorm(size, alpha, beta, k), b.reverse(x, *flipped)), *flipped)
