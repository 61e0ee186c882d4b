"""Tells scores that are probabilities already from logits, which still need a softmax."""

from __future__ import annotations

import math
from collections.abc import Collection

from irbridge import ops
from irbridge.analysis.movement import look_through
from irbridge.analysis.ranges import ValueRanges
from irbridge.build.folding import expand
from irbridge.ir import Graph, Node, Value

_SOURCES = (ops.Softmax, ops.Sigmoid, ops.HardSigmoid, ops.Exp)
"""An exponential is the start of every softmax and sigmoid that is spelled out, and undoes a log-softmax."""
_CONVERTING = (ops.Identity, ops.Reshape, ops.Transpose, ops.Cast, ops.Quantize, ops.Dequantize)
_OF_FIRST_OPERAND = (
    *_CONVERTING,
    *(ops.Slice, ops.Reverse, ops.Pad, ops.Tile, ops.Broadcast, ops.Gather, ops.GatherElements, ops.GatherND, ops.TopK),
    *(ops.ReduceSum, ops.ReduceMean, ops.ReduceMax, ops.ReduceMin, ops.ReduceProd, ops.CumSum),
    *(ops.AvgPool, ops.MaxPool, ops.Resize, ops.Clamp, ops.Abs, ops.Sqrt, ops.Reciprocal, ops.Pow),
)
_COMBINING = (ops.Add, ops.Mul, ops.Div, ops.Maximum, ops.Minimum, ops.Concat, ops.MatMul, ops.Linear, ops.Conv)
_ROUNDING_SLACK = 0.01


def holds_probabilities(graph: Graph, value: Value) -> bool:
    """Says whether a value is the result of a softmax or a sigmoid, or only selects, weights and combines those."""
    return value in _probabilities_in(graph, ()) or _lies_in_unit_interval(graph, value)


def _probabilities_in(graph: Graph, given: Collection[Value]) -> set[Value]:
    found = set(given)
    for node in graph.nodes:
        if isinstance(node.op, ops.If):
            found.update(_from_both_branches(node, found))
        elif node.outputs and _gives_probabilities(node, found):
            found.add(node.outputs[0])
    return found


def _from_both_branches(node: Node, found: set[Value]) -> set[Value]:
    results = set(node.outputs)
    for branch in node.op.graphs:
        inner = _probabilities_in(branch, [x for x, outer in zip(branch.inputs, node.inputs[1:]) if outer in found])
        results &= {outer for y, outer in zip(branch.outputs, node.outputs) if y in inner}
    return results


def _gives_probabilities(node: Node, found: set[Value]) -> bool:
    op, operands = node.op, node.inputs
    if isinstance(op, _SOURCES) or _divides_by_sum(node):
        return True
    if isinstance(op, _OF_FIRST_OPERAND):
        return operands[0] in found
    if isinstance(op, ops.Sub):
        return operands[1] in found and _constant_span(operands[0]) == (1, 1)
    if isinstance(op, ops.Select):
        operands = operands[1:]
    elif not isinstance(op, _COMBINING):
        return False
    return not found.isdisjoint(operands) and all(x in found or _is_weighting(x) for x in operands)


def _is_weighting(value: Value) -> bool:
    """Says whether a value is a size, or a constant with no negative element, which a trained layer's weight has."""
    return bool(look_through(value, *_CONVERTING).made_by(ops.Dims)) or _constant_span(value)[0] >= 0


def _divides_by_sum(node: Node) -> bool:
    quotients = [node.inputs] if isinstance(node.op, ops.Div) else []
    for x, factor in (node.inputs, node.inputs[::-1]) if isinstance(node.op, ops.Mul) else ():
        quotients += [(x, y.operands[0]) for y in [look_through(factor, *_CONVERTING)] if y.made_by(ops.Reciprocal)]
    pairs = [(look_through(x, *_CONVERTING), look_through(total, *_CONVERTING)) for x, total in quotients]
    return any(
        total.made_by(ops.ReduceSum) and look_through(total.operands[0], *_CONVERTING) is x for x, total in pairs
    )


def _constant_span(value: Value) -> tuple[float, float]:
    """Returns the least and the greatest element of a constant, and infinities for any other value."""
    if (tensor := value.const or expand(value, most_steps=8)) is None or not tensor.size:
        return -math.inf, math.inf
    array = tensor.array()
    return float(array.min()), float(array.max())


def _lies_in_unit_interval(graph: Graph, value: Value) -> bool:
    """This finds a softmax in integer arithmetic by its output's scale, and a sigmoid that is written with tanh."""
    low, high = ValueRanges(graph)[value]
    return bool(low >= -_ROUNDING_SLACK and 0.5 < high <= 1 + _ROUNDING_SLACK)
