"""Returns a result as an object. It passes through a temporary folder, so that it has the bytes of a file."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from irbridge.driver.formats import Format
from irbridge.driver.reading import errors_about
from irbridge.report import Report
from irbridge.report.text import WARNING_KINDS, note_lines


def exported(format: Format, convert: Callable[[Path], Report]) -> Any:
    with tempfile.TemporaryDirectory(prefix="irbridge-") as folder:
        path = Path(folder, f"model{format.suffix}")
        report = convert(path)
        doubts = note_lines(note for note in report.notes if note.kind in WARNING_KINDS)
        for line in (*doubts, *(() if report.verification is None else report.verification.warnings)):
            warnings.warn(line, stacklevel=3)
        with errors_about(report.source.name, "hold the result in memory"):
            return format.load_object(path)
