"""Finds what is computed from some values, and what they are computed from. Nested graphs are not entered."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Set
from typing import TypeVar

from irbridge.ir import Graph, Node, Value

Item = TypeVar("Item")


def reached(starts: Iterable[Item], neighbours: Callable[[Item], Iterable[Item]]) -> set[Item]:
    """Returns the starting items, and all that `neighbours` leads to from them in any number of steps."""
    found = set(starts)
    pending = list(found)
    while pending:
        fresh = set(neighbours(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def downstream(graph: Graph, starts: Iterable[Value], through: Callable[[Node], object] = bool) -> set[Value]:
    """Returns the starting values, and all that is computed from them by nodes that `through` accepts."""
    found = set(starts)
    for node in graph.nodes:
        if not found.isdisjoint(node.inputs) and through(node):
            found.update(node.outputs)
    return found


def upstream(
    graph: Graph, ends: Iterable[Value], follow: Callable[[Node], Iterable[Value]] = lambda node: node.inputs
) -> set[Value]:
    """Returns the final values, and all that they are computed from. `follow` chooses among a node's operands."""
    found = set(ends)
    for node in reversed(graph.nodes):
        if not found.isdisjoint(node.outputs):
            found.update(follow(node))
    return found


def producers(graph: Graph, values: Set[Value]) -> list[Node]:
    """Returns the nodes that make any of the values, in the order in which they run."""
    return [node for node in graph.nodes if not values.isdisjoint(node.outputs)]


def readers(graph: Graph, values: Set[Value]) -> list[Node]:
    """Returns the nodes that read any of the values, in the order in which they run."""
    return [node for node in graph.nodes if not values.isdisjoint(node.inputs)]
