"""Shows a graph as Vela's optimiser sees it, and puts barriers where a fault asks for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from irbridge import ops
from irbridge.analysis.movement import look_through, trace_uses
from irbridge.backends.tosa.operator_choice import only_relabels
from irbridge.build.builder import Builder
from irbridge.build.rewrite import Rewriter, rewrite
from irbridge.ir import Graph, Node, Op, Value, dtypes
from irbridge.ir.dtypes import BOOL, INT32


class Family(Enum):
    U55 = auto()
    """An Ethos-U65 has the operators of an Ethos-U55, and Vela treats the two alike."""
    U85 = auto()


class Barrier(NamedTuple):
    node: Node
    operand: int | None = None
    """The barrier comes before this operand of the node, or else after its result."""
    is_copy: bool = False
    """A copy costs a pass through memory, but unlike the usual barrier it becomes no part of a chain of operations."""


class Neighbours:
    """Finds what is next to a value once Vela has dropped the nodes that only reshape or relabel it."""

    def __init__(self, graph: Graph) -> None:
        self.users, self._outputs = graph.users(), set(graph.outputs)

    @staticmethod
    def vanishes(node: Node) -> bool:
        return isinstance(node.op, ops.Reshape | ops.Identity) or only_relabels(node)

    def source(self, x: Value) -> Value:
        return look_through(x, where=self.vanishes)

    def maker(self, x: Value) -> Op | None:
        return self.source(x).op

    def unscaled_maker(self, node: Node) -> Op | None:
        """Returns the node's op, or for a rescale the op into which Vela may fuse it."""
        return self.maker(node.inputs[0]) if isinstance(node.op, ops.Rescale) else node.op

    def reads(self, x: Value) -> Iterator[tuple[Node, Value]]:
        """Yields each operator that reads the value, with the reshaped form that it reads."""
        return (use for use in trace_uses(x, self.users, self.vanishes) if not self.vanishes(use[0]))

    def is_private(self, x: Value) -> bool:
        """Says whether one node uses the value, and it is no output."""
        return len(self.users.get(x, ())) == 1 and x not in self._outputs


class Fault(NamedTuple):
    find: Callable[[Neighbours, Node], Iterable[Barrier]]
    family: Family | None = None
    """None stands for all families."""


def insert_barriers(graph: Graph, faults: Sequence[Fault]) -> bool:
    """Returns whether there were any."""
    around = Neighbours(graph)
    barriers = {barrier for node in graph.nodes for fault in faults for barrier in fault.find(around, node)}
    nodes = {barrier.node for barrier in barriers}

    def guarded(b: Builder, x: Value, node: Node, operand: int | None) -> Value:
        if Barrier(node, operand, is_copy=True) in barriers:
            return _copied(b, x)
        return unchanged(b, x) if Barrier(node, operand) in barriers else x

    def rule(b: Rewriter, node: Node) -> Value | None:
        if node not in nodes:
            return None
        operands = [guarded(b, x, node, at) for at, x in enumerate(node.inputs)]
        return guarded(b, b.append(node.op, operands, [node.output.type])[0], node, None)

    return bool(barriers) and rewrite(graph, rule, literal=True)


def unchanged(b: Builder, x: Value) -> Value:
    """Adds an operator that changes no value. TOSA has CLAMP only up to 16 bits, and MAXIMUM only for 32."""
    if x.dtype is BOOL:
        return b.append(ops.Or(), (x, x), [x.type])[0]
    signed = b.bitcast(x, dtypes.integer(x.dtype.bits, signed=True))
    low, high = signed.dtype.range
    if signed.dtype is INT32:
        (copy,) = b.append(ops.Maximum(), (signed, b.scalar(low, INT32, x.rank)), [signed.type])
    else:
        (copy,) = b.append(ops.Clamp(low, high), (signed,), [signed.type])
    return b.bitcast(copy, x.dtype)


def _copied(b: Builder, x: Value) -> Value:
    tensor = b.with_rank(x, max(x.rank, 1))
    return b.reshape(b.append(ops.Tile((1,) * tensor.rank), (tensor,), [tensor.type])[0], x.shape)
