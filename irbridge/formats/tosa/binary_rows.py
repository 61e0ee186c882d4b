"""The numerous small parts of a FlatBuffer, packed whole: the library's builder takes a call for each field.

As in that builder, the buffer grows towards its start, and an offset is a distance from its end.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from irbridge.formats.tosa.schema import Schema

_LENGTH = struct.Struct("<I")


class RowLayout(NamedTuple):
    """Tables that all have the same fields present: first the scalars, a word each or two, then the references."""

    vtable: int
    packer: struct.Struct
    reference_positions: range
    has_wide_fields: bool


class Rows:
    """`start` is the offset at which the packed bytes will be put. It is a multiple of 4."""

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
        """Make the start of the next `coming` bytes a multiple of 8."""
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
        """Name the fields that are present. Those of type ulong come first."""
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
