"""Reads the inputs, states and outputs of a function."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats import boundary_record
from irbridge.formats.coreml import description, integer_states, text_attributes, types, values
from irbridge.formats.coreml.description import Flexibility
from irbridge.formats.coreml.schema import Message
from irbridge.frontends.coreml.flexible_shapes import Symbols
from irbridge.frontends.coreml.items import Environment, StateCell
from irbridge.frontends.scope import DeclaredInput, ModelScope
from irbridge.ir import DType, Port, Shape, State, TensorType, Value, dtypes

_IMAGE_LAYOUTS = {code: name for name, code in description.COLOR_SPACES.items()}


class Ports:
    """Reads a function's ports. `described` lists its features, and may be empty. A pipeline has no function."""

    def __init__(self, function: Message | None, described: Message, record: boundary_record.BoundaryRecord) -> None:
        self._function: Message = function
        self._described, self._record = described, record
        self._features = {x.name: x for x in (*described.output, *described.state, *described.input)}
        self._flexibility = text_attributes.read_flexible_shapes(function.attributes) if function else {}
        recorded_symbols, self._state_names, self._digits_of, self._buffers = _checked_extras(record.extra)
        self.symbols = Symbols(recorded_symbols)
        self._states: dict[str, StateCell] = {}
        self.features: dict[str, Message] = {}
        """The features are keyed by the name of their port."""

    def declare(self, scope: ModelScope, environment: Environment) -> None:
        by_name = {x.name: x.type for x in self._function.inputs}
        if len(by_name) != len(self._function.inputs):
            raise InvalidModelError("two inputs have the same name")
        names = _in_order(list(by_name), (*self._described.input, *self._described.state))
        inputs = [self._input(name, by_name[name]) for name in names if not by_name[name].HasField("stateType")]
        for declared, value in zip(inputs, scope.declare_inputs(inputs)):
            if self._was_buffer(declared.name):  # The program takes it as a greyscale image.
                dtype = types.read_tensor_type(by_name[declared.name].tensorType)[0].dtype
                environment.replace(declared.name, scope.b.cast(scope.b.unsqueeze(value, 0), dtype))
        for name in names:
            if by_name[name].HasField("stateType"):
                self._states[name] = self._state(scope, name, by_name[name].stateType.wrappedType)
                environment.define(name, self._states[name])

    def new_states(self, b: Builder) -> list[Value]:
        """Returns the value of each state at the end of the function."""
        return [
            integer_states.from_digits(b, cell.value, self._digits_of[name]) if name in self._digits_of else cell.value
            for name, cell in self._states.items()
        ]

    def input_of(self, function: Message, name: str) -> DeclaredInput:
        """Returns an input of a pipeline, as the stage that takes it declares it."""
        self._function, self._flexibility = function, text_attributes.read_flexible_shapes(function.attributes)
        return self._input(name, next(x.type for x in function.inputs if x.name == name))

    def _input(self, name: str, value_type: Message) -> DeclaredInput:
        port = self.described_port(name, self._record.input(name))
        if types.PIXEL_FORMAT in value_type.tensorType.attributes:
            return self._pixel_buffer(name, port, value_type.tensorType)
        dtype, shape = self._tensor_type(name, value_type)
        if self._was_buffer(name):
            if shape is None or shape[:2] != (1, 1):
                raise InvalidModelError(f"the metadata calls {quoted(name)} a greyscale image, but it is none")
            dtype, shape = dtypes.UINT8, shape[1:]
        return DeclaredInput(name, port, dtype, shape)

    def _was_buffer(self, name: str) -> bool:
        return name in self._buffers and name in self._features and self._features[name].type.HasField("imageType")

    def _tensor_type(self, name: str, value_type: Message) -> tuple[DType, Shape | None]:
        if not value_type.HasField("tensorType"):
            return dtypes.UNKNOWN, None
        element, sizes = types.read_tensor_type(value_type.tensorType)
        return element.dtype, None if sizes is None else self.symbols.shape(name, sizes, self._flexibility_of(name))

    def _flexibility_of(self, name: str) -> Flexibility:
        if name in self._flexibility or name not in self._features:
            return self._flexibility.get(name, Flexibility())
        return description.flexibility_of(self._features[name].type)

    def _pixel_buffer(self, name: str, port: Port, tensor_type: Message) -> DeclaredInput:
        """Declares a pixel buffer as the [channels, height, width] tensor that the program makes of it."""
        flexibility = self._flexibility_of(name)
        flexibility = Flexibility(
            flexibility.default[-2:], flexibility.ranges[-2:], tuple(choice[-2:] for choice in flexibility.choices)
        )
        sizes = tensor_type.dataType and types.read_tensor_type(tensor_type)[1]
        shape = self.symbols.shape(name, sizes or (None, None), flexibility)
        layout = values.read_plain(tensor_type.attributes[types.PIXEL_FORMAT])
        dtype, channels = self._unpacked_type(name, str(layout))
        front = self.symbols.shape(f"{name}_channels", (channels,), Flexibility())
        return DeclaredInput(name, replace(port, image=port.image or str(layout) or None), dtype, front + shape)

    def _unpacked_type(self, name: str, layout: str) -> tuple[DType, int | None]:
        """The pixel formats are not documented, so the declared result of unpacking says what a pixel holds."""
        for operation in self._function.block_specializations[self._function.opset].operations:
            if operation.type == "pixel_buffer_to_tensor" and operation.outputs and "input" in operation.inputs:
                result = operation.outputs[0].type.tensorType
                if result.dimensions and any(x.name == name for x in operation.inputs["input"].arguments):
                    return types.read_tensor_type(result)[0].dtype, types.size_of(result.dimensions[0])
        return dtypes.UINT8, 4 if layout.startswith("FMT_32") else 1 if layout else None

    def _state(self, scope: ModelScope, name: str, wrapped_type: Message) -> StateCell:
        dtype, shape = self._tensor_type(name, wrapped_type)
        if shape is None and wrapped_type.HasField("tensorType"):
            raise UnsupportedError(f"the state {quoted(name)} has no fixed rank")
        state = State(self._state_names.get(name, name))
        if name in self._features:
            self.features[state.name] = self._features[name]
        stored = TensorType(dtype, shape or ())
        if name not in self._digits_of:
            return StateCell(scope.declare_state(state, stored))
        integers = scope.declare_state(state, integer_states.type_of_integers(stored, self._digits_of[name]))
        return StateCell(integer_states.to_digits(scope.b, integers))

    def outputs(self, names: Sequence[str]) -> list[tuple[str, Port]]:
        ordered = _in_order(names, self._described.output)
        return [(name, self.described_port(name, self._record.output(name))) for name in ordered]

    def described_port(self, name: str, port: Port) -> Port:
        if name not in self._features:
            return port
        self.features[port.name] = feature = self._features[name]
        return replace(port, image=port.image or _IMAGE_LAYOUTS.get(feature.type.imageType.colorSpace))


def _in_order(names: Sequence[str], features: Iterable[Message]) -> list[str]:
    """The description has the order that users see. The compiler sorts a function's inputs."""
    places = {feature.name: place for place, feature in enumerate(features)}
    return sorted(names, key=lambda name: places.get(name, len(places)))


def _checked_extras(
    extra: Mapping[str, Any],
) -> tuple[dict[str, list[str | None]], dict[str, str], dict[str, DType], set[str]]:
    """Reads the recorded names of symbols and states, the integer states, and the inputs that were pixel buffers."""
    try:
        symbols = {
            name: [None if symbol is None else symbol.encode().decode() for symbol in axes]
            for name, axes in extra.get(description.SYMBOLS_KEY, {}).items()
        }
        states = {name: item.get("name", name).encode().decode() for name, item in extra.get("states", {}).items()}
        key = integer_states.DIGITS_KEY
        integers = {name: dtypes.BY_NAME[item[key]] for name, item in extra.get("states", {}).items() if key in item}
        return symbols, states, integers, set(extra.get("buffers", ()))
    except (ValueError, TypeError, AttributeError, KeyError):
        raise InvalidModelError(f"the metadata entry '{boundary_record.KEY}' is damaged; remove it") from None
