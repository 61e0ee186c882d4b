"""An operator's location text: the only free text in a TOSA file, which Arm's tools pass through unread.

irbridge writes the source node's name there. On the first operator of the entry block, the line
`irbridge.boundary=JSON` may come before the name.
"""

from __future__ import annotations

from irbridge.formats.boundary_record import KEY

_RECORD_START = f"{KEY}="


def encode(name: str, record: str | None = None) -> str:
    if record or name.startswith(_RECORD_START):  # A name must not pass for a record.
        return f"{_RECORD_START}{record or ''}\n{name}"
    return name


def decode(text: str) -> tuple[str, str]:
    """The node's name and the boundary record. Either may be empty. MLIR locations and JSON are no names."""
    if text.startswith(_RECORD_START):
        record, _, name = text.removeprefix(_RECORD_START).partition("\n")
        return name, record
    return "" if text.startswith(("loc(", '{"')) else text, ""
