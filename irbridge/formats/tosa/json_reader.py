"""Decodes TOSA's JSON into the same tables as the FlatBuffer that flatc would compile it to."""

from __future__ import annotations

import math
import struct
from contextlib import suppress
from typing import Any, cast

from irbridge.errors import InvalidModelError, quoted
from irbridge.formats.flatbuffer.schema import UNION, Field, Schema, SchemaMismatchError
from irbridge.formats.tosa import json_syntax
from irbridge.formats.tosa.json_syntax import JsonObject
from irbridge.formats.tosa.schema_v1 import V1
from irbridge.formats.tosa.tables import GraphTable, VersionTable

_FORMER_NAMES = {
    "accum_dtype": "acc_type",
    "then_branch": "then_graph",
    "else_branch": "else_graph",
    "cond_branch": "cond_graph",
    "body_branch": "body_graph",
    "identifier": "operator_name",
    "config": "domain_name",
    "FLOAT": "FP32",
}
_INTEGERS = {
    "byte": range(256),
    "int16": range(-(1 << 15), 1 << 15),
    "int": range(-(1 << 31), 1 << 31),
    "uint": range(1 << 32),
    "ulong": range(1 << 64),
}


class JsonDocument:
    def __init__(self, text: str) -> None:
        self._text, self._root = text, json_syntax.parse(text)
        if not isinstance(self._root, JsonObject):
            raise InvalidModelError("a TOSA graph in JSON is an object, in braces")
        self._root.pop("$schema", None)

    def version(self) -> VersionTable | None:
        head = JsonObject({key: member for key, member in self._root.items() if key == "version"})
        return _Decoder(self._text, V1).table("Graph", head)["version"]

    def decode(self, schema: Schema) -> GraphTable:
        return cast(GraphTable, _Decoder(self._text, schema).table("Graph", self._root))

    def range(self, offset: int, length: int) -> bytes:
        raise InvalidModelError("its data lay behind the FlatBuffer that this JSON was made from; convert that file")


class _WrongValueError(Exception):
    """Says what a field should have been. The table that holds the field adds the place."""


class _Decoder:
    def __init__(self, text: str, schema: Schema) -> None:
        self._text, self._schema = text, schema

    def table(self, name: str, members: Any) -> dict[str, Any]:
        if not isinstance(members, JsonObject):
            raise _WrongValueError("an object")
        fields, table = self._schema.tables[name], self._schema.defaults[name].copy()
        keys = [key for key in members if key != "attribute"] + ["attribute"] * ("attribute" in members)
        for key in keys:  # The attribute comes last, since another field says what it is.
            value, position = members[key]
            if (field := fields.get(key) or fields.get(_FORMER_NAMES.get(key, key))) is None:
                raise self._error(position, f"{name} has no field {quoted(key)} in this version")
            try:
                if value is not None:
                    table[field.name] = self._field(field, value, table)
            except _WrongValueError as error:
                raise self._error(position, f"{quoted(key)} must be {error}") from None
        return table

    def _error(self, position: int, cause: str) -> SchemaMismatchError:
        return SchemaMismatchError(f"{json_syntax.place(self._text, position)}: {cause}")

    def _field(self, field: Field, value: Any, table: dict[str, Any]) -> Any:
        if field.kind == UNION:
            if table["attribute_type"] == "NONE":
                raise _WrongValueError("described by an 'attribute_type'")
            return self.table(table["attribute_type"], value)
        return self._vector(field.kind, value) if field.is_vector else self._single(field.kind, value)

    def _vector(self, kind: str, items: Any) -> tuple[Any, ...]:
        if not isinstance(items, (list, bytes)):
            raise _WrongValueError("a list")
        try:
            return tuple([self._single(kind, item) for item in items])
        except _WrongValueError as error:
            raise _WrongValueError(f"a list whose items are each {error}") from None

    def _single(self, kind: str, value: Any) -> Any:
        if kind == "string":
            if type(value) is not str:
                raise _WrongValueError("a string")
            return value
        if kind in _INTEGERS:
            return _integer(value, _INTEGERS[kind])
        if kind in self._schema.enums:
            return self._member(kind, value)
        if kind in self._schema.tables:
            return self.table(kind, value)
        if kind == "bytes":
            return value if isinstance(value, bytes) else bytes(self._vector("byte", value))
        if kind == "real" and isinstance(value, list):
            return struct.unpack_from("<f", self._single("bytes", value).ljust(4, b"\0"))[0]
        return _float(value) if kind in ("float", "real") else _bool(value)

    def _member(self, enum: str, value: Any) -> str:
        members = self._schema.enums[enum]
        if isinstance(value, str):
            name = _FORMER_NAMES.get(value) or value.rpartition(".")[2]
            if name in self._schema.numbers[enum]:
                return name
        try:
            return members[_integer(value, range(len(members)))]
        except _WrongValueError:
            given = f", not {quoted(value)}" if isinstance(value, (str, int)) else ""
            raise _WrongValueError(f"a name or number of the enum {enum} in this version{given}") from None


def _unquoted(value: Any) -> Any:
    """Parses a number in quotes, which flatc accepts too."""
    return json_syntax.number(value) if isinstance(value, str) else value


def _integer(value: Any, allowed: range) -> int:
    if type(value) is not int:
        value = _unquoted(value)
    if type(value) is not int or value not in allowed:
        raise _WrongValueError(f"a whole number from {allowed[0]} to {allowed[-1]}")
    return value


def _float(value: Any) -> float:
    if type(value := _unquoted(value)) not in (int, float):
        raise _WrongValueError("a number")
    with suppress(OverflowError, struct.error):
        return struct.unpack("<f", struct.pack("<f", value))[0]
    return math.inf if value > 0 else -math.inf


def _bool(value: Any) -> bool:
    if value not in (True, False, "true", "false"):
        raise _WrongValueError("true or false")
    return value in (True, "true")
