"""Converts models among ONNX, Core ML and TOSA.

The names in `__all__` are the public interface. Start at `api/`, and follow `convert` into `driver/` and `passes/`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Loading a subpackage binds its name here, so `verify` is loaded before the function takes that name for good.
import_module("irbridge.verify")

from irbridge._version import VERSION as __version__  # noqa: E402
from irbridge.api import combine, convert, export, inspect, load, register_operator, run, save, verify  # noqa: E402
from irbridge.errors import (  # noqa: E402
    AccuracyError,
    InvalidModelError,
    IRBridgeError,
    UnsupportedError,
    UsageError,
    VerificationError,
)

if TYPE_CHECKING:
    from irbridge import custom, testing
    from irbridge.api.model import Model
    from irbridge.report import Report
    from irbridge.report.inspection import Inspection
    from irbridge.verify.results import Verification

__all__ = [
    "AccuracyError",
    "IRBridgeError",
    "Inspection",
    "InvalidModelError",
    "Model",
    "Report",
    "UnsupportedError",
    "UsageError",
    "Verification",
    "VerificationError",
    "__version__",
    "combine",
    "convert",
    "custom",
    "export",
    "inspect",
    "load",
    "register_operator",
    "run",
    "save",
    "testing",
    "verify",
]

_HOMES = {"Inspection": "report.inspection", "Model": "api.model", "Report": "report", "Verification": "verify.results"}


def _imported_late(name: str) -> Any:
    """Imports what needs NumPy when it is first used."""
    if name in ("custom", "testing"):
        return import_module(f"irbridge.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'irbridge' has no attribute {name!r}")
    return getattr(import_module(f"irbridge.{_HOMES[name]}"), name)


if not TYPE_CHECKING:  # A type checker that saw this would accept any name.
    __getattr__ = _imported_late
