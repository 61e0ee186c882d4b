"""From a source to a model: choose the function, read it, and attach what travels with it."""

from __future__ import annotations

import json
from collections import Counter

from irbridge import ops
from irbridge.errors import InvalidModelError, UnsupportedError, UsageError, quoted
from irbridge.formats import boundary_record
from irbridge.formats.coreml import description
from irbridge.formats.coreml.description import NATIVE_KEY, Classifier, NativeFacts
from irbridge.formats.coreml.schema import OPSET_BY_NAME, Message
from irbridge.frontends.coreml.constants import Constants
from irbridge.frontends.coreml.containers import Container, open_container
from irbridge.frontends.coreml.interpreter import Interpreter, opset_named
from irbridge.frontends.coreml.items import Environment, Item, walk
from irbridge.frontends.coreml.ports import Ports
from irbridge.frontends.scope import ModelScope, adopt_flexibility
from irbridge.frontends.source import Source
from irbridge.ir import Model, Note, Value
from irbridge.ir.types import UNKNOWN_TYPE
from irbridge.options import ReadOptions


def read(source: Source, options: ReadOptions) -> Model:
    container = open_container(source)
    name, notes = _function_name(container, options.function)
    function = container.program.functions[name]
    if function.opset not in function.block_specializations:
        raise InvalidModelError(f"the function {quoted(name)} has no body for its opset {quoted(function.opset)}")
    metadata = description.read_metadata(container.description.metadata)
    record = boundary_record.decode(metadata.pop(boundary_record.KEY, None))
    ports = Ports(function, description.described_function(container.description, name), record)
    model = _read_function(container, function, ports, options)
    model.format, model.metadata = NATIVE_KEY, metadata | model.metadata
    model.version = OPSET_BY_NAME[function.opset].tag if function.opset in OPSET_BY_NAME else "unknown"
    model.notes += notes
    model.files = list(container.folder.opened) if container.folder else []
    return model


def _function_name(container: Container, wanted: str | None) -> tuple[str, list[Note]]:
    names = sorted(container.program.functions)
    listed = ", ".join(map(quoted, names[:20]))
    if not names:
        raise InvalidModelError("the program has no function")
    if wanted is not None:
        if wanted not in names:
            raise UsageError(f"--function names {quoted(wanted)}, but the model has {listed}")
        return wanted, []
    name = next(name for name in (container.description.defaultFunctionName, "main", *names) if name in names)
    detail = f"read as the default among {listed}; choose another with --function"
    return name, [Note("warning", f"function {quoted(name)}", detail)] if len(names) > 1 else []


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
    model = scope.finish([(port, tensors[name]) for name, port in outputs.items()], [x.value for x in ports.states])
    adopt_flexibility(model, scope.sizes, ports.symbols.ranges, ports.symbols.defaults, ports.symbols.choices)
    model.operators = counts
    model.defects = [*container.defects, *(f"the weight file {quoted(x)} is missing" for x in constants.missing_files)]
    if interpreter:
        model.notes += dict.fromkeys(interpreter.notes)
        classifier = _adopt_classifier(model, interpreter.classifier)
        model.native[NATIVE_KEY] = NativeFacts(opset_named(function.opset), ports.features, classifier)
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


def _adopt_classifier(model: Model, classifier: Classifier | None) -> Classifier | None:
    names = {port.alias or port.name: port.name for port in model.outputs}
    if classifier is None or not names.keys() & {classifier.label_output, classifier.probabilities_output}:
        return None
    label, scores = (names.get(name, name) for name in (classifier.label_output, classifier.probabilities_output))
    model.metadata[description.CLASS_LABELS_KEY] = json.dumps(classifier.labels)
    return Classifier(classifier.labels, label, scores)
