"""Encodes an operator's location, which is the only free text in a TOSA file. Arm's tools pass it through unread.

irbridge writes the source node's name there. On the first operator of the entry block, the line
`irbridge.boundary=JSON` may come before the name.
"""

from __future__ import annotations

import re

from irbridge.formats.boundary_record import KEY

TRANSLATED_NAME = "irbridge.tosa"
"""Arm's tool gets each file under this name, so an MLIR location that names it holds text which irbridge wrote."""
_RECORD_START = f"{KEY}="
_THROUGH_MLIR = rf'loc\("((?:[^"\\]|\\.)*)"\(.*"{TRANSLATED_NAME}":'


def encode(name: str, record: str | None = None) -> str:
    if record or name.startswith(_RECORD_START):  # A name must not pass for a record.
        return f"{_RECORD_START}{record or ''}\n{name}"
    return name


def _unescaped(text: str) -> str:
    """Undoes MLIR's escapes, which double a backslash and spell other bytes as one with two hexadecimal digits."""
    data = re.sub(rb"\\(?:([0-9A-F]{2})|\\)", lambda m: bytes([int(m[1] or b"5C", 16)]), text.encode(errors="replace"))
    return data.decode(errors="replace")


def decode(text: str) -> tuple[str, str]:
    """Returns the node's name and the boundary record, or empty strings. Other tools' locations give no name."""
    if text.startswith("loc(") and (own := re.match(_THROUGH_MLIR, text)):
        text = _unescaped(own[1])
    if text.startswith(_RECORD_START):
        record, _, name = text.removeprefix(_RECORD_START).partition("\n")
        return name, record
    return "" if text.startswith(("loc(", '{"')) else text, ""
