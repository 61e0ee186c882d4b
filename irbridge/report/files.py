"""Writes a report as JSON or as a page."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from irbridge.driver.reading import errors_about
from irbridge.formats.destination import Destination
from irbridge.report.inspection import Inspection
from irbridge.report.layers import LayerRecorder
from irbridge.report.records import Report


def write_reports(paths: Sequence[Path], report: Report | Inspection, recorder: LayerRecorder) -> None:
    for path in paths:
        if path.suffix.lower() == ".json":
            text = json.dumps(report.to_dict(), indent=2) + "\n"
        else:
            from irbridge.report.html.page import conversion_page, inspection_page

            text = (
                conversion_page(report, recorder) if isinstance(report, Report) else inspection_page(report, recorder)
            )
        with errors_about(path.name, "write it"), Destination(path).single() as file:
            file.write(text.encode(errors="backslashreplace"))
