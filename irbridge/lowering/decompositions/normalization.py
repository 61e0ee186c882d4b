"""Decomposes softmax and the norms, and computes them in at least float32."""

from __future__ import annotations

from functools import reduce

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir.graph import Value
from irbridge.ir.types import replaced
from irbridge.lowering.decompositions.precision import in_float32, widen
from irbridge.lowering.decompositions.registry import decomposes


def _below_maximum(b: Builder, x: Value, axis: int) -> Value:
    return b.sub(x, b.reduce(ops.ReduceMax, x, [axis]))


@decomposes(ops.Softmax)
@in_float32
def softmax(b: Builder, op: ops.Softmax, x: Value) -> Value:
    powers = b.exp(_below_maximum(b, x, op.axis))
    return b.div(powers, b.sum(powers, [op.axis]))


@decomposes(ops.LogSoftmax)
@in_float32
def log_softmax(b: Builder, op: ops.LogSoftmax, x: Value) -> Value:
    shifted = _below_maximum(b, x, op.axis)
    return b.sub(shifted, b.log(b.sum(b.exp(shifted), [op.axis])))


def _normalised(b: Builder, x: Value, first_axis: int, epsilon: float, *, centre: bool) -> Value:
    axes, wide = range(first_axis, x.rank), widen(b, x)
    wide = b.sub(wide, b.mean(wide, axes)) if centre else wide
    return b.cast(b.mul(wide, b.rsqrt(b.add(b.mean(b.mul(wide, wide), axes), epsilon))), x.dtype)


@decomposes(ops.LayerNorm, ops.RmsNorm)
def layer_norm(b: Builder, op: ops.LayerNorm | ops.RmsNorm, x: Value, *parameters: Value) -> Value:
    y = _normalised(b, x, op.axis, op.epsilon, centre=isinstance(op, ops.LayerNorm))
    for combine, parameter in zip((b.mul, b.add), parameters):
        y = combine(y, parameter)
    return y


def _per_channel(b: Builder, vector: Value, rank: int) -> Value:
    return b.reshape(vector, replaced((1,) * rank, 1, vector.shape[0]))


@decomposes(ops.InstanceNorm)
def instance_norm(b: Builder, op: ops.InstanceNorm, x: Value, scale: Value, bias: Value) -> Value:
    y = _normalised(b, x, 2, op.epsilon, centre=True)
    return b.add(b.mul(y, _per_channel(b, scale, x.rank)), _per_channel(b, bias, x.rank))


@decomposes(ops.BatchNorm)
@in_float32
def batch_norm(
    b: Builder, op: ops.BatchNorm, x: Value, scale: Value, bias: Value, mean: Value, variance: Value
) -> Value:
    factor = b.mul(scale, b.rsqrt(b.add(variance, op.epsilon)))
    offset = b.sub(bias, b.mul(mean, factor))
    return b.add(b.mul(x, _per_channel(b, factor, x.rank)), _per_channel(b, offset, x.rank))


@decomposes(ops.LocalResponseNorm)
@in_float32
def local_response_norm(b: Builder, op: ops.LocalResponseNorm, x: Value) -> Value:
    squares = b.pad(b.mul(x, x), {1: ((op.size - 1) // 2, op.size // 2)})
    total = reduce(b.add, (b.slice(squares, 1, start, x.shape[1]) for start in range(op.size)))
    base = b.add(b.mul(total, op.alpha / op.size), op.bias)
    if op.bias > 0 and op.alpha >= 0:
        return b.mul(x, b.exp(b.mul(b.log(base), -op.beta)))
    return b.div(x, b.pow(base, op.beta))
