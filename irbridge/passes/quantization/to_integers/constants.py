"""Reads the constant operands of a quantised region."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.analysis.constness import is_constant
from irbridge.build.builder import Builder
from irbridge.ir import Array, Node, Value, dims
from irbridge.passes.quantization.to_integers.scaled import StaysFloat, compact


def folded(b: Builder, x: Value) -> Value:
    """Returns the value as one lazy constant, if it is constant at all."""
    return (is_constant(x) and b.dense(x)) or x


def real_values(b: Builder, x: Value, role: str) -> Array:
    """Returns a constant in float64. It is dequantised in that type, since float32 cannot hold an int32 bias."""
    if not is_constant(x):
        raise StaysFloat(f"{role} is computed at run time")
    if x.producer and x.made_by(ops.Dequantize):
        scale, zero_point = parameters(b, x.producer)
        return (real_values(b, x.operands[0], role) - zero_point) * scale
    return folded(b, x).array(role).astype(np.float64)


def parameters(b: Builder, node: Node) -> tuple[Array, Array]:
    """Returns the scale and the zero point of a Quantize or Dequantize, in shapes that broadcast against its data."""
    assert isinstance(node.op, ops.BlockScaled)
    data, scale, *rest = node.inputs
    scales = real_values(b, scale, "a scale")
    zero_points = real_values(b, rest[0], "a zero point") if rest else np.zeros((1,) * data.rank)
    if not (np.isfinite(scales).all() and np.isfinite(zero_points).all()):
        raise StaysFloat("a scale or zero point is not finite")
    shape = dims.fixed_shape(data.shape)
    return node.op.spread(compact(scales), shape), node.op.spread(compact(zero_points), shape)
