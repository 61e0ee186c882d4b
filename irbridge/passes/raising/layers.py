"""Recovers ops of several operands: linear layers, batched products, attention, the norms' parameters and lookups."""

from __future__ import annotations

from irbridge import ops
from irbridge.analysis.constness import is_zero
from irbridge.build.compressed import is_weight
from irbridge.build.rewrite import Rewriter
from irbridge.ir import Value, dims
from irbridge.ir.types import replaced
from irbridge.lowering.windows import is_pointwise
from irbridge.passes.raising.rules import Rule, either_way

_HIGHEST_PRODUCT_RANK = 5


def _number(value: Value) -> float | None:
    return value.scalar() if value.size == 1 else None


def _norm_parameter(b: Rewriter, y: Value) -> Value | None:
    """A constant factor becomes a norm's scale, and a constant term after that a layer norm's bias."""
    is_scale = bool(y.made_by(ops.Mul))
    for normal, parameter in either_way(y, ops.Mul if is_scale else ops.Add):
        norm = normal.made_by(ops.LayerNorm) or (normal.made_by(ops.RmsNorm) if is_scale else None)
        if not norm or parameter.const is None or len(normal.operands) > (1 if is_scale else 2):
            continue
        shape = normal.shape[norm.axis :]
        if parameter.shape == (1,) * norm.axis + shape and b.is_used_once(normal):
            scale = [] if is_scale or len(normal.operands) == 2 else [b.dense(b.full(shape, 1, y.dtype))]
            return b.apply(norm, *normal.operands, *filter(None, scale), b.reshape(parameter, shape))
    return None


def _instance_norm(b: Rewriter, y: Value) -> Value | None:
    """Recognises a norm over each channel's plane, with a factor and a term for each channel."""
    for scaled, bias in either_way(y, ops.Add):
        for result, scale in either_way(scaled, ops.Mul) if bias.const is not None else ():
            transpose = result.made_by(ops.Transpose)
            normal, perm = (result.operands[0], transpose.perm) if transpose else (result, tuple(range(y.rank)))
            norm = normal.made_by(ops.LayerNorm)
            if not norm or norm.axis != 2 or len(normal.operands) > 1 or scale.const is None:
                continue
            by_channel = replaced((1,) * y.rank, perm.index(1), normal.shape[1])
            if scale.shape == bias.shape == by_channel and all(map(b.is_used_once, (scaled, result, normal))):
                vectors = (b.reshape(parameter, normal.shape[1:2]) for parameter in (scale, bias))
                return b.transpose(b.apply(ops.InstanceNorm(norm.epsilon), *normal.operands, *vectors), perm)
    return None


def _unscaled(value: Value) -> tuple[float, Value]:
    for x, factor in either_way(value, ops.Mul):
        if (number := _number(factor)) is not None:
            return number, x
    if value.made_by(ops.Div) and (divisor := _number(value.operands[1])):
        return 1 / divisor, value.operands[0]
    return 1, value


def _attention(b: Rewriter, y: Value) -> Value | None:
    weights, value = y.operands
    softmax = weights.made_by(ops.Softmax)
    if not softmax or softmax.axis != y.rank - 1 or y.rank < 3 or not b.is_used_once(weights):
        return None
    total = weights.operands[0]
    for scores, *mask in (*either_way(total, ops.Add), (total,)):
        scale, product = _unscaled(scores)
        if not product.made_by(ops.MatMul) or product.shape != total.shape or product.dtype is not y.dtype:
            continue
        (of_query, query), (of_key, key) = map(_unscaled, product.operands)
        batches = {x.shape[:-2] for x in (query, key, value)}
        if len(batches) == 1 and query.dtype is y.dtype and isinstance(query.shape[-1], int):
            return b.apply(ops.Attention(scale * of_query * of_key), query, b.move_axis(key, -1, -2), value, *mask)
    return None


def _before_reshape(x: Value) -> Value | None:
    return x.operands[0] if x.made_by(ops.Reshape) and x.type.is_static and x.operands[0].type.is_static else None


def _batched_product(b: Rewriter, y: Value) -> Value | None:
    """Restores the batch axes that were merged into one for the product alone."""
    sources = [_before_reshape(x) for x in y.operands]
    if y.rank != 3 or y.operands[0].shape[0] != y.operands[1].shape[0] or not all(sources) or not y.producer:
        return None
    for source, x in zip(sources, y.operands):
        if source and 3 < source.rank <= _HIGHEST_PRODUCT_RANK and source.shape[-2:] == x.shape[-2:]:
            operands = (b.reshape(operand, source.shape[:-2] + operand.shape[1:]) for operand in y.operands)
            return b.reshape(b.apply(y.producer.op, *operands), y.shape)
    return None


def _linear_parameters(b: Rewriter, y: Value) -> list[Value] | None:
    """Returns the weight and the bias of a linear layer, or of a float convolution that is one."""
    if y.made_by(ops.Linear):
        return list(y.operands[1:])
    if not (conv := y.made_by(ops.Conv)) or not is_pointwise(conv, y.operands[1]) or y.dtype is not y.operands[0].dtype:
        return None
    _, filters, *bias = y.operands
    if not is_weight(weight := b.flatten(filters, 1)):
        return None
    vectors = (b.broadcast(vector, y.shape[-1:]) for vector in bias if not is_zero(vector))
    return [weight, *(b.dense(vector) or vector for vector in vectors)]


def _is_one_row_axis(x: Value) -> bool:
    return x.rank > 2 and dims.product(x.shape[:-2]) == 1


def _layer_after_reshape(b: Rewriter, y: Value) -> Value | None:
    """Removes a reshape that laid the rows along one axis for the layer alone."""
    x = y.operands[0]
    source = _before_reshape(x)
    if source is None or not _is_one_row_axis(x) or source.shape[-1:] != x.shape[-1:]:
        return None
    if source.rank > _HIGHEST_PRODUCT_RANK or not (parameters := _linear_parameters(b, y)):
        return None
    return b.reshape(b.apply(ops.Linear(), source, *parameters), y.shape)


def _layer_before_reshape(b: Rewriter, y: Value) -> Value | None:
    """Does the same where only the result shows the rows' axes. A convolution of one pixel is a layer too."""
    if (result := _before_reshape(y)) is None or not (result.made_by(ops.Linear) or result.made_by(ops.Conv)):
        return None
    x = result.operands[0]
    is_pixel = (result.made_by(ops.Conv) or y.rank == 2) and x.size == x.shape[-1]
    if not (_is_one_row_axis(x) and (is_pixel or _before_reshape(x)) and y.shape[-1:] == result.shape[-1:]):
        return None
    if y.rank > _HIGHEST_PRODUCT_RANK or not b.is_used_once(result):
        return None
    parameters, b.origin = _linear_parameters(b, result), result.producer.origin if result.producer else b.origin
    return b.apply(ops.Linear(), b.reshape(x, (*y.shape[:-1], x.shape[-1])), *parameters) if parameters else None


def _without_zero_bias(b: Rewriter, y: Value) -> Value | None:
    return b.apply(ops.Linear(), *y.operands[:2]) if len(y.operands) == 3 and is_zero(y.operands[2]) else None


def _one_sum(b: Rewriter, y: Value) -> Value | None:
    (x,) = y.operands
    outer, inner = y.made_by(ops.ReduceSum), x.made_by(ops.ReduceSum)
    if outer and inner and y.dtype.is_float and b.is_used_once(x):
        return b.sum(x.operands[0], inner.axes + outer.axes)
    return None


def _wrapping_lookup(b: Rewriter, y: Value) -> Value | None:
    """Recognises a lookup whose negative indices were counted from the end beforehand."""
    op, (table, indices) = y.made_by(ops.Gather), y.operands
    if op is None or not indices.made_by(ops.Select):
        return None
    negative, moved, given = indices.operands
    if not (negative.made_by(ops.Greater) and _number(negative.operands[0]) == 0 and negative.operands[1] is given):
        return None
    adds_size = any(x is given and _number(size) == table.shape[op.axis] for x, size in either_way(moved, ops.Add))
    return b.apply(op.replace(wraps=True), table, given) if adds_size else None


RULES = [
    Rule(ops.LayerNorm, ops.LayerNorm, (ops.Mul, ops.Add), _norm_parameter),
    Rule(ops.RmsNorm, ops.RmsNorm, (ops.Mul,), _norm_parameter),
    Rule(ops.InstanceNorm, ops.LayerNorm, (ops.Add,), _instance_norm),
    Rule(ops.MatMul, ops.Reshape, (ops.MatMul,), _batched_product),
    Rule(ops.Attention, ops.Softmax, (ops.MatMul,), _attention),
    Rule(ops.Linear, ops.Reshape, (ops.Linear, ops.Conv), _layer_after_reshape),
    Rule(ops.Linear, ops.Reshape, (ops.Reshape,), _layer_before_reshape),
    Rule(ops.Linear, ops.Linear, (ops.Linear,), _without_zero_bias),
    Rule(ops.ReduceMean, ops.ReduceSum, (ops.ReduceSum,), _one_sum),
    Rule(ops.Gather, ops.Select, (ops.Gather,), _wrapping_lookup),
]
