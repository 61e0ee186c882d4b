"""Packs the tables of a FlatBuffer in memory, and streams the tensors' data after them.

As in the library's builder, the buffer grows towards its start, and an offset is a distance from its end.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from irbridge import progress
from irbridge.formats.flatbuffer.schema import Field, Schema
from irbridge.ir.tensors import Tensor

LARGEST_FLATBUFFER = (1 << 31) - 2
_LENGTH = struct.Struct("<I")
_WORD_CODES = {"B": "I", "H": "I", "h": "i"}
"""A scalar takes at least a word. The format is little-endian, so that word also reads as a narrower number."""


def place_data(tensors: Iterable[Tensor], alignment: int) -> tuple[dict[Tensor, int], int]:
    """Returns where each tensor's bytes start after the tables, aligned and behind a length, and where all end."""
    positions: dict[Tensor, int] = {}
    end = 0
    for tensor in dict.fromkeys(tensors):
        positions[tensor] = start = (end + 3 + alignment) & -alignment
        end = start + tensor.nbytes
    return positions, (end + alignment - 1) & -alignment


def write_with_data(file: BinaryIO, tables: bytes | bytearray, positions: Mapping[Tensor, int], length: int) -> None:
    progress.begin("Writing", sum(tensor.nbytes for tensor in positions))
    file.write(tables)
    written = 0
    for tensor, position in positions.items():
        file.write(bytes(position - 4 - written) + struct.pack("<I", tensor.nbytes & 0xFFFFFFFF))
        tensor.write_to(file)
        written = position + tensor.nbytes
    file.write(bytes(length - written))


class RowLayout(NamedTuple):
    """Describes tables that have the same fields present: first scalars of one or two words, then references."""

    vtable: int
    packer: struct.Struct
    reference_positions: range
    has_wide_fields: bool


class Rows:
    """Packs each table in one call, where the library's builder takes a call for each field.

    `start` is the offset at which the packed bytes will be put, and is a multiple of 4. The methods return offsets.
    """

    def __init__(self, schema: Schema, start: int) -> None:
        self._schema, self._offset = schema, start
        self._pieces: list[bytes] = []
        self._strings: dict[str, int] = {}
        self._int_vectors: dict[tuple[int, ...], int] = {}
        self._layouts: dict[tuple[str, ...], RowLayout] = {}

    def packed(self) -> bytes:
        return b"".join(reversed(self._pieces))

    def finished(self, root: int, identifier: bytes, alignment: int) -> bytes:
        """Returns a whole FlatBuffer with this root table. Its length is a multiple of `alignment`."""
        self._align(8, alignment)
        self._add(_LENGTH.pack(self._offset + 8 - root) + identifier)
        return self.packed()

    def _add(self, piece: bytes) -> int:
        self._pieces.append(piece)
        self._offset += len(piece)
        return self._offset

    def _align(self, coming: int, alignment: int = 8) -> None:
        """Pads so that the start of the next `coming` bytes is a multiple of `alignment`."""
        self._add(bytes(-(self._offset + coming) % alignment))

    def string(self, text: str) -> int:
        if (offset := self._strings.get(text)) is None:
            raw = text.encode(errors="replace")
            offset = self._strings[text] = self._add(_LENGTH.pack(len(raw)) + raw + bytes(4 - len(raw) % 4))
        return offset

    def ints(self, values: tuple[int, ...]) -> int:
        if (offset := self._int_vectors.get(values)) is None:
            offset = self._int_vectors[values] = self._add(struct.pack(f"<I{len(values)}i", len(values), *values))
        return offset

    def aligned_bytes(self, data: bytes, alignment: int = 8, item_size: int = 1) -> int:
        self._align(len(data), alignment)
        return self._add(_LENGTH.pack(len(data) // item_size) + data)

    def references(self, targets: Sequence[int]) -> int:
        count = len(targets)
        cells = range(self._offset + 4 * count, self._offset, -4)
        return self._add(struct.pack(f"<{count + 1}I", count, *map(int.__sub__, cells, targets)))

    def strings(self, texts: Sequence[str]) -> int:
        return self.references([self.string(text) for text in texts])

    def layout(self, table: str, scalars: str, references: str) -> RowLayout:
        """Adds the vtable for tables that have these fields present. Name those of two words first."""
        fields = self._schema.tables[table]
        present = [fields[name] for name in f"{scalars} {references}".split()]
        positions, codes = [0] * (1 + max((field.slot for field in present), default=-1)), "<i"
        for field in present:
            positions[field.slot] = struct.calcsize(codes)
            code = "I" if field.is_vector else self._schema.codes.get(field.kind, "I")
            codes += _WORD_CODES.get(code, code)
        size = struct.calcsize(codes)
        vtable = struct.pack(f"<{len(positions) + 2}H", 2 * len(positions) + 4, size, *positions)
        offset = self._add(vtable + bytes(len(vtable) % 4))
        is_wide = "Q" in codes.upper()
        return RowLayout(offset, struct.Struct(codes), range(size - 4 * len(references.split()), size, 4), is_wide)

    def table(self, layout: RowLayout, scalars: Sequence[int], references: Sequence[int]) -> int:
        vtable, packer, positions, has_wide_fields = layout
        if has_wide_fields:
            self._align(packer.size - 4)
        start = self._offset + packer.size
        distances = [start - position - target for position, target in zip(positions, references)]
        return self._add(packer.pack(vtable - start, *scalars, *distances))

    def pack(self, table: str, /, **values: Any) -> int:
        """Packs a table from its fields' values. It leaves out those that are None, and scalars at their default.

        An enum is given as its name, and a table as its offset. A byte vector is given as bytes, or as its offset.
        """
        schema, fields = self._schema, self._schema.tables[table]
        wide: dict[str, Any] = {}
        scalars: dict[str, Any] = {}
        references: dict[str, int] = {}
        for name, value in values.items():
            field = fields[name]
            if value is None:
                continue
            if field.is_vector or field.kind not in schema.codes:
                references[name] = self._reference(field, value)
            elif value != field.default:
                number = schema.numbers[field.kind][value] if field.kind in schema.numbers else value
                (wide if field.kind in ("long", "ulong") else scalars)[name] = number
        scalars = wide | scalars
        if (key := (table, *scalars, *references)) not in self._layouts:
            self._layouts[key] = self.layout(table, " ".join(scalars), " ".join(references))
        return self.table(self._layouts[key], list(scalars.values()), list(references.values()))

    def _reference(self, field: Field, value: Any) -> int:
        if not field.is_vector:
            if field.kind == "string":
                return self.string(value)
            return self.aligned_bytes(value, 4) if isinstance(value, bytes) else value
        if field.kind == "int" and not isinstance(value, np.ndarray):
            return self.ints(tuple(value))
        if field.kind not in self._schema.codes:
            return self.strings(value) if field.kind == "string" else self.references(value)
        numbers = np.asarray(value, f"<{self._schema.codes[field.kind]}")
        return self.aligned_bytes(numbers.tobytes(), max(numbers.itemsize, 4), numbers.itemsize)
