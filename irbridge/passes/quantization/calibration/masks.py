"""Attention masks hold numbers far beyond any quantised range. They are cut down to numbers of equal effect."""

from __future__ import annotations

import math
from collections.abc import Set

import numpy as np

from irbridge import ops
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Array, Graph, Node, Value
from irbridge.ir.dims import Dim

MASKED = -5000.0
"""Exporters mask with -10,000 or less."""
_LONG_ROW = 4096


def negligible_distance(length: Dim) -> float:
    """Elements this far below a row's maximum together get less than a thousandth of its softmax."""
    return math.log(1000 * max(length if isinstance(length, int) else _LONG_ROW, 1))


class Extent:
    """Observes the range of the elements that are not masked, and whether any is masked."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self.has_mask = False

    def add(self, array: Array) -> None:
        self.has_mask |= bool((array < MASKED).any())
        live = array[(array >= MASKED) & np.isfinite(array)]
        self.low, self.high = min(self.low, float(live.min(initial=0))), max(self.high, float(live.max(initial=0)))


def find_sums_before_softmax(graph: Graph, exempt: Set[Node]) -> dict[Node, Dim]:
    """Finds the additions whose results only a softmax takes, with the length of its rows."""
    users, found = graph.users(), {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Softmax) and node not in exempt:
            pending, length = [node.inputs[0]], node.output.shape[node.op.axis]
            while pending:
                x = pending.pop()
                if x.producer is None or len(users[x]) > 1 or x in graph.outputs or x.producer in exempt:
                    continue
                if x.made_by(ops.Add):
                    found[x.producer] = length
                    pending += x.operands
                elif x.made_by(ops.Reshape) or x.made_by(ops.Transpose):
                    pending += x.operands
    return found


def bound_masks(graph: Graph, sums: dict[Node, Dim], extents: dict[Value, Extent]) -> None:
    """Clamps the masks among the operands of these sums. `extents` has both operands of each."""
    bounds: dict[Value, float] = {}
    for node, length in sums.items():
        span = sum(extents[x].high - extents[x].low for x in node.inputs)
        for x in node.inputs:
            if extents[x].has_mask or _may_mask(x):
                bounds[x] = min(bounds.get(x, 0), extents[x].low - span - negligible_distance(length))
    by_sum = {node: [bounds.get(x) for x in node.inputs] for node in sums}

    def rule(b: Rewriter, node: Node) -> Replacement:
        lows = by_sum.get(node, [])
        if all(low is None for low in lows):
            return None
        return b.add(*(x if low is None else b.clamp(x, low) for x, low in zip(node.inputs, lows)))

    rewrite(graph, rule, share=True)


def _may_mask(x: Value, depth: int = 8) -> bool:
    """Tells whether the value is made from a masking constant, even if no sample has used that."""
    if x.const is not None:
        number = x.scalar()
        return number is not None and number < MASKED
    is_simple = x.producer is not None and (x.producer.op.is_elementwise or x.producer.op.moves_data)
    return is_simple and depth > 0 and any(_may_mask(each, depth - 1) for each in x.operands if each.dtype.is_float)
