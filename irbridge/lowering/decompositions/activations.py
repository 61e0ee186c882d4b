"""Decomposes activation functions."""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir.graph import Value
from irbridge.lowering.decompositions.precision import in_float32
from irbridge.lowering.decompositions.registry import decomposes
from irbridge.lowering.decompositions.transcendental import log1p


@decomposes(ops.Sigmoid)
def sigmoid(b: Builder, op: ops.Sigmoid, x: Value) -> Value:
    return b.reciprocal(b.add(b.exp(b.neg(x)), 1))


@decomposes(ops.Softplus)
@in_float32
def softplus(b: Builder, op: ops.Softplus, x: Value) -> Value:
    return b.add(b.clamp(x, 0), log1p(b, b.exp(b.neg(b.abs(x)))))


@decomposes(ops.Softsign)
def softsign(b: Builder, op: ops.Softsign, x: Value) -> Value:
    return b.div(x, b.add(b.abs(x), 1))


@decomposes(ops.Silu)
def silu(b: Builder, op: ops.Silu, x: Value) -> Value:
    return b.mul(x, b.sigmoid(x))


@decomposes(ops.Gelu)
def gelu(b: Builder, op: ops.Gelu, x: Value) -> Value:
    if op.approximate:  # (1 + tanh(u)) / 2 is sigmoid(2 * u).
        slope = 2 * math.sqrt(2 / math.pi)
        return b.mul(x, b.sigmoid(b.mul(x, b.add(b.mul(b.mul(x, x), slope * 0.044715), slope))))
    return b.mul(b.mul(x, 0.5), b.add(b.erf(b.mul(x, math.sqrt(0.5))), 1))


@decomposes(ops.Elu)
def elu(b: Builder, op: ops.Elu, x: Value) -> Value:
    return b.select(b.greater(x, 0), x, b.mul(b.sub(b.exp(x), 1), op.alpha))


@decomposes(ops.LeakyRelu)
def leaky_relu(b: Builder, op: ops.LeakyRelu, x: Value) -> Value:
    scaled = b.mul(x, op.alpha)
    return b.maximum(x, scaled) if 0 < op.alpha < 1 else b.select(b.greater_equal(x, 0), x, scaled)


@decomposes(ops.PRelu)
def parametric_relu(b: Builder, op: ops.PRelu, x: Value, slope: Value) -> Value:
    return b.select(b.greater_equal(x, 0), x, b.mul(x, slope))


@decomposes(ops.HardSigmoid)
def hard_sigmoid(b: Builder, op: ops.HardSigmoid, x: Value) -> Value:
    return b.clamp(b.add(b.mul(x, op.alpha), op.beta), 0, 1)


@decomposes(ops.HardSwish)
def hard_swish(b: Builder, op: ops.HardSwish, x: Value) -> Value:
    return b.mul(x, b.apply(ops.HardSigmoid(1 / 6, 0.5), x))
