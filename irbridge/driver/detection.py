"""Recognises a source by its content, whatever its name, and says what it is if irbridge does not read it."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from irbridge.driver.formats import FORMATS, Format
from irbridge.errors import InvalidModelError, Remedy, UsageError, quoted
from irbridge.frontends.recognition import CERTAIN, UNSEEN
from irbridge.frontends.source import LFS_POINTER, Source, decoded, is_text

_HEAD_BYTES = 1 << 16
_OTHER_BINARIES = (
    (rb"PK\x03\x04(?s:.{26,300})data\.pkl", "a PyTorch checkpoint; export it to ONNX with torch.onnx.export"),
    (rb"\x80[\x02-\x05][\x8a\x95}\]c(]", "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"),
    (rb"PK\x03\x04|PK\x05\x06", "a zip archive; unpack it first"),
    (rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|(?s:.{257})ustar", "an archive or a compressed file; unpack it first"),
    (rb"(?s:.{4})ORTM", "an ONNX Runtime (.ort) file; use the .onnx file that it was made from"),
    (rb'(?s:.{4})\0\0\0\0\{\s*"', "a safetensors file, which holds weights but no graph; export the model to ONNX"),
    (rb"GGUF", "a GGUF file, which holds weights but no graph"),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model; export it to ONNX"),
)


def label_of(source: Any) -> str:
    return Path(os.path.abspath(source)).name if isinstance(source, str | os.PathLike) else "the model"


def detect(source: Any, stated: Format | None) -> Source:
    """A `stated` format overrides what the content suggests. Raises OSError if a file cannot be read."""
    label = label_of(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_content(bytes(source), None, label, stated)
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.is_dir():
            return Source(format=_bundle_format(path, stated).name, label=label, path=path)
        if path.exists() and not path.is_file():
            raise UsageError("it is no regular file")
        with open(path, "rb") as file:
            return _from_content(file.read(_HEAD_BYTES), path, label, stated)
    classes = {kind.__name__ for kind in type(source).__mro__}
    for format in FORMATS.values():
        if format.recogniser.native_class in classes:
            return Source(format=format.name, label=label, native=source)
    raise UsageError(f"a source is a path, bytes, a ModelProto, an MLModel or a Model, not {type(source).__name__}")


def _bundle_format(folder: Path, stated: Format | None) -> Format:
    if stated and stated.recogniser.bundle_files:
        return stated
    for format in FORMATS.values():
        if any((folder / name).exists() for name in format.recogniser.bundle_files):
            if stated:
                raise UsageError(f"it is a {format.title} bundle, but {Remedy('source_format')} says {stated.name}")
            return format
    suffixes = {format.suffix for format in FORMATS.values()}
    models = sorted(file.name for file in folder.iterdir() if file.suffix.lower() in suffixes)
    hint = f"; name a model in it, such as {quoted(models[0])}" if models else ""
    raise InvalidModelError(f"it is a folder with neither a package's Manifest.json nor a compiled model.mil{hint}")


def _from_content(content: bytes, path: Path | None, label: str, stated: Format | None) -> Source:
    """`content` is the whole source, or the start of the file at `path`."""
    if not (head := content[:_HEAD_BYTES]):
        raise InvalidModelError("the file is empty")
    if head.startswith(LFS_POINTER):
        raise InvalidModelError("it is a Git LFS pointer, not the model; fetch the file with `git lfs pull`")
    evidence, format = _likeliest(head)
    if evidence == CERTAIN or not is_text(head):
        if evidence != CERTAIN and not stated:
            _refuse_other_binary(head)
            if format is None and path and _by_suffix(path).text_form(path.suffix.lower()):
                raise InvalidModelError(f"it holds control characters, and a {path.suffix} file must be text")
        return Source(
            format=(stated or format or _by_suffix(path)).name,
            label=label,
            path=path,
            content=None if path else content,
        )
    start = decoded(head, errors="replace")
    if re.match(r"\s*<(!doctype|html|head|body|\?xml|!--)", start, re.IGNORECASE):
        raise InvalidModelError("it is an HTML or XML page, perhaps an error from a download, and not a model")
    format = stated or _likeliest(start)[1] or _by_suffix(path)
    return Source(format=format.name, label=label, path=path, text=decoded(path.read_bytes() if path else content))


def _likeliest(head: bytes | str) -> tuple[int, Format | None]:
    evidence, format = max(((each.recogniser.evidence(head), each) for each in FORMATS.values()), key=lambda x: x[0])
    return evidence, None if evidence == UNSEEN else format


def _refuse_other_binary(head: bytes) -> None:
    for pattern, what in _OTHER_BINARIES:
        if re.match(pattern, head):
            raise InvalidModelError(f"it is {what}")


def _by_suffix(path: Path | None) -> Format:
    for format in FORMATS.values():
        if path and format.reads(path.suffix.lower()):
            return format
    *others, last = (format.title for format in FORMATS.values())
    raise InvalidModelError(
        f"it is not an {', '.join(others)} or {last} model, as far as its content shows; "
        f"{Remedy('source_format')} names one"
    )
