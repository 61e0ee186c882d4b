"""Decodes a FlatBuffer into dictionaries. Every offset is checked, and long byte vectors stay in the file."""

import mmap
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

from irbridge import limits
from irbridge.errors import InvalidModelError
from irbridge.formats.flatbuffer.schema import SCALAR_CODES, UNION, Field, Schema, SchemaMismatchError
from irbridge.ir.dtypes import DType
from irbridge.ir.source_file import SourceFile
from irbridge.ir.tensors import FileTensor, Tensor, tensor_from_bytes

_LONGEST_COPIED = 256
_WORD, _SIGNED_WORD = struct.Struct("<I").unpack_from, struct.Struct("<i").unpack_from
FieldReader = Callable[[int], Any]
"""Takes the position of a field, and returns its value."""


class FileRange(NamedTuple):
    """The value of a byte vector that stays on disk."""

    file: SourceFile
    offset: int
    length: int


Bytes: TypeAlias = bytes | memoryview | FileRange


def byte_count(data: Bytes) -> int:
    return data.length if isinstance(data, FileRange) else len(data)


def as_tensor(data: Bytes, dtype: DType, shape: tuple[int, ...]) -> Tensor:
    """Returns a tensor over a byte vector, which stays in its file if it lies in one."""
    if isinstance(data, FileRange):
        return FileTensor(data.file, data.offset, dtype, shape)
    return tensor_from_bytes(data, dtype, shape)


class FlatBuffer:
    def __init__(self, buffer: bytes | mmap.mmap, file: SourceFile | None = None) -> None:
        self.buffer, self._file = buffer, file
        self._ranges: dict[tuple[int, int], Bytes] = {}

    @classmethod
    @contextmanager
    def opened(cls, file: SourceFile) -> Iterator[Self]:
        """Maps the file into memory, so that only the pages of its tables are ever loaded."""
        if not file.size:
            raise InvalidModelError("the file is empty")
        with file.opened() as handle:
            mapped = mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ)
        with mapped:
            yield cls(mapped, file)

    def range(self, offset: int, length: int) -> Bytes:
        """Returns these bytes of the file. The same range is always the same object."""
        if (offset, length) not in self._ranges:
            self._ranges[offset, length] = self._new_range(offset, length)
        return self._ranges[offset, length]

    def content(self, data: Bytes) -> bytes:
        """Copies a byte vector of this buffer into memory."""
        return self.buffer[data.offset : data.offset + data.length] if isinstance(data, FileRange) else bytes(data)

    def _new_range(self, offset: int, length: int) -> Bytes:
        if offset + length > len(self.buffer):
            raise _outside(f"data of {length} bytes", offset, len(self.buffer))
        if length <= _LONGEST_COPIED:
            return self.buffer[offset : offset + length]
        if self._file:
            return FileRange(self._file, offset, length)
        return memoryview(self.buffer)[offset : offset + length]


def _outside(what: str, position: int, size: int) -> SchemaMismatchError:
    return SchemaMismatchError(
        f"{what} at byte {position} lies outside the file of {size} bytes; the file is cut short or damaged"
    )


class Decoder:
    """Decodes each table as a dictionary of all its fields. An enum becomes its member's name, an absent table None.

    Strings, byte vectors and short number vectors may be shared between tables, and are decoded once.
    All else is charged to a budget in proportion to the file's size, so that shared offsets cannot multiply the work.
    """

    def __init__(self, document: FlatBuffer, schema: Schema) -> None:
        self._document, self._buffer, self._schema = document, document.buffer, schema
        self._size = len(document.buffer)
        self._budget = min(self._size, 1 << 31) // 2 + 1024
        self._strings: dict[int, str] = {}
        self._shared: dict[tuple[str, int], tuple[int, ...]] = {}
        self._plans: dict[tuple[str, int], list[tuple[str, int, FieldReader | None]]] = {}

    def root(self, name: str, only: str | None = None) -> dict[str, Any]:
        position = self._follow(0, "the root table")
        if only is None:
            return self._table(name, position)
        field = self._schema.tables[name][only]
        offsets = self._vtable(position - _SIGNED_WORD(self._buffer, position)[0])[field.slot :]
        return {only: self._reader(field)(position + offsets[0]) if offsets and offsets[0] else None}

    def _charge(self, amount: int) -> None:
        self._budget -= amount
        if self._budget < 0:
            raise InvalidModelError("its offsets point at the same tables again and again; the file is damaged")

    def _follow(self, position: int, what: str) -> int:
        """Returns the target of the offset at `position`, having checked that a word can be read there."""
        if position + 4 <= self._size:
            position += _WORD(self._buffer, position)[0]
        if position + 4 > self._size:
            raise _outside(what, position, self._size)
        return position

    def _vector(self, position: int, item_size: int) -> tuple[int, int]:
        """Returns the start and the length of the vector that the offset at `position` leads to."""
        start = self._follow(position, "a vector") + 4
        (count,) = _WORD(self._buffer, start - 4)
        if start + count * item_size > self._size:
            raise _outside(f"the end of a vector of {count} items", start + count * item_size, self._size)
        return start, count

    def _vtable(self, position: int) -> tuple[int, ...]:
        """Returns each field's distance from the start of its table, by slot. An absent field has 0."""
        length = int.from_bytes(self._buffer[position : position + 2], "little")
        if position < 0 or position + max(length, 4) > self._size:
            raise _outside("a table's list of fields", position, self._size)
        if length < 4 or length % 2:
            raise SchemaMismatchError(f"the list of fields at byte {position} is damaged")
        self._charge(length // 4)
        return struct.unpack_from(f"<{length // 2 - 2}H", self._buffer, position + 4)

    def _plan(self, name: str, vtable: int) -> list[tuple[str, int, FieldReader | None]]:
        offsets, fields = self._vtable(vtable), self._schema.tables[name].values()
        plan = [(f.name, at, None if f.kind == UNION else self._reader(f)) for f, at in zip(fields, offsets) if at]
        if any(offsets[len(fields) :]):
            plan.append(("unknown", 0, self._unknown_fields(name, vtable)))
        self._plans[name, vtable] = plan
        return plan

    def _unknown_fields(self, table: str, vtable: int) -> FieldReader:
        """Refuses a table that has more fields than the schema. A subclass may give it the key "unknown" instead."""
        raise SchemaMismatchError(f"the {table} table at byte {vtable} has a field that this version does not have")

    def _unknown_member(self, enum: str, number: int, position: int) -> str:
        raise SchemaMismatchError(f"the number {number} at byte {position} is no {enum} of this version")

    def _table(self, name: str, position: int) -> dict[str, Any]:
        self._charge(1)
        vtable = position - _SIGNED_WORD(self._buffer, position)[0]
        if (plan := self._plans.get((name, vtable))) is None:
            plan = self._plan(name, vtable)
        table = self._schema.defaults[name].copy()
        for key, offset, read in plan:
            if read is not None:
                table[key] = read(position + offset)
            elif (tag := table[f"{key}_type"]) != "NONE":  # A union, whose tag lies in the slot before it.
                table[key] = self._table(tag, self._follow(position + offset, f"a {tag} table"))
        return table

    def _reader(self, field: Field) -> FieldReader:
        kind = field.kind
        if field.is_vector and kind in SCALAR_CODES:
            return partial(self._numbers, SCALAR_CODES[kind])
        single = self._single_reader(kind)
        return partial(self._items, single) if field.is_vector else single

    def _single_reader(self, kind: str) -> FieldReader:
        if kind in self._schema.tables:
            return lambda position: self._table(kind, self._follow(position, f"a {kind} table"))
        if kind in self._schema.enums:
            return partial(self._member, kind, struct.Struct(f"<{self._schema.codes[kind]}"))
        if kind == "bytes":
            return lambda position: self._document.range(*self._vector(position, 1))
        readers: dict[str, FieldReader] = {"string": self._string, "bool": self._bool}
        return readers.get(kind) or partial(self._scalar, struct.Struct(f"<{SCALAR_CODES[kind]}"))

    def _scalar(self, layout: struct.Struct, position: int) -> Any:
        try:
            return layout.unpack_from(self._buffer, position)[0]
        except struct.error:
            raise _outside("a field", position, self._size) from None

    def _member(self, enum: str, layout: struct.Struct, position: int) -> str:
        number, members = self._scalar(layout, position), self._schema.enums[enum]
        return members[number] if 0 <= number < len(members) else self._unknown_member(enum, number, position)

    def _bool(self, position: int) -> bool:
        if (byte := self._buffer[position : position + 1]) not in (b"\0", b"\1"):
            raise SchemaMismatchError(f"byte {position} is neither true nor false")
        return byte == b"\1"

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

    def _items(self, read: FieldReader, position: int) -> list[Any]:
        start, count = self._vector(position, 4)
        self._charge(count)
        return [read(cell) for cell in range(start, start + 4 * count, 4)]
