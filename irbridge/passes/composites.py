"""Recover composite ops from the arithmetic that exporters spell them out in."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Set
from typing import Any

from irbridge import ops
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Graph, Node, Op, Value


def recover_composites(graph: Graph, wanted: Set[type[Op]]) -> None:
    assert wanted <= {kind for kind, _, _ in _PATTERNS}, "a target asks for a composite that has no pattern"
    by_root: dict[type[Op], list[Callable[[Rewriter, Value], Value | None]]] = {}
    for kind, roots, recover in _PATTERNS:
        for root in roots if kind in wanted else ():
            by_root.setdefault(root, []).append(recover)

    def rule(b: Rewriter, node: Node) -> Replacement:
        for recover in by_root.get(type(node.op), ()):
            if node.output.dtype.is_float and (result := recover(b, node.output)) and result.type == node.output.type:
                return result
        return None

    rewrite(graph, rule)


def _either_way(value: Value, kind: type[Op]) -> Iterator[tuple[Value, Value]]:
    if value.made_by(kind):
        first, second = value.operands
        yield from ((first, second), (second, first))


def _number(value: Value) -> float | None:
    return value.scalar() if value.size == 1 else None


def _is_near(number: float | None, wanted: float, like: Value) -> bool:
    """Exporters round constants to the tensor's type, or to a few digits."""
    return number is not None and math.isclose(number, wanted, rel_tol=1e-6 if like.dtype.bits > 16 else 4e-3)


def _factors(value: Value, most: int = 4) -> tuple[float, list[Value]]:
    """A product as its constant factor and its other factors."""
    if (number := _number(value)) is not None:
        return number, []
    if most and value.made_by(ops.Mul):
        (c, left), (d, right) = (_factors(operand, most - 1) for operand in value.operands)
        return c * d, left + right
    if most and value.made_by(ops.Div) and (divisor := _number(value.operands[1])):
        number, rest = _factors(value.operands[0], most - 1)
        return number / divisor, rest
    if value.made_by(ops.Pow) and (exponent := _number(value.operands[1])) in (2, 3):
        return 1, [value.operands[0]] * int(exponent or 0)
    return 1, [value]


def _one_plus(value: Value, kind: type[Op]) -> Value | None:
    """The x of `1 + kind(x)`."""
    return next(
        (x.operands[0] for x, one in _either_way(value, ops.Add) if x.made_by(kind) and _number(one) == 1), None
    )


def _is_multiple(value: Value, number: float, *factors: Value) -> bool:
    constant, found = _factors(value)
    return found == list(factors) and _is_near(constant, number, value)


def _gelu(b: Rewriter, y: Value) -> Value | None:
    half, factors = _factors(y)
    for x, gate in (factors, factors[::-1]) if half == 0.5 and len(factors) == 2 else ():
        if (argument := _one_plus(gate, ops.Erf)) and _is_multiple(argument, math.sqrt(0.5), x):
            return b.apply(ops.Gelu(), x)
        if argument := _one_plus(gate, ops.Tanh):
            number, inner = _factors(argument)
            terms = _either_way(inner[0], ops.Add) if len(inner) == 1 else ()
            cubic = any(linear is x and _is_multiple(cube, 0.044715, x, x, x) for linear, cube in terms)
            if cubic and _is_near(number, math.sqrt(2 / math.pi), x):
                return b.apply(ops.Gelu(approximate=True), x)
    return None


def _silu(b: Rewriter, y: Value) -> Value | None:
    gated = (x for x, gate in _either_way(y, ops.Mul) if gate.made_by(ops.Sigmoid) and gate.operands[0] is x)
    return next((b.apply(ops.Silu(), x) for x in gated), None)


def _trailing_mean(value: Value) -> int | None:
    """The first axis of a mean over all axes from there on."""
    mean = value.made_by(ops.ReduceMean)
    return mean.axes[0] if mean and mean.axes and mean.axes == tuple(range(mean.axes[0], value.rank)) else None


def _normalised(y: Value) -> tuple[Value, int, float] | None:
    """(x, axis, epsilon) of `x / sqrt(mean(x * x) + epsilon)`."""
    candidates = []
    if y.made_by(ops.Div) and y.operands[1].made_by(ops.Sqrt):
        candidates.append(y.operands)
    for x, factor in _either_way(y, ops.Mul):
        if factor.made_by(ops.Rsqrt):
            candidates.append((x, factor))
        elif factor.made_by(ops.Reciprocal) or (factor.made_by(ops.Div) and _number(factor.operands[0]) == 1):
            candidates += [(x, factor.operands[-1])] * bool(factor.operands[-1].made_by(ops.Sqrt))
    for x, root in candidates:
        for mean, epsilon in _either_way(root.operands[0], ops.Add):
            axis, number = _trailing_mean(mean), _number(epsilon)
            if axis is None or number is None:
                continue
            square = mean.operands[0]
            is_power = square.made_by(ops.Pow) and square.operands[0] is x and _number(square.operands[1]) == 2
            if is_power or (square.made_by(ops.Mul) and square.operands == (x, x)):
                return x, axis, number
    return None


def _layer_norm(b: Rewriter, y: Value) -> Value | None:
    if (found := _normalised(y)) and found[0].made_by(ops.Sub):
        x, mean = found[0].operands
        if _trailing_mean(mean) == found[1] and mean.operands[0] is x:
            return b.apply(ops.LayerNorm(*found[1:]), x)
    return None


def _rms_norm(b: Rewriter, y: Value) -> Value | None:
    found = _normalised(y)
    return b.apply(ops.RmsNorm(*found[1:]), found[0]) if found else None


def _norm_parameter(b: Rewriter, y: Value) -> Value | None:
    """A constant factor becomes a norm's scale, and a constant term after that a layer norm's bias."""
    is_scale = bool(y.made_by(ops.Mul))
    for normal, parameter in _either_way(y, ops.Mul if is_scale else ops.Add):
        norm: Any = normal.made_by(ops.LayerNorm) or (is_scale and normal.made_by(ops.RmsNorm))
        if not norm or parameter.const is None or len(normal.operands) != (1 if is_scale else 2):
            continue
        shape = normal.shape[norm.axis :]
        if parameter.shape == (1,) * norm.axis + shape and b.is_used_once(normal):
            return b.apply(norm, *normal.operands, b.reshape(parameter, shape))
    return None


def _unscaled(value: Value) -> tuple[float, Value]:
    number, rest = _factors(value, most=1)
    return (number, rest[0]) if len(rest) == 1 and rest[0].shape == value.shape else (1, value)


def _attention(b: Rewriter, y: Value) -> Value | None:
    weights, value = y.operands
    softmax = weights.made_by(ops.Softmax)
    if not softmax or softmax.axis != y.rank - 1 or y.rank < 3 or not b.is_used_once(weights):
        return None
    total = weights.operands[0]
    for scores, *mask in (*_either_way(total, ops.Add), (total,)):
        scale, product = _unscaled(scores)
        if not product.made_by(ops.MatMul) or product.shape != total.shape or product.dtype is not y.dtype:
            continue
        (of_query, query), (of_key, key) = map(_unscaled, product.operands)
        batches = {x.shape[:-2] for x in (query, key, value)}
        if len(batches) == 1 and query.dtype is y.dtype and isinstance(query.shape[-1], int):
            return b.apply(ops.Attention(scale * of_query * of_key), query, b.move_axis(key, -1, -2), value, *mask)
    return None


_PATTERNS: list[tuple[type[Op], tuple[type[Op], ...], Callable[[Rewriter, Value], Value | None]]] = [
    (ops.LayerNorm, (ops.Div, ops.Mul), _layer_norm),
    (ops.RmsNorm, (ops.Div, ops.Mul), _rms_norm),
    (ops.LayerNorm, (ops.Mul, ops.Add), _norm_parameter),
    (ops.Gelu, (ops.Mul, ops.Div), _gelu),
    (ops.Silu, (ops.Mul,), _silu),
    (ops.Attention, (ops.MatMul,), _attention),
]
