"""Drops additions of zero where nothing can tell. `x + 0.0` turns -0.0 into 0.0, which a later division would show."""

from __future__ import annotations

from irbridge import ops
from irbridge.analysis.constness import is_zero
from irbridge.build.rewrite import rewrite
from irbridge.ir import Graph, Node, Value

_TELLING = (ops.Div, ops.FloorDiv, ops.Reciprocal, ops.Rsqrt, ops.Pow, ops.Bitcast, ops.Unfoldable)
"""These ops may turn the sign of a zero into a difference that is more than a sign."""


def drop_added_zeros(graph: Graph) -> None:
    if kept := {node: x for nested in graph.graphs() for node, x in _idle_additions(nested).items()}:
        rewrite(graph, lambda b, node: node.inputs[kept[node]] if node in kept else None, literal=True)


def _other_operand(node: Node) -> int | None:
    """Returns the place of the operand to which the node adds zero."""
    if type(node.op) not in (ops.Add, ops.Sub):
        return None
    for place in (0, 1) if type(node.op) is ops.Add else (0,):
        if node.inputs[place].shape == node.output.shape and is_zero(node.inputs[1 - place]):
            return place
    return None


def _idle_additions(graph: Graph) -> dict[Node, int]:
    additions = {node: place for node in graph.nodes if (place := _other_operand(node)) is not None}
    observed: set[Value] = set(graph.outputs)
    for node in reversed(graph.nodes) if additions else ():
        op, is_observed = node.op, not observed.isdisjoint(node.outputs)
        if is_observed:
            additions.pop(node, None)
        if isinstance(op, _TELLING):
            observed.update(node.inputs[0 if is_observed or not isinstance(op, ops.Div) else 1 :])
        elif is_observed and not op.ignores_zero_sign and any(y.dtype.is_float for y in node.outputs):
            observed.update(node.inputs)
    return additions
