"""Keeps, in a model's metadata, how its source says that pictures are to be normalised for each image input."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from irbridge.ir.model import Model

KEY = "image_normalization"


@dataclass(kw_only=True, frozen=True)
class Normalization:
    """The network expects `(pixel / 255 - mean) / std`. Each of the two has one number, or one for each channel."""

    color: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def is_valid(self) -> bool:
        are_usable = all(self.std) and all(map(math.isfinite, self.mean + self.std))
        return bool(self.mean and self.std) and are_usable and self.color in ("RGB", "BGR", "GRAYSCALE")


def normalizations(model: Model) -> dict[str, Normalization]:
    """Returns them by the inputs' names. There are none if another tool has used the key for something else."""
    try:
        found = {
            name: Normalization(color=x["color"], mean=tuple(map(float, x["mean"])), std=tuple(map(float, x["std"])))
            for name, x in json.loads(model.metadata.get(KEY, "{}")).items()
        }
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        return {}
    return {name: each for name, each in found.items() if each.is_valid}


def set_normalizations(model: Model, by_input: Mapping[str, Normalization]) -> None:
    model.metadata.pop(KEY, None)
    if by_input:
        model.metadata[KEY] = json.dumps({name: asdict(each) for name, each in by_input.items()})
