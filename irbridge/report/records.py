"""Defines the facts that a report holds."""

from __future__ import annotations

from collections.abc import Mapping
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
    ) -> None:
        self.source, self.result, self.files, self.notes, self.requirements = source, result, files, notes, requirements
        self.quantization = quantization
        """With `quantize`, this is the loss against the float model on the calibration samples."""
        self.verification: Verification | None = None
        self.npu_verification: Verification | None = None
        """With `verify` and `npu`, where Vela is installed: the result against the command stream compiled from it."""
        self.npu_estimate: NpuEstimate | None = None
        """Vela's estimate for that command stream."""
        self.loss: Loss | None = None
        """With `verify` and a lossy option, this is the loss of the written model against the float one."""

    def to_dict(self) -> dict[str, Any]:
        """Returns the content of a JSON report."""
        return {
            "report_version": REPORT_VERSION,
            "irbridge_version": VERSION,
            "source": self.source.to_dict(),
            "result": self.result.to_dict(),
            "requirements": dict(self.requirements),
            "notes": [note._asdict() for note in self.notes],
            "verification": None if self.verification is None else self.verification.to_dict(),
            **{key: each.to_dict() for key in _OPTIONAL_PARTS if (each := getattr(self, key)) is not None},
        }

    def __str__(self) -> str:
        from irbridge.report.text import report_text

        return report_text(self)

    def __repr__(self) -> str:
        return f"<Report {self.source.name!r} -> {self.result.name!r}, {counted(len(self.notes), 'note')}>"
