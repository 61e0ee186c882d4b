"""Recognises a tensor times the reciprocal root of its sum of squares, however that root is spelled.

For a row of zeros the reciprocal is huge, and no quantised range holds it beside the others. A norm has no such tensor.
"""

from __future__ import annotations

import math

import numpy as np

from irbridge import ops
from irbridge.analysis.movement import look_through
from irbridge.build.builder import Builder
from irbridge.ir import Node, Value, dims
from irbridge.ir.types import inverse_permutation
from irbridge.passes.quantization.core.chains import ElementwiseChain

_LONGEST_FORMULA = 6
_NEGLIGIBLE_EPSILON = 1e-9
"""Below this, it does not matter whether the epsilon is added or is a floor, nor whether it is under the root."""


def as_norm(b: Builder, node: Node) -> Value | None:
    if not isinstance(node.op, ops.Mul | ops.Div):
        return None
    for x, factor in (node.inputs, node.inputs[::-1])[: 2 if isinstance(node.op, ops.Mul) else 1]:
        chain = _function_of_squares(look_through(factor, ops.Broadcast), x)
        if chain and x.shape == node.output.shape and (fit := _fitted(chain, divides=isinstance(node.op, ops.Div))):
            return _norm(b, x, chain.source, *fit)
    return None


def _function_of_squares(factor: Value, x: Value) -> ElementwiseChain | None:
    nodes: list[Node] = []
    while (node := factor.producer) and node.op.is_elementwise and len(nodes) < _LONGEST_FORMULA:
        varying = [each for each in node.inputs if each.const is None or each.size != 1]
        if len(varying) != 1:
            return None
        nodes, factor = [node, *nodes], varying[0]
    if not (nodes and (factor.made_by(ops.ReduceSum) or factor.made_by(ops.ReduceMean))):
        return None
    squares = factor.operands[0]
    is_product = squares.made_by(ops.Mul) and squares.operands[0] is squares.operands[1]
    is_square = is_product or (squares.made_by(ops.Pow) and squares.operands[1].scalar() == 2)
    is_of_x = is_square and x in (squares.operands[0], look_through(squares.operands[0], ops.Abs))
    return ElementwiseChain(factor, tuple(nodes)) if is_of_x else None


def _fitted(chain: ElementwiseChain, *, divides: bool) -> tuple[float, float] | None:
    """Returns the gain and the epsilon for which the factor is gain / sqrt(sum + epsilon), if there are such."""
    points = np.append(0, np.geomspace(1e-12, 1e12, 49))
    with np.errstate(all="ignore"):
        factors = chain.results(points).astype(np.float64) ** (-1 if divides else 1)
        gain = float(factors[-1] * math.sqrt(points[-1]))
        epsilon = float(np.square(gain / factors[0]))
        if not (0 < gain < math.inf and 0 <= epsilon < math.inf):
            return None
        judged = points > (1e7 * epsilon if epsilon <= _NEGLIGIBLE_EPSILON else 0)
        fits = np.allclose(factors[judged], gain / np.sqrt(points[judged] + epsilon), rtol=1e-3, atol=0)
    return (gain, max(epsilon, 1e-24)) if fits else None


def _norm(b: Builder, x: Value, total: Value, gain: float, epsilon: float) -> Value | None:
    reduction = total.made_by(ops.Reduce)
    assert reduction is not None
    if not isinstance(length := dims.product(x.shape[axis] for axis in reduction.axes), int):
        return None
    count = length if isinstance(reduction, ops.ReduceSum) else 1
    kind: type[ops.RmsNorm | ops.LayerNorm] = ops.RmsNorm
    if x.made_by(ops.Sub) and (mean := x.operands[1]).made_by(ops.ReduceMean) == ops.ReduceMean(reduction.axes):
        kind, x = (ops.LayerNorm, x.operands[0]) if mean.operands[0] is x.operands[0] else (kind, x)
    perm = (*(axis for axis in range(x.rank) if axis not in reduction.axes), *reduction.axes)
    normal = b.apply(kind(x.rank - len(reduction.axes), epsilon / count), b.transpose(x, perm))
    normal, factor = b.transpose(normal, inverse_permutation(perm)), gain / math.sqrt(count)
    return normal if math.isclose(factor, 1, rel_tol=1e-6) else b.mul(normal, factor)
