"""Saturates the limit of a loop before the loop starts, since inside it only the limit's low bits would be at hand."""

from __future__ import annotations

from collections.abc import Mapping

from irbridge import ops
from irbridge.analysis.ranges import ValueRanges
from irbridge.analysis.reachability import readers
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import DType, Graph, Node, Value


def saturate_loop_limits(graph: Graph, ranges: ValueRanges, types: Mapping[DType, DType]) -> bool:
    """Clamps each limit that may outgrow its narrow type in `types` to that type's range, and says if there was one."""
    limits = {node: found for node in graph.walk() if (found := _wide_limits(node, ranges, types))}

    def saturated(b: Rewriter, node: Node) -> Replacement:
        unused = [index for index in limits.get(node, ()) if not b.count_uses()[node.outputs[index]]]
        operands = (b.clamp(x, *types[x.dtype].range) if i in unused else x for i, x in enumerate(node.inputs))
        return b.emit(node.op, *operands) if unused else None

    return bool(limits) and rewrite(graph, saturated, literal=True)


def _wide_limits(node: Node, ranges: ValueRanges, types: Mapping[DType, DType]) -> list[int]:
    """Returns the positions of a loop's operands that may outgrow their narrow type, and that it only compares with."""
    if not isinstance(loop := node.op, ops.While):
        return []

    def is_passed_on_unread(index: int) -> bool:
        carried = loop.body.inputs[index]
        places = [place for place, result in enumerate(loop.body.outputs) if result is carried]
        return places == [index] and not readers(loop.body, {carried})

    def is_only_compared(limit: Value) -> bool:
        """What stays clear of both ends of the range compares with the saturated limit as with the true one."""
        low, high = types[limit.dtype].range
        return all(
            test.op.is_comparison and all(x is limit or ranges[x].within((low + 1, high - 1)) for x in test.inputs)
            for test in readers(loop.condition, {limit})
        )

    wide = (i for i, x in enumerate(node.inputs) if x.dtype in types and not ranges[x].within(types[x.dtype].range))
    return [index for index in wide if is_passed_on_unread(index) and is_only_compared(loop.condition.inputs[index])]
