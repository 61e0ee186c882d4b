"""The public functions. Each imports what it needs when called, so that importing irbridge costs next to nothing."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, TypeAlias

from irbridge.api.keywords import takes
from irbridge.errors import Remedy, UsageError
from irbridge.options import ReadOptions, VerifyOptions, WriteOptions

if TYPE_CHECKING:
    from irbridge.ir import Array, Model
    from irbridge.report import Report
    from irbridge.report.inspection import Inspection
    from irbridge.verify.results import Verification

FilePath: TypeAlias = "str | os.PathLike[str]"
Data: TypeAlias = "Mapping[str, Any] | Iterable[Mapping[str, Any]] | FilePath"


@takes(ReadOptions)
def load(source: Any, **options: Any) -> Model:
    """Read a path, bytes, an `onnx.ModelProto`, a coremltools `MLModel` or a `Model`.

    The weights stay in their files, which are open until the model is closed, leaves a `with` block or is collected.
    """
    from irbridge.driver.reading import read_whole_model
    from irbridge.ir.open_files import OpenFiles

    with OpenFiles() as files:
        model = read_whole_model(source, ReadOptions(**options))
        model.open_files = files.hand_over()
    return model


@takes(ReadOptions, WriteOptions, VerifyOptions)
def convert(
    source: Any,
    destination: FilePath,
    *,
    target_format: str | None = None,
    verify: bool = False,
    report: FilePath | Iterable[FilePath] | None = None,
    **options: Any,
) -> Report:
    """Convert anything that `load` reads, to the format that the destination's suffix or `target_format` names.

    With `verify`, the result is compared with the source as by `irbridge.verify`, whose options follow it.
    `report` names a .json or .html file, or several. A failure, a mismatch too, raises an IRBridgeError and leaves
    the destination as it was.
    """
    from pathlib import Path

    from irbridge.api.conversion import run_conversion
    from irbridge.driver.writing import Output
    from irbridge.ir.open_files import OpenFiles

    output = Output.chosen(destination, target_format)
    reading, checking = ReadOptions.taken_from(options), VerifyOptions.taken_from(options)
    writing = WriteOptions(**options)
    output.format.check_options("target", writing)
    if not verify and (idle := [str(Remedy(keyword)) for keyword in checking.given if keyword != "seed"]):
        raise UsageError(f"{' and '.join(idle)} would have no effect without {Remedy('verify', True)}")
    reports = [Path(path) for path in ([report] if isinstance(report, str | os.PathLike) else report or ())]
    with OpenFiles() as files:
        return run_conversion(source, reading, output, writing, checking if verify else None, reports, files)


@takes(ReadOptions, WriteOptions, VerifyOptions)
def export(source: Any, target_format: str, **options: Any) -> Any:
    """The result in memory, with the options of `convert`: a ModelProto, TOSA's bytes, or a coremltools MLModel.

    What the report would warn of is raised as a UserWarning.
    """
    from irbridge.api.in_memory import exported
    from irbridge.driver.formats import format_named

    return exported(format_named(target_format, "target_format"), lambda path: convert(source, path, **options))


def register_operator(domain: str, name: str, function: Callable[..., Any]) -> None:
    """Say what an operator of the source means: `function(ops, *inputs, **attributes)` gives its outputs.

    `irbridge.custom` has the types. It holds for all that this process reads from now on.
    """
    from irbridge.frontends.custom_rules import CUSTOM_RULES

    if not (isinstance(domain, str) and isinstance(name, str) and callable(function)):
        raise UsageError("register_operator takes a domain, the operator's name, and a function")
    CUSTOM_RULES["" if domain == "ai.onnx" else domain, name] = function


def save(model: Model, destination: FilePath, **options: Any) -> Report:
    """Write a loaded model, with any of the options of `convert`. The model itself does not change."""
    return convert(model, destination, **options)


@takes(ReadOptions)
def run(
    model: Any, data: Data | None = None, *, state: MutableMapping[str, Any] | None = None, **options: Any
) -> dict[str, Array]:
    """Evaluate a model, or anything that `load` reads with these options, with NumPy. Returns the outputs by name.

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
def verify(a: Any, b: Any, data: Data | None = None, *, own_runtimes: bool = True, **options: Any) -> Verification:
    """Run two models, each anything that `load` reads, on the same inputs. The result is true if they agree.

    `data` and the options of `load` describe A; without `data` the inputs are seeded. Giving `rtol` or `atol`
    replaces the tolerance that follows the types. Without `own_runtimes`, both run on irbridge's evaluator.
    """
    from irbridge.driver.reading import read_whole_model, with_presents
    from irbridge.ir.open_files import OpenFiles
    from irbridge.verify.decoding import holds_cache
    from irbridge.verify.verifier import Side, verify_models

    reading, checking = ReadOptions.taken_from(options), VerifyOptions(data=data, **options)
    with OpenFiles():
        second = Side.of(read_whole_model(b, ReadOptions()), b if own_runtimes else None)
        reading = with_presents(a, reading) if holds_cache(second.model) else reading
        first = Side.of(read_whole_model(a, reading), a if own_runtimes and reading.is_whole else None)
        return verify_models(first, second, checking)


@takes(ReadOptions, WriteOptions)
def inspect(source: Any, target: str | None = None, **options: Any) -> Inspection:
    """Describe a model, even a damaged one. With `target`, also find what would stop `convert` with these options."""
    from irbridge.driver.formats import format_named
    from irbridge.driver.reading import read_model, with_presents
    from irbridge.ir.open_files import OpenFiles
    from irbridge.report.inspection import inspect_model

    reading, writing = ReadOptions.taken_from(options), WriteOptions(**options)
    if target is not None:
        format_named(target, "target").check_options("target", writing)
    with OpenFiles():
        reading = with_presents(source, reading) if writing.kv_cache else reading
        return inspect_model(read_model(source, reading), target, writing)
