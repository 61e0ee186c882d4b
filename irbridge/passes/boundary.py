"""Gives inputs, outputs and states the types and ranks that the target allows, and records the changes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from irbridge.build.builder import Builder
from irbridge.build.replay import builder_after
from irbridge.errors import quoted
from irbridge.ir import DType, Graph, Model, Port, TensorType, Value
from irbridge.ir.dtypes import UNKNOWN, are_integers_of_one_width
from irbridge.ir.graph import Origin
from irbridge.lowering.target import Target

Adapter = Callable[[Builder, Value], Value]


def adapt_inputs(graph: Graph, changes: dict[int, tuple[TensorType, Adapter]]) -> None:
    """Changes inputs. `changes` has, by position, the new type and a function from the new value to the old one."""
    b, inner = builder_after(graph), {}
    for index, (type, adapter) in changes.items():
        old = graph.inputs[index]
        b.origin = Origin(old.name)
        graph.inputs[index] = b.input(type, old.name)
        inner[old] = adapter(b, graph.inputs[index])
    for node in graph.nodes if inner else ():
        if not inner.keys().isdisjoint(node.inputs):
            node.inputs = tuple(inner.get(value, value) for value in node.inputs)
    graph.nodes = b.nodes + graph.nodes
    graph.outputs = [inner.get(value, value) for value in graph.outputs]


def adapt_output(graph: Graph, index: int, adapter: Adapter) -> None:
    b, old = builder_after(graph), graph.outputs[index]
    b.origin = old.producer.origin if old.producer else Origin(old.name)
    graph.outputs[index] = adapter(b, old)
    graph.nodes += b.nodes


def converting_to(type: TensorType) -> Adapter:
    """Between integers of one width the bits are kept, else the values."""

    def convert(b: Builder, x: Value) -> Value:
        keeps_bits = are_integers_of_one_width(x.dtype, type.dtype)
        if type.rank:
            x = b.reshape(x, type.shape)
        return b.reshape(b.bitcast(x, type.dtype) if keeps_bits else b.cast(x, type.dtype), type.shape)

    return convert


def set_boundary_types(graph: Graph, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> None:
    changed = {i: (new, converting_to(x.type)) for i, (x, new) in enumerate(zip(graph.inputs, inputs)) if new != x.type}
    adapt_inputs(graph, changed)
    for index, type in enumerate(outputs):
        if type != graph.outputs[index].type:
            adapt_output(graph, index, converting_to(type))


def adapt_boundary(model: Model, target: Target, source_dtypes: Sequence[Sequence[DType]]) -> None:
    """`source_dtypes` are those that the graph's inputs and its outputs had before any type was narrowed."""
    graph = model.graph

    def allowed(values: Sequence[Value], port_count: int) -> list[TensorType]:
        return [
            x.type if x.dtype is UNKNOWN
            else TensorType(
                target.port_dtype(x.dtype) if index < port_count else target.state_dtype(x.dtype),
                x.shape if x.shape or target.scalar_ports else (1,),
            )
            for index, x in enumerate(values)
        ]  # fmt: skip

    inputs, outputs = allowed(graph.inputs, len(model.inputs)), allowed(graph.outputs, len(model.outputs))
    sides = ("input", model.inputs, graph.inputs, inputs), ("output", model.outputs, graph.outputs, outputs)
    for (side, ports, values, types), dtypes in zip(sides, source_dtypes):
        for index, port in enumerate(ports):
            ports[index] = _recorded(model, side, port, values[index].type.with_dtype(dtypes[index]), types[index])
    for index, state in enumerate(model.states):
        old, new = graph.inputs[len(model.inputs) + index].type, inputs[len(model.inputs) + index]
        if old != new:
            model.note("retyped", f"state {quoted(state.name)}", f"{old} became {new}")
            if state.initial is not None:
                b = Builder()
                initial = b.dense(converting_to(new)(b, b.constant(state.initial)))
                model.states[index] = state._replace(initial=initial.const if initial else None)
    set_boundary_types(graph, inputs, outputs)


def _recorded(model: Model, side: str, port: Port, old: TensorType, new: TensorType) -> Port:
    subject = f"{side} {quoted(port.name)}"
    if old.dtype is not new.dtype:
        same_bits = are_integers_of_one_width(old.dtype, new.dtype)
        model.note("retyped", subject, f"{old.dtype} became {new.dtype}{' with the same bits' * same_bits}")
        original = port.original_dtype or old.dtype
        port = replace(port, original_dtype=None if original is new.dtype else original)
    if old.rank != new.rank:
        model.note("retyped", subject, "a scalar became shape [1]")
        port = replace(port, was_scalar=True)
    return port
