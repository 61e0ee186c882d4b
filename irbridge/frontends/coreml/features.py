"""Describes the features that the stages of a model pass among each other, by their names and types."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from irbridge.formats.coreml import description, types
from irbridge.formats.coreml.description import Classifier
from irbridge.formats.coreml.schema import Message
from irbridge.frontends.coreml.flexible_shapes import Symbols
from irbridge.ir import DType, Note, Shape, Value
from irbridge.ir.dtypes import FLOAT32, FLOAT64, INT64, UNKNOWN

_ARRAY_TYPES = {code: dtype for dtype, code in types.ARRAY_CODES.items()}
_OTHER_TYPES = {"doubleType": FLOAT64, "int64Type": INT64, "imageType": FLOAT32}


class StageResults(NamedTuple):
    values: dict[str, Value]
    operators: Counter[str]
    notes: list[Note]
    classifier: Classifier | None = None
    labels: tuple[str, ...] | tuple[int, ...] = ()
    """These are the labels of a detector's classes."""
    defects: tuple[str, ...] = ()


def dtype_of(feature_type: Message) -> DType:
    if feature_type.HasField("multiArrayType"):
        return _ARRAY_TYPES.get(feature_type.multiArrayType.dataType, FLOAT32)
    return _OTHER_TYPES.get(feature_type.WhichOneof("Type"), UNKNOWN)


def shape_of(feature: Message, symbols: Symbols) -> Shape | None:
    """Returns a feature's shape, or None if the description leaves it out."""
    if feature.type.WhichOneof("Type") in ("doubleType", "int64Type"):
        return ()
    flexibility = description.flexibility_of(feature.type)
    if rank := len(flexibility.ranges or next(iter(flexibility.choices), ())):
        return symbols.shape(feature.name, (None,) * rank, flexibility)
    return flexibility.default if min(flexibility.default, default=0) > 0 else None


def class_labels(message: Message) -> tuple[str, ...] | tuple[int, ...]:
    return tuple(message.stringClassLabels.vector) or tuple(message.int64ClassLabels.vector)
