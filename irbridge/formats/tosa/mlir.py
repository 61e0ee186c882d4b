"""Translates between the FlatBuffer and MLIR text with Arm's `tosa-translate`."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from irbridge.errors import InvalidModelError, UnsupportedError, UsageError, printable
from irbridge.formats.tosa.locations import TRANSLATED_NAME
from irbridge.formats.tosa.tools import find_tool

_TEXT_NAME = "model.mlir"
_LONGEST_REASON = 300
_OTHER_SYNTAX = (
    "if another version of MLIR wrote it, print it again with that version's `mlir-opt --mlir-print-op-generic`"
)
_OLDER_SYNTAX = re.compile(r"= (tosa\.\w+) *([%\w#, ]*?) *(\{[^{}\n]*\})(?= *: *\()")
"""An operator whose attributes are a dictionary, as MLIR printed them before each got a syntax of its own."""
_ENUMERATIONS = {"rounding_mode": "rounding_mode", "nan_mode": "nan_mode", "mode": "resize_mode"}
_BARE_ENUMERATOR = re.compile(rf'\b({"|".join(_ENUMERATIONS)}) = "?([A-Z_]+)\b"?')


def _in_generic_form(older: re.Match[str]) -> str:
    """Every version of MLIR reads the generic form."""
    attributes = _BARE_ENUMERATOR.sub(lambda x: f"{x[1]} = #tosa.{_ENUMERATIONS[x[1]]}<{x[2]}>", older[3])
    return f'= "{older[1]}"({older[2]}) {attributes}'


def _translate(folder: str, *arguments: str) -> str | None:
    """Runs the tool, and returns why it failed or None. It runs in the folder, to keep paths out of the result."""
    if (tool := find_tool("tosa-translate")) is None:
        raise UsageError('MLIR text needs Arm\'s tosa-translate; run `pip install "irbridge[tosa]"`')
    done = subprocess.run([tool, *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    if not done.returncode:
        return None
    output = (done.stderr + done.stdout).decode(errors="replace")
    if placed := re.search(rf"^{_TEXT_NAME}:(\d+):(\d+): error: (.*)", output, re.MULTILINE):
        place = f"line {placed[1]}, column {placed[2]}: " if int(placed[1]) else ""
        return printable(place + placed[3][:_LONGEST_REASON].strip())
    reason = re.search(r"(?:error|ERROR|what\(\)):? *(.*)", output)
    return printable(reason[1][:_LONGEST_REASON]) if reason else f"tosa-translate ended with status {done.returncode}"


def write_text(write_binary: Callable[[BinaryIO], object], file: BinaryIO) -> None:
    """Writes MLIR text with its locations, which hold the nodes' names and the boundary record."""
    with tempfile.TemporaryDirectory() as folder:
        with open(Path(folder, TRANSLATED_NAME), "w+b") as binary:
            write_binary(binary)
        if reason := _translate(folder, "--deserialize", "--mlir-print-debuginfo", TRANSLATED_NAME, "-o", _TEXT_NAME):
            raise UnsupportedError(f"tosa-translate cannot make MLIR of it ({reason}); write a .tosa file instead")
        with open(Path(folder, _TEXT_NAME), "rb") as text:
            shutil.copyfileobj(text, file)


def binary_of(text: str) -> bytes:
    if "__elided__" in text:
        raise InvalidModelError("its constants were left out when it was printed; print it again without eliding them")
    text = _OLDER_SYNTAX.sub(_in_generic_form, text)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _TEXT_NAME).write_text(text, encoding="utf-8", errors="replace")
        arguments = "--serialize", "--retain-graph-input-output-names", _TEXT_NAME, "-o", TRANSLATED_NAME
        if reason := _translate(folder, *arguments):
            if "tosa." not in text:
                raise UnsupportedError(f"it is MLIR of other dialects ({reason}); lower it to TOSA first")
            raise InvalidModelError(f"{reason}; {_OTHER_SYNTAX}" if "custom op" in reason else reason)
        binary = Path(folder, TRANSLATED_NAME)
        if not (binary.is_file() and binary.stat().st_size):
            raise InvalidModelError("the module has no function")
        return binary.read_bytes()
