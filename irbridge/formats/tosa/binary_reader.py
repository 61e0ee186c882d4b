"""A FlatBuffer to decoded tables. Every offset is checked, and long byte vectors stay in the file."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

from irbridge import limits
from irbridge.errors import InvalidModelError
from irbridge.formats.tosa.schema import SCALAR_CODES, UNION, UNION_TAG, Field, Schema, SchemaMismatchError
from irbridge.formats.tosa.schema_v1 import IDENTIFIER, V1
from irbridge.formats.tosa.tables import (
    Bytes,
    FileRange,
    GraphTable,
    VersionTable,
)
from irbridge.ir.source_file import SourceFile

_LONGEST_COPIED = 256
_WORD, _SIGNED_WORD = struct.Struct("<I").unpack_from, struct.Struct("<i").unpack_from
_FieldReader = Callable[[int], Any]
"""From the position of a field to its value."""


class BinaryDocument:
    def __init__(self, buffer: bytes | mmap.mmap, file: SourceFile | None = None) -> None:
        if buffer[4:8] != IDENTIFIER:
            raise InvalidModelError("bytes 4 to 7 are not 'TOSA'; this is no TOSA FlatBuffer, or one from before 2022")
        self.buffer, self._file = buffer, file
        self._ranges: dict[tuple[int, int], Bytes] = {}

    def version(self) -> VersionTable | None:
        return _Decoder(self, V1).root(only="version")["version"]

    def decode(self, schema: Schema) -> GraphTable:
        return cast(GraphTable, _Decoder(self, schema).root())

    def range(self, offset: int, length: int) -> Bytes:
        """The same range is always the same object."""
        if (offset, length) not in self._ranges:
            self._ranges[offset, length] = self._new_range(offset, length)
        return self._ranges[offset, length]

    def _new_range(self, offset: int, length: int) -> Bytes:
        if offset + length > len(self.buffer):
            raise _outside(f"data of {length} bytes", offset, len(self.buffer))
        if length <= _LONGEST_COPIED:
            return self.buffer[offset : offset + length]
        if self._file:
            return FileRange(self._file, offset, length)
        return memoryview(self.buffer)[offset : offset + length]


@contextmanager
def opened_binary(file: SourceFile) -> Iterator[BinaryDocument]:
    """The file is mapped, so that only the pages of its tables are ever loaded."""
    if not file.size:
        raise InvalidModelError("the file is empty")
    with file.opened() as handle:
        mapped = mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ)
    with mapped:
        yield BinaryDocument(mapped, file)


def _outside(what: str, position: int, size: int) -> SchemaMismatchError:
    return SchemaMismatchError(
        f"{what} at byte {position} lies outside the file of {size} bytes; the file is cut short or damaged"
    )


class _Decoder:
    """Strings, byte vectors and short number vectors may be shared, and are decoded once.

    All else is charged to a budget in proportion to the file's size, so that shared offsets cannot multiply the work.
    """

    def __init__(self, document: BinaryDocument, schema: Schema) -> None:
        self._document, self._buffer, self._schema = document, document.buffer, schema
        self._size = len(document.buffer)
        self._budget = min(self._size, 1 << 31) // 2 + 1024
        self._strings: dict[int, str] = {}
        self._shared: dict[tuple[str, int], tuple[int, ...]] = {}
        self._plans: dict[tuple[str, int], list[tuple[str, int, _FieldReader]]] = {}

    def root(self, only: str | None = None) -> dict[str, Any]:
        position = self._follow(0, "the root table")
        if only is None:
            return self._table("Graph", position)
        field = self._schema.tables["Graph"][only]
        offsets = self._vtable(position - _SIGNED_WORD(self._buffer, position)[0])[field.slot :]
        return {only: self._reader(field)(position + offsets[0]) if offsets and offsets[0] else None}

    def _charge(self, amount: int) -> None:
        self._budget -= amount
        if self._budget < 0:
            raise InvalidModelError("its offsets point at the same tables again and again; the file is damaged")

    def _follow(self, position: int, what: str) -> int:
        """The target of the offset at `position`. A word can be read there."""
        if position + 4 <= self._size:
            position += _WORD(self._buffer, position)[0]
        if position + 4 > self._size:
            raise _outside(what, position, self._size)
        return position

    def _vector(self, position: int, item_size: int) -> tuple[int, int]:
        """The start and the count of the vector that the offset at `position` leads to."""
        start = self._follow(position, "a vector") + 4
        (count,) = _WORD(self._buffer, start - 4)
        if start + count * item_size > self._size:
            raise _outside(f"the end of a vector of {count} items", start + count * item_size, self._size)
        return start, count

    def _vtable(self, position: int) -> tuple[int, ...]:
        """For each slot, the field's distance from the start of the table, or 0."""
        length = int.from_bytes(self._buffer[position : position + 2], "little")
        if position < 0 or position + max(length, 4) > self._size:
            raise _outside("a table's list of fields", position, self._size)
        if length < 4 or length % 2:
            raise SchemaMismatchError(f"the list of fields at byte {position} is damaged")
        self._charge(length // 4)
        return struct.unpack_from(f"<{length // 2 - 2}H", self._buffer, position + 4)

    def _plan(self, name: str, vtable: int) -> list[tuple[str, int, _FieldReader]]:
        offsets, fields = self._vtable(vtable), self._schema.tables[name].values()
        if any(offsets[len(fields) :]):
            raise SchemaMismatchError(f"the {name} table at byte {vtable} has a field that this version does not have")
        plan = [(field.name, offset, self._reader(field)) for field, offset in zip(fields, offsets) if offset]
        self._plans[name, vtable] = plan
        return plan

    def _table(self, name: str, position: int) -> dict[str, Any]:
        self._charge(1)
        vtable = position - _SIGNED_WORD(self._buffer, position)[0]
        if (plan := self._plans.get((name, vtable))) is None:
            plan = self._plan(name, vtable)
        table = self._schema.defaults[name].copy()
        for key, offset, read in plan:
            table[key] = read(position + offset)
        if name == "Operator" and table["attribute"] is not None:
            tag = table["attribute_type"]
            table["attribute"] = None if tag == "NONE" else self._table(tag, table["attribute"])
        return table

    def _reader(self, field: Field) -> _FieldReader:
        kind = field.kind
        if field.is_vector and kind in SCALAR_CODES:
            return partial(self._numbers, SCALAR_CODES[kind])
        single = self._single_reader(kind)
        return partial(self._items, single) if field.is_vector else single

    def _single_reader(self, kind: str) -> _FieldReader:
        if kind in self._schema.tables:
            return lambda position: self._table(kind, self._follow(position, f"a {kind} table"))
        if kind in self._schema.enums:
            return partial(self._member, kind, struct.Struct("<B" if kind == UNION_TAG else "<I"))
        readers: dict[str, _FieldReader] = {
            "string": self._string,
            "bytes": lambda position: self._document.range(*self._vector(position, 1)),
            "bool": self._bool,
            "flag": self._flag,
            "real": self._real,
            UNION: lambda position: self._follow(position, "an attribute"),
        }
        return readers.get(kind) or partial(self._scalar, struct.Struct(f"<{SCALAR_CODES[kind]}"))

    def _scalar(self, layout: struct.Struct, position: int) -> Any:
        try:
            return layout.unpack_from(self._buffer, position)[0]
        except struct.error:
            raise _outside("a field", position, self._size) from None

    def _member(self, enum: str, layout: struct.Struct, position: int) -> str:
        number, members = self._scalar(layout, position), self._schema.enums[enum]
        if number >= len(members):
            raise SchemaMismatchError(f"the number {number} at byte {position} is no {enum} of this version")
        return members[number]

    def _bool(self, position: int) -> bool:
        if (byte := self._buffer[position : position + 1]) not in (b"\0", b"\1"):
            raise SchemaMismatchError(f"byte {position} is neither true nor false")
        return byte == b"\1"

    def _flag(self, position: int) -> bool:
        # The enum starts a word. The bool never does, since writers pack it beside the bool before it.
        if position % 4 == 0:
            raise SchemaMismatchError(f"byte {position} may be a bool or an enum")
        return self._bool(position)

    def _real(self, position: int) -> float:
        """As a float, an offset within a small file is a denormal number, which no bound or pad value is."""
        target = position + self._scalar(struct.Struct("<I"), position)
        length = int.from_bytes(self._buffer[target : target + 4], "little")
        if target == position or target + 4 + length > self._size or length not in (0, 4, 8):
            return self._scalar(struct.Struct("<f"), position)
        return self._scalar(struct.Struct("<f"), target + 4) if length else 0.0

    def _string(self, position: int) -> str:
        start, length = self._vector(position, 1)
        if (text := self._strings.get(start)) is None:
            self._charge(length // 4)
            try:
                text = self._strings[start] = self._buffer[start : start + length].decode()
            except UnicodeDecodeError:
                raise SchemaMismatchError(f"the text at byte {start} is not UTF-8") from None
        return text

    def _numbers(self, code: str, position: int) -> tuple[int, ...]:
        start, count = self._vector(position, struct.calcsize(code))
        if (numbers := self._shared.get((code, start))) is None:
            self._charge(count)
            numbers = struct.unpack_from(f"<{count}{code}", self._buffer, start)
            if count <= limits.MAX_RANK:
                self._shared[code, start] = numbers
        return numbers

    def _items(self, read: _FieldReader, position: int) -> list[Any]:
        start, count = self._vector(position, 4)
        self._charge(count)
        return [read(cell) for cell in range(start, start + 4 * count, 4)]
