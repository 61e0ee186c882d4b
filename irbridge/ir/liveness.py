"""Finds dead nodes. A node is live if its results are used, or if it defines a symbol that is used."""

from __future__ import annotations

from collections.abc import Iterable

from irbridge.ir import dims
from irbridge.ir.graph import Graph, Node, Value


def symbols_of(values: Iterable[Value]) -> list[str]:
    return dims.symbols_in(size for value in values for size in value.shape)


def symbols_used(node: Node) -> list[str]:
    names = node.op.symbols() + symbols_of(node.outputs)
    for graph in node.op.graphs:
        names += symbols_in_graph(graph)
    return names


def symbols_in_graph(graph: Graph) -> list[str]:
    return list(dict.fromkeys(symbols_of(graph.inputs) + [name for node in graph.nodes for name in symbols_used(node)]))


def _definers(graph: Graph) -> dict[Node, set[str]]:
    """Maps each node that is the first to define some symbols to those symbols."""
    candidates = [node for node in graph.nodes if node.op.defines]
    known = set(symbols_of(graph.inputs)) if candidates else set()
    definers = {}
    for node in candidates:
        if new := set(node.op.defines) - known:
            definers[node] = new
            known |= new
    return definers


def remove_dead_nodes(graph: Graph) -> None:
    """Removes the nodes that no output depends on. Nested graphs are left as they are."""
    live, kept = set(graph.outputs), []
    definers, needed = _definers(graph), set[str]()
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs) or (node in definers and definers[node] & needed):
            kept.append(node)
            live.update(node.inputs)
            if definers:
                needed.update(symbols_used(node))
    graph.nodes = kept[::-1]
