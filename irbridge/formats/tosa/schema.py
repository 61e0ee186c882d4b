"""Holds what every version of TOSA's schema has in common."""

from __future__ import annotations

from collections.abc import Mapping

from irbridge.formats.flatbuffer import schema

UNION_TAG = "AttributeType"


class Schema(schema.Schema):
    """One version of the wire format. `attributes` names the attribute table of each operator that has one.

    An enum lists its members from 1 on, since 0 is always unknown. Old versions have two more kinds of field: a `flag`
    is a bool that later versions replaced by an enum, and a `real` is either a float32 or a vector of its bytes.
    """

    def __init__(self, enums: Mapping[str, str], tables: Mapping[str, str], attributes: Mapping[str, str]) -> None:
        self.attribute_table, self._enum_texts, self._table_texts = attributes, enums, tables
        whole = {name: f"{'ubyte NONE' if name == UNION_TAG else 'uint UNKNOWN'} {enums[name]}" for name in enums}
        super().__init__(whole, {**dict.fromkeys(enums[UNION_TAG].split(), ""), **tables})

    def revised(self, enums: Mapping[str, str], tables: Mapping[str, str]) -> Schema:
        """Returns another version, in which these enums and tables are new or changed."""
        return Schema({**self._enum_texts, **enums}, {**self._table_texts, **tables}, self.attribute_table)


def attribute_tables(fields_by_stem: Mapping[str, str]) -> dict[str, str]:
    """Expands each key, which lists one or more attribute tables without the ending that their names share."""
    return {f"{stem}Attribute": fields for stems, fields in fields_by_stem.items() for stem in stems.split()}
