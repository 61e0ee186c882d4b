"""Reads a source into a model: it chooses the signature, declares the ports and states, and adds the metadata."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError, Remedy, UnsupportedError, UsageError, quoted
from irbridge.formats import boundary_record
from irbridge.formats.flexibility import decode_flexibility
from irbridge.formats.tflite import ethos_u, vela_raw
from irbridge.formats.tflite.description import DESCRIPTION_KEY
from irbridge.formats.tflite.passthrough import SourceFacts
from irbridge.formats.tflite.reader import read_file
from irbridge.formats.tflite.records import DTYPES, FLEXIBLE, ModelRecord, Signature, TensorRecord
from irbridge.frontends.scope import DeclaredInput, ModelScope, Scope, adopt_flexibility
from irbridge.frontends.source import Source
from irbridge.frontends.tflite import metadata
from irbridge.frontends.tflite.program import Program, Variable
from irbridge.frontends.tflite.quantization import per_tensor
from irbridge.frontends.tflite.recognition import VELA_RAW
from irbridge.frontends.tflite.subgraphs import SubgraphReader
from irbridge.ir import Dim, Graph, Model, Port, State, Tensor, TensorType, Value, dims
from irbridge.ir.dtypes import INT8, UNKNOWN
from irbridge.ir.evaluator import evaluate
from irbridge.ir.names import UniqueNames
from irbridge.ir.source_file import SourceFile
from irbridge.ir.tensors import DeferredTensor
from irbridge.options import ReadOptions

_USUAL_KEY = "serving_default"
_HYBRID = "is read as a float operator with quantised weights; TFLite also rounds its input to 8 bits on each call"


def read(source: Source, options: ReadOptions) -> Model:
    file = _records(source)
    signatures = sorted(file.signatures, key=lambda each: (each.key != _USUAL_KEY, each.subgraph != 0))
    signature = _chosen_signature(signatures, options.function)
    model = _ModelReader(file, signature, options).read()
    model.format, model.files = "tflite", [source.path] if source.path else []
    if signature and len(file.signatures) > 1:
        model.function, model.functions = signature.key, tuple(dict.fromkeys(each.key for each in signatures))
    return model


def _records(source: Source) -> ModelRecord:
    if source.text is not None:
        from irbridge.formats.tflite.c_array import array_content

        return read_file(array_content(source.text))
    path, content = source.path if source.content is None else None, source.content or b""
    with open(path, "rb") if path else io.BytesIO(content) as file:
        if re.match(VELA_RAW, file.read(64), re.DOTALL):
            return vela_raw.read_raw_file(file)
    return ethos_u.with_fixed_sizes(read_file(SourceFile(path) if path else content))


def _chosen_signature(signatures: Sequence[Signature], wanted: str | None) -> Signature | None:
    chosen = next((signature for signature in signatures if wanted in (None, signature.key)), None)
    if chosen is None and wanted is not None:
        listed = ", ".join(quoted(signature.key) for signature in signatures[:20]) or "no signature"
        raise UsageError(f"{Remedy('function')} names {quoted(wanted)}, but the model has {listed}")
    return chosen


class _ModelReader:
    def __init__(self, file: ModelRecord, signature: Signature | None, options: ReadOptions) -> None:
        self.file, self.signature, self.scope = file, signature, ModelScope(options)
        self.program = Program(file, signature.subgraph if signature else 0)
        self.reader = SubgraphReader(self.program, self.program.entry, self.scope, {})
        self.tensors, self.texts = self.reader.subgraph.tensors, metadata.text_entries(file)
        records = {key: self.texts.pop(key) for key in list(self.texts) if key.startswith(boundary_record.KEY)}
        key = boundary_record.KEY + (f".{signature.key}" if signature and signature is not file.signatures[0] else "")
        self.record = boundary_record.decode(records.get(key))
        self.inputs = self._named(dict.fromkeys(self.reader.subgraph.inputs), signature.inputs if signature else {})
        self.outputs = self._named(self.reader.subgraph.outputs, signature.outputs if signature else {})
        self.default_sizes: dict[str, int] = {}
        self.initializer: Graph | None = None

    def _named(self, tensors: Sequence[int] | Mapping[int, None], given: Mapping[str, int]) -> dict[str, int]:
        """Names the ports, in the subgraph's order: by the signature, or else by their tensors."""
        left, unique, named = dict(given), UniqueNames(given), {}
        for tensor in tensors:
            name = next((name for name in left if left[name] == tensor), None)
            left.pop(name or "", None)
            named[name or unique.claim(self.reader.names[tensor])] = tensor
        return named | left

    def _port(self, port: Port, tensor: int) -> Port:
        """A port that irbridge has changed keeps what its record says, which concerns the original."""
        is_changed = port.quantization or port.original_dtype
        return port if is_changed else replace(port, declared_quantization=per_tensor(self.tensors[tensor]))

    def read(self) -> Model:
        reader, recorded = self.reader, self.record.entries("dims", list)
        symbols = UniqueNames(size for shape in recorded.values() for size in shape if isinstance(size, str))
        declared = [self._declared_input(name, at, recorded.get(name, ()), symbols) for name, at in self.inputs.items()]
        reader.values.update(zip(self.inputs.values(), self.scope.declare_inputs(declared)))
        states = self._declare_variables()
        reader.run()
        if not (self.outputs or states):
            raise InvalidModelError("it has no outputs")
        outputs = [
            (self._port(self.record.output(name), at), reader.at_run_time(at)) for name, at in self.outputs.items()
        ]
        model = self.scope.finish(outputs, [reader.variables[variable] for variable in states])
        ranges, defaults, choices = decode_flexibility(self.record)
        adopt_flexibility(model, self.scope.sizes, ranges, self.default_sizes | defaults, choices)
        model.operators, model.version = self.program.operator_counts(), metadata.version(self.file)
        model.metadata = self.texts | self.record.entries("metadata", str)
        model.initializer = self.initializer
        model.native["tflite"] = facts = self._facts()
        metadata.add_description(model, facts)
        if nodes := list(facts.dynamic_range_layers):
            others = f" and {len(nodes) - 1} more" if len(nodes) > 1 else ""
            model.note("dynamic_range", f"node {quoted(nodes[0])}{others}", _HYBRID, nodes)
        return model

    def _declared_input(
        self, name: str, tensor: int, recorded: Sequence[object], symbols: UniqueNames
    ) -> DeclaredInput:
        """TFLite has no names for dimensions, but irbridge records those of the model that it converted."""
        record, port = self.tensors[tensor], self._port(self.record.input(name), tensor)
        shape: list[Dim] = list(record.shape)
        for axis, size in enumerate(record.shape_signature):
            if size == FLEXIBLE:
                given = recorded[axis] if len(recorded) == len(shape) else None
                symbol = (
                    boundary_record.storable(given)
                    if given and isinstance(given, str)
                    else symbols.claim(f"{name}_{axis}")
                )
                shape[axis] = dims.symbol(symbol, *self.scope.options.ranges.get(symbol, ()))
                if record.shape[axis] > 1:  # Converters write 1 where they know no size.
                    self.default_sizes[symbol] = record.shape[axis]
        return DeclaredInput(self.reader.names[tensor], port, DTYPES.get(record.type, UNKNOWN), tuple(shape))

    def _declare_variables(self) -> list[Variable]:
        """Makes a state of each variable that the entry point changes, and a constant of each other."""
        program, variables, initial = self.program, self.reader.variables, self._initial_values()
        names, changed = UniqueNames([*self.inputs, *self.outputs]), program.assigned[program.entry]
        if len(program.file.signatures) > 1:  # Another signature may assign what this one only reads.
            changed = changed | {x: None for (at, _), x in program.handles.items() if at not in program.initialisers}
        states = [variable for variable in program.declarations if variable in changed or variable not in initial]
        for variable, record in program.declarations.items():
            name, data = names.claim(program.variable_name(variable)), initial.get(variable) or _reset_value(record)
            if variable not in states:
                variables[variable] = Value.of(initial[variable], name)
                continue
            if record.type not in DTYPES or (record.shape_signature and not data):
                raise UnsupportedError(f"the variable {quoted(name)} is no numeric tensor of a fixed shape")
            type = TensorType(DTYPES[record.type], tuple(data.shape if data else record.shape))
            variables[variable] = self.scope.declare_state(State(name, data), type)
        return states

    def _initial_values(self) -> dict[Variable, Tensor]:
        b, assigned, initial = Builder(), dict[Variable, Value](), {}
        for index in self.program.initialisers:
            SubgraphReader(self.program, index, Scope(b), assigned).run()
        if (graph := b.finish(list(assigned.values()))).has(ops.Compiled):
            self.initializer = graph
            return dict(zip(assigned, _deferred_outputs(graph)))
        for variable, value in assigned.items():
            if (constant := b.dense(value)) is None or constant.const is None:
                name = quoted(self.program.variable_name(variable))
                raise UnsupportedError(f"the initial value of the variable {name} is no constant")
            initial[variable] = constant.const
        return initial

    def _facts(self) -> SourceFacts:
        """A description concerns the first subgraph alone."""
        return SourceFacts(
            signature_key=self.signature.key if self.signature else None,
            description=self.file.metadata.get(DESCRIPTION_KEY) if self.program.entry == 0 else None,
            associated_files=self.file.associated_files,
            described_inputs=[self.record.input(name).name for name in self.inputs],
            described_outputs=[self.record.output(name).name for name in self.outputs],
            recurrent_layers=self.program.recurrent_layers,
            dynamic_range_layers=self.program.dynamic_range_layers,
        )


def _deferred_outputs(graph: Graph) -> Iterator[Tensor]:
    """Yields the results of a graph without inputs, which runs when one of them is first needed."""
    results = cache(lambda: evaluate(graph, []))
    for place, y in enumerate(graph.outputs):
        yield DeferredTensor(y.dtype, dims.fixed_shape(y.shape), lambda place=place: results()[place])


def _reset_value(record: TensorRecord) -> Tensor | None:
    """Returns what a variable tensor starts as, unless that is zeros. A runtime fills int8 with its zero point."""
    if not record.is_variable or record.sparsity or record.unknown:
        return None
    _, zero_point = per_tensor(record) or (1, 0)
    if record.data is None and record.type == "INT8" and zero_point:
        return DeferredTensor(INT8, record.shape, lambda: np.full(record.shape, zero_point))
    return record.data
