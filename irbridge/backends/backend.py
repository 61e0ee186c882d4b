"""Defines what the pipeline needs from a format that it writes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from irbridge.formats.destination import Destination
from irbridge.ir import Model
from irbridge.lowering.rules import Dialect
from irbridge.lowering.target import Target

_NOTABLE_GROWTH = 1.25
_SLACK = 512
"""These bytes allow for the small constants that lowering adds."""


@dataclass(frozen=True, kw_only=True)
class Written:
    version: str
    """This is the format's version or opset, for people to read."""
    operators: Mapping[str, int]
    """This counts the file's uses of each operator, without those that only declare constants."""
    input_names: Sequence[str]
    output_names: Sequence[str]
    """These are the names in the file. The pipeline reports each that differs from its port's name."""
    requirements: Mapping[str, Any] = field(default_factory=dict)
    """These are what a runtime needs for the file, such as profiles and extensions, as strings or lists of them."""
    origins: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """Counts the same operators by the name of the source node that each came from, and by their own name."""


class Backend(Target[Dialect]):
    """A backend is made anew for each conversion, so it may keep state."""

    def write(self, model: Model, destination: Destination) -> Written:
        """Writes a model in which every node is legal. What the user should know goes to `model.note`."""
        raise NotImplementedError

    def write_functions(self, functions: Sequence[Function], destination: Destination) -> list[Written]:
        """Writes several functions as one model, if the format `has_functions`. The first is the default.

        Weights with equal bytes are stored once, and states of one name are one state.
        """
        raise NotImplementedError


class Function(NamedTuple):
    """A model that was lowered for its own backend, and the name under which it is written."""

    name: str
    model: Model
    backend: Any


def note_grown_weights(model: Model, target: str, compressed_bytes: int, written_bytes: int) -> None:
    """`compressed_bytes` is 0 if the source had no compression to lose."""
    if compressed_bytes and written_bytes > _NOTABLE_GROWTH * compressed_bytes + _SLACK:
        sizes = f"from {compressed_bytes / 1e6:.3g} to {written_bytes / 1e6:.3g} MB"
        model.note("dequantized", "weights", f"{target} lacks some of their compression, so they grow {sizes}")
