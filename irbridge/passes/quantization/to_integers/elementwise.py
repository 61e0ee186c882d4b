"""Gives integer forms to the elementwise ops that are linear, or linear in pieces."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from irbridge import ops
from irbridge.analysis.constness import is_constant
from irbridge.ir import Array, Node, Value
from irbridge.ir.dtypes import BOOL, INT8, INT32
from irbridge.lowering.by_op import Priority
from irbridge.passes.quantization.to_integers import arithmetic
from irbridge.passes.quantization.to_integers.constants import real_values
from irbridge.passes.quantization.to_integers.region import Region, scales
from irbridge.passes.quantization.to_integers.scaled import Scaled, StaysFloat, compact


def _as_coefficient(r: Region, constant: Value, other: Value, result: Value) -> Array | None:
    """Returns a constant that can join the other operand's scale or offset. A quantised matrix stays data."""
    if not is_constant(constant) or other.shape != result.shape:
        return None
    if constant.made_by(ops.Dequantize) and sum(size != 1 for size in constant.shape) > 1:
        return None
    return compact(real_values(r.b, constant, "a constant"))


@scales(ops.Add, ops.Sub)
def _add(r: Region, node: Node) -> Scaled:
    (x, y), sign = node.inputs, -1 if isinstance(node.op, ops.Sub) else 1
    if (addend := _as_coefficient(r, y, x, node.output)) is not None:
        return r.scaled(x).plus(sign * addend)
    if (addend := _as_coefficient(r, x, y, node.output)) is not None:
        return r.scaled(y).times(sign).plus(addend)
    return arithmetic.add(r.b, r.scaled(x), r.scaled(y), subtract=sign < 0)


@scales(ops.Mul)
def _multiply(r: Region, node: Node) -> Scaled:
    for x, y in (node.inputs, node.inputs[::-1]):
        if (factor := _as_coefficient(r, y, x, node.output)) is not None:
            return _times(r.scaled(x), factor)
    return arithmetic.multiply(r.b, *map(r.scaled, node.inputs))


@scales(ops.Div)
def _divide(r: Region, node: Node) -> Scaled | None:
    x, y = node.inputs
    if not is_constant(y):
        return None
    dividend = r.scaled(x)
    stretched = replace(dividend, data=r.b.broadcast(dividend.data, node.output.shape))
    return _times(stretched, 1 / real_values(r.b, y, "the divisor"))


@scales(ops.Pow)
def _square(r: Region, node: Node) -> Scaled | None:
    x, exponent = node.inputs
    is_square = exponent.scalar() == 2 and x.shape == node.output.shape
    return arithmetic.multiply(r.b, r.scaled(x), r.scaled(x)) if is_square else None


def _times(x: Scaled, factor: Array) -> Scaled:
    if not np.isfinite(factor).all():
        raise StaysFloat("a constant factor is not finite")
    return x.times(factor)


@scales(ops.Cast, priority=Priority.EARLY)
def _from_integers(r: Region, node: Node) -> Scaled | None:
    """Takes over flags and small counts, such as an attention mask is made of."""
    (x,) = node.inputs
    if x.dtype.is_float or node.output.dtype.bits < 32 or (x.dtype.kind == "u" and x.dtype.bits > 16):
        return None
    if x.dtype is BOOL:
        return Scaled.of(r.b.cast(x, INT8), 1, peak=1)
    within = r.b.clamp(x, *INT32.range) if x.dtype.bits > 32 else x
    return Scaled.of(r.b.cast(within, INT32), 1, min(max(map(abs, x.dtype.range)), 1 << 31))


@scales(ops.Neg)
def _negate(r: Region, node: Node) -> Scaled:
    return r.scaled(node.inputs[0]).times(-1)


@scales(ops.BatchNorm)
def _batch_norm(r: Region, node: Node) -> Scaled:
    assert isinstance(node.op, ops.BatchNorm)
    x, *rest = node.inputs
    gain, bias, mean, variance = (
        real_values(r.b, vector, "a parameter").reshape(1, -1, *[1] * (x.rank - 2)) for vector in rest
    )
    return _times(r.scaled(x).plus(-mean), gain / np.sqrt(variance + node.op.epsilon)).plus(bias)


@scales(ops.Abs)
def _absolute(r: Region, node: Node) -> Scaled:
    (x,) = arithmetic.aligned(r.b, [r.scaled(node.inputs[0])])
    return replace(x, data=r.b.abs(x.data))


@scales(ops.LeakyRelu, ops.PRelu)
def _leaky(r: Region, node: Node) -> Scaled:
    (x,) = arithmetic.aligned(r.b, [r.scaled(node.inputs[0])])
    positive, negative = replace(x, data=r.b.maximum(x.data, 0)), replace(x, data=r.b.minimum(x.data, 0))
    if isinstance(node.op, ops.LeakyRelu):
        negative = negative.times(node.op.alpha)
    elif (slope := _as_coefficient(r, node.inputs[1], node.inputs[0], node.output)) is not None:
        negative = _times(negative, slope)
    else:
        negative = arithmetic.multiply(r.b, negative, r.scaled(node.inputs[1]))
    return arithmetic.add(r.b, positive, negative)
