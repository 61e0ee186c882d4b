"""Reads a pipeline as one graph, and a lone network or suppression as a pipeline of one stage."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats import boundary_record
from irbridge.formats.coreml import description
from irbridge.formats.coreml.description import NATIVE_KEY, NativeFacts
from irbridge.formats.coreml.schema import OPSETS, Message
from irbridge.frontends.coreml.containers import NETWORKS, PROGRAM, SUPPRESSION, Container
from irbridge.frontends.coreml.features import StageResults, dtype_of, shape_of
from irbridge.frontends.coreml.flexible_shapes import Symbols
from irbridge.frontends.coreml.ports import Ports
from irbridge.frontends.coreml.programs import adopt_classifier, main_function, run_program
from irbridge.frontends.coreml.suppression_stage import run_suppression
from irbridge.frontends.scope import DeclaredInput, ModelScope, Scope, adopt_flexibility
from irbridge.ir import Model, Origin, Shape, Value, dims
from irbridge.ir.dtypes import FLOAT32, FLOAT64, UNKNOWN
from irbridge.ir.types import shapes_fit
from irbridge.options import ReadOptions


class _StageScope(Scope):
    """A stage has names of its own. The first stage to use one lends it to the model, for cutting the graph there."""

    def __init__(self, whole: ModelScope, features: set[str], outputs: set[str]) -> None:
        super().__init__(whole.b)
        self._whole, self._reserved = whole, features - outputs

    def define(self, name: str, value: Value) -> Value:
        is_free = name not in self._whole.values and name not in self._reserved
        return super().define(name, self._whole.define(name, value) if is_free else value)


def _leaves(container: Container) -> Iterator[Container]:
    for stage in container.stages:
        yield from _leaves(stage)
    if not container.stages:
        yield container


def _names(stage: Container, side: str) -> list[str]:
    """Lists a stage's inputs or outputs. A compiled stage has no description to take them from."""
    if stage.kind != PROGRAM:
        return [feature.name for feature in getattr(stage.description, side)]
    function = main_function(stage)
    return (
        [x.name for x in function.inputs]
        if side == "input"
        else list(function.block_specializations[function.opset].outputs)
    )


class PipelineReader:
    def __init__(self, container: Container, options: ReadOptions) -> None:
        self._described, self._stages, self._container = container.description, list(_leaves(container)), container
        self._metadata = description.read_metadata(self._described.metadata)
        self._record = boundary_record.decode(self._metadata.pop(boundary_record.KEY, None))
        self._scope, self._options = ModelScope(options), options
        self._ports = Ports(None, self._described, self._record)

    def read(self) -> Model:
        scope, inputs = self._scope, list(map(self._declared_input, self._input_names()))
        values = dict(zip((x.name for x in inputs), scope.declare_inputs(inputs)))
        features = {name for stage in self._stages for name in _names(stage, "output")}
        results = []
        for number, stage in enumerate(self._stages):
            try:
                results.append(self._run(stage, _StageScope(scope, features, set(_names(stage, "output"))), values))
            except (InvalidModelError, UnsupportedError) as error:
                raise type(error)(f"stage {number}: {error}" if self._container.stages else str(error)) from None
            values.update(results[-1].values)
        names = [x.name for x in self._described.output] or _names(self._stages[-1], "output")
        model = scope.finish([(port, self._output(name, values)) for name, port in self._ports.outputs(names)])
        self._describe(model, results)
        return model

    def _input_names(self) -> list[str]:
        if self._described.input:
            return [feature.name for feature in self._described.input]
        made: set[str] = set()
        needed: dict[str, None] = {}
        for stage in self._stages:
            needed.update({name: None for name in _names(stage, "input") if name not in made})
            made.update(_names(stage, "output"))
        return list(needed)

    def _declared_input(self, name: str) -> DeclaredInput:
        """A program's own signature says more than any description."""
        first = next((stage for stage in self._stages if name in _names(stage, "input")), self._container)
        outer = next((x for x in self._described.input if x.name == name), None)
        is_scalar = outer is not None and outer.type.WhichOneof("Type") in ("doubleType", "int64Type")
        if first.kind == PROGRAM and not is_scalar:
            return self._ports.input_of(main_function(first), name)
        features = [x for x in (outer, *first.description.input) if x is not None and x.name == name]
        shapes = (shape_of(feature, self._ports.symbols) for feature in features)
        shape = next((shape for shape in shapes if shape is not None), None)
        if shape is not None and len(self._options.shapes.get(name, ())) == 5 and len(shape) in (1, 3):
            shape = self._as_sequence(first, name, shape)
        port = self._ports.described_port(name, self._record.input(name))
        return DeclaredInput(name, port, dtype_of(features[0].type), shape)

    def _as_sequence(self, stage: Container, name: str, shape: Shape) -> Shape:
        """A network of rank 5 also takes a sequence and a batch of what it declares."""
        from irbridge.frontends.coreml.networks.network import is_rank_5

        if stage.kind not in NETWORKS or not is_rank_5(stage.body):
            return shape
        return (*self._options.shapes[name][:2], *(*shape, 1, 1)[:3])

    def _run(self, stage: Container, scope: Scope, values: Mapping[str, Value]) -> StageResults:
        arguments = _arguments(stage, values)
        if stage.kind == PROGRAM:
            return run_program(stage, scope, arguments)
        for feature in stage.description.input:
            if feature.name in arguments and arguments[feature.name] not in scope.b.inputs:
                arguments[feature.name] = _conformed(scope.b, arguments[feature.name], feature)
        if stage.kind in NETWORKS:
            from irbridge.frontends.coreml.networks.network import run_network

            results = run_network(stage, scope, arguments)
        else:
            results = run_suppression(stage, scope, arguments)
        for feature in stage.description.output:
            if (y := results.values.get(feature.name)) is not None:
                y = _as_declared(scope.b, y, feature, results)
                results.values[feature.name] = y if feature.name in scope.values else scope.define(feature.name, y)
        return results

    def _output(self, name: str, values: Mapping[str, Value]) -> Value:
        if name not in values:
            raise InvalidModelError(f"no stage makes the output {quoted(name)}")
        y, types = values[name], [x.type for x in self._described.output if x.name == name]
        self._scope.b.origin = Origin(name)
        is_double = y.dtype is FLOAT32 and types and dtype_of(types[0]) is FLOAT64
        return self._scope.b.cast(y, FLOAT64) if is_double else y

    def _describe(self, model: Model, results: list[StageResults]) -> None:
        symbols, kind = self._ports.symbols, self._container.kind
        adopt_flexibility(model, self._scope.sizes, symbols.ranges, symbols.defaults, symbols.choices)
        model.metadata = self._metadata
        model.version = f"pipeline of {len(self._stages)}" if self._container.stages else kind[0].upper() + kind[1:]
        model.operators = sum((result.operators for result in results), Counter())
        model.notes += dict.fromkeys(note for result in results for note in result.notes)
        model.defects = list(dict.fromkeys(defect for result in results for defect in result.defects))
        model.lacks_only_weights = bool(model.defects)
        for result in results:
            if result.labels:
                model.labels = result.labels
        classifier = next((result.classifier for result in reversed(results) if result.classifier), None)
        adopt_classifier(model, classifier)
        model.native[NATIVE_KEY] = NativeFacts(OPSETS[15], self._ports.features)


def _arguments(stage: Container, values: Mapping[str, Value]) -> dict[str, Value]:
    """A suppression takes its thresholds from the pipeline, and exporters leave them out of its description."""
    optional = [x.name for x in stage.description.input if x.type.isOptional and stage.kind != PROGRAM]
    if stage.kind == SUPPRESSION:
        optional += stage.body.iouThresholdInputFeatureName, stage.body.confidenceThresholdInputFeatureName
    for name in _names(stage, "input"):
        if name not in values and name not in optional:
            raise InvalidModelError(f"its input {quoted(name)} is neither the model's nor made by an earlier stage")
    return {name: values[name] for name in (*_names(stage, "input"), *optional) if name in values}


def _conformed(b: Builder, x: Value, feature: Message) -> Value:
    """Reshapes what an earlier stage made to the shape that this one declares."""
    shape = shape_of(feature, Symbols({}))
    if x.dtype is UNKNOWN or shape is None or shapes_fit(shape, x.shape):
        return x
    if dims.product(shape) != x.size:
        raise InvalidModelError(f"its input {quoted(feature.name)} is {list(shape)}, but it is given {x.type}")
    return b.reshape(x, shape)


def _as_declared(b: Builder, y: Value, feature: Message, results: StageResults) -> Value:
    """Stages compute in float32, so one that declares doubles is widened only if its result leaves the model."""
    is_label = results.classifier is not None and feature.name == results.classifier.label_output
    if is_label or UNKNOWN in (y.dtype, dtype := dtype_of(feature.type)):
        return y
    b.origin = Origin(feature.name)
    return b.cast(y, FLOAT32 if dtype is FLOAT64 else dtype)
