"""The public functions. Each imports what it needs when called, so that importing irbridge costs next to nothing."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, TypeAlias

from irbridge.options import ReadOptions, WriteOptions

if TYPE_CHECKING:
    from irbridge.ir import Array, Model
    from irbridge.report import Report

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
    from irbridge.reading import read_whole_model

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
) -> Report:
    """Convert anything that `load` reads, to the format that the destination's suffix or `target_format` names.

    A failure raises an IRBridgeError, and leaves the destination as it was.
    """
    from irbridge.reading import read_whole_model
    from irbridge.writing import Output, write_model

    output = Output.chosen(destination, target_format)
    options = WriteOptions(precision, dequantize, io_layout, integer_io, opset, deployment_target).checked(
        output.format
    )
    model = read_whole_model(source, source_format, ReadOptions.checked(shapes, dims, inputs, outputs, function))
    return write_model(model, output, options)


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
    from irbridge.ir import Model
    from irbridge.running import read_arrays, run_model

    model = model if isinstance(model, Model) and not options else load(model, **options)
    return run_model(model, {} if data is None else read_arrays(data), state)
