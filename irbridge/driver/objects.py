"""Loads written models as objects of their formats' own libraries."""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from irbridge.errors import UsageError


def model_proto(path: Path) -> Any:
    import onnx

    return onnx.load(path)


def ml_model(path: Path) -> Any:
    """Given a specification and its weights, coremltools makes a package of its own. Only macOS can load that."""
    try:
        import_module("coremltools.libmodelpackage")
    except ImportError:  # It has no wheels for Windows, for Linux on Arm, or for the newest Python.
        raise UsageError(
            "coremltools has no compiled part for this system or this version of Python, so it cannot make an MLModel; "
            "write a .mlpackage with `irbridge.convert`, which does not need that part"
        ) from None
    import coremltools

    described = coremltools.models.MLModel(str(path), skip_model_load=True)
    loads = sys.platform == "darwin"
    return coremltools.models.MLModel(
        described.get_spec(), weights_dir=described.weights_dir, skip_model_load=not loads
    )
