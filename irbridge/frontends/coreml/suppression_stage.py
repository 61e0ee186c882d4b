"""Reads the NonMaximumSuppression model, which ends the pipeline of an object detector."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from irbridge import ops
from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.coreml import description
from irbridge.formats.coreml.schema import Message
from irbridge.frontends.coreml.containers import SUPPRESSION, Container
from irbridge.frontends.coreml.features import StageResults, class_labels
from irbridge.frontends.scope import Scope
from irbridge.ir import Note, Origin, Value, dims
from irbridge.ir.dtypes import FLOAT32, UNKNOWN
from irbridge.ir.types import UNKNOWN_TYPE, require


def run_suppression(stage: Container, scope: Scope, arguments: Mapping[str, Value]) -> StageResults:
    b, p = scope.b, stage.body
    names = p.confidenceOutputFeatureName, p.coordinatesOutputFeatureName
    b.origin, results = (
        Origin(names[0], SUPPRESSION),
        StageResults({}, Counter([SUPPRESSION]), [], labels=class_labels(p)),
    )
    for name in (p.confidenceInputFeatureName, p.coordinatesInputFeatureName):
        if name not in arguments:
            raise InvalidModelError(f"the suppression needs {quoted(name)}, which is not among its inputs")
    scores, boxes = arguments[p.confidenceInputFeatureName], arguments[p.coordinatesInputFeatureName]
    if any(x.dtype is UNKNOWN for x in arguments.values()):
        opaque = ops.Opaque(description.NATIVE_KEY, SUPPRESSION, "", (UNKNOWN_TYPE,) * 2)
        return results._replace(values=dict(zip(names, b.append(opaque, list(arguments.values()), opaque.results))))
    usual = p.iouThreshold, p.confidenceThreshold
    thresholds = []
    for name, number in zip((p.iouThresholdInputFeatureName, p.confidenceThresholdInputFeatureName), usual):
        thresholds.append(b.reshape(arguments.get(name) or b.scalar(number, FLOAT32), ()))
        if name in arguments and arguments[name].const is None:
            detail = f"is a threshold of the suppression, and the model's own value for it is {number:g}"
            results.notes.append(Note("warning", f"input {quoted(name)}", detail))
    least, most = _row_bounds(stage.description)
    size = least if least == most else b.new_symbol("detections", least, most or dims.LARGEST_SIZE)
    op = ops.PickDetections(size, least, most, p.pickTop.perClass, usual)
    boxes = b.reshape(boxes, (-1, 4))  # A network of rank 5 gives them with more axes.
    scores = scores if scores.rank == 2 else b.reshape(scores, (boxes.shape[0], -1))
    picked = b.emit(op, *(b.cast(x, FLOAT32) for x in (scores, boxes, *thresholds)))
    return results._replace(values=dict(zip(names, picked)))


def _row_bounds(described: Message) -> tuple[int, int | None]:
    """The shape of either output may ask for a least and a most number of rows."""
    for feature in described.output:
        shapes = description.flexibility_of(feature.type)
        if len({choice[:1] for choice in shapes.choices}) > 1:
            raise UnsupportedError("Core ML does not document how a suppression fills enumerated shapes")
        if shapes.ranges:
            least, most = shapes.ranges[0]
            require(
                least <= (dims.LARGEST_SIZE if most is None else most) <= dims.LARGEST_SIZE,
                "its rows have wrong bounds",
            )
            return least, most
        if shapes.default and 0 < shapes.default[0] <= dims.LARGEST_SIZE:
            return shapes.default[0], shapes.default[0]
    return 0, None
