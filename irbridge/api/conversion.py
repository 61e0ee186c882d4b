"""A whole conversion: read, write, and on request verify and report."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from irbridge.driver.reading import errors_about, read_whole_model
from irbridge.driver.writing import Output, write_model
from irbridge.errors import UsageError, VerificationError, quoted
from irbridge.ir import Model
from irbridge.options import ReadOptions, VerifyOptions, WriteOptions
from irbridge.report import Report


def run_conversion(
    source: Any,
    reading: ReadOptions,
    output: Output,
    writing: WriteOptions,
    checking: VerifyOptions | None,
    report_paths: Sequence[Path],
) -> Report:
    _check_report_paths(report_paths, [output.path])
    model = read_whole_model(source, reading)
    _check_report_paths(report_paths, model.files)
    wants_page = any(path.suffix.lower() != ".json" for path in report_paths)
    lowered = model.with_graph(model.graph.clone()) if checking or wants_page else model
    if checking is None:
        report = Report(*write_model(lowered, output, writing))
    else:
        report = _trial(model, source if reading.is_whole else None, lowered, output, writing, checking, wants_page)
        if verification := report.verification:
            report = Report(*write_model(model.with_graph(model.graph.clone()), output, writing))
            report.verification = verification
    for path in report_paths:
        from irbridge.report.files import write_report

        write_report(path, report, model, lowered)
    if report.verification is not None and not report.verification.ok:
        error = VerificationError(f"{report.verification}\n  {quoted(output.path)} was not written")
        error.verification = report.verification
        raise error
    return report


def _check_report_paths(paths: Sequence[Path], models: Sequence[Path]) -> None:
    for path in paths:
        if path.suffix.lower() not in (".json", ".html", ".htm"):
            raise UsageError(f"the report's name {quoted(path.name)} must end in .json or .html")
        if any(path.resolve().is_relative_to(model.resolve()) for model in models):
            raise UsageError(f"the report {quoted(path)} would replace a model, or a part of one")


def _trial(
    model: Model,
    source: Any,
    lowered: Model,
    output: Output,
    writing: WriteOptions,
    checking: VerifyOptions,
    trace: bool,
) -> Report:
    """Verify a copy written aside, so that a wrong result never reaches the destination. Writing is deterministic."""
    from irbridge.verify.verifier import Side, verify_models

    beside = next(folder for folder in output.path.absolute().parents if folder.is_dir())
    with errors_about(model.label, f"write {quoted(output.path)}"):
        scratch = tempfile.TemporaryDirectory(prefix=".irbridge-", dir=beside)
    with scratch:
        path = Path(scratch.name, output.path.name)
        report = Report(*write_model(lowered, output._replace(path=path), writing))
        result = read_whole_model(path, ReadOptions(source_format=output.format.name))
        report.files = ()
        report.verification = verify_models(Side.of(model, source), Side(result, path), checking, trace=trace)
    return report
