"""Attention masks hold numbers far beyond any quantised range. They are cut down to numbers of equal effect."""

from __future__ import annotations

import numpy as np

from irbridge.analysis.masks import MASKED, may_mask, negligible_distance
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Array, Graph, Node, Value
from irbridge.ir.dims import Dim


class Extent:
    """Observes the range of the elements that are not masked, and whether any is masked."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self.has_mask = False

    def add(self, array: Array) -> None:
        self.has_mask |= bool((array < MASKED).any())
        live = array[(array >= MASKED) & np.isfinite(array)]
        self.low, self.high = min(self.low, float(live.min(initial=0))), max(self.high, float(live.max(initial=0)))


def bound_masks(graph: Graph, sums: dict[Node, Dim], extents: dict[Value, Extent]) -> None:
    """Clamps the masks among the operands of these sums. `extents` has both operands of each."""
    bounds: dict[Value, float] = {}
    for node, length in sums.items():
        span = sum(extents[x].high - extents[x].low for x in node.inputs)
        for x in node.inputs:
            if extents[x].has_mask or may_mask(x):
                bounds[x] = min(bounds.get(x, 0), extents[x].low - span - negligible_distance(length))
    by_sum = {node: [bounds.get(x) for x in node.inputs] for node in sums}

    def rule(b: Rewriter, node: Node) -> Replacement:
        lows = by_sum.get(node, [])
        if all(low is None for low in lows):
            return None
        return b.add(*(x if low is None else b.clamp(x, low) for x, low in zip(node.inputs, lows)))

    rewrite(graph, rule, share=True)
