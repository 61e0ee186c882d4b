"""Reads and writes a TFLite file as an array in C source, as firmware without a file system holds its model."""

import re
import tempfile
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from irbridge.errors import InvalidModelError
from irbridge.formats.destination import Destination
from irbridge.formats.tflite.records import ModelRecord, TensorRecord
from irbridge.formats.tflite.schema import ALIGNMENT
from irbridge.formats.tflite.writer import write_file

_ARRAY_START = r"(?i:\{\s*+(?:0x[0-9a-f]{1,2}\s*+,\s*+){4}0x54\s*+,\s*+0x46\s*+,\s*+0x4c\s*+,\s*+0x33\b)"
"""Matches the start of a list of hexadecimal bytes that has TFLite's identifier, as `xxd -i` also writes it."""
_BYTES_IN_A_LINE = 16
_BYTE_TEXTS = np.array([list(b" 0x%02x," % byte) for byte in range(256)], np.uint8)


def write_in_any_form(model: ModelRecord, destination: Destination) -> None:
    """Writes a binary file or C source, as the destination's suffix says."""
    with destination.single() as file:
        if destination.text_form:
            write_array(model, file, destination.path.stem, is_header=destination.text_form == "h")
        else:
            write_file(model, file)


def write_array(model: ModelRecord, file: BinaryIO, name: str, *, is_header: bool) -> None:
    """Writes the array and the facts of the ports, as constants whose identifiers start with `name`.

    A header serves both C and C++, and its constants are static. Those of a C++ source file have external linkage.
    """
    prefix = re.sub(r"^(?![A-Za-z])", "model_", re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")).rstrip("_")
    storage, guard = "static const" if is_header else "extern const", f"{prefix.upper()}_TFLITE_H"
    lines = ["/* A TFLite model, written by irbridge. */"]
    if is_header:
        lines += [f"#ifndef {guard}", f"#define {guard}", "", "#ifndef __cplusplus", "#include <stdalign.h>", "#endif"]
    main = model.subgraphs[0]
    for side, indices in (("input", main.inputs), ("output", main.outputs)):
        lines += ["", f"{storage} int {prefix}_{side}_count = {len(indices)};"]
        for number, index in enumerate(indices):
            lines += [f"{storage} {text};" for text in _constants(f"{prefix}_{side}{number}", main.tensors[index])]
    with tempfile.TemporaryFile() as binary:
        write_file(model, binary)
        lines += ["", f"{storage} unsigned int {prefix}_size = {binary.tell()};"]
        lines += [f"alignas({ALIGNMENT}) {storage} unsigned char {prefix}_data[] = {{", ""]
        file.write("\n".join(lines).encode())
        binary.seek(0)
        while chunk := binary.read(_BYTES_IN_A_LINE << 14):
            file.write(_as_lines(chunk))
    file.write(b"};\n" + b"\n#endif\n" * is_header)


def _constants(port: str, tensor: TensorRecord) -> Iterator[str]:
    """C has no empty arrays, so the shape of a scalar is {1}. A flexible size is -1."""
    shape = tensor.shape_signature or tensor.shape
    yield f"char {port}_name[] = {_string_literal(tensor.name)}"
    yield f'char {port}_type[] = "{tensor.type.lower()}"'
    yield f"int {port}_rank = {len(shape)}"
    yield f"int {port}_shape[] = {{{', '.join(map(str, shape or [1]))}}}"
    if tensor.quantization and len(tensor.quantization.scale) == 1:
        yield f"float {port}_scale = {np.format_float_scientific(tensor.quantization.scale[0], trim='0')}f"
        yield f"int {port}_zero_point = {tensor.quantization.zero_point[0]}"


def _string_literal(text: str) -> str:
    """Spells all but plain characters in octal, so that a name can neither end the string nor form a trigraph."""
    escaped = re.sub(rb"[^\w .:/;-]", lambda found: b"\\%03o" % found[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def _as_lines(chunk: bytes) -> bytes:
    text, width = _BYTE_TEXTS[np.frombuffer(chunk, np.uint8)].tobytes(), _BYTES_IN_A_LINE * _BYTE_TEXTS.shape[1]
    return b"".join([b" %b\n" % text[start : start + width] for start in range(0, len(text), width)])


def array_content(text: str) -> bytes:
    """Returns the bytes of the first array in C source that holds a TFLite file."""
    if (found := re.search(_ARRAY_START, text)) is None:
        raise InvalidModelError("it is text, and holds no C array of hexadecimal bytes that start a TFLite file")
    if (end := text.find("}", found.end())) < 0:
        raise InvalidModelError("its array is never closed; the file is cut short")
    items = re.sub(r"//.*|/\*(?s:.*?)\*/", "", text[found.start() + 1 : end])
    items = re.sub(r"0x([0-9a-f])\b", r"0x0\1", items.lower())
    if stray := re.match(r"(?:\s*+0x[0-9a-f]{2}\s*+(?:,|\Z))*+\s*+(\S{1,20})", items):
        raise InvalidModelError(f"its array holds {stray[1]!r}, which is no hexadecimal byte")
    return bytes.fromhex(items.replace("0x", "").replace(",", " "))
