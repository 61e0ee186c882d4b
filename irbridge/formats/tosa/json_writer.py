"""Writes records as TOSA 1.0 JSON that flatc can compile, with a line for each operator and each tensor."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, BinaryIO, TypeVar

import numpy as np

from irbridge import progress
from irbridge.formats.tosa.records import TYPE_NAMES, Block, Operator, Region, ShapeRecord, TensorRecord, blocks_in
from irbridge.formats.tosa.schema_v1 import ATTRIBUTE_TABLES, V1, WRITTEN_AS, WRITTEN_VERSION
from irbridge.ir.tensors import Tensor

_Item = TypeVar("_Item")
_BYTE_TEXTS = np.array([f",{byte}".encode() for byte in range(256)], "S4").view(np.uint32)
"""Holds the text of each byte as an item of a list, padded to four characters with NULs."""
_encode = json.JSONEncoder(default=lambda value: TYPE_NAMES.get(value) or _plain(value), check_circular=False).encode


def write_json(regions: Sequence[Region], file: BinaryIO) -> None:
    records = (record for block in blocks_in(regions) for record in block.tensors.values())
    progress.begin("Writing", sum(record.data.nbytes for record in records if record.data is not None))
    file.write(f'{{\n  "version": {_encode(WRITTEN_VERSION)},\n'.encode())
    _write_list(file, 2, "regions", regions, _write_region)
    file.write(b"\n}\n")


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, bytes) else value.item()


def _write_list(
    file: BinaryIO, indent: int, key: str, items: Iterable[_Item], write: Callable[[BinaryIO, _Item], None]
) -> None:
    margin, separator = b" " * indent, b"\n"
    file.write(margin + f'"{key}": ['.encode())
    for item in items:
        file.write(separator + margin + b"  ")
        write(file, item)
        separator = b",\n"
    file.write(b"]" if separator == b"\n" else b"\n" + margin + b"]")


def _write_unclosed(file: BinaryIO, fields: dict[str, Any], then: str) -> None:
    file.write((_encode(fields)[:-1] + then).encode())


def _write_region(file: BinaryIO, region: Region) -> None:
    _write_unclosed(file, {"name": region.name}, ",\n")
    _write_list(file, 6, "blocks", region.blocks, _write_block)
    file.write(b"}")


def _write_block(file: BinaryIO, block: Block) -> None:
    _write_unclosed(file, {"name": block.name, "inputs": block.inputs, "outputs": block.outputs}, ",\n")
    _write_list(file, 10, "operators", block.operators, _write_operator)
    file.write(b",\n")
    _write_list(file, 10, "shapes", block.shapes.values(), _write_shape)
    file.write(b",\n")
    _write_list(file, 10, "tensors", block.tensors.values(), _write_tensor)
    file.write(b"}")


def _write_operator(file: BinaryIO, operator: Operator) -> None:
    table, given = ATTRIBUTE_TABLES[operator.op], operator.attributes
    fields = {
        "op": WRITTEN_AS.get(operator.op, operator.op),
        "attribute_type": table,
        "attribute": {name: given[name] for name in V1.tables[table] if name in given},
        "inputs": operator.inputs,
        "outputs": operator.outputs,
    }
    if operator.location:
        fields["location"] = {"text": operator.location}
    file.write(_encode(fields).encode())


def _write_shape(file: BinaryIO, record: ShapeRecord) -> None:
    file.write(_encode({"name": record.name, "rank": len(record.values), "data": record.tobytes()}).encode())


def _write_tensor(file: BinaryIO, record: TensorRecord) -> None:
    fields: dict[str, Any] = {"name": record.name, "shape": record.shape, "type": TYPE_NAMES[record.dtype]}
    if record.variable is not None:
        fields.update(variable=True, variable_name=record.variable)
    if record.data is None:
        _write_unclosed(file, fields, "}")
        return
    _write_unclosed(file, fields, ', "data": [')
    _write_bytes(file, record.data)
    file.write(b"]}")


def _write_bytes(file: BinaryIO, tensor: Tensor) -> None:
    leading_comma = 1
    for chunk in tensor.chunks():
        if chunk.size:
            file.write(_BYTE_TEXTS.take(chunk).tobytes().translate(None, b"\0")[leading_comma:])
            progress.advance(chunk.size)
            leading_comma = 0
