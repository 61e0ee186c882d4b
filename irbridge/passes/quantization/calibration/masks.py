"""Masks hold numbers far beyond any quantised range. Before a softmax, they are cut down to numbers of equal effect."""

from __future__ import annotations

from collections.abc import Iterable, Set

import numpy as np

from irbridge import ops
from irbridge.analysis.masks import (
    MASKED,
    ScoreSum,
    Term,
    find_sums_at_outputs,
    find_sums_before_softmax,
    floored_operand,
    may_mask,
    negligible_distance,
)
from irbridge.analysis.reachability import downstream, producers, upstream
from irbridge.build.builder import Builder
from irbridge.ir import Array, Graph, Node, Value
from irbridge.ir.types import replaced


class Extent:
    """Observes the range of the elements that are not masked, and whether any is masked."""

    def __init__(self, sign: float) -> None:
        self._sign = sign
        self.low = self.high = 0.0
        self.has_masked = self.has_live = False

    def add(self, array: Array) -> None:
        is_masked = array * self._sign < MASKED
        live = array[~is_masked & np.isfinite(array)]
        self.has_masked, self.has_live = self.has_masked or bool(is_masked.any()), self.has_live or bool(live.size)
        self.low, self.high = min(self.low, float(live.min(initial=0))), max(self.high, float(live.max(initial=0)))


def _is_simple(node: Node) -> bool:
    return node.op.is_elementwise or node.op.moves_data


class Masks:
    """Give the samples to `observers` first. Then `bound` changes the graph, and fills the other attributes."""

    def __init__(self, graph: Graph, exempt: Set[Node]) -> None:
        self._graph = graph
        self._sums = find_sums_before_softmax(graph, exempt)
        self._at_outputs = [each for each in find_sums_at_outputs(graph) if any(may_mask(t.value) for t in each.terms)]
        terms = [term for each in (*self._sums, *self._at_outputs) for term in each.terms]
        self._extents = {_key(term): Extent(np.sign(term.gain)) for term in terms}
        self.observers = [(x, extent) for (x, _), extent in self._extents.items() if x.const is None]
        for (x, _), extent in self._extents.items():
            if x.const is not None:
                extent.add(x.array())
        self.sources: set[Value] = set()
        """The masks are made from these values."""
        self.unseen: dict[Value, float] = {}
        """These values reach this number where they are masked, though no sample showed it."""
        self.float_nodes: set[Node] = set()
        """These bring masks to an output, which can hold them only as floats."""
        self.reach_outputs = False
        """An output may hold a mask's huge numbers, directly or through a log-softmax."""
        self.padded_scores: int | None = None
        """The node at this position of the unchanged graph makes the first scores whose mask depends on the inputs."""
        self._places = {y: place for place, node in enumerate(graph.nodes) for y in node.outputs}
        self._logarithmic = {node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.LogSoftmax)}

    def bound(self) -> None:
        bounds: dict[tuple[Node, int], float] = {}
        for each in self._sums:
            if not (masks := [term for term in each.terms if self._is_mask(term)]):
                continue
            span = sum(abs(t.gain) * (self._extents[_key(t)].high - self._extents[_key(t)].low) for t in each.terms)
            low = -span - negligible_distance(each.row_length)
            for term in masks:
                bounds[term[:2]] = max(bounds.get(term[:2], 0), low / term.gain, key=abs)
            self._remember(each, masks, low)
        for (node, place), bound in bounds.items():
            self._clamp(node, place, bound)
        for each in self._at_outputs:
            self._keep_float(each)

    def _is_mask(self, term: Term) -> bool:
        """Scores that merely are very low come from a layer, and masks from constants, flags and inputs."""
        node, extent = term.value.producer, self._extents[_key(term)]
        is_unused = extent.low == extent.high and may_mask(term.value) and term.value.const is None
        return (extent.has_masked or is_unused) and (node is None or _is_simple(node))

    def _remember(self, scores: ScoreSum, masks: list[Term], low: float) -> None:
        conditions = [term.node.inputs[0] for term in masks if isinstance(term.node.op, ops.Select)]
        varying = [x for x in (*(term.value for term in masks), *conditions) if x.const is None]
        self.sources |= upstream(self._graph, varying, lambda node: node.inputs if _is_simple(node) else ())
        if varying and self.padded_scores is None:
            self.padded_scores = self._places.get(scores.scores)
        self.reach_outputs |= scores.scores in self._logarithmic
        masked = _after(self._graph, masks, scores)
        self.unseen |= {node.output: low / gain for node, gain in scores.nodes.items() if node.output in masked}
        for node in scores.nodes:
            if floored := floored_operand(node):
                for user in self._graph.nodes:
                    user.inputs = tuple(floored if x is node.output else x for x in user.inputs)

    def _clamp(self, node: Node, place: int, bound: float) -> None:
        b = Builder()
        b.origin = node.origin
        clamped = b.clamp(node.inputs[place], *((bound, None) if bound < 0 else (None, bound)))
        node.inputs = replaced(node.inputs, place, clamped)  # type: ignore[arg-type, assignment]
        at = self._graph.nodes.index(node)
        self._graph.nodes[at:at] = b.nodes
        self.unseen[clamped] = bound

    def _keep_float(self, scores: ScoreSum) -> None:
        def is_flags(term: Term) -> bool:
            extent = self._extents[_key(term)]
            is_partial = extent.has_live or isinstance(term.node.op, ops.Select)
            return self._is_mask(term) and extent.low == extent.high and is_partial

        masks = list(filter(is_flags, scores.terms))
        before = upstream(self._graph, (t.value for t in masks), lambda node: node.inputs if _is_simple(node) else ())
        self.sources |= before
        self.reach_outputs |= bool(masks)
        self.float_nodes |= set(filter(_is_simple, producers(self._graph, before | _after(self._graph, masks, scores))))


def _key(term: Term) -> tuple[Value, bool]:
    return term.value, term.gain > 0


def _after(graph: Graph, masks: Iterable[Term], scores: ScoreSum) -> set[Value]:
    starts = (term.node.output for term in masks if term.node in scores.nodes)
    return downstream(graph, starts, scores.nodes.__contains__)
