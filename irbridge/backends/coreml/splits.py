"""Writes as one `split` the slices that share out one axis of a tensor among them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from irbridge import ops
from irbridge.backends.coreml.program import Variable
from irbridge.ir import Graph, Node, Value

if TYPE_CHECKING:
    from irbridge.backends.coreml.graph_writer import GraphWriter


class Splits:
    """Holds the splits of one graph. A split is written when the first of its parts is asked for."""

    def __init__(self, graph: Graph) -> None:
        self._written: dict[Node, Variable] = {}
        self._groups = {node: (axis, nodes) for axis, nodes in _partitions(graph) for node in nodes}

    def part(self, w: GraphWriter, node: Node) -> Variable | None:
        if node in self._groups and node not in self._written:
            axis, nodes = self._groups[node]
            parts = [each.output for each in nodes]
            sizes = tuple(part.shape[axis] for part in parts)
            results = w.results("split", parts, x=w.get(node.inputs[0]), split_sizes=sizes, axis=axis)
            self._written.update(zip(nodes, results))
        return self._written.get(node)


def _partitions(graph: Graph) -> Iterator[tuple[int, list[Node]]]:
    by_start: dict[tuple[Value, int], dict[int, tuple[Node, int]]] = {}
    for node in graph.nodes:
        if not isinstance(op := node.op, ops.Slice) or (x := node.inputs[0]).const is not None:
            continue
        cut = [axis for axis in range(x.rank) if op.sizes[axis] != x.shape[axis]]
        if len(cut) == 1 and op.steps[axis := cut[0]] == 1:
            start, size = op.starts[axis], op.sizes[axis]
            if isinstance(start, int) and isinstance(size, int) and size:
                by_start.setdefault((x, axis), {}).setdefault(start, (node, size))
    for (x, axis), slices in by_start.items():
        nodes, end = [], 0
        while end in slices:
            nodes.append(slices[end][0])
            end += slices[end][1]
        if end == x.shape[axis]:
            yield axis, nodes
