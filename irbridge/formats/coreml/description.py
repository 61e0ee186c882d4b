"""Handles the description that a model has beside its program: flexible shapes, images, classes and metadata."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from irbridge.formats.coreml.schema import Message, Opset

NATIVE_KEY = "coreml"
COLOR_SPACES = {"GRAYSCALE": 10, "RGB": 20, "BGR": 30, "GRAYSCALE_FLOAT16": 40}
"""The code of each colour space, under the name that `Port.image` uses."""
SYMBOLS_KEY = "dims"
"""The boundary record's key that names each flexible input's symbols, axis by axis, with null for a fixed size."""

_METADATA_FIELDS = {
    "author": "author",
    "license": "license",
    "description": "shortDescription",
    "version": "versionString",
}


@dataclass(frozen=True, kw_only=True)
class Classifier:
    """Names the two outputs that `classify` computes. In the IR, both are tensors."""

    labels: tuple[str, ...] | tuple[int, ...]
    label_output: str
    """This output has shape [1]. It is the best label if labels are integers, and otherwise that label's index."""
    probabilities_output: str
    """This output is the operand of `classify`, unchanged."""


class NativeFacts(NamedTuple):
    """The facts about a Core ML source that are kept in `Model.native[NATIVE_KEY]`."""

    opset: Opset
    features: Mapping[str, Message] = {}
    """The `FeatureDescription` of inputs, outputs and states, by port name. Their shapes are from before any pin."""


class Flexibility(NamedTuple):
    """The shapes that one input may have. An upper bound of None means that there is none."""

    default: tuple[int, ...] = ()
    ranges: tuple[tuple[int, int | None], ...] = ()
    choices: tuple[tuple[int, ...], ...] = ()
    """Inputs with choices take them together: the first of each, or the second of each, and so on."""


def read_metadata(metadata: Message) -> dict[str, str]:
    fields = {key: text for key, field in _METADATA_FIELDS.items() if (text := getattr(metadata, field))}
    return dict(sorted(metadata.userDefined.items())) | fields


def write_metadata(metadata: Message, items: Mapping[str, str]) -> None:
    for key, text in items.items():
        if key in _METADATA_FIELDS:
            setattr(metadata, _METADATA_FIELDS[key], text)
        else:
            metadata.userDefined[key] = text


def described_function(description: Message, name: str) -> Message:
    """Returns the message that lists a function's ports. For a lone function, that is the description itself."""
    return next((function for function in description.functions if function.name == name), description)


def image_channels(color_space: int) -> int:
    return 3 if color_space in (COLOR_SPACES["RGB"], COLOR_SPACES["BGR"]) else 1


def flexibility_of(feature_type: Message) -> Flexibility:
    """Reads the allowed shapes from a `FeatureType`. An image has the shape [1, channels, height, width]."""
    if feature_type.HasField("imageType"):
        image = feature_type.imageType
        front, bounds = (1, image_channels(image.colorSpace)), image.imageSizeRange
        ranges = (*((size, size) for size in front), _bounds(bounds.heightRange), _bounds(bounds.widthRange))
        return Flexibility(
            (*front, image.height, image.width),
            ranges if image.HasField("imageSizeRange") else (),
            tuple((*front, size.height, size.width) for size in image.enumeratedSizes.sizes),
        )
    array = feature_type.stateType.arrayType if feature_type.HasField("stateType") else feature_type.multiArrayType
    return Flexibility(
        tuple(array.shape),
        tuple(map(_bounds, array.shapeRange.sizeRanges)),
        tuple(tuple(choice.shape) for choice in array.enumeratedShapes.shapes),
    )


def _bounds(size_range: Message) -> tuple[int, int | None]:
    return size_range.lowerBound, size_range.upperBound if size_range.upperBound >= 0 else None
