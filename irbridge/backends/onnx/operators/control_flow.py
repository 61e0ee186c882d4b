"""Writes If and Loop, and source nodes that are copied as they are."""

from __future__ import annotations

from collections.abc import Sequence

from irbridge import ops
from irbridge.backends.onnx.dialect import foreign_node
from irbridge.backends.onnx.draft import DraftGraph, Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.rules import RULES, NodeContext, needs_opset, writes
from irbridge.ir import Graph, Op, TensorType, Value
from irbridge.ir.dtypes import BFLOAT16, BOOL, INT64

_TEST = TensorType(BOOL, ())


def _branch(w: GraphWriter, graph: Graph, arguments: Sequence[Wire]) -> DraftGraph:
    inner = w.nested(DraftGraph())
    inner.set_outputs(inner.write_graph(graph, arguments), [value.type for value in graph.outputs])
    return inner.draft


@writes(ops.If, "If", typed_by=None)
def branch(w: GraphWriter, op: ops.If, condition: Value, *arguments: Value) -> list[Wire]:
    then, otherwise = (_branch(w, graph, [w.wire(value) for value in arguments]) for graph in op.graphs)
    return w.add("If", [condition], len(op.results), then_branch=then, else_branch=otherwise).outputs


def _test(w: GraphWriter, draft: DraftGraph, condition: Graph, carried: Sequence[Wire]) -> Wire:
    """Writes the condition into `draft`. Its sizes are those of `carried`, so it does not see the body's."""
    inner = w.nested(draft)
    (answer,) = inner.write_graph(condition, carried)
    return inner.node("Reshape", answer, inner.integers([])) if condition.outputs[0].rank else answer


@writes(ops.While, "Loop", typed_by=None)
def loop(w: GraphWriter, op: ops.While, *initial: Value) -> list[Wire]:
    """Loop tests once before it starts, and then at the end of each turn. It need not carry what does not change."""
    results, body = [w.wire(value) for value in initial], op.body
    changing = [index for index, pair in enumerate(zip(body.inputs, body.outputs)) if pair[0] is not pair[1]]
    first_test = _test(w, w.draft, op.condition, results)
    arguments, inner = list(results), w.nested(DraftGraph())
    inner.draft.inputs = [(Wire("iteration"), TensorType(INT64, ())), (Wire("condition"), _TEST)]
    for index in changing:
        arguments[index] = Wire(body.inputs[index].name)
        inner.draft.inputs.append((arguments[index], body.inputs[index].type))
    following = inner.write_graph(body, arguments)
    wires = [_test(w, inner.draft, op.condition, following), *(following[index] for index in changing)]
    inner.set_outputs(wires, [_TEST, *(body.outputs[index].type for index in changing)])
    node = w.add("Loop", [None, first_test, *(results[index] for index in changing)], len(changing), body=inner.draft)
    for index, wire in zip(changing, node.outputs):
        results[index] = wire
    return results


@needs_opset(ops.If, ops.While)
def nesting_opset(at: NodeContext, op: Op, *operands: Value) -> int | None:
    return 16 if any(value.dtype is BFLOAT16 for graph in op.graphs for value in graph.outputs) else None


@writes(ops.Opaque, "", typed_by=None)
def opaque(w: GraphWriter, op: ops.Opaque, *operands: Value) -> list[Wire]:
    node = w.add(op.operator, operands, len(op.results))
    node.foreign = op
    return node.outputs


@RULES.rejects(ops.Opaque)
def opaque_of_another_format(at: NodeContext, op: ops.Opaque, *operands: Value) -> str | None:
    return None if foreign_node(op) else op.cause or f"{op.operator} has an operand of unknown type"
