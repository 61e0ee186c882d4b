"""Takes a model's metadata from the file: its entries of text, and the description that the Task Library reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from irbridge.errors import InvalidModelError
from irbridge.formats.flatbuffer.reader import FlatBuffer
from irbridge.formats.tflite.description import DESCRIPTION_KEY, IDENTIFIER, SCHEMA
from irbridge.formats.tflite.passthrough import SourceFacts
from irbridge.formats.tflite.reader import LenientDecoder
from irbridge.formats.tflite.records import ModelRecord
from irbridge.frontends.source import decoded, is_text
from irbridge.ir import Model, Tensor
from irbridge.ir.image_normalization import Normalization, set_normalizations

_MIN_RUNTIME = "min_runtime_version"
_ABOUT_THE_FILE = {_MIN_RUNTIME, "buffer_location", "keep_stablehlo_constant", "reduced_precision_support"}
"""These entries say how this very file was written, so they are untrue of a converted one."""
_LONGEST_TEXT = 1 << 24
_Table = dict[str, Any]


def _text(data: Tensor) -> str | None:
    content = data.tobytes().rstrip(b"\0") if data.size <= _LONGEST_TEXT else b"\0"
    try:
        return content.decode() if is_text(content) and b"\0" not in content else None
    except UnicodeDecodeError:
        return None


def text_entries(file: ModelRecord) -> dict[str, str]:
    entries = {name: _text(data) for name, data in file.metadata.items() if name not in _ABOUT_THE_FILE}
    return {name: text for name, text in entries.items() if text is not None}


def version(file: ModelRecord) -> str:
    needed = _text(file.metadata[_MIN_RUNTIME]) if _MIN_RUNTIME in file.metadata else None
    return f"for runtime {needed[:20]} or later" if needed else "schema 3"


def add_description(model: Model, facts: SourceFacts) -> None:
    """Adds the labels, the normalisation of images and the credits. A runtime ignores a damaged description."""
    if facts.description is None:
        return
    try:
        content = facts.description.tobytes()
        if content[4:8] != IDENTIFIER:
            raise InvalidModelError("it lacks its identifier")
        root = LenientDecoder(FlatBuffer(content), SCHEMA).root("Model")
        credits = {key: root[key] for key in ("name", "description", "version", "author", "license") if root[key]}
        model.metadata = credits | model.metadata
        for subgraph in root["subgraphs"][:1]:
            found = {
                name: image
                for name, tensor in zip(facts.described_inputs, subgraph["inputs"])
                if (image := _image(tensor))
            }
            set_normalizations(model, {port.name: found[port.name] for port in model.inputs if port.name in found})
            if labels := _labels(facts.associated_files, subgraph["outputs"]):
                model.labels = labels
    except InvalidModelError as error:
        model.note("warning", f"metadata entry '{DESCRIPTION_KEY}'", f"is damaged, and was left out: {error}")


def _image(tensor: _Table) -> Normalization | None:
    content = tensor["content"]
    if not content or content["properties_type"] != "Image" or not content["properties"]:
        return None
    color = "GRAYSCALE" if content["properties"]["color_space"] == "GRAYSCALE" else "RGB"
    for unit in tensor["process_units"]:
        if unit["options_type"] == "Normalization" and (options := unit["options"]):
            mean, std = (tuple(number / 255 for number in options[key]) for key in ("mean", "std"))
            if not (found := Normalization(color=color, mean=mean, std=std)).is_valid:
                raise InvalidModelError("a mean or a deviation is missing, zero or not finite")
            return found
    return None


def _labels(files: Mapping[str, bytes], outputs: Sequence[_Table]) -> list[str]:
    """Returns the lines of the first file of labels. Later files translate it, or belong to other outputs."""
    for associated in (associated for tensor in outputs for associated in tensor["associated_files"]):
        if associated["type"] in ("AXIS_LABELS", "VALUE_LABELS") and associated["name"] in files:
            return [line.strip() for line in decoded(files[associated["name"]]).rstrip().split("\n")]
    return []
