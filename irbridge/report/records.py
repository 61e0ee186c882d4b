"""Defines the facts that a report holds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from irbridge._version import VERSION
from irbridge.driver.summary import ModelSummary
from irbridge.errors import counted
from irbridge.ir import Note

if TYPE_CHECKING:
    from irbridge.ir.loss import Loss, Quantization
    from irbridge.runtimes.vela import NpuEstimate
    from irbridge.verify.results import Verification

REPORT_VERSION = 1
_OPTIONAL_PARTS = ("quantization", "loss", "npu_verification", "npu_estimate")


@dataclass(frozen=True, kw_only=True)
class Layer:
    """Describes one node of the source. It is a row of the page's table, and an entry of a JSON report's `layers`."""

    node: str
    operator: str
    error: float | None
    """This is the relative error of the node's result, or None if that has no counterpart or was not compared."""
    became: Mapping[str, int]
    """This counts the written operators that the node became."""
    part_of: str | None
    """For a node that became no operator of its own, this names the node that it was fused into, if any."""
    weight_bytes: int
    multiply_accumulates: int | None
    cycles: int | None

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"became": dict(self.became)}


@dataclass(frozen=True, kw_only=True)
class LayerComparison:
    """Says what the layers' errors measure."""

    description: str
    tolerance: float | None
    """This is None for the loss of quantising, which is measured and not judged."""


class Report:
    """Describes what `convert` or `save` did. `str(report)` is the summary that the command line prints."""

    def __init__(
        self,
        source: ModelSummary,
        result: ModelSummary,
        files: tuple[Path, ...],
        notes: tuple[Note, ...],
        requirements: Mapping[str, Any],
        quantization: Quantization | None = None,
        origins: Mapping[tuple[str, str], int] | None = None,
    ) -> None:
        self.source, self.result, self.files, self.notes, self.requirements = source, result, files, notes, requirements
        self.quantization = quantization
        """With `quantize`, this is the loss against the float model on the calibration samples."""
        self.verification: Verification | None = None
        self.npu_verification: Verification | None = None
        """With `verify` and `npu`, this compares the result with its command stream, where Vela is installed."""
        self.npu_estimate: NpuEstimate | None = None
        """Vela's estimate for that command stream."""
        self.functions: dict[str, Report] = {}
        """The report on each function, if the result has several. The ports above are then those of the default."""
        self.loss: Loss | None = None
        """With `verify` and a lossy option, this is the loss of the written model against the float one."""
        self.origins = origins or {}
        """This counts the written operators by the name of their source node, and by their own."""
        self.layers: tuple[Layer, ...] = ()
        """With `report`, this describes each node of the source."""
        self.layer_comparison: LayerComparison | None = None

    def to_dict(self) -> dict[str, Any]:
        """Returns the content of a JSON report."""
        return {
            "report_version": REPORT_VERSION,
            "irbridge_version": VERSION,
            "source": self.source.to_dict(),
            "result": self.result.to_dict(),
            "requirements": dict(self.requirements),
            **({"functions": {name: x.to_dict() for name, x in self.functions.items()}} if self.functions else {}),
            "notes": [note._asdict() for note in self.notes],
            "verification": None if self.verification is None else self.verification.to_dict(),
            "layers": [layer.to_dict() for layer in self.layers],
            "layer_errors": self.layer_comparison and self.layer_comparison.description,
            **{key: each.to_dict() for key in _OPTIONAL_PARTS if (each := getattr(self, key)) is not None},
        }

    def __str__(self) -> str:
        from irbridge.report.text import report_text

        return report_text(self)

    def __repr__(self) -> str:
        return f"<Report {self.source.name!r} -> {self.result.name!r}, {counted(len(self.notes), 'note')}>"
