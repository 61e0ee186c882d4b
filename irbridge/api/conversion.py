"""Runs a whole conversion: it reads and writes, and on request verifies and reports."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from irbridge.driver.reading import errors_about, read_whole_model, with_presents
from irbridge.driver.writing import Lowered, Output, lowered_for, write_lowered
from irbridge.errors import UsageError, VerificationError, quoted
from irbridge.formats.destination import lies_in
from irbridge.ir import Model
from irbridge.ir.open_files import OpenFiles
from irbridge.options import ReadOptions, VerifyOptions, WriteOptions
from irbridge.report import Report

if TYPE_CHECKING:
    from irbridge.api.lossy import Lossy
    from irbridge.verify.results import Verification


def run_conversion(
    source: Any,
    reading: ReadOptions,
    output: Output,
    writing: WriteOptions,
    checking: VerifyOptions | None,
    report_paths: Sequence[Path],
    files: OpenFiles,
) -> Report:
    check_report_paths(report_paths, [output.path])
    model = read_whole_model(source, with_presents(source, reading) if writing.kv_cache else reading)
    check_report_paths(report_paths, model.files)
    lossy = None
    if (checking and writing.weights) or (writing.quantize and (checking or report_paths)):
        from irbridge.api.lossy import Lossy

        lossy = Lossy(writing)
    reporter = None
    if report_paths:
        from irbridge.api.reporting import Reporter

        reporter = Reporter(model, report_paths, lossy)
    observer = reporter or lossy
    lowered = lowered_for(
        model.clone() if checking else model, output, writing, observer.remember if observer else None
    )
    if reporter and checking is None:
        reporter.trace_unverified()
    if checking is None:
        report = Report(**vars(write_lowered(lowered, output, files.close)))
    else:
        if writing.labels and model.labels:
            from irbridge.passes.interface.labels import add_labels

            add_labels(model, writing.labels)  # New labels are no difference, but the source's file has the old ones.
            source = None
        side = source if reading.is_whole else None
        report = _trial(model, side, lowered, output, checking, bool(report_paths), lossy, writing.npu)
        if not _failed(report):
            trial, report = report, Report(**vars(write_lowered(lowered, output, files.close)))
            report.verification, report.loss = trial.verification, trial.loss
            report.npu_verification, report.npu_estimate = trial.npu_verification, trial.npu_estimate
    if reporter:
        reporter.write(report)
    for verification in _failed(report):
        error = VerificationError(f"{verification}\n  {quoted(output.path)} was not written")
        error.verification = verification
        raise error
    return report


def _failed(report: Report) -> list[Verification]:
    return [each for each in (report.verification, report.npu_verification) if each is not None and not each.ok]


def check_report_paths(paths: Sequence[Path], models: Sequence[Path]) -> None:
    for path in paths:
        if path.suffix.lower() not in (".json", ".html", ".htm"):
            raise UsageError(f"the report's name {quoted(path.name)} must end in .json or .html")
        if any(lies_in(path, model) for model in models):
            raise UsageError(f"the report {quoted(path)} would replace a model, or a part of one")


def _trial(
    model: Model,
    source: Any,
    lowered: Lowered,
    output: Output,
    checking: VerifyOptions,
    trace: bool,
    lossy: Lossy | None,
    npu: str | None,
) -> Report:
    """Verifies a copy written aside, so that a wrong result never reaches the destination, which gets equal bytes."""
    from irbridge.verify.verifier import Side, verify_models

    checking = checking.replace(data=list(checking.data)) if isinstance(checking.data, Iterator) else checking
    with errors_about(model.label, f"write {quoted(output.path)}"):
        beside = next(folder for folder in output.path.absolute().parents if folder.is_dir())
        scratch = tempfile.TemporaryDirectory(prefix=".irbridge-", dir=beside)
    with scratch, OpenFiles():
        path = Path(scratch.name, output.path.name)
        report = Report(**vars(write_lowered(lowered, output._replace(path=path))))
        result = read_whole_model(path, ReadOptions(source_format=output.format.name))
        report.files = ()
        sides = Side.of(model, source), Side(result, path)
        if lossy:
            report.verification, report.loss = lossy.verify(*sides, checking, trace)
        else:
            report.verification = verify_models(*sides, checking, trace=trace)
        if npu and report.verification:
            from irbridge.api.on_npu import verify_on_npu

            if output.text_form:  # Vela reads only the binary form.
                write_lowered(lowered, output._replace(path=(path := path.with_suffix(output.format.suffix))))
            with errors_about(model.label, "compile it"):
                verify_on_npu(report, model, Side(result, path), output, npu, checking)
    return report
