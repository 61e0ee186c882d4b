"""Finds what stayed float in a model whose activations are quantised, and says why."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from irbridge import ops
from irbridge.analysis.constness import is_constant
from irbridge.analysis.reachability import downstream, reached
from irbridge.ir import Graph, Model, Node, Value


def has_quantized_activations(graph: Graph) -> bool:
    """Weight-only and dynamic quantisation have none: their scales serve constants, or are found at run time."""
    for nested in graph.graphs():
        given = downstream(nested, nested.inputs, lambda node: isinstance(node.op, ops.Movement))
        if any(_is_static_quantization(node, given) for node in nested.nodes):
            return True
    return False


def _is_static_quantization(node: Node, given: set[Value]) -> bool:
    """Tells whether an activation has a fixed scale here. `given` holds the inputs, also rearranged."""
    if not isinstance(node.op, ops.BlockScaled):
        return False
    x, scale = node.inputs[:2]
    if isinstance(node.op, ops.Dequantize):
        return x in given
    return not is_constant(x) and (scale in given or is_constant(scale))


def note_islands(model: Model, reasons: Mapping[Node, str]) -> None:
    """Adds a note for each connected group of float ops. `reasons` has the nodes at which fusion stopped."""
    for graph in model.graph.graphs():
        users = graph.users()
        for island in _islands(graph, users):
            if all(node.op.moves_data or isinstance(node.op, ops.Cast) for node in island):
                continue
            borders = [x.producer for node in island for x in node.inputs if x.producer]
            borders += [user for node in island for x in node.outputs for user in users.get(x, ())]
            culprit = next((node for node in island if node in reasons), island[0])
            reason = next((reasons[node] for node in (*island, *borders) if node in reasons), None)
            others = len({node.origin for node in island}) - 1
            subject = f"{culprit.origin} and {others} more" if others else str(culprit.origin)
            detail = f"stays float: {reason or 'its result is not quantised'}"
            model.note("float_island", subject, detail, (node.origin.name for node in island))


def _islands(graph: Graph, users: Mapping[Value, list[Node]]) -> Iterator[list[Node]]:
    """Yields each group of ops that float values connect, in the graph's order."""
    unvisited = {node: place for place, node in enumerate(graph.nodes) if _computes_floats(node)}

    def neighbours(node: Node) -> Iterable[Node]:
        before = [x.producer for x in node.inputs if x.producer and x.dtype.is_float]
        after = [user for y in node.outputs if y.dtype.is_float for user in users.get(y, ())]
        return (other for other in before + after if other in unvisited)

    while unvisited:
        places = [unvisited.pop(node) for node in reached([next(iter(unvisited))], neighbours)]
        yield [graph.nodes[place] for place in sorted(places)]


def _computes_floats(node: Node) -> bool:
    if isinstance(node.op, ops.BlockScaled) or node.op.graphs or all(map(is_constant, node.inputs)):
        return False
    values: tuple[Value, ...] = (*node.inputs, *node.outputs)
    return any(value.dtype.is_float for value in values)
