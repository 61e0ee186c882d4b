"""Writes softmax and the norms."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.rules import RULES, Lowerer, NodeContext, writes
from irbridge.ir import DType, Shape, Value

_MOST_STORED_ONES = 4096


@writes(ops.Softmax, "Softmax")
@writes(ops.LogSoftmax, "LogSoftmax")
def softmax(w: GraphWriter, op: ops.Softmax | ops.LogSoftmax, x: Value) -> Wire:
    last = x.rank - 1
    if w.opset >= 13 or op.axis == last:
        return w.node(op.name, x, axis=op.axis)
    swap = list(range(x.rank))  # Before opset 13, all axes from `axis` on are normalised together.
    swap[op.axis], swap[last] = last, op.axis
    return w.node("Transpose", w.node(op.name, w.node("Transpose", x, perm=swap), axis=last), perm=swap)


def _ones(w: GraphWriter, shape: Shape, dtype: DType) -> Wire:
    if len(shape) == 1 and isinstance(shape[0], int) and shape[0] <= _MOST_STORED_ONES:
        return w.constant([1] * shape[0], dtype)
    return w.node("Expand", w.constant(1, dtype), w.sizes.vector(shape))


@writes(ops.LayerNorm, "LayerNormalization")
@writes(ops.RmsNorm, "RMSNormalization")
def norm_over_last_axes(w: GraphWriter, op: ops.LayerNorm | ops.RmsNorm, x: Value, *parameters: Value) -> Wire:
    given = parameters or [_ones(w, x.shape[op.axis :], x.dtype)]
    return w.node(RULES.operator(op), x, *given, axis=op.axis - x.rank, epsilon=float(op.epsilon))


@RULES.lowers(ops.RmsNorm)
def rms_norm_that_runtimes_fuse(b: Lowerer, op: ops.RmsNorm, x: Value, *scale: Value) -> Value | None:
    """Spells the norm before opset 23 in the way that ONNX Runtime runs as one kernel."""
    if x.dtype.bits < 32:
        return None
    unit = b.div(x, b.sqrt(b.add(b.mean(b.pow(x, 2), range(op.axis, x.rank)), op.epsilon)))
    return b.mul(unit, scale[0]) if scale else unit


@writes(ops.InstanceNorm, "InstanceNormalization")
@writes(ops.BatchNorm, "BatchNormalization")
def norm_by_channel(w: GraphWriter, op: ops.InstanceNorm | ops.BatchNorm, *operands: Value) -> Wire:
    return w.node(RULES.operator(op), *operands, epsilon=float(op.epsilon))


@writes(ops.LocalResponseNorm, "LRN")
def local_response_norm(w: GraphWriter, op: ops.LocalResponseNorm, x: Value) -> Wire:
    return w.node("LRN", x, size=op.size, alpha=float(op.alpha), beta=float(op.beta), bias=float(op.bias))


@RULES.rejects(ops.LocalResponseNorm)
def unusual_response_norm(at: NodeContext, op: ops.LocalResponseNorm, x: Value) -> str | None:
    is_usual = x.rank == 4 and op.size % 2 and op.alpha > 0 and op.beta > 0
    return None if is_usual else "ONNX Runtime's LRN needs rank 4, an odd size, and a positive alpha and beta"
