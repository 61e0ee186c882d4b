"""What the pipeline needs from a format that it writes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from irbridge.formats.destination import Destination
from irbridge.ir import Model
from irbridge.lowering.target import Target


class Written(NamedTuple):
    version: str
    """The format's version or opset, for people to read."""
    operators: Mapping[str, int]
    """How often the file uses each of the format's operators, without those that only declare constants."""
    input_names: Sequence[str]
    output_names: Sequence[str]
    """As they are in the file. The pipeline reports each that differs from its port's name."""
    requirements: Mapping[str, Any] = {}
    """What a runtime needs for this file, such as profiles and extensions: strings, or lists of them."""


class Backend(Target):
    """Made anew for each conversion, so it may keep state."""

    def write(self, model: Model, destination: Destination) -> Written:
        """Write a model in which every node is legal. What the user should know goes to `model.note`."""
        raise NotImplementedError
