"""Finds what goes wrong when Vela drops a reshape, which it does by giving one tensor the other's shape."""

from __future__ import annotations

from collections.abc import Iterator

from irbridge import ops
from irbridge.analysis.movement import trace_back, trace_uses
from irbridge.backends.tosa.npu.faults.barriers import Barrier, Family, Fault, Neighbours, unchanged
from irbridge.build.builder import Builder
from irbridge.build.rewrite import Rewriter, rewrite
from irbridge.ir import Graph, Node, Value
from irbridge.ir.graph import NO_ORIGIN

_TRANSPOSING = (ops.Transpose, ops.ReduceSum, ops.IntegerMatMul)


def _is_reshaped(around: Neighbours, x: Value) -> bool:
    """A change of signedness does not count: it keeps the shape, and a barrier on unsigned values has one itself."""
    return any(isinstance(user.op, ops.Reshape) for user, _ in trace_uses(x, around.users, around.vanishes))


def _has_two_shapes(around: Neighbours, x: Value) -> bool:
    """Says whether the tensor that holds a value may end up with another shape than the value has."""
    is_view = x.producer is not None and around.vanishes(x.producer)
    return _is_reshaped(around, x) or (is_view and not around.is_private(x.operands[0]))


def _by_stored_shapes(around: Neighbours, node: Node) -> Iterator[Barrier]:
    yield from (Barrier(node, at) for at, x in enumerate(node.inputs) if _has_two_shapes(around, x))
    if _is_reshaped(around, node.output):
        yield Barrier(node)


def _reshaped_selection(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Vela rebuilds a selection from the shapes of its tensors, which a reshape elsewhere may have changed."""
    return _by_stored_shapes(around, node) if isinstance(node.op, ops.Select) else iter(())


def _reshaped_minimum(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """For an Ethos-U55, Vela rebuilds a minimum along an axis in the same way."""
    return _by_stored_shapes(around, node) if isinstance(node.op, ops.ReduceMin) else iter(())


def _reshaped_broadcast(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """For an Ethos-U55, Vela expands the first of two operands that both broadcast, by the shape of its tensor."""
    if node.op.is_elementwise and len(node.inputs) == 2 and all(x.shape != node.output.shape for x in node.inputs):
        first = node.inputs[0]
        if _has_two_shapes(around, first) or isinstance(around.maker(first), ops.Rescale):
            yield Barrier(node, 0)


def _reshaped_channels(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Merged into the operator before a reshape, a rescale's multipliers go to that operator's own channels."""
    is_per_channel = isinstance(node.op, ops.Rescale) and node.op.axis is not None
    if is_per_channel and (source := around.source(x := node.inputs[0])).producer and source.shape[-1:] != x.shape[-1:]:
        yield Barrier(node, 0)


def _reduced_column(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Vela reduces channels as a column. If they were made as one, it pads each row of a tensor sized for channels."""
    if not isinstance(node.op, ops.Reduce | ops.ArgMax) or (x := node.inputs[0]).shape[-1:] == (1,):
        return

    def merged(maker: Node) -> list[Value]:
        is_merged = around.vanishes(maker) or maker.op.is_elementwise or isinstance(maker.op, ops.Rescale | ops.Table)
        return [y for y in maker.inputs if is_merged and y.size == x.size]

    if any(y.made_by(ops.ReduceSum) or (y.producer and y.shape[-1:] == (1,)) for y in trace_back(x, merged)):
        yield Barrier(node, 0, is_copy=True)


FAULTS = (
    Fault(_reduced_column),
    Fault(_reshaped_channels),
    Fault(_reshaped_selection, Family.U85),
    Fault(_reshaped_minimum, Family.U55),
    Fault(_reshaped_broadcast, Family.U55),
)


def copy_shared_outputs(graph: Graph) -> None:
    """An output that is also reshaped would get the other shape, and one that is transposed may never be written.

    Vela merges transposes without regard for outputs, and adds its own before a sum and a matrix product.
    """
    around, b = Neighbours(graph), Builder()
    for at, y in enumerate(graph.outputs):
        is_transposed = any(isinstance(user.op, _TRANSPOSING) for user in around.users.get(y, ()))
        if (is_transposed or _is_reshaped(around, y)) and y.dtype.bits <= 32:
            b.origin = y.producer.origin if y.producer else NO_ORIGIN
            graph.outputs[at] = unchanged(b, y)
            graph.outputs[at].name, y.name = y.name, ""
    graph.nodes += b.nodes


def flatten_high_ranks(graph: Graph) -> None:
    """Above rank 4, Vela does not see that an Ethos-U55 must broadcast a first operand of one element."""

    def rule(b: Rewriter, node: Node) -> Value | None:
        if not (node.op.is_elementwise and len(node.inputs) == 2 and node.output.rank > 4):
            return None
        number, x = node.inputs
        if number.size != 1 or x.size == 1:
            return None
        rows = b.reshape(x, (1, -1, *x.shape[-2:]))
        return b.reshape(b.apply(node.op, b.reshape(number, (1,) * 4), rows), x.shape)

    rewrite(graph, rule, literal=True)


def merge_batches_of_reversals(graph: Graph) -> None:
    """Reverses the channels of a batch as those of one tall image.

    An Ethos-U85 stores reversed channels in padded blocks. For a batch, Vela forgets that when it reshapes the result.
    """

    def rule(b: Rewriter, node: Node) -> Value | None:
        if not (isinstance(node.op, ops.Reverse) and node.op.axis == 3 == node.output.rank - 1):
            return None
        x = node.inputs[0]
        return None if x.shape[0] == 1 else b.reshape(b.reverse(b.reshape(x, (1, -1, *x.shape[2:])), 3), x.shape)

    rewrite(graph, rule, literal=True)
