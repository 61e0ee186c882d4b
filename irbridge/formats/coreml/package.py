"""Defines the folder layout and the manifest of an .mlpackage."""

from __future__ import annotations

import json
from pathlib import Path

from irbridge.errors import InvalidModelError
from irbridge.formats.coreml.blobs import WEIGHTS_NAME, BlobWriter
from irbridge.formats.coreml.schema import Message

MANIFEST = "Manifest.json"
DATA = "Data"
_AUTHOR = "com.apple.CoreML"
# An identifier only has to be unique within its manifest, so fixed ones keep the output deterministic.
_MODEL_ID = "6f1d0c52-8a47-4b3e-9c15-2d7e4a90b1c3"
_WEIGHTS_ID = "b84e27a9-35d6-4f08-a1b2-7c93e5f6d410"


def write_package(folder: Path, model: Message, blobs: BlobWriter) -> None:
    """Fills an empty folder from a `Model` message, whose blob values have the path `blobs.WEIGHTS_PATH`."""
    items = folder / DATA / _AUTHOR
    weights = items / WEIGHTS_NAME
    weights.parent.mkdir(parents=True)
    (items / "model.mlmodel").write_bytes(model.SerializeToString(deterministic=True))
    with open(weights, "wb", 1 << 20) as file:  # Even without blobs: coremltools opens no program that lacks it.
        blobs.write(file)
    entries = {
        _MODEL_ID: _entry("model.mlmodel", "CoreML Model Specification"),
        _WEIGHTS_ID: _entry(weights.parent.name, "CoreML Model Weights"),
    }
    manifest = {"fileFormatVersion": "1.0.0", "itemInfoEntries": entries, "rootModelIdentifier": _MODEL_ID}
    (folder / MANIFEST).write_bytes(json.dumps(manifest, indent=4).encode() + b"\n")


def _entry(name: str, description: str) -> dict[str, str]:
    return {"author": _AUTHOR, "description": description, "name": name, "path": f"{_AUTHOR}/{name}"}


def root_model_path(manifest: bytes) -> str:
    """Returns the path of the `Model` message under `DATA`, as the manifest gives it. The path is not checked."""
    try:
        record = json.loads(manifest)
        path: str = record["itemInfoEntries"][record["rootModelIdentifier"]]["path"]
        return path.encode().decode()
    except json.JSONDecodeError as error:
        raise InvalidModelError(f"{MANIFEST}, line {error.lineno}, column {error.colno}: {error.msg}") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise InvalidModelError(f"{MANIFEST} does not give the path of a root model") from None
