"""Defines the public functions. Start at `convert`, whose steps are in `conversion.py`.

Each function imports what it needs when it is called, so that importing irbridge costs next to nothing.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from irbridge.api.keywords import (
    ConvertKeywords,
    ExportKeywords,
    FormatName,
    ReadKeywords,
    VerifyKeywords,
    WriteKeywords,
)
from irbridge.api.signatures import takes
from irbridge.api.types import FilePath, Reports, Samples, Source
from irbridge.errors import Remedy, UsageError
from irbridge.options import ReadOptions, VerifyOptions, WriteOptions

if TYPE_CHECKING:
    from coremltools.models import MLModel
    from onnx import ModelProto

    from irbridge.api.model import Model
    from irbridge.ir import Array
    from irbridge.report import Report
    from irbridge.report.inspection import Inspection
    from irbridge.verify.results import Verification


@takes(ReadOptions)
def load(source: Source, **options: Unpack[ReadKeywords]) -> Model:
    """Reads a path, bytes, an `onnx.ModelProto`, a coremltools `MLModel` or a `Model`.

    The weights stay in their files, which are open until the model is closed, leaves a `with` block or is collected.
    """
    from irbridge.api.model import Model
    from irbridge.driver.reading import read_whole_model
    from irbridge.ir.open_files import OpenFiles

    with OpenFiles() as files:
        return Model(read_whole_model(source, ReadOptions(**options)), files.hand_over())


@takes(ReadOptions, WriteOptions, VerifyOptions)
def convert(
    source: Source,
    destination: FilePath,
    *,
    target_format: FormatName | None = None,
    verify: bool = False,
    report: Reports = None,
    **options: Unpack[ConvertKeywords],
) -> Report:
    """Converts anything that `load` reads, to the format that the destination's suffix or `target_format` names.

    With `verify`, the result is compared with the source as by `irbridge.verify`, whose options follow it.
    `report` names a .json or .html file, or several. A failure, a mismatch too, raises an IRBridgeError and leaves
    the destination as it was.
    """
    from irbridge.api.conversion import run_conversion

    return _written(run_conversion, source, destination, target_format, verify, report, options)


@takes(ReadOptions, WriteOptions, VerifyOptions)
def combine(
    sources: Mapping[str, Source],
    destination: FilePath,
    *,
    target_format: FormatName | None = None,
    verify: bool = False,
    report: Reports = None,
    **options: Unpack[ConvertKeywords],
) -> Report:
    """Writes several models as the functions of one, with one copy of each weight. The first is the default.

    Each option of `convert` applies to the sources that it suits, and a name in it such as "step:input_ids" to that
    function alone. With `kv_cache`, a cache that one function makes and another reads is a state of both.
    """
    from irbridge.api.combination import run_combination

    return _written(run_combination, sources, destination, target_format, verify, report, options)


def _written(
    run: Callable[..., Report],
    source: Any,
    destination: FilePath,
    target_format: FormatName | None,
    verify: bool,
    report: Reports,
    options: Any,
) -> Report:
    from irbridge.driver.writing import Output
    from irbridge.ir.open_files import OpenFiles

    output = Output.chosen(destination, target_format)
    reading, checking = ReadOptions.taken_from(options), VerifyOptions.taken_from(options)
    writing = WriteOptions(**options)
    output.format.check_options("target", writing)
    if not verify and (idle := [str(Remedy(keyword)) for keyword in checking.given if keyword != "seed"]):
        raise UsageError(f"{' and '.join(idle)} would have no effect without {Remedy('verify', True)}")
    reports = _paths(report)
    with OpenFiles() as files:
        return run(source, reading, output, writing, checking if verify else None, reports, files)


@overload
def export(source: Source, target_format: Literal["onnx"], **options: Unpack[ExportKeywords]) -> ModelProto: ...
@overload
def export(source: Source, target_format: Literal["tosa", "tflite"], **options: Unpack[ExportKeywords]) -> bytes: ...
@overload
def export(source: Source, target_format: Literal["coreml"], **options: Unpack[ExportKeywords]) -> MLModel: ...
@takes(ReadOptions, WriteOptions, VerifyOptions)
def export(source: Source, target_format: FormatName, **options: Unpack[ExportKeywords]) -> Any:
    """Converts as `convert` does, but returns the result: a ModelProto, TOSA's bytes, or a coremltools MLModel.

    What the report would warn of is raised as a UserWarning.
    """
    from irbridge.api.in_memory import exported
    from irbridge.driver.formats import format_named

    return exported(format_named(target_format, "target_format"), lambda path: convert(source, path, **options))


def register_operator(domain: str, name: str, function: Callable[..., Any]) -> None:
    """Says what an operator of the source means: `function(ops, *inputs, **attributes)` gives its outputs.

    `irbridge.custom` has the types. It holds for all that this process reads from now on.
    """
    from irbridge.frontends.custom_rules import CUSTOM_RULES

    if not (isinstance(domain, str) and isinstance(name, str) and callable(function)):
        raise UsageError("register_operator takes a domain, the operator's name, and a function")
    CUSTOM_RULES["" if domain == "ai.onnx" else domain, name] = function


@takes(ReadOptions, WriteOptions, VerifyOptions)
def save(
    model: Model, destination: FilePath, *, target_format: FormatName | None = None, **options: Unpack[ExportKeywords]
) -> Report:
    """Writes a loaded model, with any of the options of `convert`. The model itself does not change."""
    return convert(model, destination, target_format=target_format, **options)


@takes(ReadOptions)
def run(
    model: Source,
    data: Samples | None = None,
    *,
    state: MutableMapping[str, Any] | None = None,
    **options: Unpack[ReadKeywords],
) -> dict[str, Array]:
    """Evaluates anything that `load` reads with NumPy, and returns the outputs by name.

    `data` maps the inputs' names to arrays, or is an .npz file or a picture. Pass one `state` dictionary to
    consecutive calls of a stateful model; it may start empty.
    """
    from irbridge.driver.reading import read_whole_model
    from irbridge.driver.running import run_model
    from irbridge.driver.samples import read_sample
    from irbridge.ir import Model
    from irbridge.ir.open_files import OpenFiles

    with OpenFiles():
        if options or not isinstance(model, Model):
            model = read_whole_model(model, ReadOptions(**options))
        return run_model(model, {} if data is None else read_sample(model, data), state)


@takes(ReadOptions, VerifyOptions)
def verify(
    a: Source, b: Source, data: Samples | None = None, *, own_runtimes: bool = True, **options: Unpack[VerifyKeywords]
) -> Verification:
    """Runs two models, each anything that `load` reads, on the same inputs. The result is true if they agree.

    `data` and the options of `load` describe A; without `data` the inputs are seeded. Giving `rtol` or `atol`
    replaces the tolerance that follows the types. Without `own_runtimes`, both run on irbridge's evaluator.
    """
    from irbridge.ir.open_files import OpenFiles
    from irbridge.verify.functions import verify_sources

    reading, checking = ReadOptions.taken_from(options), VerifyOptions(data=data, **options)
    with OpenFiles():
        return verify_sources(a, b, reading, checking, own_runtimes)


@takes(ReadOptions, WriteOptions)
def inspect(
    source: Source,
    target: FormatName | None = None,
    *,
    report: FilePath | Iterable[FilePath] | None = None,
    **options: Unpack[WriteKeywords],
) -> Inspection:
    """Describes a model, even a damaged one. With `target`, it also finds what would stop `convert`.

    `report` names a .html page, which draws the model's graph, or a .json file, or several.
    """
    from irbridge.api.trial import check_report_paths
    from irbridge.driver.formats import format_named
    from irbridge.driver.reading import read_model, with_presents
    from irbridge.ir.open_files import OpenFiles
    from irbridge.report.inspection import inspect_model

    reading, writing = ReadOptions.taken_from(options), WriteOptions(**options)
    if target is not None:
        format_named(target, "target").check_options("target", writing)
    with OpenFiles():
        reading = with_presents(source, reading) if writing.kv_cache else reading
        model = read_model(source, reading)
        if not (paths := _paths(report)):
            return inspect_model(model, target, writing)
        from irbridge.report.files import write_reports
        from irbridge.report.layers import LayerRecorder

        check_report_paths(paths, model.files)
        recorder = LayerRecorder(model)
        write_reports(paths, found := inspect_model(model, target, writing), recorder)
        return found


def _paths(given: FilePath | Iterable[FilePath] | None) -> list[Path]:
    return [Path(path) for path in ([given] if isinstance(given, str | os.PathLike) else given or ())]
