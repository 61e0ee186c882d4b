"""Finds the attention masks that can be raised to a number that float16 holds, with no effect on any result."""

from __future__ import annotations

from functools import partial

from irbridge import ops
from irbridge.analysis.masks import MASKED
from irbridge.analysis.ranges import extremes
from irbridge.analysis.reachability import downstream
from irbridge.ir import Graph, Node, Value
from irbridge.ir.dtypes import FLOAT32

FLOOR = -(2.0**14)
"""Three such masks and a score have a sum that float16 holds."""
LARGEST_SCORE = 2.0**12
"""A softmax gives a masked element nothing as long as no score is larger than this."""


def _passes_mask_on(node: Node) -> bool:
    return node.op.picks or isinstance(node.op, ops.Add | ops.Mul)


def _ends_mask(node: Node, x: Value) -> bool:
    if isinstance(node.op, ops.Attention):
        return x not in node.inputs[:3]
    return isinstance(node.op, ops.Softmax) or node.op.is_comparison


def masked_tensors(graph: Graph) -> set[Value]:
    """Returns the masking constants and inputs, and what is computed from them on the way to a softmax."""
    found: set[Value] = set()
    for nested in graph.graphs():
        users, outputs = nested.users(), set(nested.outputs)
        harmless: set[Value] = set()  # All uses of these end in a softmax or a comparison.
        to_softmax: set[Value] = set()
        for node in reversed(nested.nodes):
            is_before_softmax = isinstance(node.op, ops.Softmax | ops.Attention) or not to_softmax.isdisjoint(
                node.outputs
            )
            for x in (x for x in node.inputs if x.dtype is FLOAT32 and x not in outputs):
                if all(_ends_mask(n, x) or (_passes_mask_on(n) and _gives_only(harmless, n)) for n in users[x]):
                    harmless.add(x)
                    to_softmax.update([x] * is_before_softmax)
        sources = [x for x in to_softmax if _is_source(x, users[x])]
        found |= downstream(nested, sources, partial(_gives_only, harmless))
    return found


def _gives_only(values: set[Value], node: Node) -> bool:
    return values >= set(node.outputs)


def _is_source(x: Value, users: list[Node]) -> bool:
    if x.const is not None:
        return extremes(x.const)[0] < MASKED
    if x.producer is None:
        return not any(isinstance(node.op, ops.Softmax) for node in users)
    return isinstance(x.producer.op, ops.Pad) and x.producer.op.value < MASKED
