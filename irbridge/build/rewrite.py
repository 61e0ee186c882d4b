"""Rewrites a graph in place, in one sweep in which a rule may replace each node by others of the same types."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from irbridge import limits
from irbridge.build.builder import Builder
from irbridge.build.emitter import SymbolNames
from irbridge.errors import IRBridgeError, UnsupportedError
from irbridge.ir.graph import Graph, Node, Value
from irbridge.ir.liveness import remove_dead_nodes, symbols_in_graph
from irbridge.ir.validator import BrokenGraphError

Replacement: TypeAlias = "Value | Sequence[Value] | None"
Rule: TypeAlias = "Callable[[Rewriter, Node], Replacement]"

_LARGEST_INTERNED = 64
_MOST_GENERATIONS = 64


def rewrite(graph: Graph, rule: Rule, *, again: bool = False, share: bool = False, literal: bool = False) -> bool:
    """Offers each node to the rule, in nested graphs too, then drops dead nodes. Says whether anything changed.

    The rule builds with the Rewriter, and returns what stands for the node's results, or None to keep the node.
    It sees operands as they are after earlier replacements. With `again`, the nodes that it makes are offered too.
    With `share`, equal nodes over equal operands become one. With `literal`, kept nodes are never simplified.
    """
    symbols = SymbolNames(lambda: symbols_in_graph(graph))
    graphs = list(graph.graphs())[::-1]
    return any([Rewriter(nested, symbols, rule, again, share, literal).sweep() for nested in graphs])  # noqa: C419


class Rewriter(Builder):
    keeps_types = True

    def __init__(self, graph: Graph, symbols: SymbolNames, rule: Rule, again: bool, share: bool, literal: bool) -> None:
        super().__init__(symbols=symbols)
        self.graph = graph
        self._rule, self._again, self._share, self._refolds = rule, again, share, not literal
        self._substitutes: dict[Value, Value] = {}
        self._pending = [(node, 0) for node in reversed(graph.nodes)]
        self._kept: list[Node] = []
        self._seen: dict[Any, Node] = {}
        self._interned: dict[Any, Value] = {}
        self._uses: Counter[Value] | None = None
        self._current: Node | None = None

    def is_used_once(self, value: Value) -> bool:
        """Says whether the value has a single use, so that merging its producer into the user repeats no work."""
        return self.count_uses()[value] == 1

    def count_uses(self) -> Counter[Value]:
        """Counts each value's uses, and keeps the counts current. Nodes that died before the first call still count."""
        if self._uses is None:
            nodes = [*self._kept, *(node for node, _ in self._pending), *filter(None, [self._current])]
            used = [*self.graph.outputs, *(operand for node in nodes for operand in node.inputs)]
            self._uses = Counter(map(self.current, used))
        return self._uses

    def current(self, value: Value) -> Value:
        """Returns the value that has replaced this one so far, or the value itself."""
        while value in self._substitutes:
            value = self._substitutes[value]
        return value

    def sweep(self) -> bool:
        changed, pending, substitutes = False, self._pending, self._substitutes
        while pending:
            node, generation = pending.pop()
            remapped = bool(substitutes) and not substitutes.keys().isdisjoint(node.inputs)
            if remapped:
                node.inputs = tuple([self.current(value) for value in node.inputs])
            offered = generation == 0 or (self._again and generation < _MOST_GENERATIONS)
            if offered and (results := self._offer(node, remapped and self._refolds)) is not None:
                self._replace(node, results, generation)
                changed = True
            elif self._share and (twin := self._twin_of(node)):
                self._replace(node, twin.outputs, generation)
                changed = True
            else:
                self._kept.append(node)
        self.graph.nodes = self._kept
        self.graph.outputs = [self.current(value) for value in self.graph.outputs]
        remove_dead_nodes(self.graph)
        return changed

    def _offer(self, node: Node, refold: bool) -> Sequence[Value] | None:
        self.origin, self._current = node.origin, node
        try:
            results: Replacement = None
            if refold:
                results = self.shortcut(node.op, node.inputs, [value.type for value in node.outputs])
            if results is None:
                results = self._rule(self, node)
        except IRBridgeError as error:
            raise type(error)(f"{node.origin}: {error}") from None
        if results is None:
            self.nodes.clear()
        return (results,) if isinstance(results, Value) else results

    def _replace(self, node: Node, results: Sequence[Value], generation: int) -> None:
        if len(results) != len(node.outputs) or not all(a.type.fits(b.type) for a, b in zip(results, node.outputs)):
            raise BrokenGraphError(f"{node} was replaced by {list(results)}")
        for old, new in zip(node.outputs, results):
            self._substitutes[old] = new
            new.name = new.name or old.name
        made, self.nodes = self.nodes, []
        if self._uses is not None:
            self._recount(self._uses, node, results, made)
        if self._again:  # A rule has not seen the bodies of the branches and loops that it made.
            for graph in (graph for new_node in made if new_node.op.graphs for graph in new_node.op.graphs):
                for nested in list(graph.graphs())[::-1]:
                    Rewriter(nested, self.symbols, self._rule, True, self._share, not self._refolds).sweep()
        self._pending += [(new_node, generation + 1) for new_node in reversed(made)]
        if len(self._pending) + len(self._kept) > limits.MAX_EXPANDED_NODES:
            raise UnsupportedError(f"the graph grows beyond the limit of {limits.MAX_EXPANDED_NODES} nodes")

    def _recount(self, uses: Counter[Value], node: Node, results: Sequence[Value], made: list[Node]) -> None:
        uses.update(operand for new_node in made for operand in new_node.inputs)
        for old, new in zip(node.outputs, results):
            uses[new] += uses.pop(old, 0)
        dead = [node]
        while dead:
            for operand in dead.pop().inputs:
                uses[operand] -= 1
                if uses[operand] == 0 and operand.producer and not any(uses[v] for v in operand.producer.outputs):
                    dead.append(operand.producer)

    def _twin_of(self, node: Node) -> Node | None:
        if node.op.graphs or node.op.defines:
            return None
        key = node.op, *[value if value.const is None else self._intern(value) for value in node.inputs]
        twin = self._seen.setdefault(key, node)
        return None if twin is node else twin

    def _intern(self, value: Value) -> Value:
        if (known := self._interned.get(value)) is None:
            tensor = value.const
            small = tensor is not None and tensor.size <= _LARGEST_INTERNED
            key = (value.type, value.array().tobytes()) if small else tensor
            known = self._interned[value] = self._interned.setdefault(key, value)
        return known
