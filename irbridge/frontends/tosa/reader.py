"""Finds the one schema layout in which a file makes sense, and reads its entry block as a model."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from irbridge.errors import InvalidModelError, IRBridgeError, UnsupportedError
from irbridge.formats.flatbuffer.schema import SchemaMismatchError
from irbridge.formats.tosa.binary_reader import BinaryDocument
from irbridge.frontends.source import Source
from irbridge.frontends.tosa import generations, registry
from irbridge.frontends.tosa.boundary import read_model
from irbridge.frontends.tosa.program import Document, Program
from irbridge.frontends.tosa.recognition import MLIR_START
from irbridge.ir import Model
from irbridge.ir.source_file import SourceFile
from irbridge.options import ReadOptions

_WAY_OUT = "turn it into JSON with flatc and the schema that it was written with, and convert that"


def operator_names() -> list[str]:
    return registry.operator_names()


def read(source: Source, options: ReadOptions) -> Model:
    with _opened(source) as document:
        model = _read_document(document, options)
    if source.text is not None and isinstance(document, BinaryDocument):
        model.version = "as MLIR"  # The stamp is the translator's own.
    model.format, model.files = "tosa", [source.path] if source.path else []
    return model


def _is_mlir(text: str, path: Path | None) -> bool:
    is_named_so = path is not None and path.suffix.lower() == ".mlir" and not text.lstrip().startswith("{")
    return is_named_so or re.match(MLIR_START, text, re.DOTALL) is not None


@contextmanager
def _opened(source: Source) -> Iterator[Document]:
    if source.text is not None and _is_mlir(source.text, source.path):
        from irbridge.formats.tosa.mlir import binary_of

        yield BinaryDocument(binary_of(source.text))
    elif source.text is not None:
        from irbridge.formats.tosa.json_reader import JsonDocument

        yield JsonDocument(source.text)
    elif source.content is not None or source.path is None:
        yield BinaryDocument(source.content or b"")
    else:
        with BinaryDocument.opened(SourceFile(source.path)) as document:
            yield document


def _read_document(document: Document, options: ReadOptions) -> Model:
    version = document.version()
    found: tuple[Program, Model] | None = None
    failures: list[tuple[generations.Generation, IRBridgeError]] = []
    for generation in generations.candidates(version):
        try:
            program = Program(document, generation)
            if found and program.declared_types() == found[0].declared_types():
                continue
            model = read_model(program, options)
        except (InvalidModelError, UnsupportedError) as error:
            failures.append((generation, error))
            continue
        if found:
            raise _ambiguous(generations.stamp(version))
        found = program, model
        if generation.is_early or program.is_certainly_released:
            break
    if not found:
        raise _likeliest(failures)
    program, model = found
    model.version = generations.stamp(version)
    if program.generation.layout:
        model.version += f" (layout of {program.generation.layout})"
    model.operators = Counter(operator["op"] for block in program.blocks for operator in block["operators"])
    return model


def _ambiguous(stamp: str) -> UnsupportedError:
    return UnsupportedError(
        f"the stamp TOSA {stamp} stands both for the released layout and for the pre-release layout of early 2025, "
        f"which numbers the element types differently, and this file is valid in both; {_WAY_OUT}"
    )


def _likeliest(failures: list[tuple[generations.Generation, IRBridgeError]]) -> IRBridgeError:
    """Returns the error from the first layout whose tables fit the file."""
    fitting = (failure for failure in failures if not isinstance(failure[1], SchemaMismatchError))
    generation, error = next(fitting, failures[0])
    if generation.layout and isinstance(error, InvalidModelError):
        return InvalidModelError(f"{error} (read in the pre-release layout of {generation.layout})")
    return InvalidModelError(str(error)) if isinstance(error, SchemaMismatchError) else error
