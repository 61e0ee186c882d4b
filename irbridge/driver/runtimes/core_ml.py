"""Core ML itself, through coremltools on macOS."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from irbridge.driver.runtimes import Runtime, stored_names
from irbridge.ir import Array, Model


def _accepts(source: Any, model: Model) -> bool:
    is_package = isinstance(source, Path) and (source / "Manifest.json").is_file()
    return is_package and sys.platform == "darwin" and not any(port.image for port in (*model.inputs, *model.outputs))


def _run(source: Path, model: Model, inputs: list[Array]) -> list[Array]:
    import coremltools

    loaded = coremltools.models.MLModel(os.fspath(source), compute_units=coremltools.ComputeUnit.CPU_ONLY)
    results = loaded.predict(dict(zip(stored_names(model.inputs), inputs)))
    return [np.asarray(results[name]) for name in stored_names(model.outputs)]


RUNTIME = Runtime("Core ML", _accepts, _run)
