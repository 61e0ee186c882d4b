"""Runs a whole conversion: it reads and writes, and on request verifies and reports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from irbridge.api.trial import check_report_paths, failures, raise_for_mismatch, trial_path, verified
from irbridge.driver.reading import errors_about, read_model, read_whole_model, with_presents
from irbridge.driver.writing import Lowered, Output, lowered_for, write_lowered
from irbridge.errors import UsageError
from irbridge.ir import Model
from irbridge.ir.open_files import OpenFiles
from irbridge.options import ReadOptions, VerifyOptions, WriteOptions
from irbridge.report import Report

if TYPE_CHECKING:
    from irbridge.api.lossy import Lossy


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
    if isinstance(model := _read(source, reading, output, writing), list):
        from irbridge.api.combination import run_combination

        return run_combination(dict.fromkeys(model, source), reading, output, writing, checking, report_paths, files)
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
        side = source if reading.is_whole else None
        report = _trial(model, side, lowered, output, checking, bool(report_paths), lossy, writing)
        if not failures(report):
            trial, report = report, Report(**vars(write_lowered(lowered, output, files.close)))
            report.verification, report.loss = trial.verification, trial.loss
            report.npu_verification, report.npu_estimate = trial.npu_verification, trial.npu_estimate
    if reporter:
        reporter.write(report)
    raise_for_mismatch(report, output)
    return report


def _read(source: Any, reading: ReadOptions, output: Output, writing: WriteOptions) -> Model | list[str]:
    """Returns the model, or else the names of the functions that the result will have."""
    keeps_functions = output.format.has_functions and not (output.text_form or writing.npu or reading.function)
    try:
        model = read_whole_model(source, with_presents(source, reading) if writing.kv_cache else reading)
    except UsageError:  # An option may suit another function than the default.
        plain = ReadOptions(source_format=reading.source_format)
        if isinstance(source, Model) or not (keeps_functions and (model := read_model(source, plain)).functions):
            raise
    if keeps_functions and model.functions and not isinstance(source, Model):
        return list(model.functions)
    if keeps_functions and writing.kv_cache:
        from irbridge.passes.kv_cache.functions import merged_halves

        return ["first", "step"] if merged_halves(model) else model
    return model


def _trial(
    model: Model,
    source: Any,
    lowered: Lowered,
    output: Output,
    checking: VerifyOptions,
    trace: bool,
    lossy: Lossy | None,
    writing: WriteOptions,
) -> Report:
    checking = checking.replace(data=list(checking.data)) if isinstance(checking.data, Iterator) else checking
    with trial_path(model, output) as path:
        report = Report(**vars(write_lowered(lowered, output._replace(path=path))))
        result = read_whole_model(path, ReadOptions(source_format=output.format.name))
        verified(report, (model, source), (result, path), writing, checking, trace, lossy)
        if (npu := writing.npu) and report.verification:
            from irbridge.api.on_npu import verify_on_npu
            from irbridge.verify.sessions import Side

            if output.text_form:  # Vela reads only the binary form.
                write_lowered(lowered, output._replace(path=(path := path.with_suffix(output.format.suffix))))
            with errors_about(model.label, "compile it"):
                verify_on_npu(report, model, Side(result, path), output, npu, checking)
    return report
