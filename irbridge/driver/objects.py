"""Written models as objects of their formats' own libraries."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any


def model_proto(path: Path) -> Any:
    import onnx

    return onnx.load(path)


def ml_model(path: Path) -> Any:
    """Given a specification and its weights, coremltools makes a package of its own. Only macOS can load that."""
    import coremltools

    described = coremltools.models.MLModel(str(path), skip_model_load=True)
    loads = sys.platform == "darwin"
    return coremltools.models.MLModel(
        described.get_spec(), weights_dir=described.weights_dir, skip_model_load=not loads
    )
