"""Walks the blocks of a function, and builds the graph with the rule for each operation."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.coreml import types, values
from irbridge.formats.coreml.description import NATIVE_KEY, Classifier
from irbridge.formats.coreml.passthrough import ForeignOperation, named_bindings
from irbridge.formats.coreml.schema import OPSET_BY_NAME, Message, Opset, mil
from irbridge.frontends.coreml import operators  # noqa: F401  (importing registers them)
from irbridge.frontends.coreml.constants import Constants
from irbridge.frontends.coreml.items import Environment, Item
from irbridge.frontends.coreml.registry import Context, Items, find_rule
from irbridge.frontends.custom_rules import CUSTOM_RULES, apply_custom_rule, way_to_define
from irbridge.ir import Note, Origin, TensorType, Value
from irbridge.ir.dtypes import UNKNOWN
from irbridge.ir.types import UNKNOWN_TYPE

_VISITS_PER_OPERATION = 32
"""A loop's body is read again when it changes a size, which nested loops would multiply without end."""


class Interpreter:
    def __init__(self, constants: Constants, opset: Opset, operation_count: int) -> None:
        self._constants, self._opset = constants, opset
        self._visits_left = _VISITS_PER_OPERATION * operation_count
        self._declared_types: dict[bytes, tuple[types.ElementType, types.Sizes | None]] = {}
        self.classifier: Classifier | None = None
        self.notes: list[Note] = []
        self.dense_forms: dict[tuple[Value, Value], Value] = {}
        """This maps a mask and its non-zero values to a form of the whole weight that stays more compressed."""

    def run(self, block: Message, environment: Environment, arguments: Items = ()) -> list[Item]:
        """Reads a block, and returns the items that it yields."""
        if len(block.inputs) != len(arguments):
            raise InvalidModelError(f"a block takes {len(block.inputs)} values, but is given {len(arguments)}")
        for declared, item in zip(block.inputs, arguments):
            environment.define(declared.name, item)
        b, outer = environment.b, environment.b.origin
        for operation in block.operations:
            try:
                self._read(operation, environment)
            except InvalidModelError as error:
                if str(error).startswith("node '"):  # From a nested block.
                    raise
                raise InvalidModelError(f"{_origin(operation)} ({quoted(operation.type)[1:-1]}): {error}") from None
        b.origin = outer
        return [environment[name] for name in block.outputs]

    def _read(self, operation: Message, environment: Environment) -> None:
        self._visits_left -= 1
        if self._visits_left < 0:
            raise InvalidModelError("loops that change their sizes are nested beyond the limit")
        arguments = self._arguments(operation, environment)
        if operation.type != "const":
            environment.b.origin = _origin(operation)
        if any(isinstance(x, Value) and x.dtype is UNKNOWN for items in arguments.values() for x in items):
            results = self._opaque(operation, environment, "")
        else:
            try:
                results = self._apply(operation, environment, arguments)
            except UnsupportedError as error:
                results = self._opaque(operation, environment, f"{quoted(operation.type)[1:-1]}: {error}")
            except InvalidModelError as error:
                if not self._constants.missing_files:
                    raise
                results = self._opaque(operation, environment, f"without the weights, {error}")
        for declared, item in zip(operation.outputs, results):
            environment.define(declared.name, item)

    def _arguments(self, operation: Message, environment: Environment) -> dict[str, Items]:
        """`const` and the first `constexpr_` operations have their operands in attributes."""
        inputs, attributes, constant = operation.inputs, operation.attributes, self._constants.item
        arguments: dict[str, Items] = {
            name: [constant(x.value) if x.HasField("value") else environment[x.name] for x in inputs[name].arguments]
            for name in sorted(inputs)
        }
        for name in sorted(attributes):
            if name in arguments:
                raise InvalidModelError(f"{quoted(name)} is both an argument and an attribute")
            if name not in ("name", "opset"):
                arguments[name] = [constant(attributes[name])]
        return arguments

    def _apply(self, operation: Message, environment: Environment, arguments: dict[str, Items]) -> Items:
        opset = opset_named(_text_attribute(operation, "opset")) if "opset" in operation.attributes else self._opset
        if (key := (NATIVE_KEY, operation.type)) in CUSTOM_RULES:
            named = {name: items[0] if len(items) == 1 else items for name, items in arguments.items()}
            return [*apply_custom_rule(environment.b, key, (), named, len(operation.outputs))]
        if (rule := find_rule(operation.type, opset.ios)) is None:
            raise UnsupportedError(f"this operation is not supported; {way_to_define(*key)}")
        results = rule.apply(Context(operation, opset.ios, environment, self), arguments)
        results = results if isinstance(results, list | tuple) else [results]
        if len(results) != len(operation.outputs):
            raise InvalidModelError(f"it gives {len(results)} results, but declares {len(operation.outputs)}")
        if not rule.keeps_types:
            return results
        return [self.conformed(environment.b, x, declared) for x, declared in zip(results, operation.outputs)]

    def declared_type(self, named_type: Message) -> tuple[types.ElementType, types.Sizes | None] | None:
        """Returns the declared element type and shape, or None for what is no plain tensor."""
        tensor = named_type.type.tensorType
        if (key := tensor.SerializeToString()) not in self._declared_types:
            if not named_type.type.HasField("tensorType") or types.PIXEL_FORMAT in tensor.attributes:
                return None
            self._declared_types[key] = types.read_tensor_type(tensor)
        return self._declared_types[key]

    def conformed(self, b: Builder, item: Item, named_type: Message) -> Item:
        """Checks a result against its declaration, and takes from that any size that was not inferred."""
        if not isinstance(item, Value) or (declared := self.declared_type(named_type)) is None:
            return item
        element, sizes = declared
        if item.dtype is UNKNOWN or element is types.STRING or (element.dtype, sizes or ()) == item.type:
            return item
        sizes = (None,) * item.rank if sizes is None else sizes
        wanted = TensorType(element.dtype, tuple(a if n is None else n for n, a in zip(sizes, item.shape)))
        if len(sizes) != item.rank or not wanted.fits(item.type):
            shown = ", ".join("?" if size is None else str(size) for size in sizes)
            raise InvalidModelError(
                f"{quoted(named_type.name)} is declared {element.dtype}[{shown}], but is {item.type}"
            )
        return b.reshape(item, wanted.shape)

    def _opaque(self, operation: Message, environment: Environment, cause: str) -> Items:
        b, copy, operands = environment.b, mil.Operation(), []
        copy.CopyFrom(operation)
        for binding in named_bindings(copy):
            if isinstance(item := environment[binding.name], str):
                values.set_string(binding.value, item)
            else:
                operands.append(item)
        tensors = [item for item in operands if isinstance(item, Value)]
        results = tuple(self._opaque_type(b, declared) for declared in operation.outputs)
        inline = [*copy.attributes.values(), *(x.value for item in copy.inputs.values() for x in item.arguments)]
        travels = len(tensors) == len(operands) and not copy.blocks and UNKNOWN_TYPE not in results
        travels = travels and not any(value.HasField("blobFileValue") for value in inline)
        payload = ops.Payload(ForeignOperation(copy, self._opset)) if travels else None
        states = environment.states_changed_by([operation])
        results += tuple(state.value.type for state in states)
        made = b.append(ops.Opaque(NATIVE_KEY, operation.type, cause, results, payload), tensors, results)
        for state, value in zip(states, made[len(operation.outputs) :]):
            state.value = value
        return made

    def _opaque_type(self, b: Builder, named_type: Message) -> TensorType:
        element, sizes = self.declared_type(named_type) or (types.STRING, None)
        if element is types.STRING or sizes is None:
            return UNKNOWN_TYPE
        return TensorType(element.dtype, tuple(b.new_symbol() if size is None else size for size in sizes))


def opset_named(name: str) -> Opset:
    if name not in OPSET_BY_NAME:
        raise UnsupportedError(f"it has the opset {quoted(name)}, and irbridge reads those of iOS 15 to 26")
    return OPSET_BY_NAME[name]


def _text_attribute(operation: Message, name: str) -> str:
    texts = operation.attributes[name].immediateValue.tensor.strings.values if name in operation.attributes else ()
    return texts[0] if texts else ""


def _origin(operation: Message) -> Origin:
    name = _text_attribute(operation, "name") or (operation.outputs[0].name if operation.outputs else operation.type)
    return Origin(name, operation.type)
