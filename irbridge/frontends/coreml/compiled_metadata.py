"""Turns the metadata.json of a compiled bundle into the description that its package had."""

from __future__ import annotations

import json
from typing import Any

from irbridge.errors import InvalidModelError
from irbridge.formats.coreml.description import COLOR_SPACES
from irbridge.formats.coreml.schema import Message, spec

METADATA_NAME = "metadata.json"
_FIELDS = {"author": "author", "license": "license", "shortDescription": "shortDescription", "version": "versionString"}
_SCHEMAS = {"inputSchema": "input", "outputSchema": "output", "stateSchema": "state"}


def describe(content: bytes) -> Message:
    """Builds the description. Shapes are left out, since the program has them."""
    description = spec.ModelDescription()
    try:
        (record,) = json.loads(content)
        for key, field in _FIELDS.items():
            setattr(description.metadata, field, record.get(key, ""))
        description.metadata.userDefined.update(record.get("userDefinedMetadata", {}))
        description.defaultFunctionName = record.get("defaultFunctionName", "")
        _describe_features(description, record)
        for function in record.get("functions", ()):
            _describe_features(description.functions.add(name=function["name"]), function)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise InvalidModelError(f"{METADATA_NAME} is damaged; the model can be read without it") from None
    return description


def _describe_features(target: Message, record: dict[str, Any]) -> None:
    for key, field in _SCHEMAS.items():
        for item in record.get(key, ()):
            feature = getattr(target, field).add(name=item["name"], shortDescription=item.get("shortDescription", ""))
            feature.type.isOptional = item.get("isOptional") == "1"
            if item.get("type") == "Image":
                feature.type.imageType.colorSpace = _color_space(item.get("colorspace", "").upper())


def _color_space(name: str) -> int:
    if name.startswith("GRAY"):
        return COLOR_SPACES["GRAYSCALE_FLOAT16" if "16" in name else "GRAYSCALE"]
    return COLOR_SPACES.get(name, 0)
