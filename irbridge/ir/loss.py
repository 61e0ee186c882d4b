"""Records what quantising a model cost.

Ratios of signal to noise are in decibels; None means that there was no noise.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from irbridge.ir.model import Model

LOSSY_KEY = "irbridge.lossy"
"""This key of `Model.metadata` lists the lossy options that made the model, such as "quantize=int8 weights=int4"."""


def lossy_options(model: Model) -> list[str]:
    return model.metadata.get(LOSSY_KEY, "").split()


class Parts(NamedTuple):
    """Along this axis, a tensor has runs of indices that differ in scale. `bounds` has their starts, and the end."""

    axis: int
    bounds: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class PartLoss:
    """Holds the median and the worst figure for one run of indices along an axis of an output."""

    axis: int
    start: int
    stop: int
    snr_db: float | None
    worst_snr_db: float | None


class OutputLoss(NamedTuple):
    name: str
    snr_db: float | None
    """For a float output, this is the median over the samples, of the part for which that is lowest."""
    agreement: float | None
    """For any other output, this is the share of its elements that are as in the float model."""
    worst_snr_db: float | None = None
    worst_sample: str = ""
    top1_agreement: float | None = None
    """For a classifier, this is the share of the samples for which it picks the float model's class."""
    parts: tuple[PartLoss, ...] = ()
    """These are given where the output has parts that differ in scale."""

    @property
    def division(self) -> Parts | None:
        return Parts(self.parts[0].axis, (0, *(part.stop for part in self.parts))) if self.parts else None

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"parts": [dict(vars(each)) for each in self.parts]}


@dataclass(frozen=True, kw_only=True)
class Widening:
    """In an 8-bit model, some nodes read this tensor with 16 bits, or as floats where the target has no such type."""

    tensor: str
    node: str
    """This node makes the tensor. It is empty for an input."""
    readers: tuple[str, ...]
    """It is empty where the tensor is an output, or is read by nodes that stay float."""
    smoothed: bool
    """The tensor is wide only until its channels have been evened out, and the readers get 8 bits."""
    reason: Literal["gain", "min_snr"]
    snr_db: float | None
    """With 8 bits, this tensor alone would have left this at the outputs."""
    cost: float
    """This is an estimate of the time that it adds, as a share of the model's."""


class LayerLoss(NamedTuple):
    node: str
    operator: str
    """This is empty for an input."""
    snr_db: float
    """This is the ratio of signal to noise of the worst output, when this layer alone is quantised."""


class Quantization(NamedTuple):
    activations: str
    samples: int
    """The outputs were compared on this many of the calibration samples."""
    outputs: tuple[OutputLoss, ...]
    costliest_layers: tuple[LayerLoss, ...]
    widened: tuple[Widening, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {
            "outputs": [each.to_dict() for each in self.outputs],
            "costliest_layers": [each._asdict() for each in self.costliest_layers],
            "widened": [vars(each) | {"readers": list(each.readers)} for each in self.widened],
        }


class Loss(NamedTuple):
    """Holds the loss of the written model against the float one, as `verify` measured it."""

    data: str
    """This says which samples were used: "given", "calibration" or "seeded"."""
    samples: int
    outputs: tuple[OutputLoss, ...]

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"outputs": [each.to_dict() for each in self.outputs]}
