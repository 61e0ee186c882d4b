"""A small notation for FlatBuffer schemas, from which the JSON and the binary code both work."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from irbridge.errors import InvalidModelError

UNION = "Attribute"
"""The one union in TOSA. It takes two slots: a tag named `attribute_type`, and the table."""
UNION_TAG = "AttributeType"
SCALAR_CODES = {"bool": "B", "flag": "B", "int16": "h", "int": "i", "uint": "I", "ulong": "Q", "float": "f"}
"""As `struct` reads them. An enum is a uint, and the union's tag is one byte.

A flag is a bool that later layouts replaced by an enum. A real, which is no scalar, is a float32 or its bytes.
"""


class SchemaMismatchError(InvalidModelError):
    """The file is damaged, or follows another generation of the schema."""


class Field(NamedTuple):
    """`kind` is a key of SCALAR_CODES, "string", "bytes", "real", UNION, or the name of an enum or a table."""

    name: str
    slot: int
    kind: str
    is_vector: bool
    default: Any


class Schema:
    """One generation of the wire format.

    An enum lists its members from 1 on, since 0 is always unknown. A table lists its fields in slot order, each as
    `name:kind`, `name:[kind]` or `name:kind=default`; the kind may be left out if it is int.
    `attributes` names the attribute table of each operator that has one.
    """

    def __init__(self, enums: Mapping[str, str], tables: Mapping[str, str], attributes: Mapping[str, str]) -> None:
        self.attribute_table = attributes
        self._enum_texts, self._table_texts = dict(enums), dict(tables)
        self.enums = {
            name: ("NONE" if name == UNION_TAG else "UNKNOWN", *members.split()) for name, members in enums.items()
        }
        self.numbers = {name: {member: i for i, member in enumerate(members)} for name, members in self.enums.items()}
        self.tables: dict[str, dict[str, Field]] = {name: {} for name in self.enums[UNION_TAG][1:]}
        for name, text in tables.items():
            fields = (self._field(slot, item) for slot, item in enumerate(text.split()))
            self.tables[name] = {field.name: field for field in fields}
        self.defaults = {name: {f.name: f.default for f in fields.values()} for name, fields in self.tables.items()}

    def _field(self, slot: int, text: str) -> Field:
        text, _, given = text.partition("=")
        name, _, kind = text.partition(":")
        is_vector, kind = kind.startswith("["), kind.strip("[]") or "int"
        default: Any = None
        if is_vector:
            default = ()
        elif kind in self.enums:
            default = self.enums[kind][0]
        elif kind in ("bool", "flag"):
            default = given == "1"
        elif kind in SCALAR_CODES or kind == "real":
            default = int(given or 0)
        elif kind in ("string", "bytes"):
            default = "" if kind == "string" else b""
        return Field(name, slot, kind, is_vector, default)

    def revised(self, enums: Mapping[str, str], tables: Mapping[str, str]) -> Schema:
        """Another generation, in which these enums and tables are new or changed."""
        return Schema({**self._enum_texts, **enums}, {**self._table_texts, **tables}, self.attribute_table)


def attribute_tables(fields_by_stem: Mapping[str, str]) -> dict[str, str]:
    """Each key lists one or more attribute tables, without the ending that their names share."""
    return {f"{stem}Attribute": fields for stems, fields in fields_by_stem.items() for stem in stems.split()}
