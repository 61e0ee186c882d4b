"""Drops additions of zero where nothing can tell. `x + 0.0` turns -0.0 into 0.0, which a later division would show."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.rewrite import rewrite
from irbridge.ir import Graph, Node, Op, Value

_FORGETTING = (
    ops.MatMul, ops.Linear, ops.Convolution, ops.Attention, ops.Recurrent, ops.Softmax, ops.LogSoftmax, ops.Exp,
    ops.Sigmoid, ops.Softplus, ops.Cos, ops.Cosh, ops.Abs, ops.Quantize, ops.DynamicQuantize,
)  # fmt: skip
"""Their results are the same for either zero. A sum of products may start at 0.0, as it does on most hardware."""
_TELLING = (ops.Div, ops.FloorDiv, ops.Reciprocal, ops.Rsqrt, ops.Pow, ops.Bitcast, ops.Unfoldable)


def drop_added_zeros(graph: Graph) -> None:
    if kept := {node: x for nested in graph.graphs() for node, x in _idle_additions(nested).items()}:
        rewrite(graph, lambda b, node: node.inputs[kept[node]] if node in kept else None, literal=True)


def _other_operand(node: Node) -> int | None:
    """Returns the place of the operand to which the node adds zero."""
    if type(node.op) not in (ops.Add, ops.Sub):
        return None
    for place in (0, 1) if type(node.op) is ops.Add else (0,):
        if node.inputs[1 - place].scalar() == 0 and node.inputs[place].shape == node.output.shape:
            return place
    return None


def _idle_additions(graph: Graph) -> dict[Node, int]:
    additions = {node: place for node in graph.nodes if (place := _other_operand(node)) is not None}
    observed: set[Value] = set(graph.outputs)
    for node in reversed(graph.nodes) if additions else ():
        op: Op = node.op
        is_observed = not observed.isdisjoint(node.outputs)
        if is_observed:
            additions.pop(node, None)
        if isinstance(op, _TELLING):
            observed.update(node.inputs[0 if is_observed or not isinstance(op, ops.Div) else 1 :])
        elif is_observed and not isinstance(op, _FORGETTING) and any(y.dtype.is_float for y in node.outputs):
            observed.update(node.inputs)
    return additions
