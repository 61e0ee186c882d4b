"""Writes a detector as a pipeline. Vision finds objects only where a NonMaximumSuppression model is the last stage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from irbridge import ops
from irbridge.analysis.movement import look_through
from irbridge.backends.backend import Written
from irbridge.errors import quoted
from irbridge.formats import boundary_record
from irbridge.formats.coreml import description
from irbridge.formats.coreml.identifiers import sanitized
from irbridge.formats.coreml.schema import Message, spec
from irbridge.formats.coreml.types import ARRAY_CODES
from irbridge.ir import Graph, Model, Node, Port, TensorType, Value
from irbridge.ir.dtypes import FLOAT32, FLOAT64
from irbridge.ir.liveness import remove_dead_nodes
from irbridge.ir.model import LABELS_KEY
from irbridge.ir.names import UniqueNames

_THRESHOLDS = "iouThreshold", "confidenceThreshold"
_ROLES = "confidence", "coordinates"


class Ending(NamedTuple):
    """Describes a suppression whose results are outputs. Each threshold is a constant or an input of its own."""

    node: Node
    op: ops.PickDetections
    thresholds: Sequence[Value]


def find_ending(model: Model) -> Ending | None:
    graph = model.graph
    nodes = [node for node in graph.walk() if isinstance(node.op, ops.PickDetections)]
    if len(nodes) != 1 or model.states or not isinstance(op := nodes[0].op, ops.PickDetections):
        return None
    node, users = nodes[0], graph.users()
    if any(y in users or graph.outputs.count(y) != 1 or y.dtype is not FLOAT32 for y in node.outputs):
        return None

    def is_private(x: Value) -> bool:
        return len(users[x]) == 1 and x not in graph.outputs

    thresholds = [look_through(x, ops.Reshape, ops.Cast, where=lambda n: is_private(n.output)) for x in node.inputs[2:]]
    if any(x.const is None and (x.producer or not is_private(x)) for x in thresholds):
        return None
    return Ending(node, op, thresholds)


def first_stage(model: Model, ending: Ending) -> Model:
    """Returns the model without its suppression. The last two outputs are the suppression's operands."""
    inputs = [pair for pair in zip(model.inputs, model.graph.inputs) if pair[1] not in ending.thresholds]
    outputs = [pair for pair in zip(model.outputs, model.graph.outputs) if pair[1] not in ending.node.outputs]
    names = UniqueNames((*model.input_names, *model.output_names))
    outputs += [(Port(names.claim(f"raw_{role}")), x) for role, x in zip(_ROLES, ending.node.inputs)]
    front = model.with_graph(Graph([x for _, x in inputs], list(model.graph.nodes), [y for _, y in outputs]))
    front.inputs, front.outputs, front.notes = [port for port, _ in inputs], [port for port, _ in outputs], model.notes
    front.metadata.pop(LABELS_KEY, None)
    remove_dead_nodes(front.graph)
    return front


def assemble(model: Model, ending: Ending, front: Message, written: Written) -> tuple[Message, Written]:
    """Joins the first stage and the suppression. The model's thresholds become the doubles that they are there."""
    whole = spec.Model(specificationVersion=front.specificationVersion)
    whole.pipeline.models.append(front)
    program, last = whole.pipeline.models[0].description, whole.pipeline.models.add()
    last.specificationVersion, names = (
        whole.specificationVersion,
        UniqueNames((*written.input_names, *written.output_names)),
    )
    late = [*zip(model.inputs, model.graph.inputs), *zip(model.outputs, model.graph.outputs)]
    named = {
        x: names.claim(sanitized(port.name))
        for port, x in late
        if x in (*ending.thresholds, *ending.node.outputs) and x.const is None
    }
    _describe_suppression(last, ending, program.output[-2:], named, model.labels)
    # As in exported detectors, only the pipeline lists the thresholds, so that a caller may leave them out.
    by_name = {name: spec.FeatureDescription(name=name, type={"doubleType": {}}) for name in named.values()}
    by_name.update((feature.name, feature) for feature in last.description.output)
    sides = (
        (model.graph.inputs, program.input, whole.description.input),
        (model.graph.outputs, program.output, whole.description.output),
    )
    for values, of_program, of_whole in sides:
        remaining = iter(of_program)
        of_whole.extend(by_name[named[x]] if x in named else next(remaining) for x in values)
    _restore_thresholds(model, ending)
    _restore_descriptions(model, whole.description)
    inputs, outputs = ([x.name for x in side] for side in (whole.description.input, whole.description.output))
    _move_metadata(model, program, whole.description, inputs, outputs)
    operators = {**written.operators, "nonMaximumSuppression": 1}
    return whole, replace(written, operators=operators, input_names=inputs, output_names=outputs)


def _restore_descriptions(model: Model, whole: Message) -> None:
    facts = model.native.get(description.NATIVE_KEY)
    for port, feature in zip((*model.inputs, *model.outputs), (*whole.input, *whole.output)):
        if facts and (original := facts.features.get(port.name)):
            feature.shortDescription, feature.type.isOptional = original.shortDescription, original.type.isOptional


def _move_metadata(model: Model, program: Message, whole: Message, inputs: list[str], outputs: list[str]) -> None:
    whole.metadata.CopyFrom(program.metadata)
    program.ClearField("metadata")
    extra = boundary_record.decode(whole.metadata.userDefined.pop(boundary_record.KEY, None)).extra
    if record := boundary_record.encode(model, inputs, outputs, **extra):
        whole.metadata.userDefined[boundary_record.KEY] = record


def _describe_suppression(
    stage: Message, ending: Ending, inputs: Sequence[Message], named: dict[Value, str], labels: Sequence[str | int]
) -> None:
    op, p, described = ending.op, stage.nonMaximumSuppression, stage.description
    p.pickTop.SetInParent()
    p.pickTop.perClass = op.per_class
    if labels:
        (p.stringClassLabels if isinstance(labels[0], str) else p.int64ClassLabels).vector.extend(labels)
    described.input.extend(inputs)
    for role, feature, y in zip(_ROLES, inputs, ending.node.outputs):
        setattr(p, f"{role}InputFeatureName", feature.name)
        setattr(p, f"{role}OutputFeatureName", named[y])
        array = described.output.add(name=named[y]).type.multiArrayType
        array.dataType, columns = ARRAY_CODES[FLOAT32], y.shape[1] if isinstance(y.shape[1], int) else None
        if op.least == op.most and columns:
            array.shape.extend((op.least, columns))
        else:
            array.shapeRange.sizeRanges.add(lowerBound=op.least, upperBound=-1 if op.most is None else op.most)
            array.shapeRange.sizeRanges.add(lowerBound=columns or 1, upperBound=columns or -1)
    for field, x, usual in zip(_THRESHOLDS, ending.thresholds, op.usual_thresholds):
        given = x.scalar()
        setattr(p, field, usual if given is None or given == FLOAT32.numpy.type(usual) else given)
        if x in named:
            setattr(p, f"{field}InputFeatureName", named[x])


def _restore_thresholds(model: Model, ending: Ending) -> None:
    for index, (port, x) in enumerate(zip(model.inputs, model.graph.inputs)):
        if x in ending.thresholds:
            model.inputs[index] = replace(port, original_dtype=None, was_scalar=False)
            model.graph.inputs[index] = Value(TensorType(FLOAT64, ()), x.name)
            model.notes[:] = [note for note in model.notes if note.subject != f"input {quoted(port.name)}"]
