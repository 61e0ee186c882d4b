"""Assigns layouts by solving a minimum cut.

Lowering leaves each convolution and pool between a transpose and its inverse. An op with axis roles can run either as
it is or "moved" by that permutation. A tensor costs one transpose, weighted by its bytes, unless its producer and all
its users agree. Moving the right ops makes neighbouring transposes cancel.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from irbridge import ops
from irbridge.analysis.movement import look_through
from irbridge.analysis.reachability import reached
from irbridge.build.compressed import is_weight
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Graph, Node, Value, dims
from irbridge.ir.types import inverse_permutation, moves_only_unit_axes
from irbridge.lowering.target import Target
from irbridge.lowering.windows import window_of
from irbridge.ops.windows import to_channels_first, to_channels_last

Perm = tuple[int, ...]
_RESHAPE_COST, _TRANSPOSE_COST = 1, 1 << 12
"""These are the costs of the op itself. A transpose also costs its bytes."""
_ASSUMED_SIZE = 64


class _Edge(NamedTuple):
    """Describes a tensor: the ops on it that are free to move, and whether it has ends pinned unmoved or moved."""

    cost: int
    free: list[Node]
    pinned: set[bool]


def assign_layouts(graph: Graph, target: Target) -> None:
    if not any(window_of(node.op) or isinstance(node.op, ops.RationalResize) for node in graph.walk()):
        return
    present = {node.op.perm for node in graph.walk() if isinstance(node.op, ops.Transpose)}
    for rank in sorted({len(perm) for perm in present if len(perm) > 2}):
        perms = dict.fromkeys([to_channels_last(rank), to_channels_first(rank)])
        for perm in perms if present & perms.keys() else ():
            if moved := {node for nested in graph.graphs() for node in _Problem(nested, perm, target).solve()}:
                _move(graph, moved, perm)


def _move(graph: Graph, moved: set[Node], perm: Perm) -> None:
    back = inverse_permutation(perm)

    def rule(b: Rewriter, node: Node) -> Replacement:
        if node not in moved or (op := node.op.permuted(perm)) is None:
            return None
        results = b.emit(op, *(b.transpose(x, perm) if x.rank == len(perm) else x for x in node.inputs))
        return [b.transpose(result, back) for result in results]

    rewrite(graph, rule, share=True)


class _Problem:
    def __init__(self, graph: Graph, perm: Perm, target: Target) -> None:
        self.graph, self.perm, self.back, self.target = graph, perm, inverse_permutation(perm), target
        self.users, self.ends = graph.users(), set(graph.outputs)
        self._free: dict[Node, bool] = {}

    def solve(self) -> Iterator[Node]:
        """Yields the nodes to move. Only a region that touches a transpose can gain, and regions are independent."""
        seen: set[Value] = set()
        for node in self.graph.nodes:
            if (start := self._moved_end(node)) is not None and start not in seen:
                yield from _cheapest(list(self._region(start, seen)))

    def _moved_end(self, node: Node) -> Value | None:
        """Returns the value that a transpose gives or takes, whose moved form is simply the transpose's other side."""
        if not isinstance(node.op, ops.Transpose) or node.op.perm not in (self.perm, self.back):
            return None
        gives = _follows_window(node.inputs[0]) if self.perm == self.back else node.op.perm == self.back
        return node.output if gives else node.inputs[0]

    def _region(self, start: Value, seen: set[Value]) -> Iterator[_Edge]:
        pending = [start]
        seen.add(start)
        while pending:
            value = pending.pop()
            if is_weight(value):
                continue
            yield (edge := self._edge(value))
            for node in edge.free:
                new = [x for x in (*node.inputs, *node.outputs) if x.rank == len(self.perm) and x not in seen]
                seen.update(new)
                pending += dict.fromkeys(new)

    def _edge(self, value: Value) -> _Edge:
        edge = _Edge(self._cost(value), [], {False} if value in self.ends or value.producer is None else set())
        for node in dict.fromkeys((*filter(None, [value.producer]), *self.users.get(value, ()))):
            if isinstance(node.op, ops.Transpose):  # Any other transpose absorbs this one for nothing.
                if node.op.perm in (self.perm, self.back):
                    edge.pinned.add(self._moved_end(node) is value)
            elif self._is_free(node):
                edge.free.append(node)
            else:
                edge.pinned.add(False)
        return edge

    def _cost(self, value: Value) -> int:
        if moves_only_unit_axes(value.shape, self.perm):
            return _RESHAPE_COST
        elements = dims.product(size if isinstance(size, int) else _ASSUMED_SIZE for size in value.shape)
        return _TRANSPOSE_COST + value.dtype.byte_count(dims.fixed(elements))

    def _is_free(self, node: Node) -> bool:
        if node not in self._free:
            self._free[node] = self._is_legal_when_moved(node)
        return self._free[node]

    def _is_legal_when_moved(self, node: Node) -> bool:
        rank = len(self.perm)
        if any(result.rank != rank for result in node.outputs) or (op := node.op.permuted(self.perm)) is None:
            return False
        transpose = ops.Transpose(self.perm)
        operands = tuple(
            x if x.rank != rank else Value(transpose.infer(x.type), const=x.const and x.const.transpose(self.perm))
            for x in node.inputs
        )
        types = [transpose.infer(result.type) for result in node.outputs]
        return self.target.objection(Node(op, operands, types, node.origin)) is None


def _follows_window(value: Value) -> bool:
    node = look_through(value, ops.Reshape).producer
    return bool(node and window_of(node.op))


def _cheapest(region: list[_Edge]) -> list[Node]:
    edges = [edge for edge in region if edge.free and len(edge.pinned) < 2]
    nodes = list(dict.fromkeys(node for edge in region for node in edge.free))
    all_moved, none_moved = (sum(edge.cost for edge in edges if pin in edge.pinned) for pin in (False, True))
    if len(nodes) < 2 or min(all_moved, none_moved) < _TRANSPOSE_COST:
        return nodes if all_moved < none_moved else []
    return [] if _cannot_gain(edges, none_moved) else _minimum_cut(edges, nodes)


def _cannot_gain(edges: list[_Edge], none_moved: int) -> bool:
    """No cut is cheaper than moving nothing if it crosses a tensor that costs as much by itself.

    So what such tensors tie to an unmoved end stays. If that is next to every transpose, none can be saved.
    """
    heavy: dict[Node, list[_Edge]] = {}
    for edge in edges:
        for node in edge.free if edge.cost >= none_moved else ():
            heavy.setdefault(node, []).append(edge)
    pinned = (node for node, own in heavy.items() if any(False in edge.pinned for edge in own))
    staying = reached(pinned, lambda node: (other for edge in heavy[node] for other in edge.free))
    return all(not staying.isdisjoint(edge.free) for edge in edges if True in edge.pinned)


def _minimum_cut(edges: list[_Edge], nodes: list[Node]) -> list[Node]:
    """Each tensor is an arc of its cost, which every end both feeds and is fed by, so it is paid for once."""
    import networkx

    unmoved, moved = -1, -2
    number = {node: index for index, node in enumerate(nodes)}
    network = networkx.DiGraph()
    network.add_nodes_from([unmoved, moved])
    for index, edge in enumerate(edges):
        entry, exit = len(nodes) + 2 * index, len(nodes) + 2 * index + 1
        network.add_edge(entry, exit, capacity=edge.cost)
        for end in (*(number[node] for node in edge.free), *(moved if pin else unmoved for pin in edge.pinned)):
            network.add_edges_from([(end, entry), (exit, end)])
    # Of equal cuts, networkx returns the one with the smallest sink side, which moves the fewest ops.
    _, (_, sink_side) = networkx.minimum_cut(network, unmoved, moved)
    return [node for node in nodes if number[node] in sink_side]
