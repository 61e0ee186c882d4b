"""Turns a legal model into the subgraph of one signature, with its ports and its variables."""

from __future__ import annotations

from dataclasses import dataclass

from irbridge.backends.tflite.draft import DraftGraph, Scaling, Wire
from irbridge.backends.tflite.element_types import CARRIERS
from irbridge.backends.tflite.graph_writer import GraphWriter
from irbridge.backends.tflite.merged_pixels import merge_strided_pixels
from irbridge.backends.tflite.npu.preparation import prepare_for_vela
from irbridge.backends.tflite.operators.control_flow import is_updated_in_place
from irbridge.backends.tflite.peepholes import merge_operators
from irbridge.backends.tflite.rules import Dialect
from irbridge.ir import Graph, Model, Origin, Port, State, Value
from irbridge.ir.dtypes import INT8, INT16, UINT8
from irbridge.ir.names import UniqueNames


@dataclass(kw_only=True, frozen=True)
class DraftFunction:
    name: str
    model: Model
    dialect: Dialect
    graph: DraftGraph
    variables: dict[State, Wire]
    """Maps each state that is a resource variable to the tensor that it is read into."""


def draft_function(model: Model, name: str, dialect: Dialect) -> DraftFunction:
    graph = model.graph
    promised = {y: stated for port, y in zip(model.outputs, graph.outputs) if (stated := _stated_scaling(port, y))}
    w = GraphWriter(dialect, name, graph, promised=promised)
    for port, x in zip(model.inputs, graph.inputs):
        w.draft.inputs.append(w.declare(x, x.dtype, _stated_scaling(port, x)))
    variables, handles = {}, []
    states = zip(model.states, graph.inputs[len(model.inputs) :], graph.outputs[len(model.outputs) :])
    resources = [(state, x, y) for state, x, y in states if not is_updated_in_place(y)]
    for state, x, _ in resources:
        w.origin = Origin(state.name)
        handles.append(_handle(w, state))
        variables[state] = w.declare(x)
        w.add_operator("READ_VARIABLE", [handles[-1]], [variables[state]])
    w.write_nodes()
    for port, y in zip(model.outputs, graph.outputs):
        w.draft.outputs.append(_output(w, y, _stated_scaling(port, y)))
    for handle, old, (_, _, y) in zip(handles, variables.values(), resources):
        if (new := w.handed_out(y)) is not old:
            w.add_operator("ASSIGN_VARIABLE", [handle, new], [])
    for nested in w.draft.graphs():
        merge_operators(nested, keeps_axes=dialect.npu is not None)
        merge_strided_pixels(nested, dialect)
        if dialect.npu:
            prepare_for_vela(nested, dialect.npu)
    _name_ports(model, w.draft)
    return DraftFunction(name=name, model=model, dialect=dialect, graph=w.draft, variables=variables)


def _stated_scaling(port: Port, value: Value) -> Scaling | None:
    """Returns the scaling that the user was promised for this port, whatever the operators next to it use."""
    stated = port.quantization or port.declared_quantization
    return Scaling((stated[0],), (stated[1],)) if stated and value.dtype in (INT8, UINT8, INT16) else None


def _handle(w: GraphWriter, state: State) -> Wire:
    return w.add("VAR_HANDLE", [], None, (), container="", shared_name=state.name)


def _output(w: GraphWriter, y: Value, stated: Scaling | None) -> Wire:
    """Each output needs a tensor of its own, to carry its name, and an operator that fills it."""
    wire = w.stored(y)
    wire = wire if wire.dtype is y.dtype else w.cast(w.handed_out(y), y.dtype)
    wire = w.with_scaling(wire, stated) if stated else wire
    return wire if wire.producer and wire not in w.draft.outputs else w.copy(wire)


def _name_ports(model: Model, draft: DraftGraph) -> None:
    """A signature keeps its inputs' names apart from its outputs', so one of each may have the same."""
    for side, ports, wires in (("input", model.inputs, draft.inputs), ("output", model.outputs, draft.outputs)):
        names = UniqueNames()
        for port, wire in zip(ports, wires):
            wire.name = names.claim(port.name or side)


def draft_initializer(variables: dict[State, Wire]) -> DraftGraph:
    """Returns the subgraph that gives the variables their first values. Zeros take no room in the file."""
    w = GraphWriter(Dialect(), "initialize", Graph([], [], []))
    for state, like in variables.items():
        assert like.dtype is not None
        w.origin = Origin(state.name)
        if state.initial is not None:
            value = w.handed_out(Value.of(state.initial))
            value.scaling = like.scaling
        else:
            value = w.constant(0, CARRIERS[like.dtype], like.scaling)
            if like.shape:
                value = w.add("BROADCAST_TO", [value, w.integers(like.shape)], like.dtype, like.shape, like.scaling)
        w.add_operator("ASSIGN_VARIABLE", [_handle(w, state), value], [])
    return w.draft
