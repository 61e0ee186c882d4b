"""Reads and writes the attributes in which MIL text carries what a package has in its description."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from irbridge.errors import InvalidModelError
from irbridge.formats.coreml import values
from irbridge.formats.coreml.description import Flexibility, described_function, flexibility_of
from irbridge.formats.coreml.schema import Message, spec

FLEXIBLE_SHAPES = "FlexibleShapeInformation"
"""The function attribute in which Apple's compiler lists flexible shapes."""
DESCRIPTION = "irbridgeDescription"
"""The program attribute in which irbridge keeps the `ModelDescription`, in protobuf's JSON mapping."""

_SHAPES = "dict<{string}, tensor<int32, [?]>>"
_SECTION_TYPES = {
    "DefaultShapes": _SHAPES,
    "RangeDims": "dict<{string}, list<tensor<int32, [2]>, ?>>",
    "EnumeratedShapes": f"dict<{{string}}, {_SHAPES}>",
}
_LARGEST_BOUND = (1 << 31) - 1


def flexible_sections(description: Message, function: str) -> list[tuple[str, str, dict[str, Any]]]:
    """Lists the parts of `FLEXIBLE_SHAPES`, each as its key, its type (with `{string}` to fill in) and its data."""
    shapes = {x.name: flexibility_of(x.type) for x in described_function(description, function).input}
    shapes = {name: shape for name, shape in sorted(shapes.items()) if shape.ranges or shape.choices}
    enumerated = {name: shape.choices for name, shape in shapes.items() if shape.choices}
    sections: dict[str, dict[str, Any]] = {
        "DefaultShapes": {name: list(shape.default) for name, shape in shapes.items()},
        "RangeDims": {
            name: [[low, -1 if high is None else min(high, _LARGEST_BOUND)] for low, high in shape.ranges]
            for name, shape in shapes.items()
            if shape.ranges
        },
        "EnumeratedShapes": {
            f"{number:08x}": dict(zip(enumerated, map(list, choice)))
            for number, choice in enumerate(zip(*enumerated.values()))
        },
    }
    return [(key, _SECTION_TYPES[key], data) for key, data in sections.items() if data]


def read_flexible_shapes(attributes: Mapping[str, Message]) -> dict[str, Flexibility]:
    """Reads each input's allowed shapes from a function's attributes."""
    if FLEXIBLE_SHAPES not in attributes:
        return {}
    try:
        sections = {key: dict(data) for key, data in values.read_plain(attributes[FLEXIBLE_SHAPES])}
        defaults, ranges = sections.get("DefaultShapes", {}), sections.get("RangeDims", {})
        choices = [dict(choice) for choice in sections.get("EnumeratedShapes", {}).values()]
        return {
            name: Flexibility(
                tuple(map(int, defaults.get(name, ()))),
                tuple((int(low), int(high) if high >= 0 else None) for low, high in ranges.get(name, ())),
                tuple(tuple(map(int, choice[name])) for choice in choices if name in choice),
            )
            for name in {**defaults, **ranges, **(choices[0] if choices else {})}
        }
    except (ValueError, TypeError, OverflowError):
        raise InvalidModelError(f"the attribute {FLEXIBLE_SHAPES} does not have the form of shapes") from None


def description_text(description: Message) -> str | None:
    """Returns the value of `DESCRIPTION`, or None if the description adds nothing to the program."""
    features = [*description.input, *description.output, *description.state]
    plain = all(not x.shortDescription and not x.type.isOptional and not x.type.HasField("imageType") for x in features)
    if plain and not description.metadata.ByteSize() and not description.functions:
        return None
    from google.protobuf import json_format

    return json.dumps(json_format.MessageToDict(description), sort_keys=True, separators=(",", ":"))


def read_description(attributes: Mapping[str, Message]) -> Message | None:
    """Reads the model's description from a program's attributes, if it is there."""
    if DESCRIPTION not in attributes:
        return None
    from google.protobuf import json_format

    try:
        return json_format.Parse(values.read_plain(attributes[DESCRIPTION]), spec.ModelDescription(), True)
    except (json_format.Error, ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise InvalidModelError(f"the attribute {DESCRIPTION} is damaged; remove it, or convert again") from None
