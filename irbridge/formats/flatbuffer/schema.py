"""Defines a compact notation for the facts of a FlatBuffer schema."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from irbridge.errors import InvalidModelError

UNION = "union"
"""The kind of a field that holds one of several tables. The enum in the field `NAME_type` names that table."""
SCALAR_CODES = {
    "bool": "B", "ubyte": "B", "int16": "h", "uint16": "H", "int": "i", "uint": "I", "long": "q", "ulong": "Q",
    "float": "f",
}  # fmt: skip
"""Maps each kind of scalar to its format character in `struct`."""


class SchemaMismatchError(InvalidModelError):
    """The file is damaged, or follows another version of the schema."""


class Field(NamedTuple):
    """A field of a table. `kind` is a key of SCALAR_CODES, "string", "bytes", UNION, or names an enum or a table."""

    name: str
    slot: int
    kind: str
    is_vector: bool
    default: Any


class Schema:
    """The enums and tables of a wire format, each given as words with spaces between them.

    An enum lists its kind of scalar, and then its members from 0 on. A table lists its fields in slot order, each as
    `name:kind`, `name:[kind]` or `name:kind=default`. The kind may be left out if it is int.
    """

    def __init__(self, enums: Mapping[str, str], tables: Mapping[str, str]) -> None:
        self.enums = {name: tuple(text.split()[1:]) for name, text in enums.items()}
        self.codes = SCALAR_CODES | {name: SCALAR_CODES[text.split()[0]] for name, text in enums.items()}
        self.numbers = {name: {member: i for i, member in enumerate(members)} for name, members in self.enums.items()}
        fields = {name: [self._field(*item) for item in enumerate(text.split())] for name, text in tables.items()}
        self.tables = {name: {field.name: field for field in fields[name]} for name in tables}
        self.defaults = {name: {field.name: field.default for field in fields[name]} for name in tables}

    def _field(self, slot: int, text: str) -> Field:
        text, _, given = text.partition("=")
        name, _, kind = text.partition(":")
        is_vector, kind = kind.startswith("["), kind.strip("[]") or "int"
        default: Any = {"string": "", "bytes": b"", "bool": given == "1"}.get(kind)
        if kind in self.enums:
            default = given or self.enums[kind][0]
        elif default is None and (given or kind in SCALAR_CODES):
            default = int(given or 0)
        return Field(name, slot, kind, is_vector, () if is_vector else default)
