"""Defines structural rules, and the sweep that applies them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Set
from typing import NamedTuple

from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Graph, Node, Op, Value


class Rule(NamedTuple):
    wanted: type[Op]
    """The target must want this op."""
    needed: type[Op]
    """The graph must have this op."""
    roots: tuple[type[Op], ...]
    recover: Callable[[Rewriter, Value], Value | None]
    """This is offered the result of each root. What it returns is taken only if it has the same type."""


def apply_rules(graph: Graph, rules: Iterable[Rule], wanted: Set[type[Op]], present: Set[type[Op]]) -> None:
    by_root: dict[type[Op], list[Rule]] = {}
    for rule in rules:
        for root in rule.roots if rule.wanted in wanted and rule.needed in present else ():
            by_root.setdefault(root, []).append(rule)

    def offer(b: Rewriter, node: Node) -> Replacement:
        for rule in by_root.get(type(node.op), ()):
            if (result := rule.recover(b, node.output)) and result.type == node.output.type:
                b.count_uses()  # Before any node dies, so that later counts are true.
                return result
            b.nodes.clear()
            b.origin = node.origin
        return None

    if not present.isdisjoint(by_root):
        rewrite(graph, offer, again=True)


def either_way(value: Value, kind: type[Op]) -> Iterator[tuple[Value, Value]]:
    if value.made_by(kind):
        first, second = value.operands
        yield from ((first, second), (second, first))
