"""Makes a model a classifier, whose first output holds the probabilities of the labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import Problem, Remedy, UsageError, quoted
from irbridge.ir import Model, Port, Value, dims
from irbridge.ir.dtypes import FLOAT32, INT64, UNKNOWN
from irbridge.ir.names import UniqueNames
from irbridge.passes.boundary import adapt_output
from irbridge.passes.interface.probabilities import holds_probabilities

_LABEL_OUTPUT = "classLabel"


def add_labels(model: Model, labels: Sequence[str | int]) -> None:
    """Gives the model these labels. One that is a classifier already gets them in place of its own."""
    if not labels:
        raise UsageError(f"the model has no labels in its metadata; give them with {Remedy('labels')}")
    if not model.outputs:
        raise UsageError(f"{Remedy('labels')} needs an output, and the model has none")
    roles = [port.role for port in model.outputs]
    index = roles.index("probabilities") if "probabilities" in roles else 0
    _give_real_numbers(model, index)
    port, scores = model.outputs[index], model.graph.outputs[index]
    if scores.dtype is UNKNOWN:  # The node that was not read is reported later.
        return
    axis = _class_axis(port, scores, len(labels))
    model.labels, model.outputs[index] = labels, replace(port, role="probabilities")
    model.note("labels", f"output {quoted(port.name)}", f"holds the probabilities of {len(labels)} labelled classes")
    if not (port.role or port.softmax or holds_probabilities(model.graph, scores)):
        if len(labels) == 1:
            raise UsageError(
                f"{Remedy('labels')} has one label, whose softmax is always 1; end {quoted(port.name)} in a sigmoid"
            )
        adapt_output(model.graph, index, lambda b, x: b.softmax(x, axis))
        model.outputs[index] = replace(model.outputs[index], softmax=True)
        model.note("softmax", f"output {quoted(port.name)}", "gets a softmax, so that it holds probabilities")
    if "label" in roles:
        _set_label(model, roles.index("label"), model.graph.outputs[index])


def _give_real_numbers(model: Model, index: int) -> None:
    """Dequantises an integer output that declares a scale."""
    port, y = model.outputs[index], model.graph.outputs[index]
    if port.declared_quantization is None or not y.dtype.is_integer or port.original_dtype:
        return
    scale, zero_point = port.declared_quantization

    def dequantize(b: Builder, x: Value) -> Value:
        parameters = b.scalar(scale, FLOAT32, x.rank), b.scalar(zero_point, x.dtype, x.rank)
        return b.apply(ops.Dequantize((0,) * x.rank), x, *parameters)

    adapt_output(model.graph, index, dequantize)
    model.outputs[index] = replace(port, declared_quantization=None)
    model.note("retyped", f"output {quoted(port.name)}", f"{y.dtype} became float32, so that it holds probabilities")


def _class_axis(port: Port, scores: Value, count: int) -> int:
    """Finds the axis of the classes, beside which there may only be a batch."""
    output = f"output {quoted(port.name)} is {scores.type}"
    if not scores.dtype.is_float:
        raise UsageError(
            f"{Remedy('labels')} needs float scores, but {output}; choose another with {Remedy('outputs')}"
        )
    axes = [axis for axis, size in enumerate(scores.shape) if size != 1 and (axis or scores.rank == 1)]
    if len(axes) > 1 or not scores.rank:
        raise UsageError(
            f"{Remedy('labels')} needs one score for each class, but {output}; choose another with {Remedy('outputs')}"
        )
    axis = axes[0] if axes else 0 if scores.shape[0] == count else scores.rank - 1
    if scores.shape[axis] != count:
        raise UsageError(f"{Remedy('labels')} has {count} label{'s' * (count != 1)}, but {output}")
    return axis


def _set_label(model: Model, index: int, probabilities: Value) -> None:
    labels = model.labels

    def best(b: Builder, old: Value) -> Value:
        place = b.reshape(b.apply(ops.ArgMax(0), b.reshape(probabilities, (len(labels),))), (1,))
        return place if isinstance(labels[0], str) else b.gather(b.constant(labels, INT64), place, 0)

    adapt_output(model.graph, index, best)


def distinct_labels(labels: Sequence[str | int]) -> tuple[str | int, ...]:
    """Appends the class's position to each string that an earlier class has too, as in "crane (517)"."""
    taken, distinct = set(labels), dict[str | int, None]()
    for position, label in enumerate(labels):
        if label in distinct and isinstance(label, str):
            while label in taken:
                label = f"{label} ({position})"
        taken.add(label)
        distinct[label] = None
    return tuple(distinct) if len(distinct) == len(labels) else tuple(labels)


def _tell_labels_apart(model: Model) -> list[Problem]:
    """A classifier gives a dictionary from label to probability, in which equal labels would share one entry."""
    given, distinct = model.labels, distinct_labels(model.labels)
    for old, new in zip(given, distinct):
        if old != new:
            model.note("renamed", f"label {quoted(old)}", f"names several classes, so one becomes {quoted(new)}")
    if distinct != given:
        model.labels = distinct
    cause = f"names several classes, which would share one entry of the dictionary; pass {Remedy('labels')} that differ"
    return [Problem(f"label {quoted(label)}", cause) for label, count in Counter(distinct).items() if count > 1]


def add_label_output(model: Model, is_required: bool) -> list[Problem]:
    """Adds the best label as an output, for a target whose classifiers give it and take one sample at a time."""
    roles = [port.role for port in model.outputs]
    if "probabilities" not in roles or not model.labels:
        return []
    if problems := _tell_labels_apart(model):
        return problems
    if "label" in roles:
        return []
    index = roles.index("probabilities")
    scores, subject = model.graph.outputs[index], f"output {quoted(model.outputs[index].name)}"
    if scores.size != len(model.labels) or not scores.dtype.is_float:
        pin = Remedy("dims", dict.fromkeys(dims.symbols_in(scores.shape), 1))
        cause = f"is {scores.type}, and a classifier gives the float probabilities of one sample"
        cause += f"; pass {pin}" if pin.value else ""
        if is_required:
            return [Problem(subject, cause)]
        model.note("warning", subject, cause)
        return []
    name = UniqueNames([*model.input_names, *model.output_names]).claim(_LABEL_OUTPUT)
    model.graph.outputs.insert(len(roles), scores)
    model.outputs.append(Port(name, role="label"))
    _set_label(model, len(roles), scores)
    model.note("added", f"output {quoted(name)}", "is the most probable label")
    return []
