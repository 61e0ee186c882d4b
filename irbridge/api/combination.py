"""Runs a conversion whose result has several functions: it lowers each, writes them together, and verifies each."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any

from irbridge.api.lossy import Lossy
from irbridge.api.reporting import Reporter
from irbridge.api.trial import check_report_paths, raise_for_mismatch, trial_path, verified
from irbridge.driver.formats import FORMATS
from irbridge.driver.functions import Part, read_parts
from irbridge.driver.reading import read_whole_model
from irbridge.driver.summary import summarize
from irbridge.driver.writing import Lowered, Output, prepare
from irbridge.driver.writing_functions import write_functions
from irbridge.errors import Remedy, UnsupportedError, UsageError, printable, quoted
from irbridge.ir.open_files import OpenFiles
from irbridge.options import ReadOptions, VerifyOptions, WriteOptions
from irbridge.report import Report
from irbridge.report.files import write_reports
from irbridge.report.layers import LayerRecorder
from irbridge.verify.results import Verification


def run_combination(
    sources: Mapping[str, Any],
    reading: ReadOptions,
    output: Output,
    writing: WriteOptions,
    checking: VerifyOptions | None,
    report_paths: Sequence[Path],
    files: OpenFiles,
) -> Report:
    if not (isinstance(sources, Mapping) and sources):
        raise UsageError("there is nothing to combine; give each source under the name of its function")
    if not output.format.has_functions or output.text_form:
        suffixes = " or ".join(format.suffix for format in FORMATS.values() if format.has_functions)
        raise UsageError(f"{quoted(output.path.name)} cannot hold several functions; write {suffixes}")
    if writing.npu:
        raise UsageError(f"{Remedy('npu')} compiles one function; convert each source by itself")
    parts = read_parts(sources, reading, output.format, writing, checking)
    check_report_paths(report_paths, [output.path, *(file for part in parts for file in part.model.files)])
    lossy = {x.name: Lossy(x.writing) for x in parts if checking and (x.writing.quantize or x.writing.weights)}
    reporters = {
        part.name: Reporter(part.model, _pages(report_paths, part, parts[0]), lossy.get(part.name))
        for part in (parts if report_paths else ())
    }
    recorder = LayerRecorder(parts[0].model) if report_paths else None
    lowered = {x.name: _lowered(x, output, reporters.get(x.name) or lossy.get(x.name)) for x in parts}
    trials = _trials(parts, lowered, output, bool(report_paths), lossy) if checking else {}
    reports = trials
    if all(trial.verification for trial in trials.values()):
        reports = {name: Report(**vars(x)) for name, x in write_functions(lowered, output, files.close).items()}
        for name, trial in trials.items():
            reports[name].verification, reports[name].loss = trial.verification, trial.loss
    for name, reporter in reporters.items():
        reporter.write(reports[name])
    report = copy(reports[parts[0].name])
    report.functions = reports
    report.notes = tuple(dict.fromkeys(note for each in reports.values() for note in each.notes))
    if checking:
        report.verification = Verification.of_functions(
            {n: x.verification for n, x in reports.items() if x.verification is not None}
        )
    if recorder:
        write_reports([path for path in report_paths if path.suffix.lower() == ".json"], report, recorder)
    raise_for_mismatch(report, output)
    return report


def _lowered(part: Part, output: Output, observer: Reporter | Lossy | None) -> Lowered:
    """A function is lowered as text is, since neither can hand a part of its work to a stage of a pipeline."""
    model = (part.with_cache or part.model).clone()
    backend, problems = prepare(model, output.format, part.writing, True, observer.remember if observer else None)
    if problems:
        subject = f"function {quoted(part.name)} ({printable(model.label)})"
        raise UnsupportedError.listing(f"{subject} cannot be written as {backend.title}", problems)
    return Lowered(summarize(part.model), model, backend)


def _trials(
    parts: Sequence[Part], lowered: Mapping[str, Lowered], output: Output, trace: bool, lossy: Mapping[str, Lossy]
) -> dict[str, Report]:
    with trial_path(parts[0].model, output) as path:
        written = write_functions(lowered, output._replace(path=path))
        reports = {name: Report(**vars(conversion)) for name, conversion in written.items()}
        for part in parts:
            assert part.checking
            result = read_whole_model(path, ReadOptions(source_format=output.format.name, function=part.name))
            sides = (part.model, part.source), (result, path)
            verified(reports[part.name], *sides, part.writing, part.checking, trace, lossy.get(part.name))
    return reports


def _pages(paths: Sequence[Path], part: Part, default: Part) -> list[Path]:
    """A page shows one graph, so each function after the first gets a page of its own, with its name in the file's."""
    pages = [path for path in paths if path.suffix.lower() != ".json"]
    name = re.sub(r"\W", "_", part.name)
    return pages if part is default else [path.with_suffix(f".{name}{path.suffix}") for path in pages]
