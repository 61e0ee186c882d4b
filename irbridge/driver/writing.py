"""Lowers a model for a format, and writes it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from irbridge.backends.backend import Backend, Written
from irbridge.driver.formats import FORMATS, Format, format_named, referring_suffixes, usual_suffixes
from irbridge.driver.reading import errors_about
from irbridge.driver.summary import ModelSummary, size_on_disk, summarize
from irbridge.errors import Problem, Remedy, UnsupportedError, UsageError, printable, quoted
from irbridge.formats.destination import Destination
from irbridge.ir import Model, Note
from irbridge.options import WriteOptions
from irbridge.passes.pipeline import Stage, lower

if TYPE_CHECKING:
    from irbridge.driver.calibration import Calibrator
    from irbridge.ir.loss import Quantization

StageObserver = Callable[[Stage, Model], object]


class Output(NamedTuple):
    path: Path
    format: Format

    @classmethod
    def chosen(cls, destination: str | os.PathLike[str], format_name: str | None) -> Output:
        path = Path(destination)
        suffix = path.suffix.lower()
        if not path.name or path.name == "..":
            raise UsageError(f"the destination {quoted(destination)} has no file name")
        for format in FORMATS.values():
            if way_out := format.unwritten_suffixes.get(suffix):
                raise UsageError(f"irbridge does not write {suffix}; {way_out}")
        if format_name is not None:
            return cls(path, format_named(format_name, "target_format"))
        for format in FORMATS.values():
            if format.writes(suffix):
                return cls(path, format)
        known = ", ".join(usual for _, usual in usual_suffixes().values())
        raise UsageError(
            f"the name {quoted(path.name)} shows no format; end it in one of {known}, or pass {Remedy('target_format')}"
        )

    @property
    def text_form(self) -> str | None:
        return self.format.text_form(self.path.suffix.lower())


@dataclass(frozen=True, kw_only=True)
class Conversion:
    source: ModelSummary
    result: ModelSummary
    files: tuple[Path, ...]
    notes: tuple[Note, ...]
    requirements: Mapping[str, Any]
    quantization: Quantization | None
    origins: Mapping[tuple[str, str], int]


def prepare(
    model: Model, format: Format, options: WriteOptions, as_text: bool = False, after_stage: StageObserver | None = None
) -> tuple[Backend, list[Problem]]:
    """Lowers the model in place. If there are no problems, the backend can write it."""

    samples: list[Calibrator] = []

    def calibrator(shaped: Model) -> Calibrator:
        """Several passes may ask, and an iterator of samples can be read only once."""
        from irbridge.driver.calibration import Calibrator, DrawnSamples

        if not samples:
            samples.append(
                DrawnSamples(shaped) if options.calibration is None else Calibrator(shaped, options.calibration)
            )
        return samples[0]

    with errors_about(model.label, "convert it"):
        backend: Backend = format.writer.create_backend(model, options)
        same_format = model.format == format.name
        return backend, lower(
            model,
            backend,
            options,
            same_format=same_format,
            as_text=as_text,
            calibrator=calibrator,
            after_stage=after_stage,
        )


class Lowered(NamedTuple):
    """Holds a model that its backend can write, as often as is wanted."""

    source: ModelSummary
    model: Model
    backend: Backend


def lowered_for(
    model: Model, output: Output, options: WriteOptions, after_stage: StageObserver | None = None
) -> Lowered:
    """Lowers the model in place, or raises an error that lists what prevents that."""
    source = summarize(model)
    if model.format == output.format.name == "tflite" and not options.given:
        from irbridge.backends.tflite.compiled import writer_of_compiled

        if writer := writer_of_compiled(model):
            return Lowered(source, model, writer)
    backend, problems = prepare(model, output.format, options, output.text_form is not None, after_stage)
    if problems:
        raise UnsupportedError.listing(f"{printable(model.label)} cannot be written as {backend.title}", problems)
    for noun, choice in (("NPU", options.npu), ("opset", options.opset), ("system", options.deployment_target)):
        if choice:
            model.note("targeted", "the model", f"is written for the {noun} {choice}")
    return Lowered(source, model, backend)


def write_model(model: Model, output: Output, options: WriteOptions) -> Conversion:
    """Lowers the model in place, and writes it."""
    return write_lowered(lowered_for(model, output, options), output)


def write_lowered(ready: Lowered, output: Output, close_source: Callable[[], None] = lambda: None) -> Conversion:
    """`close_source` is called when the weights have been read, before the destination is replaced."""
    model = ready.model.with_graph(ready.model.graph)  # A writer may add notes, and change the records of ports.
    destination = Destination(output.path, model.files, output.text_form, referring_suffixes(), close_source)
    with errors_about(model.label, f"write {quoted(output.path)}"):
        written = ready.backend.write(model, destination)
    return conversion_of(ready.source, model, written, output, destination)


def conversion_of(
    source: ModelSummary, model: Model, written: Written, output: Output, destination: Destination
) -> Conversion:
    """Describes a model, or one of its functions, once it is written."""
    lowered = summarize(model)
    inputs = tuple(replace(port, name=name) for port, name in zip(lowered.inputs, written.input_names))
    outputs = tuple(replace(port, name=name) for port, name in zip(lowered.outputs, written.output_names))
    renamed = [
        Note("renamed", f"{side} {quoted(old.name)}", f"is called {quoted(new.name)}")
        for side, before, after in (("input", model.inputs, inputs), ("output", model.outputs, outputs))
        for old, new in zip(before, after)
        if old.name != new.name
    ]
    result = replace(lowered, name=output.path.name, format=output.format.name, version=written.version)
    size, operators = size_on_disk(destination.files), dict(sorted(written.operators.items()))
    return Conversion(
        source=source,
        result=replace(result, size=size, inputs=inputs, outputs=outputs, operators=operators),
        files=tuple(destination.files),
        notes=tuple(dict.fromkeys([*model.notes, *renamed])),
        requirements=dict(written.requirements),
        quantization=model.quantization,
        origins=written.origins,
    )
