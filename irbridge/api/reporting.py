"""Gathers what only the report files need while a conversion runs, and writes them at its end."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from irbridge.ir import Model
from irbridge.passes.pipeline import Stage
from irbridge.report.files import write_reports
from irbridge.report.layers import LayerRecorder
from irbridge.report.records import LayerComparison, Report

if TYPE_CHECKING:
    from irbridge.api.lossy import Lossy


class Reporter:
    """Takes the source before it is lowered. The pipeline calls `remember` after each stage."""

    def __init__(self, source: Model, paths: Sequence[Path], lossy: Lossy | None) -> None:
        self._recorder, self._paths, self._lossy = LayerRecorder(source), paths, lossy
        self._errors: dict[str, float] = {}

    def remember(self, stage: Stage, model: Model) -> None:
        self._recorder.remember(stage, model)
        if self._lossy:
            self._lossy.remember(stage, model)

    def trace_unverified(self) -> None:
        """Measures what quantising cost each layer. It reads the weights, so their files must still be open."""
        if self._lossy:
            self._errors = dict(self._lossy.trace())

    def write(self, report: Report) -> None:
        report.layer_comparison = self._lossy.comparison if self._lossy else None
        if (checked := report.verification) is not None and checked.layers:
            self._errors = dict(checked.layers)
            description = f"{checked.models[1]} against {checked.models[0]}, both run on irbridge's evaluator"
            report.layer_comparison = report.layer_comparison or LayerComparison(
                description=description, tolerance=checked.tolerance
            )
        cycles = report.npu_estimate.layer_cycles if report.npu_estimate else {}
        report.layers = self._recorder.layers(report.origins, self._errors, cycles)
        write_reports(self._paths, report, self._recorder)
