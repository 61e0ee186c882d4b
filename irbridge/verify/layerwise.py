"""Judge a quantised model layer by layer: given the source's own operands, each result is within one step.

At the outputs, differences of a step in each layer add up to more than a small fault does.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from irbridge import ops
from irbridge.analysis.workload import multiply_accumulates
from irbridge.ir import Array, Graph, Model, Node, Value
from irbridge.verify.anchors import Anchor, recorded, run_anchored
from irbridge.verify.comparison import Tolerance, spread

_FLOAT32_ERROR = 1e-4
"""Relative to the largest code. It is less than a step of 8-bit codes, but several of 16-bit ones."""


class Fault(NamedTuple):
    node: Node
    relative_error: float
    problem: str
    affected: set[Value]


class Findings(NamedTuple):
    fault: Fault | None
    layers: int
    unjudged: int
    """Layers that have no counterpart, or follow one that has none."""
    outputs: tuple[list[Array], list[Array]]
    """A's, and B's when its layers have A's operands."""


def code_tensors(graph: Graph) -> list[Value]:
    """The results of 8 or 16 bits that are computed from the inputs, and not merely moved."""
    live, found = set(graph.inputs), []
    for node in graph.nodes:
        if not live.isdisjoint(node.inputs):
            live.update(node.outputs)
            if not (node.op.moves_data or isinstance(node.op, ops.Cast | ops.Bitcast)):
                found += [y for y in node.outputs[:1] if y.dtype.is_integer and y.dtype.bits in (8, 16)]
    return found


def code_anchor(codes: Array, floats: Tolerance) -> Anchor:
    """`floats` suits the float arithmetic around the codes, whose own rounding may be worth further steps."""
    values = codes.astype("f")
    slack = 2 * floats.noise * spread(values.reshape(-1)) if floats.noise else _FLOAT32_ERROR * abs(values).max()
    return Anchor(codes, floats, 1 + int(slack))


def judge_layers(a: Model, b: Model, inputs: tuple[list[Array], list[Array]]) -> Findings | None:
    """None unless both models hold quantised tensors that correspond."""
    if not (wanted := set(code_tensors(a.graph))) or not code_tensors(b.graph):
        return None
    floats = Tolerance.of_floats(a, b)
    arrays, expected = recorded(a, inputs[0], wanted.__contains__)
    anchors = {x: code_anchor(codes, floats) for x, codes in arrays.items()}
    outputs = expected, run_anchored(b, inputs[1], anchors.values())
    if not any(anchor.is_matched for anchor in anchors.values()):
        return None  # They are quantised in different ways, so only their outputs can be compared.
    unjudged = sum(not anchor.is_matched for anchor in anchors.values())
    return Findings(_first_fault(a.graph, anchors), len(anchors), unjudged, outputs)


def _first_fault(graph: Graph, anchors: Mapping[Value, Anchor]) -> Fault | None:
    adrift: set[Value] = set()
    for node in graph.nodes:
        anchor = anchors.get(node.outputs[0]) if node.outputs else None
        if anchor and anchor.is_matched:
            continue
        if anchor and anchor.miss and adrift.isdisjoint(node.inputs):
            blamed = _first_computing(graph, node, anchors)
            steps = f"up to {anchor.miss.largest_error:.0f} steps off"
            problem = f"given the first model's own operands, {blamed.origin} is {steps}"
            return Fault(blamed, anchor.miss.relative_error, problem, _following(graph, node))
        if anchor or not adrift.isdisjoint(node.inputs):
            adrift.update(node.outputs)
    return None


def _first_computing(graph: Graph, last: Node, anchors: Mapping[Value, Anchor]) -> Node:
    """Of the region between the anchors before it and the node: one with weights, else the first that computes."""
    needed, region = set(last.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            region.append(node)
            needed.update(x for x in node.inputs if x not in anchors)
    computing = [node for node in region[::-1] if not (node.op.moves_data or node.op.decompresses)]
    products = (node for node in computing if multiply_accumulates(node) != 0)
    return next(products, computing[0])


def _following(graph: Graph, first: Node) -> set[Value]:
    reached = set(first.outputs)
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached
