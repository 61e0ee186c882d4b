"""Convert models among ONNX, Core ML and TOSA. The names in `__all__` are the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from irbridge._version import VERSION as __version__
from irbridge.api import convert, load, run, save
from irbridge.errors import InvalidModelError, IRBridgeError, UnsupportedError, UsageError, VerificationError

if TYPE_CHECKING:
    from irbridge.ir import Model
    from irbridge.report import Report

__all__ = [
    "IRBridgeError",
    "InvalidModelError",
    "Model",
    "Report",
    "UnsupportedError",
    "UsageError",
    "VerificationError",
    "__version__",
    "convert",
    "load",
    "run",
    "save",
]

_HOMES = {"Model": "irbridge.ir", "Report": "irbridge.report"}


def __getattr__(name: str) -> Any:
    """These need NumPy, so they are imported when first used."""
    if name not in _HOMES:
        raise AttributeError(f"module 'irbridge' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
