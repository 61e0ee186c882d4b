"""Handles the entries of a model's metadata for which ONNX has a field or a standard key of its own."""

from __future__ import annotations

import re
from collections.abc import Mapping

from irbridge.formats.onnx.protos import Message

_STANDARD_KEYS = {"author": "model_author", "license": "model_license"}


def fill_own_fields(header: Message, metadata: Mapping[str, str]) -> None:
    """Fills ONNX's own fields. The entries are written too, since they keep the exact text for converting back."""
    for key, standard in _STANDARD_KEYS.items():
        if key in metadata and standard not in metadata:
            header.metadata_props.add(key=standard, value=metadata[key])
    if "description" in metadata:
        header.doc_string = metadata["description"]
    if (number := _version_number(metadata.get("version", ""))) is not None:
        header.model_version = number


def _version_number(text: str) -> int | None:
    """Parses a plain number, or packs a semantic version into 16, 16 and 32 bits as ONNX's Versioning.md says."""
    if re.fullmatch(r"[0-9]{1,9}", text):
        return int(text)
    if match := re.fullmatch(r"([0-9]{1,4})\.([0-9]{1,4})(?:\.([0-9]{1,9}))?", text):
        major, minor, patch = map(int, match.groups("0"))
        return major << 48 | minor << 32 | patch if major or minor else None
    return None


def without_repeats(metadata: Mapping[str, str]) -> dict[str, str]:
    """Returns the metadata without the standard keys that only repeat another entry."""
    repeats = {(standard, metadata.get(key)) for key, standard in _STANDARD_KEYS.items()}
    return {key: text for key, text in metadata.items() if (key, text) not in repeats}
