"""Runs the raising rules. Each family of them is imported only if the graph has an op that it could start from."""

from __future__ import annotations

from collections.abc import Set

from irbridge import ops
from irbridge.ir import Graph, Node, Op


def recover_composites(graph: Graph, wanted: Set[type[Op]]) -> None:
    present = {type(node.op) for node in graph.walk()}
    if ops.Dequantize in wanted and present >= {ops.Cast, ops.Mul} and any(map(_widens_bytes, graph.walk())):
        from irbridge.passes.raising.weights import raise_weights

        raise_weights(graph)
    quantizes = ops.DynamicQuantize in wanted and present >= {ops.ReduceMin, ops.ReduceMax, ops.Floor}
    if quantizes or not wanted <= {ops.DynamicQuantize, ops.IntegerMatMul}:
        from irbridge.passes.raising import layers, windows
        from irbridge.passes.raising.functions import raise_functions
        from irbridge.passes.raising.rules import apply_rules

        present |= raise_functions(graph, wanted, present)
        if quantizes and ops.IntegerMatMul in wanted:
            from irbridge.passes.raising.integer_products import raise_integer_products

            raise_integer_products(graph)
        apply_rules(graph, (*windows.RULES, *layers.RULES), wanted, present)


def _widens_bytes(node: Node) -> bool:
    return type(node.op) is ops.Cast and node.inputs[0].dtype.is_integer and node.inputs[0].dtype.bits <= 8
