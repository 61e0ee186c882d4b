"""The formats' own runtimes. Each module has a `RUNTIME`, which its `Format` record names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from irbridge.frontends.source import is_text
from irbridge.ir import Array, Model, Port
from irbridge.options import VerifyOptions

Call = Callable[[list[Array]], list[Array]]
"""From the inputs to the outputs. Of a stateful model: those of the second of two calls, and then the states."""


class Runtime(NamedTuple):
    """The source is a `Path` or an object, and the model is what was read from it."""

    title: str
    accepts: Callable[[Any, Model], bool]
    """Whether it is installed here, and loads this kind of source."""
    load: Callable[[Any, Model, VerifyOptions], Call]
    lacks: str
    """Matches the errors that only say that it lacks a kernel, type or version which the format allows."""
    known_flaw: Callable[[Model], str | None] = lambda _: None
    """Why it gives wrong values for this model on this machine, if it is known to."""
    load_optimized: Callable[[Any, Model, VerifyOptions], Call] | None = None
    """Loads the model with the runtime's default settings, where `load` turns its optimiser off."""


def stored_names(ports: Sequence[Port]) -> list[str]:
    return [port.alias or port.name for port in ports]


def is_binary_file(source: Any) -> bool:
    if not (isinstance(source, Path) and source.is_file()):
        return False
    with open(source, "rb") as file:
        return not is_text(file.read(1024))
