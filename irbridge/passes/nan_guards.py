"""Drops the guard that exporters put behind an attention's softmax, where it has nothing to do.

The guard turns NaN into zero, for a row whose every score is masked with minus infinity. It takes booleans, which
split a graph between an accelerator and the CPU. The products of queries and keys are taken to be finite.
"""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from irbridge import ops
from irbridge.analysis.masks import guarded_softmax
from irbridge.analysis.movement import look_through
from irbridge.analysis.ranges import ValueRanges
from irbridge.build.rewrite import rewrite
from irbridge.ir import Graph, Node, Value


def drop_idle_guards(graph: Graph) -> None:
    ranges = cache(lambda: ValueRanges(graph))

    def leaves_a_score_in_each_row(mask: Value, axis: int) -> bool:
        if mask.const is not None:
            return bool(np.isfinite(mask.array().max(axis, initial=-np.inf)).all())
        return all(map(math.isfinite, ranges()[mask]))

    def is_idle(node: Node) -> bool:
        weights = guarded_softmax(node)
        if weights is None or weights.dtype.bits < 32 or not (softmax := weights.made_by(ops.Softmax)):
            return False
        (scores,) = weights.operands
        terms = (scores.operands, scores.operands[::-1]) if scores.made_by(ops.Add) else ()
        masks = (mask for product, mask in terms if _is_scaled_product(product))
        return _is_scaled_product(scores) or any(leaves_a_score_in_each_row(mask, softmax.axis) for mask in masks)

    if idle := set(filter(is_idle, graph.walk())):
        rewrite(graph, lambda b, node: node.inputs[2] if node in idle else None, literal=True)


def _is_scaled_product(scores: Value) -> bool:
    product = look_through(scores, ops.Mul, ops.Div, where=lambda node: 0 < (node.inputs[1].scalar() or 0) < math.inf)
    return bool(product.made_by(ops.MatMul))
