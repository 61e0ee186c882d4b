"""Sets up each runtime that can run a model, besides irbridge's evaluator. Nothing else sets one up.

Start with `Runtime` below. Each module defines one as `RUNTIME`, and its format's record in `driver/formats.py` names
that module.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from irbridge.frontends.source import is_text
from irbridge.ir import Array, Model, Port
from irbridge.options import VerifyOptions

Call = Callable[[list[Array]], list[Array]]
"""Runs a loaded model. A stateful model is called twice, and gives the second call's outputs and then its states."""


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """Describes how to load a model. Its functions take the source, a `Path` or an object, and what it holds."""

    title: str
    accepts: Callable[[Any, Model], bool]
    """Tells whether the runtime is installed here, and loads this kind of source."""
    load: Callable[[Any, Model, VerifyOptions], Call]
    lacks: str
    """A pattern for the errors which only say that it lacks a kernel, type or version that the format allows."""
    known_flaw: Callable[[Model], str | None] = lambda _: None
    """Explains why the runtime gives wrong values for this model on this machine, if it is known to."""
    load_optimized: Callable[[Any, Model, VerifyOptions], Call] | None = None
    """Loads the model with the runtime's default settings, where `load` turns its optimiser off."""


def stored_names(ports: Sequence[Port]) -> list[str]:
    return [port.alias or port.name for port in ports]


def is_binary_file(source: Any) -> bool:
    if not (isinstance(source, Path) and source.is_file()):
        return False
    with open(source, "rb") as file:
        return not is_text(file.read(1024))
