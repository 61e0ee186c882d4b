"""Finds masks: the huge negative numbers that switch elements off before a softmax."""

from __future__ import annotations

import math
from collections.abc import Mapping, Set
from typing import NamedTuple

from irbridge import ops
from irbridge.ir import Graph, Node, Value
from irbridge.ir.dims import Dim

MASKED = -5000.0
"""Exporters mask with -10,000 or less."""
_LONG_ROW = 4096
_LARGEST_FACTOR = 100
"""A larger factor does not scale scores. It makes a mask out of flags."""


class Term(NamedTuple):
    """This operand of a node is added to the scores, or replaces some of them, after being multiplied by `gain`."""

    node: Node
    place: int
    gain: float

    @property
    def value(self) -> Value:
        return self.node.inputs[self.place]


class ScoreSum(NamedTuple):
    """Describes how scores are put together from terms, any of which may be a mask."""

    scores: Value
    row_length: Dim
    nodes: dict[Node, float]
    """These add, select, move or scale the terms. Each has the factor by which its result reaches the scores."""
    terms: list[Term]


def negligible_distance(length: Dim) -> float:
    """Elements this far below a row's maximum together get less than a thousandth of its softmax."""
    return math.log(1000 * max(length if isinstance(length, int) else _LONG_ROW, 1))


def floored_operand(node: Node) -> Value | None:
    """Returns the operand of a node that only keeps a sum of masks from reaching minus infinity."""
    if isinstance(node.op, ops.Clamp):
        low, high = node.op.limits
        return node.inputs[0] if low < MASKED and high > -MASKED else None
    for x, floor in (node.inputs, node.inputs[::-1]) if isinstance(node.op, ops.Maximum) else ():
        if (floor.scalar() or 0) < MASKED and x.shape == node.output.shape:
            return x
    return None


def guarded_softmax(node: Node) -> Value | None:
    """Returns the result of a softmax, if the node only replaces the NaNs in it."""
    if not (isinstance(node.op, ops.Select) and node.inputs[0].made_by(ops.IsNan)):
        return None
    (tested,), weights = node.inputs[0].operands, node.inputs[2]
    is_guard = tested is weights and weights.made_by(ops.Softmax) and weights.shape == node.output.shape
    return weights if is_guard else None


def _gains(node: Node) -> Mapping[int, float]:
    """Returns the factor by which each operand reaches the result, for an op that lets masks through."""
    op = node.op
    if len(node.outputs) != 1 or not node.output.dtype.is_float:
        return {}
    if isinstance(op, ops.Add | ops.Sub):
        return {0: 1, 1: -1 if isinstance(op, ops.Sub) else 1}
    if isinstance(op, ops.Select):
        return {1: 1, 2: 1}
    if isinstance(op, ops.Movement) and not isinstance(op, ops.Pad):
        return dict.fromkeys(range(len(node.inputs)), 1)
    if floored := floored_operand(node):
        return {node.inputs.index(floored): 1}
    for place in (0, 1) if isinstance(op, ops.Mul) else (0,) if isinstance(op, ops.Div) else ():
        if (number := node.inputs[1 - place].scalar()) and math.isfinite(number):
            gain = number if isinstance(op, ops.Mul) else 1 / number
            return {place: gain} if abs(gain) <= _LARGEST_FACTOR else {}
    return {}


def find_sums_before_softmax(graph: Graph, exempt: Set[Node]) -> list[ScoreSum]:
    """Describes the input of each softmax, and of each masked sigmoid, as far back as nothing else depends on it."""
    sinks: dict[Node, Dim] = {}
    for node in (node for node in graph.nodes if node not in exempt):
        if isinstance(node.op, ops.Softmax | ops.LogSoftmax):
            sinks[node] = node.output.shape[node.op.axis]
        elif isinstance(node.op, ops.Sigmoid) and may_mask(node.inputs[0], depth=4):
            sinks[node] = _LONG_ROW
    users, private = graph.users(), set[Node]()
    for node in reversed(graph.nodes):
        is_plain = _gains(node) and node not in exempt and node.output not in graph.outputs
        if is_plain and all(user in sinks or user in private for user in users.get(node.output, ())):
            private.add(node)
    return [_score_sum(Term(node, 0, 1), length, private) for node, length in sinks.items()]


def find_sums_at_outputs(graph: Graph) -> list[ScoreSum]:
    """Describes each output that is put together from terms, such as logits that the model masks itself."""
    passing = {node for node in graph.nodes if _gains(node)}
    ends = (Node(ops.Identity(), (y,), [y.type], y.producer.origin) for y in graph.outputs if y.producer)
    return [_score_sum(Term(end, 0, 1), _LONG_ROW, passing) for end in ends if end.inputs[0].producer in passing]


def _score_sum(start: Term, row_length: Dim, passing: Set[Node]) -> ScoreSum:
    found, pending = ScoreSum(start.value, row_length, {}, []), [start]
    while pending:
        node = (term := pending.pop()).value.producer
        if node is None or node not in passing:
            found.terms.append(term)
        elif node not in found.nodes:
            found.nodes[node] = term.gain
            pending += [Term(node, place, term.gain * gain) for place, gain in _gains(node).items()]
    return found


def may_mask(x: Value, depth: int = 8) -> bool:
    """Tells whether the value is made from a masking constant, even if no sample has used that."""
    if x.const is not None:
        return abs(x.scalar() or 0) > -MASKED
    is_simple = x.producer is not None and (x.producer.op.is_elementwise or x.producer.op.moves_data)
    return is_simple and depth > 0 and any(may_mask(each, depth - 1) for each in x.operands if each.dtype.is_float)
