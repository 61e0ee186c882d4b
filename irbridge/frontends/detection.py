"""Recognise a source by its content, whatever its name, and say what it is if it is no model that we read."""

from __future__ import annotations

import codecs
import os
import re
from pathlib import Path
from typing import Any

from irbridge.errors import InvalidModelError, UsageError, quoted
from irbridge.frontends.source import LFS_POINTER, Source

_HEAD_BYTES = 1 << 16
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BY_SUFFIX = {
    ".tosa": "tosa",
    ".json": "tosa",
    ".mil": "coreml",
    ".mlmodel": "coreml",
    **dict.fromkeys((".onnx", ".textproto", ".pbtxt", ".txtpb", ".prototxt"), "onnx"),
}
_OTHER_BINARIES = (
    (rb"PK\x03\x04(?s:.{26,300})data\.pkl", "a PyTorch checkpoint; export it to ONNX with torch.onnx.export"),
    (rb"\x80[\x02-\x05][\x8a\x95}\]c(]", "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"),
    (rb"PK\x03\x04|PK\x05\x06", "a zip archive; unpack it first"),
    (rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|(?s:.{257})ustar", "an archive or a compressed file; unpack it first"),
    (rb"(?s:.{4})TFL3", "a TFLite model, which irbridge does not read"),
    (rb"(?s:.{4})ORTM", "an ONNX Runtime (.ort) file; use the .onnx file that it was made from"),
    (rb'(?s:.{4})\0\0\0\0\{\s*"', "a safetensors file, which holds weights but no graph; export the model to ONNX"),
    (rb"GGUF", "a GGUF file, which holds weights but no graph"),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model; export it to ONNX"),
)
_COMMENTS = r"(?:\s|//[^\n]*\n|/\*(?:[^*]|\*(?!/))*+\*/)*+"
_TEXT_FORMATS = (
    (_COMMENTS + r"program\s*\(", "coreml"),
    (_COMMENTS + r"\{", "tosa"),
    (r"(?s:.*?)\b(?:ir_version\s*:|opset_import\s*:?\s*\{|graph\s*:?\s*\{|op_type\s*:)", "onnx"),
    (r"(?s:.*?)\bprogram\s*\(\s*\d", "coreml"),
)


def label_of(source: Any) -> str:
    return Path(os.path.abspath(source)).name if isinstance(source, str | os.PathLike) else "the model"


def detect(source: Any, format: str | None) -> Source:
    """`format` overrides what the content suggests. Raises OSError if a file cannot be read."""
    label = label_of(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_content(bytes(source), None, label, format)
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.is_dir():
            return _from_folder(path, label, format)
        if path.exists() and not path.is_file():
            raise UsageError("it is no regular file")
        with open(path, "rb") as file:
            return _from_content(file.read(_HEAD_BYTES), path, label, format)
    classes = {kind.__name__ for kind in type(source).__mro__}
    if not classes & {"ModelProto", "MLModel"}:
        raise UsageError(f"a source is a path, bytes, a ModelProto, an MLModel or a Model, not {type(source).__name__}")
    return Source("onnx" if "ModelProto" in classes else "coreml", label, native=source)


def _from_folder(path: Path, label: str, format: str | None) -> Source:
    if format == "coreml" or any((path / name).exists() for name in ("Manifest.json", "model.mil", "coremldata.bin")):
        if format not in (None, "coreml"):
            raise UsageError(f"it is a Core ML bundle, but --from says {format}")
        return Source("coreml", label, path)
    models = sorted(file.name for file in path.iterdir() if file.suffix.lower() in (".onnx", ".tosa", ".mlpackage"))
    hint = f"; name a model in it, such as {quoted(models[0])}" if models else ""
    raise InvalidModelError(f"it is a folder with neither a package's Manifest.json nor a compiled model.mil{hint}")


def _from_content(head: bytes, path: Path | None, label: str, format: str | None) -> Source:
    if not head:
        raise InvalidModelError("the file is empty")
    if head.startswith(LFS_POINTER):
        raise InvalidModelError("it is a Git LFS pointer, not the model; fetch the file with `git lfs pull`")
    by_suffix = _BY_SUFFIX.get(path.suffix.lower()) if path else None
    if (encoding := _text_encoding(head)) is None:
        format = format or _binary_format(head) or by_suffix or _unrecognised()
        return Source(format, label, path, content=None if path else head)
    start = _plain(head[:_HEAD_BYTES].decode(encoding, errors="replace"))
    if re.match(r"\s*<(!doctype|html|head|body|\?xml|!--)", start, re.IGNORECASE):
        raise InvalidModelError("it is an HTML or XML page, perhaps an error from a download, and not a model")
    by_content = next((name for pattern, name in _TEXT_FORMATS if re.match(pattern, start)), None)
    format = format or by_content or by_suffix or _unrecognised()
    try:
        return Source(format, label, path, text=_plain((path.read_bytes() if path else head).decode(encoding)))
    except UnicodeDecodeError as error:
        raise InvalidModelError(f"byte {error.start} is not valid {error.encoding} text") from None


def is_text_file(path: Path) -> bool:
    with open(path, "rb") as file:
        return _text_encoding(file.read(256)) is not None


def _plain(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _text_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark) and head[4:8] != b"TOSA":
            return encoding
    if re.match(rb"(?:[\t\n\r -~]\0){8}", head):
        return "utf-16-le"
    if re.match(rb"(?:\0[\t\n\r -~]){8}", head):
        return "utf-16-be"
    return None if re.search(rb"[\0-\x08\x0e-\x1f]", head[:256]) else "utf-8"


def _binary_format(head: bytes) -> str | None:
    if head[4:8] == b"TOSA":
        return "tosa"
    for pattern, what in _OTHER_BINARIES:
        if re.match(pattern, head):
            raise InvalidModelError(f"it is {what}")
    # Both protobuf formats start with a small version. Then field 2 is ONNX's producer name, or Core ML's
    # description, which as a message starts with the tag of an input, output or function.
    if re.match(
        rb"\x08[\x01-\x1f]\x12[\x80-\xff]{0,3}[\x01-\x7f](?:[\x0a\x6a]|\x52[\x01-\x7f]\x0a|\xa2[\x01\x06])", head
    ):
        is_name = re.match(rb"\x08.\x12.j[ -~]{2}", head, re.DOTALL)
        return "onnx" if is_name else "coreml"
    return "onnx" if re.match(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", head) else None


def _unrecognised() -> str:
    raise InvalidModelError("it is not an ONNX, TOSA or Core ML model, as far as its content shows; --from names one")
