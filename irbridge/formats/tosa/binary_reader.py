"""Decodes a TOSA FlatBuffer in any version of the schema."""

import struct
from typing import cast

from irbridge.errors import InvalidModelError
from irbridge.formats.flatbuffer.reader import Decoder, FieldReader, FlatBuffer
from irbridge.formats.flatbuffer.schema import Schema, SchemaMismatchError
from irbridge.formats.tosa.schema_v1 import IDENTIFIER, V1
from irbridge.formats.tosa.tables import GraphTable, VersionTable


class BinaryDocument(FlatBuffer):
    def version(self) -> VersionTable | None:
        if self.buffer[4:8] != IDENTIFIER:
            raise InvalidModelError("bytes 4 to 7 are not 'TOSA'; this is no TOSA FlatBuffer, or one from before 2022")
        return Decoder(self, V1).root("Graph", only="version")["version"]

    def decode(self, schema: Schema) -> GraphTable:
        return cast(GraphTable, _HistoricalDecoder(self, schema).root("Graph"))


class _HistoricalDecoder(Decoder):
    def _single_reader(self, kind: str) -> FieldReader:
        return {"flag": self._flag, "real": self._real}.get(kind) or super()._single_reader(kind)

    def _flag(self, position: int) -> bool:
        # The enum starts a word. The bool never does, since writers pack it beside the bool before it.
        if position % 4 == 0:
            raise SchemaMismatchError(f"byte {position} may be a bool or an enum")
        return self._bool(position)

    def _real(self, position: int) -> float:
        """Tells the two forms apart: read as a float, an offset is a denormal number, which no bound or pad is."""
        target = position + self._scalar(struct.Struct("<I"), position)
        length = int.from_bytes(self._buffer[target : target + 4], "little")
        if target == position or target + 4 + length > self._size or length not in (0, 4, 8):
            return self._scalar(struct.Struct("<f"), position)
        return self._scalar(struct.Struct("<f"), target + 4) if length else 0.0
