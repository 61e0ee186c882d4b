"""Decodes the options of custom operators, which are usually a FlexBuffer."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

from irbridge.formats.tflite.records import Operator

RAW = "options"
"""Options that are no FlexBuffer map, such as the bytes of a C struct, have this name."""
_DEEPEST = 4
_STRING, _INTEGER, _FLOAT, _BOOL = 2, 3, 4, 5
"""The field numbers of TensorFlow's AttrValue. Its field 1 is a list, whose fields have the same numbers."""


def custom_options(operator: Operator) -> dict[str, Any]:
    """Returns the options by name. Those of a Flex operator are the attributes of its TensorFlow node."""
    from flatbuffers import flexbuffers

    if not (data := operator.custom_options):
        return {}
    try:
        decoded = _plain(flexbuffers.GetRoot(data), iter(range(len(data))), _DEEPEST)
        if operator.custom_code.startswith("Flex"):
            return dict(_attributes(flexbuffers.GetRoot(data).AsVector[1].AsStringBytes))
    except Exception:  # The library checks nothing, so bytes of another kind may raise anything in it.
        return {RAW: data}
    return decoded if isinstance(decoded, dict) else {RAW: data}


def _plain(item: Any, budget: Iterator[int], depth: int) -> Any:
    """Decodes a value. Each item takes a byte at least, so the budget only stops offsets that share their targets."""
    next(budget)
    if not (item.IsMap or item.IsVector or item.IsTypedVector or item.IsFixedTypedVector):
        return item.AsStringBytes.decode(errors="replace") if item.IsString else item.Value
    if not depth:
        raise RecursionError
    if item.IsMap:
        keys, values = item.AsMap.Keys, item.AsMap.Values
        return {keys[at].AsKey: _plain(values[at], budget, depth - 1) for at in range(len(values))}
    vector = item.AsVector if item.IsVector else item.AsTypedVector if item.IsTypedVector else item.AsFixedTypedVector
    return [_plain(vector[at], budget, depth - 1) for at in range(len(vector))]


def _fields(message: bytes) -> list[tuple[int, Any]]:
    from google.protobuf import empty_pb2, unknown_fields

    found: Any = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [(field.field_number, field.data) for field in found]


def _attributes(node: bytes) -> Iterator[tuple[str, Any]]:
    """Yields the numbers, strings and lists among a NodeDef's attributes. The tensors already tell the types."""
    for entry in (dict(_fields(data)) for number, data in _fields(node) if number == 5):
        name = entry[1].decode()
        for number, data in _fields(entry[2]) if not name.startswith("_") else ():
            if number in (_STRING, _INTEGER, _FLOAT, _BOOL):
                yield name, _scalar(number, data)
            elif number == 1 and all(kind <= _BOOL for kind, _ in _fields(data)):
                yield name, [_scalar(kind, item) for kind, run in _fields(data) for item in _unpacked(kind, run)]


def _unpacked(kind: int, run: Any) -> list[Any]:
    if kind == _STRING or not isinstance(run, bytes):
        return [run]
    if kind == _FLOAT:
        return [bits for (bits,) in struct.iter_unpack("<I", run)]
    # Each varint ends in a byte below 128. With a tag before each, they are the fields of a message.
    tagged = b"\x08" + b"".join(bytes([byte, 8] if byte < 128 else [byte]) for byte in run)
    return [number for _, number in _fields(tagged[:-1])]


def _scalar(kind: int, data: Any) -> Any:
    if kind == _STRING:
        return data.decode(errors="replace")
    if kind == _FLOAT:
        return struct.unpack("<f", struct.pack("<I", data))[0]
    return bool(data) if kind == _BOOL else (data + (1 << 63)) % (1 << 64) - (1 << 63)
