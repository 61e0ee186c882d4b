"""Writes matrix products, attention and norms. Their native forms decide what runs on the Neural Engine."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irbridge import ops
from irbridge.backends.coreml import versions
from irbridge.backends.coreml.graph_writer import GraphWriter
from irbridge.backends.coreml.program import Variable
from irbridge.backends.coreml.rules import RULES, Lowerer, NodeContext
from irbridge.ir import Expr, Op, Value, dims
from irbridge.ir.dtypes import FLOAT16
from irbridge.ir.types import replaced
from irbridge.lowering.arithmetic import in_result_type
from irbridge.lowering.by_op import Priority

_NORM_RANKS: dict[type[Op], Sequence[int]] = {
    ops.LayerNorm: range(1, 6),
    ops.BatchNorm: (3, 4),  # MIL allows rank 5, which fails to compile (Chromium, bug 391566721).
    ops.InstanceNorm: (3, 4),
}
_SMALLEST_NORMAL_HALF = 2.0**-14
_NORM_PARAMETERS = ("gamma", "beta", "mean", "variance")


@RULES.rejects(ops.MatMul, ops.Convolution, priority=Priority.EARLY)
def wider_result(at: NodeContext, op: ops.MatMul, x: Value, *_: Value) -> str | None:
    return f"Core ML's products of {x.dtype} are {x.dtype}" if op.result not in (None, x.dtype) else None


@RULES.rejects(ops.MatMul)
def integer_product(at: NodeContext, op: Op, x: Value, y: Value) -> str | None:
    """MIL's type rule allows int32, but such a model does not load (apple/coremltools, report 2575)."""
    return None if x.dtype.is_float else "Core ML multiplies matrices of floats only"


@RULES.lowers(ops.Conv, ops.ConvTranspose, priority=Priority.EARLY)
def widened_before_moving(b: Lowerer, op: ops.Convolution, *operands: Value) -> Value | None:
    return in_result_type(b, op, *operands)


@RULES.writes({ops.MatMul: "matmul"})
def matmul(w: GraphWriter, op: Op, x: Value, y: Value) -> Variable:
    swap, turned = y.made_by(ops.Transpose), (*range(y.rank - 2), y.rank - 1, y.rank - 2)
    is_turned = swap is not None and swap.perm == turned
    right = w.get(y.operands[0] if is_turned else y)
    return w.result("matmul", x=w.get(x), y=right, transpose_x=False, transpose_y=is_turned)


@RULES.writes({ops.Linear: "linear"})
def linear(w: GraphWriter, op: Op, x: Value, weight: Value, bias: Value | None = None) -> Variable:
    """Only a constant can be the weight or the bias of `linear`."""
    operand, matrix, offset = w.get(x), w.get(weight), w.get(bias) if bias else None
    if not matrix.is_constant:
        y = w.result("matmul", x=operand, y=matrix, transpose_x=False, transpose_y=True)
    elif offset and offset.is_constant:
        return w.result("linear", x=operand, weight=matrix, bias=offset)
    else:
        y = w.result("linear", x=operand, weight=matrix, bias=w.zeros(dims.fixed(weight.shape[0]), operand.dtype))
    return w.like("add", y, y=offset) if offset else y


@RULES.rejects(ops.Attention)
def attention_form(at: NodeContext, op: Op, query: Value, key: Value, value: Value, *mask: Value) -> str | None:
    if mask and not (mask[0].type.is_static and isinstance(key.shape[-2], int)):
        return "Apple's own test of attention with a flexible mask is marked as failing"
    if isinstance(query.shape[-1], Expr):
        return "Core ML's attention needs heads of a fixed size"
    return versions.too_old("attention", 18, at.dialect.ios)


@RULES.writes({ops.Attention: "scaled_dot_product_attention"})
def attention(w: GraphWriter, op: ops.Attention, query: Value, key: Value, value: Value, *mask: Value) -> Variable:
    """MIL always divides the scores by the root of the head's size, and the mask needs a column for each key."""
    arguments = {"query": w.get(query), "key": w.get(key), "value": w.get(value)}
    factor = op.scale * math.sqrt(dims.fixed(query.shape[-1]))
    if not math.isclose(factor, 1, rel_tol=1e-6):
        arguments["query"] = w.like("mul", arguments["query"], y=w.literal(factor, arguments["query"].dtype))
    for given in mask:
        arguments["attn_mask"] = w.broadcast(w.get(given), replaced(given.shape, given.rank - 1, key.shape[-2]))
    return w.result("scaled_dot_product_attention", **arguments)


@RULES.writes({ops.Softmax: "softmax"})
def softmax(w: GraphWriter, op: ops.Softmax, x: Value) -> Variable:
    return w.result("softmax", x=w.get(x), axis=op.axis)


@RULES.lowers(ops.LogSoftmax)
def half_log_softmax(b: Lowerer, op: ops.LogSoftmax, x: Value) -> Value | None:
    """Stays in float16. The largest probability is at least 1 / size, and its logarithm is all that is missing."""
    if x.dtype is not FLOAT16 or not dims.is_less(x.shape[op.axis], round(1 / _SMALLEST_NORMAL_HALF)):
        return None
    best = b.reduce(ops.ReduceMax, b.softmax(x, op.axis), [op.axis])
    return b.add(b.sub(x, b.reduce(ops.ReduceMax, x, [op.axis])), b.log(best))


@RULES.rejects(*_NORM_RANKS)
def norm_form(at: NodeContext, op: Op, x: Value, *parameters: Value) -> str | None:
    if x.rank not in _NORM_RANKS[type(op)]:
        return f"Core ML has no {RULES.operator(op)} of rank {x.rank}"
    if any(parameter.const is None for parameter in parameters):
        return "the parameters of Core ML's norms must be constants"
    return None


@RULES.lowers(ops.LayerNorm)
def layer_norm_then_parameters(b: Lowerer, op: ops.LayerNorm, x: Value, *parameters: Value) -> Value | None:
    if all(parameter.const is not None for parameter in parameters):
        return None
    y = b.mul(b.apply(op, x), parameters[0])
    return b.add(y, parameters[1]) if parameters[1:] else y


@RULES.lowers(ops.RmsNorm)
def half_rms_norm(b: Lowerer, op: ops.RmsNorm, x: Value, *scale: Value) -> Value | None:
    """Stays in float16. Each row is first divided by a sixteenth of its largest element, so no square overflows."""
    if x.dtype is not FLOAT16:
        return None
    axes, root = range(op.axis, x.rank), max(math.sqrt(op.epsilon), _SMALLEST_NORMAL_HALF)
    unit = b.maximum(b.mul(b.reduce(ops.ReduceMax, b.abs(x), axes), 1 / 16), root)
    rows, floor = b.div(x, unit), b.div(root, unit)
    y = b.mul(rows, b.rsqrt(b.add(b.mean(b.mul(rows, rows), axes), b.mul(floor, floor))))
    return b.mul(y, scale[0]) if scale else y


@RULES.lowers(ops.BatchNorm)
def batch_norm_of_planes(b: Lowerer, op: ops.BatchNorm, x: Value, *parameters: Value) -> Value | None:
    if any(parameter.const is None for parameter in parameters):
        return None
    if x.rank == 2 and x.dtype is FLOAT16:  # The generic form would compute in float32.
        return b.squeeze(b.apply(op, b.unsqueeze(x, 2), *parameters), 2)
    if x.rank < 5:
        return None
    return b.reshape(b.apply(op, b.reshape(x, (*x.shape[:3], dims.product(x.shape[3:]))), *parameters), x.shape)


@RULES.lowers(ops.InstanceNorm)
def instance_norm_as_layer_norm(b: Lowerer, op: ops.InstanceNorm, x: Value, *parameters: Value) -> Value:
    scale, bias = (b.reshape(vector, (-1, *[1] * (x.rank - 2))) for vector in parameters)
    return b.add(b.mul(b.apply(ops.LayerNorm(2, op.epsilon), x), scale), bias)


@RULES.writes({ops.LayerNorm: "layer_norm", ops.BatchNorm: "batch_norm", ops.InstanceNorm: "instance_norm"})
def norm(w: GraphWriter, op: Any, x: Value, *parameters: Value) -> Variable:
    operand = w.get(x)
    arguments: dict[str, Any] = dict(zip(_NORM_PARAMETERS, map(w.get, parameters)))
    if isinstance(op, ops.LayerNorm):
        arguments["axes"] = tuple(range(op.axis - x.rank, 0))
    epsilon = op.epsilon
    if epsilon > 0 and operand.dtype is FLOAT16:  # It must not round to 0.
        epsilon = max(epsilon, float(np.finfo(np.float16).smallest_subnormal))
    return w.like(RULES.operator(op), operand, epsilon=w.literal(epsilon, operand.dtype), **arguments)


@RULES.rejects(ops.LocalResponseNorm)
def response_norm_form(at: NodeContext, op: ops.LocalResponseNorm, x: Value) -> str | None:
    """MIL does not say to which side a window of even size leans."""
    return None if x.rank <= 4 and op.size % 2 else "Core ML's response norm takes rank 3 or 4 and an odd size"


@RULES.writes({ops.LocalResponseNorm: "local_response_norm"})
def response_norm(w: GraphWriter, op: ops.LocalResponseNorm, x: Value) -> Variable:
    operand = w.get(x)
    alpha, beta, k = (w.literal(number, operand.dtype) for number in (op.alpha, op.beta, op.bias))
    return w.like("local_response_norm", operand, size=op.size, alpha=alpha, beta=beta, k=k)
