"""An operator's location text: the only free text in a TOSA file, which Arm's tools pass through unread.

irbridge writes the source node's name there. On the first operator of the entry block, the line
`irbridge.boundary=JSON` may come before the name.
"""

from __future__ import annotations

import re

from irbridge.formats.boundary_record import KEY

TRANSLATED_NAME = "irbridge.tosa"
"""What a file is called when Arm's tool makes MLIR of it. A location that names it holds text which irbridge wrote."""
_RECORD_START = f"{KEY}="
_THROUGH_MLIR = rf'loc\("((?:[^"\\]|\\.)*)"\(.*"{TRANSLATED_NAME}":'


def encode(name: str, record: str | None = None) -> str:
    if record or name.startswith(_RECORD_START):  # A name must not pass for a record.
        return f"{_RECORD_START}{record or ''}\n{name}"
    return name


def _unescaped(text: str) -> str:
    """MLIR doubles a backslash, and spells other bytes as one with two hexadecimal digits."""
    data = re.sub(rb"\\(?:([0-9A-F]{2})|\\)", lambda m: bytes([int(m[1] or b"5C", 16)]), text.encode(errors="replace"))
    return data.decode(errors="replace")


def decode(text: str) -> tuple[str, str]:
    """The node's name and the boundary record. Either may be empty. Other MLIR locations, and JSON, are no names."""
    if text.startswith("loc(") and (own := re.match(_THROUGH_MLIR, text)):
        text = _unescaped(own[1])
    if text.startswith(_RECORD_START):
        record, _, name = text.removeprefix(_RECORD_START).partition("\n")
        return name, record
    return "" if text.startswith(("loc(", '{"')) else text, ""
