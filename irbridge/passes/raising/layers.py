"""Ops of several operands: linear layers, batched products, attention, the norms' parameters, windows and lookups."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Set

from irbridge import ops
from irbridge.build.compressed import is_weight
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Graph, Node, Op, Value, dims
from irbridge.ir.types import replaced
from irbridge.lowering.windows import is_pointwise, window_of, with_window

_Rule = Callable[[Rewriter, Value], Value | None]
_HIGHEST_PRODUCT_RANK = 5


def raise_layers(graph: Graph, wanted: Set[type[Op]], present: Set[type[Op]]) -> None:
    by_root: dict[type[Op], list[_Rule]] = {}
    for kind, needed, roots, recover in _RULES:
        for root in roots if kind in wanted and needed in present else ():
            by_root.setdefault(root, []).append(recover)

    def rule(b: Rewriter, node: Node) -> Replacement:
        b.count_uses()
        for recover in by_root.get(type(node.op), ()):
            if (result := recover(b, node.output)) and result.type == node.output.type:
                return result
            b.nodes.clear()
        return None

    if not present.isdisjoint(by_root):
        rewrite(graph, rule, again=True)


def either_way(value: Value, kind: type[Op]) -> Iterator[tuple[Value, Value]]:
    if value.made_by(kind):
        first, second = value.operands
        yield from ((first, second), (second, first))


def is_zero(value: Value) -> bool:
    return value.const is not None and not value.array().any()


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
    """A norm over each channel's plane, with a factor and a term for each channel."""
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
    """Batch axes that were merged into one for the product alone."""
    sources = [_before_reshape(x) for x in y.operands]
    if y.rank != 3 or y.operands[0].shape[0] != y.operands[1].shape[0] or not all(sources) or not y.producer:
        return None
    for source, x in zip(sources, y.operands):
        if source and 3 < source.rank <= _HIGHEST_PRODUCT_RANK and source.shape[-2:] == x.shape[-2:]:
            operands = (b.reshape(operand, source.shape[:-2] + operand.shape[1:]) for operand in y.operands)
            return b.reshape(b.apply(y.producer.op, *operands), y.shape)
    return None


def _linear_parameters(b: Rewriter, y: Value) -> list[Value] | None:
    """Of a linear layer, or of a float convolution that is one."""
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
    """Rows that were laid along one axis for the layer alone."""
    x = y.operands[0]
    source = _before_reshape(x)
    if source is None or not _is_one_row_axis(x) or source.shape[-1:] != x.shape[-1:]:
        return None
    if source.rank > _HIGHEST_PRODUCT_RANK or not (parameters := _linear_parameters(b, y)):
        return None
    return b.reshape(b.apply(ops.Linear(), source, *parameters), y.shape)


def _layer_before_reshape(b: Rewriter, y: Value) -> Value | None:
    """The same, where only the result shows the rows' axes. A convolution of one pixel is a layer too."""
    if (result := _before_reshape(y)) is None or not (result.made_by(ops.Linear) or result.made_by(ops.Conv)):
        return None
    x = result.operands[0]
    is_pixel = result.made_by(ops.Conv) and x.size == x.shape[-1]
    if not (_is_one_row_axis(x) and (is_pixel or _before_reshape(x)) and y.shape[-1:] == result.shape[-1:]):
        return None
    if y.rank > _HIGHEST_PRODUCT_RANK or not b.is_used_once(result):
        return None
    parameters, b.origin = _linear_parameters(b, result), result.producer.origin if result.producer else b.origin
    return b.apply(ops.Linear(), b.reshape(x, (*y.shape[:-1], x.shape[-1])), *parameters) if parameters else None


def _is_corner(x: Value) -> bool:
    """Whether it is a slice that only drops the ends of axes."""
    cut = x.made_by(ops.Slice)
    return cut is not None and not any(cut.starts) and max(cut.steps) == 1 and x.operands[0].type.is_static


def _window_after_slice(b: Rewriter, y: Value) -> Value | None:
    """Elements that were cut off because no window reaches them."""
    x, *parameters = y.operands
    transpose = x.made_by(ops.Transpose)
    if not (
        y.producer and _is_corner(cut := x.operands[0] if transpose else x) and (window := window_of(y.producer.op))
    ):
        return None
    uncut = b.apply(transpose, cut.operands[0]) if transpose else cut.operands[0]
    (*others, kept), (*same, whole) = window.split_shape(x.shape), window.split_shape(uncut.shape)
    reaches_padding = any(after and size != full for (_, after), size, full in zip(window.pads, kept, whole))
    if isinstance(window, ops.ConvTranspose) or others != same or reaches_padding:
        return None
    return b.apply(y.producer.op, uncut, *parameters)


def _slice_after_window(b: Rewriter, y: Value) -> Value | None:
    """Spare windows of a quantised convolution, which were padded for and are cut off again."""
    if not _is_corner(y) or not b.is_used_once(full := y.operands[0]):
        return None
    rescale = full.made_by(ops.Rescale)
    sums = full.operands[0] if rescale else full
    op = sums.made_by(ops.IntegerConv)
    if op is None or not isinstance(op.conv, ops.Conv) or not b.is_used_once(sums):
        return None
    (*others, kept), (*same, whole) = op.conv.split_shape(y.shape), op.conv.split_shape(sums.shape)
    steps = zip(op.conv.pads, op.conv.strides, kept, whole)
    pads = tuple((before, dims.maximum(after - (n - k) * stride, 0)) for (before, after), stride, k, n in steps)
    if others != same or not sums.producer:
        return None
    b.origin = sums.producer.origin
    fewer = b.apply(with_window(op, op.conv.replace(pads=pads)), *sums.operands)
    return b.apply(rescale, fewer, *full.operands[1:]) if rescale else fewer


def _wrapping_lookup(b: Rewriter, y: Value) -> Value | None:
    """Negative indices that were counted from the end beforehand."""
    op, (table, indices) = y.made_by(ops.Gather), y.operands
    if op is None or not indices.made_by(ops.Select):
        return None
    negative, moved, given = indices.operands
    if not (negative.made_by(ops.Greater) and _number(negative.operands[0]) == 0 and negative.operands[1] is given):
        return None
    adds_size = any(x is given and _number(size) == table.shape[op.axis] for x, size in either_way(moved, ops.Add))
    return b.apply(op.replace(wraps=True), table, given) if adds_size else None


_WINDOWS = (ops.Conv, ops.IntegerConv, ops.MaxPool, ops.AvgPool)
_RULES: list[tuple[type[Op], type[Op], tuple[type[Op], ...], _Rule]] = [
    # What the target must want, an op that the graph must have, and the ops that the rule is offered.
    (ops.LayerNorm, ops.LayerNorm, (ops.Mul, ops.Add), _norm_parameter),
    (ops.RmsNorm, ops.RmsNorm, (ops.Mul,), _norm_parameter),
    (ops.InstanceNorm, ops.LayerNorm, (ops.Add,), _instance_norm),
    (ops.MatMul, ops.Reshape, (ops.MatMul,), _batched_product),
    (ops.Attention, ops.Softmax, (ops.MatMul,), _attention),
    (ops.Linear, ops.Reshape, (ops.Linear, ops.Conv), _layer_after_reshape),
    (ops.Linear, ops.Reshape, (ops.Reshape,), _layer_before_reshape),
    (ops.Conv, ops.Slice, _WINDOWS, _window_after_slice),
    (ops.Conv, ops.IntegerConv, (ops.Slice,), _slice_after_window),
    (ops.Gather, ops.Select, (ops.Gather,), _wrapping_lookup),
]
