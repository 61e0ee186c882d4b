"""Writes a report as JSON or as a page."""

from __future__ import annotations

import json
from pathlib import Path

from irbridge.driver.reading import errors_about
from irbridge.formats.destination import Destination
from irbridge.ir import Model
from irbridge.report.records import Report


def write_report(path: Path, report: Report, source: Model, lowered: Model) -> None:
    if path.suffix.lower() == ".json":
        text = json.dumps(report.to_dict(), indent=2) + "\n"
    else:
        from irbridge.report.page import page

        text = page(report, source, lowered)
    with errors_about(path.name, "write it"), Destination(path).single() as file:
        file.write(text.encode(errors="backslashreplace"))
