"""The public functions. Each imports what it needs when called, so that importing irbridge costs next to nothing."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, TypeAlias

from irbridge.errors import UsageError
from irbridge.options import FORMATS, READING_KEYWORDS, ReadOptions, WriteOptions, check_choice

if TYPE_CHECKING:
    from irbridge.ir import Array, Model
    from irbridge.report import Report
    from irbridge.report.inspection import Inspection
    from irbridge.verify.results import Verification

FilePath: TypeAlias = "str | os.PathLike[str]"
Shapes: TypeAlias = "Mapping[str, Iterable[int]]"
Dims: TypeAlias = "Mapping[str, int | tuple[int, int]]"
Data: TypeAlias = "Mapping[str, Any] | FilePath"


def load(
    source: Any,
    *,
    source_format: str | None = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    function: str | None = None,
) -> Model:
    """Read a path, bytes, an `onnx.ModelProto`, a coremltools `MLModel` or a `Model`. Weights stay in their files."""
    from irbridge.driver.reading import read_whole_model

    return read_whole_model(source, source_format, ReadOptions.checked(shapes, dims, inputs, outputs, function))


def convert(
    source: Any,
    destination: FilePath,
    *,
    source_format: str | None = None,
    target_format: str | None = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    function: str | None = None,
    precision: str = "keep",
    dequantize: bool = False,
    io_layout: str = "keep",
    integer_io: bool = False,
    opset: int | None = None,
    deployment_target: str | None = None,
    verify: bool = False,
    data: Data | None = None,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    save_divergence: FilePath | None = None,
    report: FilePath | Iterable[FilePath] | None = None,
) -> Report:
    """Convert anything that `load` reads, to the format that the destination's suffix or `target_format` names.

    With `verify`, the result is compared with the source as by `irbridge.verify`, whose options follow it.
    `report` names a .json or .html file, or several. A failure, a mismatch too, raises an IRBridgeError and leaves
    the destination as it was.
    """
    from pathlib import Path

    from irbridge.api.conversion import run_conversion
    from irbridge.driver.writing import Output

    output = Output.chosen(destination, target_format)
    reading = ReadOptions.checked(shapes, dims, inputs, outputs, function)
    writing = WriteOptions(precision, dequantize, io_layout, integer_io, opset, deployment_target)
    checking = None
    if verify:
        from irbridge.verify.verifier import VerifyOptions

        checking = VerifyOptions(data, seed, rtol, atol, save_divergence=save_divergence)
    elif any(option is not None for option in (data, rtol, atol, save_divergence)):
        raise UsageError("--data, --rtol, --atol and --save-divergence need --verify")
    reports = [Path(path) for path in ([report] if isinstance(report, str | os.PathLike) else report or ())]
    return run_conversion(source, source_format, reading, output, writing.checked(output.format), checking, reports)


def save(model: Model, destination: FilePath, **options: Any) -> Report:
    """Write a loaded model, with any of the options of `convert`. The model itself does not change."""
    return convert(model, destination, **options)


def run(
    model: Any, data: Data | None = None, *, state: MutableMapping[str, Any] | None = None, **options: Any
) -> dict[str, Array]:
    """Evaluate a model, or anything that `load` reads with these options, with NumPy. Returns the outputs by name.

    `data` maps the inputs' names to arrays, or is an .npz file. Pass one `state` dictionary to consecutive calls
    of a stateful model; it may start empty.
    """
    from irbridge.driver.running import read_arrays, run_model
    from irbridge.ir import Model

    model = model if isinstance(model, Model) and not options else load(model, **options)
    return run_model(model, {} if data is None else read_arrays(data), state)


def verify(
    a: Any,
    b: Any,
    data: Data | None = None,
    *,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    function: str | None = None,
    own_runtimes: bool = True,
    save_divergence: FilePath | None = None,
) -> Verification:
    """Run two models, each anything that `load` reads, on the same inputs. The result is true if they agree.

    `data`, `shapes`, `dims` and `function` describe A; without `data` the inputs are seeded. Giving `rtol` or `atol`
    replaces the tolerance that follows the types. Without `own_runtimes`, both run on irbridge's evaluator.
    """
    from irbridge.verify.verifier import Side, VerifyOptions, verify_models

    first = Side.of(load(a, shapes=shapes, dims=dims, function=function), None if function else a)
    options = VerifyOptions(data, seed, rtol, atol, own_runtimes, save_divergence)
    return verify_models(first, Side.of(load(b), b), options)


def inspect(source: Any, target: str | None = None, **options: Any) -> Inspection:
    """Describe a model, even a damaged one. With `target`, also find what would stop `convert` with these options."""
    from irbridge.driver.reading import read_model
    from irbridge.report.inspection import inspect_model

    reading = {key: options.pop(key) for key in READING_KEYWORDS if key in options}
    writing = WriteOptions(**options)
    if target is not None:
        check_choice("target", target, FORMATS)
        writing.checked(target)
    source_format = reading.pop("source_format", None)
    return inspect_model(read_model(source, source_format, ReadOptions.checked(**reading)), target, writing)
