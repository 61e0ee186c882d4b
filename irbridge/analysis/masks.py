"""Finds attention masks: the huge negative numbers that switch elements off before a softmax."""

from __future__ import annotations

import math
from collections.abc import Set

from irbridge import ops
from irbridge.analysis.movement import trace_back
from irbridge.ir import Graph, Node, Value
from irbridge.ir.dims import Dim

MASKED = -5000.0
"""Exporters mask with -10,000 or less."""
_LONG_ROW = 4096


def negligible_distance(length: Dim) -> float:
    """Elements this far below a row's maximum together get less than a thousandth of its softmax."""
    return math.log(1000 * max(length if isinstance(length, int) else _LONG_ROW, 1))


def find_sums_before_softmax(graph: Graph, exempt: Set[Node]) -> dict[Node, Dim]:
    """Finds the additions whose results only a softmax takes, with the length of its rows."""
    users, found = graph.users(), dict[Node, Dim]()

    def follow(node: Node) -> tuple[Value, ...]:
        passes_on = isinstance(node.op, ops.Add | ops.Reshape | ops.Transpose) and node not in exempt
        return node.inputs if passes_on and len(users[node.output]) == 1 and node.output not in graph.outputs else ()

    for node in graph.nodes:
        if isinstance(node.op, ops.Softmax) and node not in exempt:
            sums = (x.producer for x in trace_back(node.inputs[0], follow) if x.producer and x.made_by(ops.Add))
            found |= dict.fromkeys(filter(follow, sums), node.output.shape[node.op.axis])
    return found


def may_mask(x: Value, depth: int = 8) -> bool:
    """Tells whether the value is made from a masking constant, even if no sample has used that."""
    if x.const is not None:
        return (x.scalar() or 0) < MASKED
    is_simple = x.producer is not None and (x.producer.op.is_elementwise or x.producer.op.moves_data)
    return is_simple and depth > 0 and any(may_mask(each, depth - 1) for each in x.operands if each.dtype.is_float)
