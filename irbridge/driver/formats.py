"""Holds one record for each format. The code that a record names is imported when it is first used."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from irbridge.driver import objects
from irbridge.options import Options, check_choice

if TYPE_CHECKING:
    from irbridge.frontends.recognition import Recogniser
    from irbridge.runtimes import Runtime


@dataclass(frozen=True, kw_only=True)
class Format:
    name: str
    title: str
    suffix: str
    """The binary form ends in this. It is also what is written under a name that shows no form."""
    text_forms: Mapping[str, tuple[str, ...]]
    """Lists the suffixes of each text form, the usual one first. A writer finds the key in `Destination.text_form`."""
    frontend: str
    backend: str
    load_object: Callable[[Path], Any]
    """Turns a written model into what `export` returns, which must not need that file."""
    runtime_module: str | None = None
    has_functions: bool = False
    """Its binary form can hold several functions, and its backend has `write_functions`."""
    other_suffixes: tuple[str, ...] = ()
    """They suggest this format for a source, but choose nothing for a destination."""
    unwritten_suffixes: Mapping[str, str] = field(default_factory=dict)
    """Maps each suffix that a destination cannot have to the way out."""

    @property
    def recogniser(self) -> Recogniser:
        return import_module(f"{self.frontend}.recognition").RECOGNISER

    @property
    def reader(self) -> ModuleType:
        """The frontend's module has `read`, and `operator_names` for the support table."""
        return import_module(self.frontend)

    @property
    def writer(self) -> ModuleType:
        """The backend's module has `create_backend`, and its `RULES`."""
        return import_module(self.backend)

    @property
    def runtime(self) -> Runtime | None:
        return import_module(self.runtime_module).RUNTIME if self.runtime_module else None

    def check_options(self, side: str, options: Options) -> None:
        """`side` is "source" or "target"."""
        options.check_format(side, self.name, {name: format.title for name, format in FORMATS.items()})

    def text_form(self, suffix: str) -> str | None:
        return next((form for form, suffixes in self.text_forms.items() if suffix in suffixes), None)

    def writes(self, suffix: str) -> bool:
        return suffix == self.suffix or self.text_form(suffix) is not None

    def reads(self, suffix: str) -> bool:
        return self.writes(suffix) or suffix in self.other_suffixes


_RECORDS = (
    Format(
        name="onnx",
        title="ONNX",
        suffix=".onnx",
        text_forms={"textproto": (".textproto", ".pbtxt", ".txtpb")},
        frontend="irbridge.frontends.onnx",
        backend="irbridge.backends.onnx",
        load_object=objects.model_proto,
        runtime_module="irbridge.runtimes.onnx_runtime",
        other_suffixes=(".prototxt",),
    ),
    Format(
        name="tosa",
        title="TOSA",
        suffix=".tosa",
        text_forms={"json": (".json",), "mlir": (".mlir",)},
        frontend="irbridge.frontends.tosa",
        backend="irbridge.backends.tosa",
        load_object=Path.read_bytes,
        runtime_module="irbridge.runtimes.reference_model",
    ),
    Format(
        name="coreml",
        title="Core ML",
        suffix=".mlpackage",
        text_forms={"mil": (".mil",)},
        frontend="irbridge.frontends.coreml",
        backend="irbridge.backends.coreml",
        load_object=objects.ml_model,
        runtime_module="irbridge.runtimes.core_ml",
        has_functions=True,
        other_suffixes=(".mlmodel",),
        unwritten_suffixes=dict.fromkeys((".mlmodel", ".mlmodelc"), "write a .mlpackage, which Xcode compiles"),
    ),
    Format(
        name="tflite",
        title="TFLite",
        suffix=".tflite",
        text_forms={"h": (".h", ".hpp"), "cc": (".cc", ".cpp")},
        frontend="irbridge.frontends.tflite",
        backend="irbridge.backends.tflite",
        load_object=Path.read_bytes,
        runtime_module="irbridge.runtimes.litert",
        has_functions=True,
        other_suffixes=(".lite",),
    ),
)
FORMATS = {format.name: format for format in _RECORDS}


def format_named(name: str, keyword: str) -> Format:
    """Looks a format up. An error names `keyword` as the option that gave the name."""
    check_choice(keyword, name, tuple(FORMATS))
    return FORMATS[name]


def usual_suffixes() -> dict[str, tuple[Format, str]]:
    """Returns the format and suffix of each form that is written. A binary form has the name of its format."""
    binary = {format.name: (format, format.suffix) for format in _RECORDS}
    return binary | {form: (format, ends[0]) for format in _RECORDS for form, ends in format.text_forms.items()}


def referring_suffixes() -> frozenset[str]:
    """Returns the suffixes of all files that may be models, and so may refer to a weight file beside them."""
    texts = (suffix for format in _RECORDS for suffixes in format.text_forms.values() for suffix in suffixes)
    return frozenset((*texts, *(suffix for format in _RECORDS for suffix in (format.suffix, *format.other_suffixes))))
