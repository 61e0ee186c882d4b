"""Parses a ModelProto without loading its weights.

A walk over the wire format copies everything but the data of large tensors, and protobuf parses that skeleton.
In place of its data, such a tensor has a marker in `raw_data` that says where the data lies in the source.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from irbridge import limits
from irbridge.errors import InvalidModelError
from irbridge.formats.onnx.protos import Message, ModelProto, field_start

FLOAT_DATA, INT32_DATA, INT64_DATA, RAW_DATA, DOUBLE_DATA, UINT64_DATA = _DATA_FIELDS = 4, 5, 7, 9, 10, 11
_LEADS_TO_TENSORS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "training info", 25: "function"},
    "training info": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse tensor", 23: "sparse tensor"},
    "sparse tensor": {1: "tensor", 2: "tensor"},
}
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_LONGEST_VARINT = 10
_SMALL_DATA = 2048
_COPIED_WHOLE = {"tensor": _SMALL_DATA, "sparse tensor": _SMALL_DATA, "node": 8 * _SMALL_DATA}
"""A message of at most this many bytes is not looked into. Exporters attach long stack traces to nodes."""
_WINDOW = 1 << 14
_DEEPEST = 3 * limits.MAX_NESTING + 6

_TOKEN = os.urandom(16)
"""This starts each marker. It is random so that no model's own data can pass for one."""
_MARKER = struct.Struct("<16sBQQ")


@dataclass(frozen=True, kw_only=True)
class Extent:
    """Says where the content of one of a TensorProto's data fields lies in the source."""

    field: int
    offset: int
    length: int


def extent_of(raw_data: bytes) -> Extent | None:
    if len(raw_data) == _MARKER.size and raw_data.startswith(_TOKEN):
        _, field, offset, length = _MARKER.unpack(raw_data)
        return Extent(field=field, offset=offset, length=length)
    return None


def parse_model(read: Callable[[int, int], bytes], size: int) -> Message:
    """Parses a model from a source of `size` bytes, which `read(offset, length)` gives."""
    skeleton = _Walker(read, size, _COPIED_WHOLE).skeleton("model", 0, size)
    try:
        return ModelProto.FromString(skeleton)
    except (DecodeError, UnicodeDecodeError):
        _Walker(read, size, {}).skeleton("model", 0, size)  # A walk into every message can often name the place.
        raise InvalidModelError("a message in the protobuf data is damaged, or is nested too deeply") from None


class _Walker:
    def __init__(self, read: Callable[[int, int], bytes], size: int, copied_whole: Mapping[str, int]) -> None:
        self._read, self._size, self._copied_whole = read, size, copied_whole
        self._window, self._base = b"", 0

    def skeleton(self, kind: str, start: int, end: int, depth: int = 0) -> bytes:
        if kind == "tensor":
            return self._tensor_skeleton(start, end)
        if depth > _DEEPEST:
            raise InvalidModelError(f"byte {start}: graphs are nested beyond the limit of {limits.MAX_NESTING}")
        children, pieces = _LEADS_TO_TENSORS[kind], []
        copied = position = start
        while position < end:
            number, content, after = self._field(kind, position, end)
            if number in children and after - content > self._copied_whole.get(children[number], 0):
                inner = self.skeleton(children[number], content, after, depth + 1)
                pieces += [self._bytes(copied, position), field_start(number, len(inner)), inner]
                copied = after
            position = after
        return b"".join([*pieces, self._bytes(copied, end)])

    def _tensor_skeleton(self, start: int, end: int) -> bytes:
        position, found = start, None
        while position < end:
            number, content, after = self._field("tensor", position, end)
            if number in _DATA_FIELDS:
                if found or after - content <= _SMALL_DATA:  # Data in several parts is left to protobuf to join.
                    return self._bytes(start, end)
                found = self._bytes(start, position), _MARKER.pack(_TOKEN, number, content, after - content), after
            position = after
        if found is None:
            return self._bytes(start, end)
        head, marker, tail = found
        return head + field_start(RAW_DATA, len(marker)) + marker + self._bytes(tail, end)

    def _field(self, kind: str, start: int, end: int) -> tuple[int, int, int]:
        """Returns a field's number, the start of its content, and its end. Only a length-delimited one has content."""
        at = start - self._base
        if at < 0 or at + 2 * _LONGEST_VARINT > len(self._window) < self._size - self._base:
            self._window, self._base, at = self._read(start, min(_WINDOW, self._size - start)), start, 0
        tag, at = self._varint(at)
        wire_type, length = tag & 7, 0
        if tag < 8 or wire_type not in (_VARINT, _LENGTH_DELIMITED, *_FIXED_WIDTHS):
            raise InvalidModelError(f"byte {start}: this is no protobuf field of an ONNX {kind}")
        if wire_type == _LENGTH_DELIMITED:
            length, at = self._varint(at)
        else:
            at = self._varint(at)[1] if wire_type == _VARINT else at + _FIXED_WIDTHS[wire_type]
        after = self._base + at + length
        if after > end:
            whole = "the data is cut off" if end == self._size else f"its {kind} ends"
            raise InvalidModelError(f"byte {start}: a field of the {kind} runs to byte {after}, but {whole} at {end}")
        return tag >> 3, after - length, after

    def _varint(self, at: int) -> tuple[int, int]:
        window, value = self._window, 0
        try:
            if (byte := window[at]) < 128:
                return byte, at + 1
            for shift in range(0, 7 * _LONGEST_VARINT, 7):
                byte = window[at]
                at += 1
                value |= (byte & 127) << shift
                if byte < 128:
                    return value, at
        except IndexError:
            raise InvalidModelError(f"byte {self._size}: the data is cut off in the middle of a field") from None
        raise InvalidModelError(f"byte {self._base + at}: a protobuf number is too long")

    def _bytes(self, start: int, end: int) -> bytes:
        if start == end or self._base <= start <= end <= self._base + len(self._window):
            return self._window[start - self._base : end - self._base]
        return self._read(start, end - start)
