"""Finding what stayed float in a model whose activations are quantised, and saying why."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from irbridge import ops
from irbridge.ir import Graph, Model, Node, Value
from irbridge.passes.quantization.constants import is_constant


def has_quantized_activations(graph: Graph) -> bool:
    """Weight-only and dynamic quantisation have none: their scales serve constants, or are found at run time."""
    for nested in graph.graphs():
        given = set(nested.inputs)
        for node in nested.nodes:
            if isinstance(node.op, ops.Movement) and node.inputs[0] in given:
                given.update(node.outputs)
            elif _is_static_quantization(node, given):
                return True
    return False


def _is_static_quantization(node: Node, given: set[Value]) -> bool:
    """`given` has the graph's inputs, as they are or rearranged."""
    if not isinstance(node.op, ops.BlockScaled):
        return False
    x, scale = node.inputs[:2]
    if isinstance(node.op, ops.Dequantize):
        return x in given
    return not is_constant(x) and (scale in given or is_constant(scale))


def note_islands(model: Model, reasons: Mapping[Node, str]) -> None:
    """One note for each connected group of float ops. `reasons` has the nodes at which fusion stopped."""
    for graph in model.graph.graphs():
        users = graph.users()
        for island in _islands(graph):
            if all(node.op.moves_data or isinstance(node.op, ops.Cast) for node in island):
                continue
            borders = [x.producer for node in island for x in node.inputs if x.producer]
            borders += [user for node in island for x in node.outputs for user in users.get(x, ())]
            culprit = next((node for node in island if node in reasons), island[0])
            reason = next((reasons[node] for node in (*island, *borders) if node in reasons), None)
            others = len({node.origin for node in island}) - 1
            subject = f"{culprit.origin} and {others} more" if others else str(culprit.origin)
            model.note("float_island", subject, f"stays float: {reason or 'its result is not quantised'}")


def _islands(graph: Graph) -> Iterator[list[Node]]:
    leaders: dict[Node, Node] = {}

    def leader(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    for node in filter(_computes_floats, graph.nodes):
        leaders[node] = node
        for x in node.inputs:
            if x.producer in leaders and x.dtype.is_float:
                leaders[leader(x.producer)] = node
    groups: dict[Node, list[Node]] = {}
    for node in leaders:
        groups.setdefault(leader(node), []).append(node)
    yield from groups.values()


def _computes_floats(node: Node) -> bool:
    if isinstance(node.op, ops.BlockScaled) or node.op.graphs or all(map(is_constant, node.inputs)):
        return False
    values: tuple[Value, ...] = (*node.inputs, *node.outputs)
    return any(value.dtype.is_float for value in values)
