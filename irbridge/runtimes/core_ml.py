"""Runs a package on Core ML itself, through coremltools on macOS."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from irbridge.formats.coreml.description import described_function
from irbridge.ir import Array, Model, Port
from irbridge.options import VerifyOptions
from irbridge.runtimes import Call, Runtime, stored_names

_COMPUTE_UNITS = {"cpu": "CPU_ONLY", "cpu-gpu": "CPU_AND_GPU", "cpu-ne": "CPU_AND_NE", "all": "ALL"}


def _accepts(source: Any, model: Model) -> bool:
    return sys.platform == "darwin" and isinstance(source, Path) and (source / "Manifest.json").is_file()


def _load(source: Path, model: Model, options: VerifyOptions) -> Call:
    import coremltools

    units = getattr(coremltools.ComputeUnit, _COMPUTE_UNITS[options.compute_units])
    chosen = {"function_name": model.function} if model.function else {}
    loaded = coremltools.models.MLModel(os.fspath(source), compute_units=units, **chosen)
    described = loaded.get_spec().description
    described = described_function(described, model.function) if model.function else described
    kinds = {feature.name: feature.type.WhichOneof("Type") for feature in described.input}

    def call(inputs: list[Array]) -> list[Array]:
        given = zip(stored_names(model.inputs), model.inputs, inputs)
        feeds = {name: _as_feature(kinds.get(name), port, array) for name, port, array in given}
        results, states = _predictions(loaded, feeds, [feature.name for feature in described.state])
        if any(value.dtype.is_integer for value in model.graph.outputs[len(model.outputs) :]):
            states = []  # Core ML shows only the digits that it holds them as.
        ends = zip(stored_names(model.outputs), model.outputs, model.output_values)
        return [_as_array(model, port, results[name], value.rank) for name, port, value in ends] + states

    return call


def _predictions(loaded: Any, feeds: dict[str, Any], state_names: list[str]) -> tuple[dict[str, Any], list[Array]]:
    if not state_names:
        return loaded.predict(feeds), []
    state = loaded.make_state()
    loaded.predict(feeds, state=state)
    return loaded.predict(feeds, state=state), [state.read_state(name) for name in state_names]


def _as_feature(kind: str | None, port: Port, array: Array) -> Any:
    """A scalar feature, such as a detector's threshold, takes a Python number and no array."""
    if kind in ("doubleType", "int64Type"):
        return array.item()
    return _as_picture(port, array) if kind == "imageType" else array


def _equal_labels(model: Model) -> str | None:
    if len(set(model.labels)) < len(model.labels) and any(port.role == "probabilities" for port in model.outputs):
        return "some of its labels are equal, and Core ML gives only one probability for them"
    return None


def _as_picture(port: Port, array: Array) -> Any:
    """Converts [channels, height, width], in the port's order of colours, to a picture, which is always RGB."""
    from PIL import Image

    planes = array.reshape(array.shape[-3:])
    if port.image == "GRAYSCALE_FLOAT16":
        return Image.fromarray(planes[0].astype(np.float32))
    pixels = np.rint(planes[::-1] if port.image == "BGR" else planes).astype(np.uint8)
    return Image.fromarray(pixels[0] if len(pixels) == 1 else np.ascontiguousarray(np.moveaxis(pixels, 0, -1)))


def _as_array(model: Model, port: Port, result: Any, rank: int) -> Array:
    if isinstance(result, dict):
        array = np.array([result[label] for label in model.labels], np.float32)
    elif isinstance(result, str):
        array = np.array(model.labels.index(result))
    elif hasattr(result, "getbands"):
        planes = np.moveaxis(np.atleast_3d(np.asarray(result))[..., :3], -1, 0).astype(np.float32)
        array = planes[::-1] if port.image == "BGR" else planes
    else:
        array = np.asarray(result)
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


_LACKS = (
    r"(?i)specification version|newer version|only (supported|available) on macOS|requires macOS"
    r"|Unable to load (libmodelpackage|CoreML\.framework)"  # coremltools was installed without its compiled part.
)
RUNTIME = Runtime(title="Core ML", accepts=_accepts, load=_load, lacks=_LACKS, known_flaw=_equal_labels)
