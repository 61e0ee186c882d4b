"""Checks the invariants that passes must keep. A breach is a fault in irbridge, not in the model."""

from __future__ import annotations

from irbridge.ir.graph import Graph, Node, Value
from irbridge.ir.model import Model
from irbridge.ir.types import TensorType, TypeRuleError


class BrokenGraphError(AssertionError):
    pass


def validate_model(model: Model) -> None:
    graph = model.graph
    if (len(graph.inputs), len(graph.outputs)) != (len(model.input_names), len(model.output_names)):
        raise BrokenGraphError("the graph's inputs and outputs are not those of the ports and states")
    validate(graph)


def validate(graph: Graph) -> None:
    """Checks that each value is defined once, before its uses, and that each node follows its op's type rule."""
    defined = set(graph.inputs)
    if len(defined) != len(graph.inputs) or any(value.producer or value.const for value in defined):
        raise BrokenGraphError("an input is repeated, produced by a node, or constant")

    def check_use(value: Value, user: object) -> None:
        if value.const is None and value not in defined:
            raise BrokenGraphError(f"{user} uses {value} before its definition")
        if value.const is not None and value.type != TensorType(value.const.dtype, value.const.shape):
            raise BrokenGraphError(f"{value} holds {value.const}")

    for node in graph.nodes:
        for value in node.inputs:
            check_use(value, node)
        for nested in node.op.graphs:
            validate(nested)
        _check_types(node)
        if any(value in defined or value.producer is not node for value in node.outputs):
            raise BrokenGraphError(f"a result of {node} is defined twice")
        defined.update(node.outputs)
    for value in graph.outputs:
        check_use(value, "the graph's output list")


def _check_types(node: Node) -> None:
    try:
        types = node.op.result_types([value.type for value in node.inputs])
    except TypeRuleError as error:
        raise BrokenGraphError(f"{node}: {error}") from error
    if len(types) != len(node.outputs) or not all(t.fits(value.type) for t, value in zip(types, node.outputs)):
        raise BrokenGraphError(f"{node} should have the types {list(types)}")
