"""Parses a source, and builds a Model from its graph, its interface and its metadata."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial

from irbridge.errors import InvalidModelError, UsageError, quoted
from irbridge.formats import boundary_record
from irbridge.formats.boundary_record import BoundaryRecord
from irbridge.formats.flexibility import decode_flexibility
from irbridge.formats.onnx.metadata import without_repeats
from irbridge.formats.onnx.passthrough import SourceFacts
from irbridge.formats.onnx.protos import Message, ModelProto, TypeProto
from irbridge.formats.onnx.states import StatePair, decode_states
from irbridge.frontends.onnx import wire
from irbridge.frontends.onnx.context import ModelContext
from irbridge.frontends.onnx.declarations import (
    checked_name,
    checked_text,
    declared_dtype,
    declared_shape,
    size_name,
    why_unknown,
)
from irbridge.frontends.onnx.graphs import GraphReader
from irbridge.frontends.onnx.nodes import count_operators, module_paths
from irbridge.frontends.onnx.opaque import at_run_time, copied
from irbridge.frontends.onnx.tensors import TensorStore
from irbridge.frontends.scope import DeclaredInput, ModelScope, adopt_flexibility
from irbridge.frontends.source import Folder, Source
from irbridge.ir import Dim, Model, Note, Origin, State, TensorType, Value, dims
from irbridge.ir.dtypes import UNKNOWN
from irbridge.ir.names import UniqueNames
from irbridge.ir.source_file import SourceFile
from irbridge.ir.types import require
from irbridge.options import ReadOptions

_HEADER_FIELDS = "ir_version", "producer_name", "producer_version", "domain", "model_version", "doc_string"


def read(source: Source, options: ReadOptions) -> Model:
    proto, storage, notes = _parse(source)
    folder = Folder(source.path.parent, source.path) if source.path else None
    tensors = TensorStore(storage, folder)
    try:
        model = _ModelReader(proto, tensors, options).read()
    except InvalidModelError:
        if tensors.defects:  # Zeros stood in for the missing data, so the other error may not be real.
            raise InvalidModelError(next(iter(tensors.defects.values()))) from None
        raise
    model.notes += notes
    model.defects += tensors.defects.values()
    model.lacks_only_weights = bool(model.defects)
    model.files = [source.path, *folder.opened] if source.path and folder else []
    return model


def _parse(source: Source) -> tuple[Message, SourceFile | bytes | None, list[Note]]:
    if source.native is not None:
        return source.native, None, []
    if source.text is not None:
        from irbridge.frontends.onnx.text import parse_text

        proto, had_line_numbers = parse_text(source.text)
        warning = Note("warning", source.label, "the text has a code viewer's line numbers; they were left out")
        return proto, None, [warning] * had_line_numbers
    if source.content is not None or source.path is None:
        content = source.content or b""
        return wire.parse_model(lambda start, length: content[start : start + length], len(content)), content, []
    try:
        file = SourceFile(source.path)
    except OSError as error:
        raise UsageError(f"cannot open it: {error.strerror}") from None
    return wire.parse_model(lambda start, length: file.read(start, length).tobytes(), file.size), file, []


class _ModelReader:
    def __init__(self, proto: Message, tensors: TensorStore, options: ReadOptions) -> None:
        require(proto.HasField("graph"), "it has no graph: the data is empty, cut off, or no ONNX model")
        require(proto.opset_import, "it imports no opset: the data is cut off, or older than ONNX 1.0")
        self.proto, self.graph, self.options = proto, proto.graph, options
        self.operators: Counter[str] = Counter()
        for body in (proto.graph, *proto.functions):
            count_operators(body.node, self.operators)
        self.context = ModelContext(
            proto, tensors, self.operators.total(), bool(options.shapes or options.pinned or options.constants)
        )
        self.scope = ModelScope(options)
        self.metadata = {checked_text(entry.key): checked_text(entry.value) for entry in proto.metadata_props}
        self.record: BoundaryRecord = boundary_record.decode(self.metadata.pop(boundary_record.KEY, None))

    def read(self) -> Model:
        states = self._intact_states()
        reader = GraphReader(self.context, self.graph, self.scope, self.context.opsets)
        self._declare_inputs()
        old_states = [self._declare_state(pair) for pair in states]
        reader.read_initializers(skipped=[pair.input for pair in states])
        reader.read_nodes(self.graph.node)
        model = self._finish(states, old_states)
        model.format, model.operators, model.metadata = "onnx", self.operators, without_repeats(self.metadata)
        opset = self.context.opsets.get("")
        model.version = f"opset {opset}" if opset else "no standard opset"
        if self.proto.training_info:
            model.note("dropped", "training_info", "only the graph for inference is read")
        adopt_flexibility(model, self.scope.sizes, *decode_flexibility(self.record))
        model.module_paths = partial(module_paths, self.graph)
        model.native["onnx"] = self._facts(model)
        return model

    def _intact_states(self) -> list[StatePair]:
        """Returns the recorded states whose ports still exist, since another tool may have cut the graph."""
        if not (pairs := decode_states(self.record)):
            return []
        defaults = {x.name for x in self.graph.input} & {x.name for x in self.graph.initializer}
        outputs = {x.name for x in self.graph.output}
        return [pair for pair in pairs if pair.input in defaults and pair.output in outputs]

    def _declare_inputs(self) -> None:
        graph = self.graph
        constants = {x.name for x in graph.initializer} | {x.values.name for x in graph.sparse_initializer}
        inputs = [x for x in graph.input if x.name not in constants]
        given = {name for x in inputs for dim in x.type.tensor_type.shape.dim if (name := size_name(dim))}
        names = UniqueNames(given)
        values = self.scope.declare_inputs([self._declared_input(x, names) for x in inputs])
        self.context.sizes = {name: self.scope.sizes.get(name, self._symbol(name)) for name in given}
        for declared, value in zip(inputs, values):
            if value.dtype is UNKNOWN:
                self.context.unknown_inputs[value] = why_unknown(declared.name, declared.type)

    def _symbol(self, name: str) -> Dim:
        return dims.symbol(name, *self.options.ranges.get(name, ()))

    def _declared_input(self, info: Message, names: UniqueNames) -> DeclaredInput:
        name = checked_name(info.name)
        shape = declared_shape(info.type, lambda axis, given: self._symbol(given or names.claim(f"{name}_{axis}")))
        return DeclaredInput(name, self.record.input(name), declared_dtype(info.type), shape)

    def _declare_state(self, pair: StatePair) -> Value:
        initial = self.context.tensors.tensor(next(x for x in self.graph.initializer if x.name == pair.input))
        state = State(pair.name, None if pair.zeros else initial)
        return self.scope.define(pair.input, self.scope.declare_state(state, TensorType(initial.dtype, initial.shape)))

    def _finish(self, states: Sequence[StatePair], old_states: Sequence[Value]) -> Model:
        scope, state_outputs = self.scope, {pair.output for pair in states}
        require(self.graph.output or self.options.outputs, "the graph has no outputs")
        for name in dict.fromkeys([*(checked_text(x.name) for x in self.graph.output), *(self.options.outputs or ())]):
            if name in scope.values:
                scope.b.origin = Origin(name)
                scope.values[name] = at_run_time(scope.b, scope.values[name], self.context.opsets)
        values = [(info.name, self._output(info)) for info in self.graph.output]
        new_states = [scope[pair.output] for pair in states]
        for pair, old, new in zip(states, old_states, new_states):
            require(new.type.fits(old.type), f"the state {quoted(pair.name)} changes from {old.type} to {new.type}")
        ports = [(self.record.output(name), value) for name, value in values if name not in state_outputs]
        return scope.finish(ports, new_states)

    def _output(self, info: Message) -> Value:
        if (value := self.scope.find(info.name)) is None:
            raise InvalidModelError(f"output {quoted(info.name)} is not defined")
        dtype = declared_dtype(info.type)
        if UNKNOWN not in (dtype, value.dtype) and dtype is not value.dtype:
            raise InvalidModelError(f"output {quoted(info.name)} is declared as {dtype}, but is {value.dtype}")
        return value

    def _facts(self, model: Model) -> SourceFacts:
        fields = {name: getattr(self.proto, name) for name in _HEADER_FIELDS}
        header = ModelProto(**{name: item for name, item in fields.items() if item and not isinstance(item, bytes)})
        declared = {info.name: info.type for info in (*self.graph.input, *self.graph.output)}
        input_types, output_types = (
            {
                port.name: copied(TypeProto, declared[port.alias or port.name])
                for port, value in zip(ports, values)
                if value.dtype is UNKNOWN and (port.alias or port.name) in declared
            }
            for ports, values in ((model.inputs, model.graph.inputs), (model.outputs, model.graph.outputs))
        )
        name = self.graph.name if isinstance(self.graph.name, str) else ""
        return SourceFacts(
            header=header,
            graph_name=name,
            opsets=self.context.opsets,
            input_types=input_types,
            output_types=output_types,
        )
