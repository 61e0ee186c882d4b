"""Computes exactly the quotients and roots that are rounded to whole numbers afterwards.

TOSA has neither, and a product with a reciprocal rounds twice. That is harmless unless a floor magnifies it: exporters
write `//` on indices as a float division, and 41 * (1 / 41) is just under 1.
"""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.analysis.reachability import producers, upstream
from irbridge.build.rewrite import Rewriter, rewrite
from irbridge.ir import Graph, Node, Op, Value


def round_correctly_before_floors(graph: Graph) -> None:
    if not (marked := {node for nested in graph.graphs() for node in _made_whole(nested)}):
        return
    from irbridge.lowering.decompositions.arithmetic import correctly_rounded

    def rule(b: Rewriter, node: Node) -> Value | None:
        return correctly_rounded(b, node.op, *node.inputs) if node in marked else None

    rewrite(graph, rule)


def _made_whole(graph: Graph) -> list[Node]:
    def floats(node: Node) -> list[Value]:
        return [x for x in node.inputs if x.dtype.is_float]

    roundings = [n for n in graph.nodes if n.op.is_rounding or (type(n.op) is ops.Cast and n.op.to.is_integer)]
    rounded = (x for node in roundings for x in floats(node))
    watched = upstream(graph, rounded, lambda node: floats(node) if _keeps_last_digit(node.op) else ())
    return [
        node
        for node in producers(graph, watched)
        if isinstance(node.op, ops.Sqrt) or (isinstance(node.op, ops.Div) and not _is_power_of_two(node.inputs[1]))
    ]


def _keeps_last_digit(op: Op) -> bool:
    return op.moves_data or isinstance(op, ops.Cast | ops.Clamp | ops.Maximum | ops.Minimum | ops.Abs | ops.Neg)


def _is_power_of_two(x: Value) -> bool:
    return abs(math.frexp(x.scalar() or 0)[0]) == 0.5
