"""Builds the `Model` message: the function with its ports and states, and a description that matches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from irbridge.backends.coreml import boundary, device_risks, features
from irbridge.backends.coreml.encoder import Encoder
from irbridge.backends.coreml.flexibility import PortShapes
from irbridge.backends.coreml.graph_writer import GraphWriter
from irbridge.backends.coreml.neural_engine import Obstacles
from irbridge.backends.coreml.program import Block, Operation, Variable, remove_unused
from irbridge.errors import UsageError
from irbridge.formats import boundary_record
from irbridge.formats.coreml import description, types, values
from irbridge.formats.coreml.blobs import BlobWriter
from irbridge.formats.coreml.description import COLOR_SPACES, Flexibility
from irbridge.formats.coreml.identifiers import sanitized
from irbridge.formats.coreml.schema import OPSETS, Message, spec
from irbridge.ir import Model, Port, Shape, Value, dims
from irbridge.ir.dtypes import FLOAT32, FLOAT64, INT64, UINT8, UNKNOWN
from irbridge.ir.model import LABELS_KEY
from irbridge.ir.names import UniqueNames


class ModelBuilder:
    """`state_records` says, by a state's name, how the source had it."""

    def __init__(
        self, model: Model, ios: int, as_text: bool, state_records: dict[str, dict[str, Any]], weights: BlobWriter
    ) -> None:
        self.message = spec.Model(specificationVersion=OPSETS[ios].specification_version)
        self.message.mlProgram.version = 1
        self._function = self.message.mlProgram.functions["main"]
        self._function.opset = OPSETS[ios].name
        self._main = self._function.block_specializations[self._function.opset]
        self._model, self._state_records = model, state_records
        self._has_pixel_buffers = as_text and ios >= 17
        self._facts: description.NativeFacts | None = model.native.get(description.NATIVE_KEY)
        self._writer, names = GraphWriter(ios), UniqueNames()
        sides = [[port.name for port in side] for side in (model.inputs, model.outputs, model.states)]
        self.input_names, self.output_names, self._state_names = _legal_names(names, sides)
        self.encoder = Encoder(self._main, names, ios, weights)
        self._extra: dict[str, Any] = {description.SYMBOLS_KEY: {}, "buffers": []}
        self._arguments: list[Variable] = []
        self._metadata, self._shapes = dict(model.metadata), PortShapes(model, ios)

    def build(self, obstacles: Obstacles) -> None:
        model, w = self._model, self._writer
        shapes = [self._shapes.of_input(value.shape) for value in model.input_values]
        ports = zip(self.input_names, model.inputs, model.input_values, shapes)
        arguments = [self._input(*port) for port in ports]
        states = [self._state(name, value) for name, value in zip(self._state_names, model.state_values)]
        arguments += [w.op("read_state", state.dtype, state.shape, input=state) for state in states]
        w.states = dict(zip(model.graph.outputs[len(model.outputs) :], states))
        results = w.write(model.graph, arguments)
        outputs = results[: len(model.outputs)]
        for state, new in zip(states, results[len(model.outputs) :]):
            if not (new.operation and new.operation.type == "read_state" and new.operation.arguments["input"] is state):
                w.operations.append(Operation("write_state", {"input": state, "data": new}, ()))
                if new in outputs:  # As it is, it crashes a device on loading (apple/coremltools, change 2713).
                    read_back = w.op("read_state", state.dtype, state.shape, input=state)
                    outputs = [read_back if output is new else output for output in outputs]
        block, used = self._outputs(outputs), set[Variable]()
        remove_unused(block, used)
        for variable in self._arguments:
            if variable not in used:  # A model does not load with an input that nothing consumes.
                w.like("identity", variable)
        device_risks.note_wide_integers(model, block)
        device_risks.note_scaled_palettes(model, block)
        device_risks.note_mixed_flexibility(model)
        obstacles.add(
            block, dims.symbols_in(n for x, each in zip(model.input_values, shapes) if each.ranges for n in x.shape)
        )
        self.encoder.block(block, self._main)
        self._write_metadata()

    def _feature(self, side: Message, name: str, port: Port) -> Message:
        feature = side.add(name=name)
        described = self._facts.features if self._facts else {}
        if original := described.get(port.former_name or port.name) or described.get(port.name):
            feature.shortDescription, feature.type.isOptional = original.shortDescription, original.type.isOptional
        return feature.type

    def _declared(self, variable: Variable, name: str) -> Message:
        variable.name = name
        self._arguments.append(variable)
        self.encoder.declare(variable, declaration := self._function.inputs.add())
        return declaration.type

    def _input(self, name: str, port: Port, value: Value, shapes: Flexibility) -> Variable:
        feature = self._feature(self.message.description.input, name, port)
        if not value.type.is_static:
            self._extra[description.SYMBOLS_KEY][name] = list(map(dims.symbol_name, value.shape))
        if features.is_pixel_buffer(port, value) and (self._has_pixel_buffers or value.shape[0] == 1):
            return self._pixel_buffer(name, port, value.shape, shapes, feature)
        if space := features.color_space(port, value):
            features.describe_image(feature.imageType, space, shapes)
        else:
            features.describe_array(feature.multiArrayType, value.dtype, shapes)
            if self._facts and (original := self._facts.features.get(port.name)):
                features.keep_default_value(feature.multiArrayType, original.type.multiArrayType, value.dtype)
        self._declared(variable := Variable(value.dtype, value.shape), name)
        return variable

    def _pixel_buffer(self, name: str, port: Port, shape: Shape, shapes: Flexibility, feature: Message) -> Variable:
        """Only text has the type. A package takes one channel as a greyscale image."""
        w, space = self._writer, COLOR_SPACES["GRAYSCALE" if shape[0] == 1 else "BGR"]
        features.describe_image(feature.imageType, space, shapes)
        boundary.keep_port_type(self._model, port)
        if not self._has_pixel_buffers:
            self._extra["buffers"].append(name)
            self._declared(image := Variable(FLOAT32, (1, *shape)), name)
            return w.reshape(image, shape)
        if name in (symbols := self._extra[description.SYMBOLS_KEY]):
            symbols[name] = symbols[name][1:]
        declared = self._declared(buffer := Variable(UINT8, shape[1:]), name)
        values.set_string(declared.tensorType.attributes[types.PIXEL_FORMAT], port.image or "")
        return w.op("pixel_buffer_to_tensor", UINT8, shape, input=buffer)

    def _state(self, name: str, value: Value) -> Variable:
        feature = self._feature(self.message.description.state, name, Port(name))
        features.describe_array(feature.stateType.arrayType, value.dtype, Flexibility(dims.fixed_shape(value.shape)))
        declaration = self._function.inputs.add(name=name)
        types.set_tensor_type(declaration.type.stateType.wrappedType, value.dtype, value.shape)
        state = Variable(value.dtype, value.shape)
        state.name = name
        return state

    def _outputs(self, results: Sequence[Variable]) -> Block:
        model, w = self._model, self._writer
        results = [w.cast(result, value.dtype) for result, value in zip(results, model.output_values)]
        classified = self._classified(results)
        plain = w.block((), [result for index, result in enumerate(results) if index not in classified])
        remaining, outputs = iter(plain.outputs), []
        for index, (name, port, value) in enumerate(zip(self.output_names, model.outputs, model.output_values)):
            feature = self._feature(self.message.description.output, name, port)
            outputs.append(classified.get(index) or next(remaining))
            outputs[-1].name = name
            if index in classified:
                self._describe_class_output(feature, name, is_label=index == next(iter(classified)))
            elif space := features.color_space(port, value):
                sizes = self._shapes.of_output(value.shape)
                sizes = sizes if sizes.default else features.open_image_sizes(value.shape)
                features.describe_image(feature.imageType, space, sizes)
            else:
                features.describe_array(feature.multiArrayType, value.dtype, self._shapes.of_output(value.shape))
        return plain._replace(outputs=outputs)

    def _classified(self, results: Sequence[Variable]) -> dict[int, Variable]:
        """Returns the results of `classify` by the position of their outputs, if the model is a classifier."""
        roles, labels = [port.role for port in self._model.outputs], self._model.labels
        if not labels or not {"label", "probabilities"} <= set(roles):
            return {}
        places = roles.index("label"), roles.index("probabilities")
        if dims.is_equal(self._model.output_values[places[1]].size, len(labels)) is False:
            raise UsageError(f"the metadata entry '{LABELS_KEY}' does not have one label for each probability")
        label_type = UNKNOWN if isinstance(labels[0], str) else INT64
        pair = Variable(label_type, ()), Variable(label_type, ())
        operation = Operation("classify", {"operands": [self._writer.cast(results[places[1]], FLOAT32)]}, pair)
        operation.custom = partial(_write_classify, labels)
        self._writer.operations.append(operation)
        self._metadata.pop(LABELS_KEY, None)
        return dict(zip(places, pair))

    def _describe_class_output(self, feature: Message, name: str, is_label: bool) -> None:
        kind = "string" if isinstance(self._model.labels[0], str) else "int64"
        if is_label:
            getattr(feature, f"{kind}Type").SetInParent()
            self.message.description.predictedFeatureName = name
        else:
            getattr(feature.dictionaryType, f"{kind}KeyType").SetInParent()
            self.message.description.predictedProbabilitiesName = name

    def _write_metadata(self) -> None:
        self._extra["states"] = {
            name: fields
            for name, state in zip(self._state_names, self._model.states)
            if (
                fields := self._state_records.get(state.name, {}) | ({"name": state.name} if name != state.name else {})
            )
        }
        recorded = self._model.with_graph(self._model.graph)
        if self.message.description.predictedFeatureName:  # The description has the roles, so the record need not.
            recorded.outputs = [replace(port, role=None) for port in recorded.outputs]
        if record := boundary_record.encode(recorded, self.input_names, self.output_names, **self._extra):
            self._metadata[boundary_record.KEY] = record
        description.write_metadata(self.message.description.metadata, self._metadata)


def _legal_names(names: UniqueNames, sides: Sequence[Sequence[str]]) -> list[list[str]]:
    """A name that is allowed keeps its first holder; the others are changed around those."""
    kept = [[names.claim(n) if n == sanitized(n) and n not in names else "" for n in side] for side in sides]
    return [[old or names.claim(sanitized(name)) for old, name in zip(*pair)] for pair in zip(kept, sides)]


def _write_classify(labels: Sequence[Any], message: Message, operands: list[str], results: list[str]) -> None:
    message.type = "classify"
    message.inputs["probabilities"].arguments.add().name = operands[0]
    values.set_labels(message.inputs["classes"].arguments.add().value, labels)
    values.set_string(message.attributes["name"], results[0])
    label, scores = (message.outputs.add(name=name).type for name in results)
    types.set_tensor_type(label, UNKNOWN if isinstance(labels[0], str) else INT64, ())
    scores.dictionaryType.keyType.CopyFrom(label)
    types.set_tensor_type(scores.dictionaryType.valueType, FLOAT64, ())
