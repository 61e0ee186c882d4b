"""From a model to a file of any format."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from irbridge.backends.backend import Backend
from irbridge.driver.formats import FORMATS, Format, format_named, referring_suffixes, usual_suffixes
from irbridge.driver.reading import errors_about
from irbridge.driver.summary import ModelSummary, size_on_disk, summarize
from irbridge.errors import Problem, Remedy, UnsupportedError, UsageError, printable, quoted
from irbridge.formats.destination import Destination
from irbridge.ir import Model, Note
from irbridge.options import WriteOptions
from irbridge.passes.pipeline import lower

if TYPE_CHECKING:
    from irbridge.driver.calibration import Calibrator
    from irbridge.ir.loss import Quantization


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


class Conversion(NamedTuple):
    source: ModelSummary
    result: ModelSummary
    files: tuple[Path, ...]
    notes: tuple[Note, ...]
    requirements: Mapping[str, Any]
    quantization: Quantization | None


def prepare(model: Model, format: Format, options: WriteOptions, **stages: Any) -> tuple[Backend, list[Problem]]:
    """Lower the model in place. If there are no problems, the backend can write it. `stages` go to `lower`."""

    def calibrator(shaped: Model) -> Calibrator:
        from irbridge.driver.calibration import Calibrator

        return Calibrator(shaped, options.calibration)

    with errors_about(model.label, "convert it"):
        backend: Backend = format.writer.create_backend(model, options)
        same_format = model.format == format.name
        return backend, lower(model, backend, options, same_format=same_format, calibrator=calibrator, **stages)


class Lowered(NamedTuple):
    """A model that its backend can write, as often as is wanted."""

    source: ModelSummary
    model: Model
    backend: Backend


def lowered_for(model: Model, format: Format, options: WriteOptions, **stages: Any) -> Lowered:
    """The model is used up."""
    source = summarize(model)
    backend, problems = prepare(model, format, options, **stages)
    if problems:
        raise UnsupportedError.listing(f"{printable(model.label)} cannot be written as {backend.title}", problems)
    return Lowered(source, model, backend)


def write_model(model: Model, output: Output, options: WriteOptions) -> Conversion:
    """The model is used up."""
    return write_lowered(lowered_for(model, output.format, options), output)


def write_lowered(ready: Lowered, output: Output, close_source: Callable[[], None] = lambda: None) -> Conversion:
    """`close_source` is called when the weights have been read, before the destination is replaced."""
    source, backend = ready.source, ready.backend
    model = ready.model.with_graph(ready.model.graph)  # A writer may add notes, and change the records of ports.
    destination = Destination(output.path, model.files, output.text_form, referring_suffixes(), close_source)
    with errors_about(model.label, f"write {quoted(output.path)}"):
        written = backend.write(model, destination)
    lowered = summarize(model)
    inputs = tuple(port._replace(name=name) for port, name in zip(lowered.inputs, written.input_names))
    outputs = tuple(port._replace(name=name) for port, name in zip(lowered.outputs, written.output_names))
    renamed = [
        Note("renamed", f"{side} {quoted(old.name)}", f"is called {quoted(new.name)}")
        for side, before, after in (("input", model.inputs, inputs), ("output", model.outputs, outputs))
        for old, new in zip(before, after)
        if old.name != new.name
    ]
    size, operators = size_on_disk(destination.files), dict(sorted(written.operators.items()))
    result = ModelSummary(
        output.path.name, output.format.name, written.version, size, inputs, outputs, lowered.states, operators
    )
    notes = tuple(dict.fromkeys([*model.notes, *renamed]))
    return Conversion(source, result, tuple(destination.files), notes, dict(written.requirements), model.quantization)
