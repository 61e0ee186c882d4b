"""Checks a conversion before it writes. A result is verified aside, so a wrong one never reaches the destination."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from irbridge.driver.reading import errors_about
from irbridge.driver.writing import Output
from irbridge.errors import UsageError, VerificationError, quoted
from irbridge.formats.destination import lies_in
from irbridge.ir import Model
from irbridge.ir.open_files import OpenFiles
from irbridge.options import VerifyOptions, WriteOptions
from irbridge.report import Report

if TYPE_CHECKING:
    from irbridge.api.lossy import Lossy
    from irbridge.verify.results import Verification


@contextmanager
def trial_path(model: Model, output: Output) -> Iterator[Path]:
    """Gives a path with the destination's name, in a folder that is deleted afterwards."""
    with errors_about(model.label, f"write {quoted(output.path)}"):
        beside = next(folder for folder in output.path.absolute().parents if folder.is_dir())
        scratch = tempfile.TemporaryDirectory(prefix=".irbridge-", dir=beside)
    with scratch, OpenFiles():
        yield Path(scratch.name, output.path.name)


def verified(
    report: Report,
    source: tuple[Model, Any],
    result: tuple[Model, Path],
    writing: WriteOptions,
    checking: VerifyOptions,
    trace: bool,
    lossy: Lossy | None,
) -> None:
    """Adds the verdict to the report. Each model comes with what its own runtime may load, if anything."""
    from irbridge.passes.interface.labels import add_labels
    from irbridge.verify.verifier import Side, verify_models

    sides, report.files = (Side.of(*source), Side(*result)), ()
    if writing.labels and source[0].labels:  # New labels are no difference, but the source's file has the old ones.
        add_labels(source[0], writing.labels)
        sides = Side(source[0]), sides[1]
    if lossy:
        report.verification, report.loss = lossy.verify(*sides, checking, trace)
    else:
        report.verification = verify_models(*sides, checking, trace=trace)


def failures(report: Report) -> list[Verification]:
    return [each for each in (report.verification, report.npu_verification) if each is not None and not each.ok]


def raise_for_mismatch(report: Report, output: Output) -> None:
    for verification in failures(report):
        error = VerificationError(f"{verification}\n  {quoted(output.path)} was not written")
        error.verification = verification
        raise error


def check_report_paths(paths: Sequence[Path], models: Sequence[Path]) -> None:
    for path in paths:
        if path.suffix.lower() not in (".json", ".html", ".htm"):
            raise UsageError(f"the report's name {quoted(path.name)} must end in .json or .html")
        if any(lies_in(path, model) for model in models):
            raise UsageError(f"the report {quoted(path)} would replace a model, or a part of one")
