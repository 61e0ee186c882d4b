"""What quantising a model cost. Ratios of signal to noise are in decibels; None means that there was no noise."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from irbridge.ir.model import Model

LOSSY_KEY = "irbridge.lossy"
"""In `Model.metadata`: the lossy options that made the model, such as "quantize=int8 weights=int4"."""


def lossy_options(model: Model) -> list[str]:
    return model.metadata.get(LOSSY_KEY, "").split()


class OutputLoss(NamedTuple):
    name: str
    snr_db: float | None
    """Of a float output."""
    agreement: float | None
    """Of any other: the share of its elements that are as in the float model."""


class LayerLoss(NamedTuple):
    node: str
    operator: str
    """Empty for an input."""
    snr_db: float
    """Of the worst output, when this layer alone is quantised."""


class Quantization(NamedTuple):
    activations: str
    samples: int
    """How many of the calibration samples the outputs were compared on."""
    outputs: tuple[OutputLoss, ...]
    costliest_layers: tuple[LayerLoss, ...]

    def to_dict(self) -> dict[str, Any]:
        lists = {name: [each._asdict() for each in getattr(self, name)] for name in ("outputs", "costliest_layers")}
        return self._asdict() | lists


class Loss(NamedTuple):
    """Of the written model against the float one, as `verify` measured it."""

    data: str
    """Which samples: "given", "calibration" or "seeded"."""
    samples: int
    outputs: tuple[OutputLoss, ...]

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"outputs": [each._asdict() for each in self.outputs]}
