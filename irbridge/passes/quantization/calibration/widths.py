"""Works out how many bits each tensor has, from which of its uses are to read 16.

A tensor is computed with the most bits that any reader wants. Readers that want fewer get a copy that is rounded again.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import NamedTuple

from irbridge import ops
from irbridge.analysis.movement import trace_back
from irbridge.ir import Node, Value
from irbridge.passes.quantization.calibration.placement import Placement, chosen_from, scale_factor

NARROW, WIDE = 8, 16

Read = tuple[Node | None, Value]
"""A node reads a quantised value. None stands for the model's outputs and for all nodes that stay float."""


class Use(NamedTuple):
    """Names a set of reads that must have one width, by the first of them."""

    reader: Node | None
    value: Value


def passed_on(placement: Placement, node: Node) -> tuple[Value, ...]:
    """Returns the operands that the node only moves, selects, clamps or scales. They get the width of its result."""
    if node not in placement.nodes or (result := node.outputs[0]) not in placement.rounded:
        return ()
    if chain := placement.chains.get(result):
        is_continued = any(placement.continues_chain(user, result) for user in placement.users.get(result, ()))
        return (chain.source,) if scale_factor(chain) and not is_continued else ()
    return tuple(x for x in chosen_from(node) if x in placement.rounded)


def sources_of(placement: Placement, x: Value) -> Iterator[Value]:
    """Yields the value, and all that are passed on to it."""
    return trace_back(x, lambda node: passed_on(placement, node))


def find_uses(placement: Placement) -> dict[Read, Use]:
    """Maps each read to its use. The layers on one tensor form one use, as do the tables, and a product's operands."""
    uses: dict[Read, Use] = {}
    for node in placement.nodes:
        passed = passed_on(placement, node)
        operands = [x for x in node.inputs if x in placement.rounded and not placement.continues_chain(node, x)]
        for x in (x for x in operands if x not in passed):
            if isinstance(node.op, ops.MatMul) or (node.op.is_comparison and node.output not in placement.chains):
                uses[node, x] = Use(node, operands[0])
            else:
                alike = (user for user in placement.users[x] if (user, x) in uses and _are_alike(placement, user, node))
                uses[node, x] = uses.get((next(alike, node), x), Use(node, x))
    for x in placement.rounded:
        leaves = x in placement.graph.outputs or any(user not in placement.nodes for user in placement.users[x])
        if leaves and x.producer in placement.nodes:
            uses[None, x] = Use(None, x)
    return uses


def _are_alike(placement: Placement, first: Node, second: Node) -> bool:
    are_layers = all(isinstance(node.op, ops.Convolution | ops.Linear) for node in (first, second))
    return are_layers or all(node.outputs[0] in placement.chains for node in (first, second))


class Widths:
    def __init__(self, placement: Placement, wide: Set[Read] = frozenset(), least: int = NARROW) -> None:
        self._least = least
        self._reads = {read: WIDE if read in wide else least for read in find_uses(placement)}
        self._forms: dict[Value, set[int]] = {x: set() for x in placement.rounded}
        for (_, x), bits in self._reads.items():
            self._forms[x].add(bits)
        for node in reversed(placement.nodes):
            for x in passed_on(placement, node):
                self._reads[node, x] = self.of(node.output)
                self._forms[x].add(self._reads[node, x])

    def of(self, x: Value) -> int:
        """Returns the width with which the value is computed."""
        return max(self._forms.get(x, ()), default=self._least)

    def forms(self, x: Value) -> list[int]:
        """Returns the widths in which the value exists, the widest first."""
        return sorted(self._forms[x], reverse=True) or [self._least]

    def read(self, reader: Node | None, x: Value) -> int:
        return self._reads.get((reader, x), self.of(x))
