"""Reads what a function has beside plain tensors: states, buffers and classes."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import quoted
from irbridge.formats.coreml.description import Classifier
from irbridge.frontends.coreml.items import Labels, StateCell
from irbridge.frontends.coreml.registry import Context, Values, reads
from irbridge.ir import Note, Value, dtypes
from irbridge.ir.types import require


@reads("read_state", since=18)
def read_state(b: Builder, input: StateCell) -> Value:
    return input.value


@reads("write_state", since=18)
def write_state(b: Builder, input: StateCell, data: Value) -> Values:
    require(data.type.fits(input.value.type), f"the state is {input.value.type}, but the data is {data.type}")
    input.value = b.reshape(data, input.value.shape)
    return []


@reads("pixel_buffer_to_tensor", "tensor_buffer_to_tensor", "tensor_to_pixel_buffer", "tensor_to_tensor_buffer")
def buffer(b: Builder, input: Value) -> Value:
    """In the IR, a buffer is its tensor already."""
    return input


@reads("classify", keeps_types=False)
def classify(b: Builder, context: Context, probabilities: Value, classes: Labels) -> Values:
    """The best class and the dictionary of probabilities both become tensors, since the IR has no strings."""
    labels, names = classes.items, [output.name for output in context.operation.outputs]
    require(labels and len(names) == 2, "it needs classes, and gives two results")
    classifier = Classifier(labels=labels, label_output=names[0], probabilities_output=names[1])
    context.interpreter.classifier = classifier
    return [best_class(b, probabilities, classifier, context.interpreter.notes), probabilities]


def best_class(b: Builder, probabilities: Value, classifier: Classifier, notes: list[Note]) -> Value:
    labels = classifier.labels
    best = b.reshape(b.apply(ops.ArgMax(0), b.reshape(probabilities, (len(labels),))), (1,))
    if isinstance(labels[0], str):
        detail = "the label is the best class's position in the metadata entry 'class_labels'"
        notes.append(Note("retyped", f"output {quoted(classifier.label_output)}", detail))
        return best
    return b.gather(b.constant(labels, dtypes.INT64), best, 0)
