"""Writes branches, loops, and the operations of a Core ML source that the IR has no meaning for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irbridge import ops
from irbridge.backends.coreml.graph_writer import GraphWriter
from irbridge.backends.coreml.program import Block, Variable
from irbridge.backends.coreml.rules import RULES, Lowerer, NodeContext
from irbridge.backends.coreml.storage import MAX_RANK, stored_shape
from irbridge.build.builder import Builder
from irbridge.build.replay import Replay
from irbridge.formats.coreml.description import NATIVE_KEY
from irbridge.ir import Graph, Shape, Value
from irbridge.ir.dtypes import INT32
from irbridge.lowering.by_op import Priority


@RULES.writes({ops.If: "cond"})
def branch(w: GraphWriter, op: ops.If, condition: Value, *operands: Value) -> list[Variable]:
    """A block sees the variables around it, so the operands need no passing."""
    flag, arguments = w.get(condition), [w.get(operand) for operand in operands]

    def block(graph: Graph) -> Block:
        inner = GraphWriter(w.ios, w)
        results = zip(inner.write(graph, arguments), op.results)
        return inner.block((), [_loosened(inner, y, stored_shape(type.shape), flag) for y, type in results])

    blocks = [block(graph) for graph in op.graphs]
    results = w.results("cond", w.node.outputs, pred=w.scalar(flag))
    w.operations[-1].blocks = blocks
    return results


def _loosened(w: GraphWriter, x: Variable, shape: Shape, flag: Variable) -> Variable:
    """Both branches must give one type. So a fixed size that the other lacks is hidden by a slice from a run-time 0."""
    hidden = [isinstance(have, int) and have != want for have, want in zip(x.shape, shape)]
    if not any(hidden):
        return x
    rank = len(shape)
    begin = w.op("mul", INT32, (rank,), x=w.cast(w.reshape(flag, (1,)), INT32), y=(0,) * rank)
    masks = {"begin_mask": tuple(not h for h in hidden), "end_mask": (True,) * rank, "squeeze_mask": (False,) * rank}
    return w.op("slice_by_index", x.dtype, shape, x=x, begin=begin, end=(0,) * rank, stride=(1,) * rank, **masks)


@RULES.rejects(ops.While)
def loop_form(at: NodeContext, op: ops.While, *operands: Value) -> str | None:
    return "the loop changes nothing" if op.body.inputs == op.body.outputs else None


@RULES.writes({ops.While: "while_loop"})
def loop(w: GraphWriter, op: ops.While, *operands: Value) -> list[Variable]:
    """What the body merely passes on is no loop variable, so that a constant stays one."""
    changing = [index for index, (old, new) in enumerate(zip(op.body.inputs, op.body.outputs)) if old is not new]
    results = [w.get(operand) for operand in operands]
    carried = {index: w.variable_for(op.body.inputs[index]) for index in changing}
    arguments = [carried.get(index, outer) for index, outer in enumerate(results)]
    test, body = GraphWriter(w.ios, w), GraphWriter(w.ios, w)
    (goes_on,), updated = test.write(op.condition, arguments), body.write(op.body, arguments)
    inputs = list(carried.values())
    blocks = test.block(inputs, [test.scalar(goes_on)]), body.block(inputs, [updated[index] for index in changing])
    final = w.results("while_loop", [w.node.outputs[i] for i in changing], loop_vars=[results[i] for i in changing])
    w.operations[-1].blocks = blocks
    for index, variable in zip(changing, final):
        results[index] = variable
    return results


@RULES.lowers(ops.If, ops.While)
def over_flat_values(b: Lowerer, op: ops.If | ops.While, *operands: Value) -> list[Value] | None:
    """What has too high a rank enters and leaves the blocks as a vector, unless its shape changes there."""
    high = [value for value in (*operands, *b.node.outputs) if value.rank > MAX_RANK]
    if not high or not all(value.type.is_static for value in high):
        return None

    def flat(b: Builder, values: Sequence[Value]) -> list[Value]:
        return [b.reshape(x, (x.size,)) if x.rank > MAX_RANK else x for x in values]

    def shaped(b: Builder, values: Sequence[Value], like: Sequence[Value]) -> list[Value]:
        return [b.reshape(x, old.shape) if old.rank > MAX_RANK else x for x, old in zip(values, like)]

    def flattened(graph: Graph) -> Graph:
        inner = b.nested()
        arguments = [inner.input(x.type.with_shape([x.size]) if x.rank > MAX_RANK else x.type) for x in graph.inputs]
        return inner.finish(flat(inner, Replay().run(inner, graph, shaped(inner, arguments, graph.inputs))))

    op = op.map_graphs(flattened)
    if isinstance(op, ops.If):
        op = op.replace(results=tuple(y.with_shape([y.size]) if y.rank > MAX_RANK else y for y in op.results))
    return shaped(b, b.emit(op, *flat(b, operands)), b.node.outputs)


@RULES.rejects(ops.Opaque, priority=Priority.TENSORS)
def foreign_form(at: NodeContext, op: ops.Opaque, *operands: Value) -> str | None:
    if op.format != NATIVE_KEY or op.payload is None:
        return op.cause or "an operand's type is not known"
    return None


@RULES.writes({ops.Opaque: ""})
def foreign(w: GraphWriter, op: Any, *operands: Value) -> list[Variable]:
    """Its operands and results keep the types that the source gave them."""
    arguments = [
        w.constant(x, x.dtype, x.shape) if x.const is not None
        else w.cast(w.stored(x) if x.rank else w.scalar(w.stored(x)), x.dtype)
        for x in operands
    ]  # fmt: skip
    results = w.results(op.operator, w.node.outputs, operands=arguments)
    w.operations[-1].custom = op.payload.content.write
    for result, value in zip(results, w.node.outputs):
        result.dtype, result.shape = value.dtype, value.shape
    return [y if y.shape else w.op("expand_dims", y.dtype, (1,), x=y, axes=(0,)) for y in results]
