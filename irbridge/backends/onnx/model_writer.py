"""Writes the whole model: ports, state, metadata and the choice of opsets around the main graph."""

from __future__ import annotations

import numpy as np

from irbridge._version import VERSION
from irbridge.backends.backend import Written
from irbridge.backends.onnx.constants import ConstantPool
from irbridge.backends.onnx.dialect import Dialect
from irbridge.backends.onnx.draft import DraftGraph, Wire
from irbridge.backends.onnx.files import write_files
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.messages import MessageBuilder, declare
from irbridge.errors import UnsupportedError, quoted
from irbridge.formats import boundary_record
from irbridge.formats.destination import Destination
from irbridge.formats.onnx.metadata import fill_own_fields
from irbridge.formats.onnx.protos import Message, ModelProto
from irbridge.formats.onnx.states import StatePair, encode_states
from irbridge.ir import ArrayTensor, Model, State, Tensor, TensorType, dims, dtypes
from irbridge.ir.graph import NO_ORIGIN
from irbridge.ir.names import UniqueNames


def write_model(model: Model, dialect: Dialect, destination: Destination) -> Written:
    draft, pool, names = DraftGraph(), ConstantPool(dialect), UniqueNames()
    _draft_main_graph(model, GraphWriter(dialect, pool, draft), names)
    builder = MessageBuilder(dialect, names)
    graph = builder.main_graph(draft, (dialect.facts and dialect.facts.graph_name) or "main")
    _declare_ports(graph, draft, model, dialect)
    inputs, outputs = ([wire.name for wire, _ in ends] for ends in (draft.inputs, draft.outputs))
    header = _header(dialect, builder)
    _add_metadata(header, model, inputs, outputs)
    fill_own_fields(header, model.metadata)
    count = len(model.inputs)
    states = zip(model.states, draft.inputs[count:])
    defaults = [(wire.name, _initial_value(state, type)) for state, (wire, type) in states]
    weights = [(wire.name, wire.tensor) for wire in builder.initializers if wire.tensor is not None]
    write_files(destination, header, graph, defaults + weights)
    for narrow, wide in sorted(pool.widened, key=str):
        model.note("retyped", f"{narrow} constants", f"stored as {wide}, since opset {dialect.opset} lacks {narrow}")
    domains = sorted(builder.opsets.keys() - {""})
    requirements = {"domains": domains} if domains else {}
    return Written(
        version=f"opset {dialect.opset}",
        operators=builder.operators,
        input_names=inputs[:count],
        output_names=outputs[: len(model.outputs)],
        requirements=requirements,
        origins=builder.origins,
    )


def _draft_main_graph(model: Model, w: GraphWriter, names: UniqueNames) -> None:
    draft = w.draft
    draft.inputs = [(Wire(), value.type) for value in model.graph.inputs]
    for port, (wire, _) in zip(model.inputs, draft.inputs):
        wire.name = names.claim(port.name or "input")
    results = w.write_graph(model.graph, [wire for wire, _ in draft.inputs])
    w.origin = NO_ORIGIN
    state_inputs = [wire for wire, _ in draft.inputs[len(model.inputs) :]]
    wanted = [port.name or "output" for port in model.outputs] + [f"{state.name}_out" for state in model.states]
    listed: dict[tuple[Wire, str], Wire] = {}
    for name, wire, value in zip(wanted, results, model.graph.outputs):
        if (wire, name) not in listed:
            is_taken = wire.name or wire.tensor is not None or wire in state_inputs
            listed[wire, name] = own = w.copy(wire, value.dtype) if is_taken and wire.name != name else wire
            own.name = own.name or names.claim(name)
        draft.outputs.append((listed[wire, name], value.type))
    for state, wire in zip(model.states, state_inputs):
        wire.name = names.claim(state.name or "state")
    live: set[Wire | None] = set()
    draft.drop_dead_nodes(live)
    draft.nodes[:0] = w.pool.share_weights(live)


def _declare_ports(graph: Message, draft: DraftGraph, model: Model, dialect: Dialect) -> None:
    facts = dialect.facts
    sides = (
        (graph.input, draft.inputs, model.inputs, facts.input_types if facts else {}),
        (graph.output, draft.outputs, model.outputs, facts.output_types if facts else {}),
    )
    for infos, ends, ports, declared in sides:
        for wire, type in ends:
            declare(infos.add(name=wire.name), type)
        for info, port, (_, type) in zip(infos, ports, ends):
            if type.dtype is dtypes.UNKNOWN:
                if port.name not in declared:
                    raise UnsupportedError(f"the type of {quoted(port.name)} is not known, and ONNX needs it")
                info.type.CopyFrom(declared[port.name])
    port_names = {info.name for info in graph.output}
    for index in reversed(range(len(graph.value_info))):
        if graph.value_info[index].name in port_names:
            del graph.value_info[index]


def _initial_value(state: State, type: TensorType) -> Tensor:
    if state.initial is None:
        return ArrayTensor(np.broadcast_to(np.zeros((), type.dtype.numpy), dims.fixed_shape(type.shape)), type.dtype)
    return state.initial if state.initial.dtype is type.dtype else state.initial.map(type.dtype, np.asarray)


def _header(dialect: Dialect, builder: MessageBuilder) -> Message:
    header = ModelProto()
    if dialect.facts:
        header.CopyFrom(dialect.facts.header)
    header.producer_name, header.producer_version = "irbridge", VERSION
    header.ir_version = max(dialect.ir_version, header.ir_version if builder.functions else 0)
    header.functions.extend(builder.functions.values())
    for domain, version in sorted(builder.opsets.items()):
        header.opset_import.add(domain=domain, version=version)
    return header


def _add_metadata(header: Message, model: Model, inputs: list[str], outputs: list[str]) -> None:
    ends = zip(model.states, inputs[len(model.inputs) :], outputs[len(model.outputs) :])
    pairs = [StatePair(name=state.name, input=old, output=new, zeros=state.initial is None) for state, old, new in ends]
    sizes = {"dim_ranges": model.dim_ranges, "dim_defaults": model.dim_defaults, "dim_choices": model.dim_choices}
    record = boundary_record.encode(model, inputs, outputs, **encode_states(pairs), **sizes)
    for key, text in (model.metadata | {boundary_record.KEY: record}).items():
        if text is not None:
            header.metadata_props.add(key=key, value=text)
