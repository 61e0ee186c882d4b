"""Numbers the tensors and subgraphs of draft functions, and makes the records of one file from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from irbridge.backends.stored_data import SharedData
from irbridge.backends.tflite.draft import DraftGraph, DraftOperator, Wire
from irbridge.backends.tflite.functions import DraftFunction, draft_initializer
from irbridge.backends.tflite.versions import lowest_version
from irbridge.errors import InvalidModelError
from irbridge.formats import boundary_record
from irbridge.formats.tflite.description import DESCRIPTION_KEY
from irbridge.formats.tflite.passthrough import SourceFacts
from irbridge.formats.tflite.records import (
    ABSENT,
    FLEXIBLE,
    TYPE_NAMES,
    Blockwise,
    ModelRecord,
    Operator,
    Quantization,
    Signature,
    Subgraph,
    TensorRecord,
)
from irbridge.ir import ArrayTensor, Expr, Model, Origin, Tensor, dims
from irbridge.ir.names import UniqueNames

_EXAMPLE_SIZES = [1 << power for power in range(11)]


def build_model(functions: Sequence[DraftFunction]) -> ModelRecord:
    """The first function is the one that a runtime calls by default. States of one name are one variable."""
    owners = {graph: function for function in functions for graph in function.graph.graphs()}
    variables = {state.name: (state, wire) for function in functions for state, wire in function.variables.items()}
    if variables:
        initializer = draft_initializer(dict(variables.values()))
        owners[initializer] = functions[0]
        options = {"init_subgraph_index": initializer}
        for function in (function for function in functions if function.variables):
            call = DraftOperator(code="CALL_ONCE", inputs=[], outputs=[], options=options, origin=Origin(""))
            function.graph.operators.insert(0, call)
    numbers = {graph: number for number, graph in enumerate(owners)}
    data = SharedData(compares_contents=len(functions) > 1)
    examples = {function.name: _example_sizes(function) for function in functions}
    subgraphs = [
        _SubgraphWriter(graph, numbers, data, examples[owner.name]).subgraph() for graph, owner in owners.items()
    ]
    signatures = [_signature(function.name, numbers[function.graph], subgraphs) for function in functions]
    record = ModelRecord(
        subgraphs=subgraphs, signatures=signatures, metadata=_metadata(functions), description="irbridge"
    )
    _carry_description(functions[0].model, record)
    return record


def _carry_description(model: Model, record: ModelRecord) -> None:
    """Keeps what the Task Library and MediaPipe need of a source that was TFLite too, as long as it is true."""
    source: SourceFacts | None = model.native.get("tflite")
    if source is None or source.description is None:
        return
    if source.describes(model):
        record.metadata[DESCRIPTION_KEY], record.associated_files = source.description, source.associated_files
    else:
        model.note("dropped", f"metadata entry '{DESCRIPTION_KEY}'", "describes inputs or outputs that have changed")


def _signature(key: str, number: int, subgraphs: Sequence[Subgraph]) -> Signature:
    graph = subgraphs[number]
    inputs, outputs = ({graph.tensors[index].name: index for index in side} for side in (graph.inputs, graph.outputs))
    return Signature(key=key, subgraph=number, inputs=inputs, outputs=outputs)


def _metadata(functions: Sequence[DraftFunction]) -> dict[str, Tensor]:
    entries: dict[str, Tensor] = {}
    for function in functions:
        model, graph = function.model, function.graph
        inputs, outputs = ([wire.name for wire in side] for side in (graph.inputs, graph.outputs))
        flexible = {
            wire.name: [size if isinstance(size, int) else str(size) for size in wire.shape]
            for wire in graph.inputs
            if dims.symbols_in(wire.shape)
        }
        sizes = {"dim_ranges": model.dim_ranges, "dim_defaults": model.dim_defaults, "dim_choices": model.dim_choices}
        if record := boundary_record.encode(model, inputs, outputs, metadata=model.metadata, dims=flexible, **sizes):
            key = boundary_record.KEY if function is functions[0] else f"{boundary_record.KEY}.{function.name}"
            entries[key] = ArrayTensor(np.frombuffer(record.encode(), np.uint8))
    return entries


def _example_sizes(function: DraftFunction) -> dict[str, int]:
    """Returns the sizes that the file has until the application resizes it: the least that leave no tensor empty."""
    model = function.model
    names = dims.symbols_in(size for value in model.graph.inputs for size in value.shape)
    shapes = (y.shape for node in model.graph.nodes for y in node.outputs) if names else ()
    sizes = {size for shape in shapes for size in shape if isinstance(size, Expr) and not dims.depends_on_data([size])}
    candidates = [{name: _admitted(model, name, wanted) for name in names} for wanted in _EXAMPLE_SIZES]
    return next((each for each in candidates if all(_example(size, each) > 0 for size in sizes)), candidates[0])


def _admitted(model: Model, name: str, wanted: int) -> int:
    low, high = model.dim_ranges.get(name, (1, None))
    choices = [choice[name] for choice in model.dim_choices if name in choice]
    return model.dim_defaults.get(name) or next(iter(choices), 0) or min(max(wanted, low), high or dims.LARGEST_SIZE)


def _example(size: Expr, examples: Mapping[str, int]) -> int:
    try:
        return dims.fixed(dims.substitute(size, {name: examples.get(name, 1) for name in dims.symbols_in([size])}))
    except InvalidModelError:  # It divides by a size that is 0 at these sizes.
        return 0


class _SubgraphWriter:
    def __init__(
        self,
        draft: DraftGraph,
        numbers: Mapping[DraftGraph, int],
        data: SharedData,
        examples: Mapping[str, int],
    ) -> None:
        self._draft, self._numbers, self._data, self._examples = draft, numbers, data, examples
        self._ports = {*draft.inputs, *draft.outputs}
        self._names = UniqueNames(wire.name for wire in self._ports)
        self._indices: dict[Wire | None, int] = {None: ABSENT}
        self._tensors: list[TensorRecord] = []

    def subgraph(self) -> Subgraph:
        draft = self._draft
        inputs = [self._index(wire) for wire in draft.inputs]
        operators = [self._operator(operator) for operator in draft.operators]
        outputs = [self._index(wire) for wire in draft.outputs]
        return Subgraph(name=draft.name, tensors=self._tensors, operators=operators, inputs=inputs, outputs=outputs)

    def _operator(self, operator: DraftOperator) -> Operator:
        inputs, outputs = ([self._index(wire) for wire in side] for side in (operator.inputs, operator.outputs))
        if operator.foreign:
            first = len(self._tensors)
            self._tensors += [replace(x, name=self._names.claim(x.name)) for x in operator.intermediates]
            intermediates = range(first, len(self._tensors))
            return replace(operator.foreign, inputs=inputs, outputs=outputs, intermediates=list(intermediates))
        options = {
            name: self._numbers[item] if isinstance(item, DraftGraph) else item
            for name, item in operator.options.items()
        }
        version = lowest_version(operator)
        return Operator(code=operator.code, inputs=inputs, outputs=outputs, options=options, version=version)

    def _index(self, wire: Wire | None) -> int:
        if wire is not None and wire not in self._indices:
            self._tensors.append(self._tensor(wire))
            self._indices[wire] = len(self._tensors) - 1
        return self._indices[wire]

    def _tensor(self, wire: Wire) -> TensorRecord:
        is_flexible = Expr in map(type, wire.shape)
        return TensorRecord(
            name=self._name(wire),
            type="RESOURCE" if wire.dtype is None else TYPE_NAMES[wire.dtype],
            shape=[n if isinstance(n, int) else max(_example(n, self._examples), 1) for n in wire.shape],
            shape_signature=[n if isinstance(n, int) else FLEXIBLE for n in wire.shape] if is_flexible else (),
            data=wire.data and self._data.canonical(wire.data),
            quantization=self._quantization(wire),
            sparsity=wire.sparsity,
            is_variable=wire.is_variable,
        )

    def _name(self, wire: Wire) -> str:
        if wire in self._ports and wire.name:
            return wire.name
        made = wire.producer and "/".join(filter(None, (wire.producer.origin.name, wire.producer.code.lower())))
        return self._names.claim(wire.name or made or "constant")

    def _quantization(self, wire: Wire) -> Quantization | None:
        if blocks := wire.blocks:
            return Quantization(blockwise=Blockwise(scales=self._index(blocks.scales), block_size=blocks.size))
        if (scaling := wire.scaling) is None:
            return None
        scale, zero_point = np.array(scaling.scales, np.float32), np.array(scaling.zero_points, np.int64)
        return Quantization(scale=scale, zero_point=zero_point, axis=scaling.axis)
