"""Reads an ML Program, alone or as a stage: it chooses the function, reads it, and attaches the metadata."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError, Remedy, UnsupportedError, UsageError, quoted
from irbridge.formats import boundary_record
from irbridge.formats.coreml import description
from irbridge.formats.coreml.description import NATIVE_KEY, Classifier, NativeFacts
from irbridge.formats.coreml.schema import OPSET_BY_NAME, Message
from irbridge.frontends.coreml.constants import Constants
from irbridge.frontends.coreml.containers import Container
from irbridge.frontends.coreml.features import StageResults
from irbridge.frontends.coreml.interpreter import Interpreter, opset_named
from irbridge.frontends.coreml.items import Environment, Item, walk
from irbridge.frontends.coreml.ports import Ports
from irbridge.frontends.scope import ModelScope, Scope, adopt_flexibility
from irbridge.ir import Model, Origin, Value
from irbridge.ir.dtypes import UNKNOWN
from irbridge.ir.types import UNKNOWN_TYPE
from irbridge.options import ReadOptions


def read_program(container: Container, options: ReadOptions) -> Model:
    names = _function_names(container)
    if (name := names[0] if options.function is None else options.function) not in names:
        listed = ", ".join(map(quoted, sorted(names)[:20]))
        raise UsageError(f"{Remedy('function')} names {quoted(name)}, but the model has {listed}")
    function = _function(container, name)
    metadata = description.read_metadata(container.description.metadata)
    records = {key: metadata.pop(key) for key in list(metadata) if key.startswith(boundary_record.KEY)}
    record = boundary_record.decode(records.get(f"{boundary_record.KEY}.{name}") or records.get(boundary_record.KEY))
    ports = Ports(function, description.described_function(container.description, name), record)
    model = _read_function(container, function, ports, options)
    model.metadata = metadata | model.metadata
    model.version = OPSET_BY_NAME[function.opset].tag if function.opset in OPSET_BY_NAME else "unknown"
    if len(names) > 1:
        model.function, model.functions = name, tuple(names)
    return model


def _function(container: Container, name: str) -> Message:
    function = container.body.functions[name]
    if function.opset not in function.block_specializations:
        raise InvalidModelError(f"the function {quoted(name)} has no body for its opset {quoted(function.opset)}")
    return function


def main_function(container: Container) -> Message:
    return _function(container, _function_names(container)[0])


def run_program(stage: Container, scope: Scope, arguments: Mapping[str, Value]) -> StageResults:
    function, constants, environment = main_function(stage), Constants(stage), Environment(scope)
    if stage.defects:
        raise InvalidModelError(stage.defects[0])
    block = function.block_specializations[function.opset]
    counts = Counter(operation.type for operation in walk(block.operations))
    interpreter = Interpreter(constants, opset_named(function.opset), counts.total())
    for declared in function.inputs:
        environment.replace(declared.name, _argument(scope.b, arguments[declared.name], declared, interpreter))
    values = {name: _output(name, item) for name, item in zip(block.outputs, interpreter.run(block, environment))}
    return StageResults(values, counts, interpreter.notes, interpreter.classifier, defects=_missing(constants))


def _argument(b: Builder, x: Value, declared: Message, interpreter: Interpreter) -> Value:
    """Converts a feature to the type that the function declares."""
    if x.dtype is UNKNOWN or (type := interpreter.declared_type(declared)) is None:
        return x
    b.origin, (element, sizes) = Origin(declared.name), type
    if sizes is not None and len(sizes) != x.rank and sizes.count(None) < 2:
        x = b.reshape(x, [-1 if size is None else size for size in sizes])
    return _output(declared.name, interpreter.conformed(b, b.cast(x, element.dtype), declared))


def _missing(constants: Constants) -> tuple[str, ...]:
    return tuple(f"the weight file {quoted(name)} is missing" for name in constants.missing_files)


def _function_names(container: Container) -> list[str]:
    """The default comes first, and the others follow as the description lists them."""
    if not (functions := container.body.functions):
        raise InvalidModelError("the program has no function")
    described = container.description
    order = (described.defaultFunctionName, "main", *(each.name for each in described.functions), *sorted(functions))
    return [name for name in dict.fromkeys(order) if name in functions]


def _read_function(container: Container, function: Message, ports: Ports, options: ReadOptions) -> Model:
    block, constants = function.block_specializations[function.opset], Constants(container)
    counts = Counter(operation.type for operation in walk(block.operations))
    scope = ModelScope(options.replace(inputs=None, outputs=None) if container.defects else options)
    environment, interpreter = Environment(scope), None
    ports.declare(scope, environment)
    if container.types_stripped:
        results = _skim(block, environment, constants)
    else:
        interpreter = Interpreter(constants, opset_named(function.opset), counts.total())
        results = interpreter.run(block, environment)
    tensors = {name: _output(name, item) for name, item in zip(block.outputs, results)}
    outputs = dict(ports.outputs(block.outputs))
    model = scope.finish([(port, tensors[name]) for name, port in outputs.items()], ports.new_states(scope.b))
    adopt_flexibility(model, scope.sizes, ports.symbols.ranges, ports.symbols.defaults, ports.symbols.choices)
    model.operators = counts
    model.defects = [*container.defects, *_missing(constants)]
    model.lacks_only_weights = bool(model.defects) and not container.defects
    if interpreter:
        model.notes += dict.fromkeys(interpreter.notes)
        adopt_classifier(model, interpreter.classifier)
        model.native[NATIVE_KEY] = NativeFacts(opset_named(function.opset), ports.features)
    return model


def _skim(block: Message, environment: Environment, constants: Constants) -> list[Item]:
    """Without types nothing can be computed, but the weight files can be looked for."""
    for operation in walk(block.operations):
        inline = (binding.value for argument in operation.inputs.values() for binding in argument.arguments)
        for value in (*operation.attributes.values(), *inline):
            if value.HasField("blobFileValue"):
                constants.reader(value.blobFileValue.fileName)
    results = (UNKNOWN_TYPE,) * len(block.outputs)
    return list(environment.b.append(ops.Opaque(NATIVE_KEY, "func", "its types are stripped", results), (), results))


def _output(name: str, item: Item) -> Value:
    if not isinstance(item, Value):
        raise UnsupportedError(f"the output {quoted(name)} is no numeric tensor")
    return item


def adopt_classifier(model: Model, classifier: Classifier | None) -> None:
    names = {port.alias or port.name: port.name for port in model.outputs}
    if classifier is None or not names.keys() & {classifier.label_output, classifier.probabilities_output}:
        return
    label, scores = (names.get(name, name) for name in (classifier.label_output, classifier.probabilities_output))
    model.labels = classifier.labels
    if {label, scores} <= set(names.values()):
        roles: dict[str, Any] = {label: "label", scores: "probabilities"}
        model.outputs = [replace(port, role=roles.get(port.name)) for port in model.outputs]
