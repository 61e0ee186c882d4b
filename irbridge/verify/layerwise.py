"""Judges a quantised model layer by layer: given the source's own operands, each result is within one step.

At the outputs, differences of a step in each layer add up to more than a small fault does.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from irbridge import ops
from irbridge.analysis.reachability import downstream, producers, readers, upstream
from irbridge.analysis.workload import multiply_accumulates
from irbridge.formats.tflite.accuracy import ALLOWED_STEPS
from irbridge.ir import Array, Graph, Model, Node, Value
from irbridge.verify.anchors import Anchor, recorded, run_anchored
from irbridge.verify.comparison import Tolerance, spread

_FLOAT32_ERROR = 1e-4
"""The error relative to the largest quantised value. It is less than a step of 8 bits, but several of 16."""


class Fault(NamedTuple):
    node: Node
    relative_error: float
    problem: str
    affected: set[Value]


@dataclass(frozen=True, kw_only=True)
class Findings:
    fault: Fault | None
    layers: int
    unjudged: int
    """The number of layers that have no counterpart, or follow one that has none."""
    outputs: tuple[list[Array], list[Array]]
    """The outputs of A, and those of B when its layers are given A's operands."""


def quantized_tensors(graph: Graph) -> list[Value]:
    """Returns the integer results of 8 or 16 bits that are computed from the inputs, and not merely moved."""
    nodes = readers(graph, downstream(graph, graph.inputs))
    computing = (node for node in nodes if not (node.op.moves_data or isinstance(node.op, ops.Cast | ops.Bitcast)))
    return [y for node in computing for y in node.outputs[:1] if y.dtype.is_integer and y.dtype.bits in (8, 16)]


def quantized_anchor(quantized: Array, floats: Tolerance, steps: int = 1) -> Anchor:
    """`floats` suits the float arithmetic around these values, whose own rounding may be worth further steps."""
    values = quantized.astype("f")
    slack = 2 * floats.noise * spread(values.reshape(-1)) if floats.noise else _FLOAT32_ERROR * abs(values).max()
    return Anchor(quantized, floats, steps + int(slack))


def judge_layers(a: Model, b: Model, inputs: tuple[list[Array], list[Array]]) -> Findings | None:
    """Returns None unless both models hold quantised tensors that correspond."""
    if not (wanted := set(quantized_tensors(a.graph))) or not quantized_tensors(b.graph):
        return None
    floats = Tolerance.of_floats(a, b)
    arrays, expected = recorded(a, inputs[0], wanted.__contains__)
    coarse = {x for x in wanted if x.dtype.bits == 16 and b.format == "tflite"}
    anchors = {x: quantized_anchor(y, floats, ALLOWED_STEPS[16] if x in coarse else 1) for x, y in arrays.items()}
    # A state that has settled is within a step of its new value, and must not be taken for that.
    old_states = [x for x in inputs[0][len(a.inputs) :] if x.dtype.kind in "iu" and x.itemsize <= 2 and x.size]
    given = _with_float_states_of(a, b, inputs)
    outputs = expected, run_anchored(b, given, [*anchors.values(), *(Anchor(x, floats, 1) for x in old_states)])
    if not any(anchor.is_matched for anchor in anchors.values()):
        return None  # They are quantised in different ways, so only their outputs can be compared.
    unjudged = sum(not anchor.is_matched for anchor in anchors.values())
    return Findings(fault=_first_fault(a.graph, anchors), layers=len(anchors), unjudged=unjudged, outputs=outputs)


def _with_float_states_of(a: Model, b: Model, inputs: tuple[list[Array], list[Array]]) -> list[Array]:
    """Returns B's inputs with A's float states. B's own hold the steps that added up in the call before."""
    theirs = {state.name: x for state, x in zip(a.states, inputs[0][len(a.inputs) :]) if x.dtype.kind == "f"}
    given = list(inputs[1])
    for place, state in enumerate(b.states, len(b.inputs)):
        if (x := theirs.get(state.name)) is not None and x.shape == given[place].shape:
            given[place] = x.astype(given[place].dtype) if given[place].dtype.kind == "f" else given[place]
    return given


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
            return Fault(blamed, anchor.miss.relative_error, problem, downstream(graph, node.outputs))
        if anchor or not adrift.isdisjoint(node.inputs):
            adrift.update(node.outputs)
    return None


def _first_computing(graph: Graph, last: Node, anchors: Mapping[Value, Anchor]) -> Node:
    """Blames a node between `last` and the anchors before it: one with weights, or else the first that computes."""
    region = producers(graph, upstream(graph, last.outputs, lambda node: (x for x in node.inputs if x not in anchors)))
    computing = [node for node in region if not (node.op.moves_data or node.op.decompresses)]
    products = (node for node in computing if multiply_accumulates(node) != 0)
    return next(products, computing[0])
