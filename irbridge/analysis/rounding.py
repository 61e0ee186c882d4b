"""Finds the float arithmetic that must be exact, because its results are rounded to integers later."""

from __future__ import annotations

from collections.abc import Callable

from irbridge import ops
from irbridge.analysis.reachability import producers, upstream
from irbridge.ir import Graph, Node, Value


def index_arithmetic(graph: Graph, through: Callable[[Node], object], matters: Callable[[Value], object]) -> list[Node]:
    """Returns, last first, the nodes whose results become integers of over 8 bits, such as positions and indices.

    The search goes back past the nodes that `through` accepts, along the operands that `matters` accepts.
    """
    casts = {n for n in graph.nodes if isinstance(n.op, ops.Cast) and n.op.to.is_integer and n.op.to.bits > 8}
    starts = filter(matters, (node.inputs[0] for node in casts))
    exact = upstream(graph, starts, lambda node: filter(matters, node.inputs) if through(node) else ())
    return [node for node in reversed(producers(graph, exact)) if node not in casts and through(node)]
