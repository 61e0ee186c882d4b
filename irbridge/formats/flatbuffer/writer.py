"""Packs the tables of a FlatBuffer in memory, and streams the tensors' data after them.

As in the library's builder, the buffer grows towards its start, and an offset is a distance from its end.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import BinaryIO, NamedTuple

from irbridge import progress
from irbridge.formats.flatbuffer.schema import Schema
from irbridge.ir.tensors import Tensor

LARGEST_FLATBUFFER = (1 << 31) - 2
_LENGTH = struct.Struct("<I")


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

    def packed(self) -> bytes:
        return b"".join(reversed(self._pieces))

    def _add(self, piece: bytes) -> int:
        self._pieces.append(piece)
        self._offset += len(piece)
        return self._offset

    def _align(self, coming: int) -> None:
        """Pads so that the start of the next `coming` bytes is a multiple of 8."""
        self._add(bytes(-(self._offset + coming) % 8))

    def string(self, text: str) -> int:
        if (offset := self._strings.get(text)) is None:
            raw = text.encode(errors="replace")
            offset = self._strings[text] = self._add(_LENGTH.pack(len(raw)) + raw + bytes(4 - len(raw) % 4))
        return offset

    def ints(self, values: tuple[int, ...]) -> int:
        if (offset := self._int_vectors.get(values)) is None:
            offset = self._int_vectors[values] = self._add(struct.pack(f"<I{len(values)}i", len(values), *values))
        return offset

    def aligned_bytes(self, data: bytes) -> int:
        self._align(len(data))
        return self._add(_LENGTH.pack(len(data)) + data)

    def references(self, targets: Sequence[int]) -> int:
        count = len(targets)
        cells = range(self._offset + 4 * count, self._offset, -4)
        return self._add(struct.pack(f"<{count + 1}I", count, *map(int.__sub__, cells, targets)))

    def strings(self, texts: Sequence[str]) -> int:
        return self.references([self.string(text) for text in texts])

    def layout(self, table: str, scalars: str, references: str) -> RowLayout:
        """Adds the vtable for tables that have these fields present. Name those of type ulong first."""
        fields = self._schema.tables[table]
        present = [fields[name] for name in f"{scalars} {references}".split()]
        positions, codes = [0] * (1 + max(field.slot for field in present)), "<i"
        for field in present:
            positions[field.slot] = struct.calcsize(codes)
            codes += "Q" if field.kind == "ulong" else "I"  # Little-endian, so a word also reads as a byte.
        size = struct.calcsize(codes)
        vtable = struct.pack(f"<{len(positions) + 2}H", 2 * len(positions) + 4, size, *positions)
        offset = self._add(vtable + bytes(len(vtable) % 4))
        return RowLayout(offset, struct.Struct(codes), range(size - 4 * len(references.split()), size, 4), "Q" in codes)

    def table(self, layout: RowLayout, scalars: Sequence[int], references: Sequence[int]) -> int:
        vtable, packer, positions, has_wide_fields = layout
        if has_wide_fields:
            self._align(packer.size - 4)
        start = self._offset + packer.size
        distances = [start - position - target for position, target in zip(positions, references)]
        return self._add(packer.pack(vtable - start, *scalars, *distances))
