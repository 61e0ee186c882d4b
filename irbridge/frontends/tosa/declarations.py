"""Reads what a block declares about each tensor and shape: its type and its constant data."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from irbridge import limits
from irbridge.build.emitter import check_limits
from irbridge.errors import InvalidModelError, quoted
from irbridge.formats.flatbuffer.reader import Bytes, FileRange, as_tensor, byte_count
from irbridge.formats.tosa.records import DTYPES
from irbridge.formats.tosa.tables import BlockTable, ShapeTable, TensorTable
from irbridge.frontends.tosa.program import Program, variable_name
from irbridge.ir import dtypes
from irbridge.ir.dtypes import BFLOAT16, FLOAT32, INT48, INT64, UNKNOWN, DType
from irbridge.ir.tensors import Tensor
from irbridge.ir.types import TensorType

SHAPE = INT64
"""A shape is read as a vector of this type."""
_ELEMENT_TYPES = DTYPES | {"UINT8": dtypes.UINT8, "UINT16": dtypes.UINT16, "INT64": INT64, "SHAPE": SHAPE}


class Declared(NamedTuple):
    """A size below 0 is dynamic, and a shape of None unranked. The type is UNKNOWN if irbridge lacks it."""

    name: str
    dtype: DType
    shape: tuple[int, ...] | None
    variable: str | None
    table: TensorTable

    def admits(self, type: TensorType) -> bool:
        if self.dtype is not type.dtype or self.shape is None or self.shape == type.shape:
            return self.dtype is type.dtype
        pairs = zip(self.shape, type.shape)
        return len(self.shape) == type.rank and all(a < 0 or a == b or not isinstance(b, int) for a, b in pairs)

    def __str__(self) -> str:
        return f"{self.dtype}{'' if self.shape is None else list(self.shape)}"


def declarations(block: BlockTable) -> dict[str, Declared]:
    found: dict[str, Declared] = {}
    for declared in map(declared_tensor, (*block["tensors"], *map(_as_tensor, block.get("shapes", ())))):
        if found.setdefault(declared.name, declared) is not declared:
            raise InvalidModelError(f"the block {quoted(block['name'])} declares {quoted(declared.name)} twice")
    return found


def _as_tensor(shape: ShapeTable) -> TensorTable:
    name, size, data = shape["name"], (shape["rank"],), shape["data"]
    return TensorTable(
        name=name, shape=size, type="SHAPE", data=data, variable=False, is_unranked=False, variable_name=""
    )


def declared_tensor(table: TensorTable) -> Declared:
    name, shape, type_name = table["name"], table["shape"], table["type"]
    if len(shape) > limits.MAX_RANK:
        raise InvalidModelError(f"the rank of {quoted(name)} is beyond the limit of {limits.MAX_RANK}")
    if type_name == "UNKNOWN":
        raise InvalidModelError(f"the tensor {quoted(name)} has no element type")
    if 0 in shape and type_name != "SHAPE":
        raise InvalidModelError(f"the tensor {quoted(name)} has the shape {list(shape)}; each size must be at least 1")
    is_scaled = table.get("scale_type", "UNKNOWN") != "UNKNOWN"
    dtype = UNKNOWN if is_scaled else _ELEMENT_TYPES.get(type_name, UNKNOWN)
    variable = variable_name(table) if table["variable"] else None
    return Declared(name, dtype, None if table["is_unranked"] else shape, variable, table)


def has_data(declared: Declared) -> bool:
    return bool(byte_count(declared.table["data"]) or (declared.table.get("offset", 0) > 1 and declared.table["size"]))


def constant_data(declared: Declared, program: Program) -> Tensor:
    name, dtype, shape, _, table = declared
    if shape is None or min(shape, default=0) < 0:
        raise InvalidModelError(f"the constant {quoted(name)} has no fixed shape")
    check_limits(TensorType(dtype, shape))
    is_external = table.get("offset", 0) > 1
    data = program.document.range(table["offset"], table["size"]) if is_external else table["data"]
    count = math.prod(shape)
    stored = _stored_type(table, dtype, count, data, program) if program.generation.is_early else dtype
    needed, length = stored.byte_count(count), byte_count(data)
    if not needed <= length <= (needed + 8) & ~7:  # Writers fill data up to a multiple of 8 bytes.
        raise InvalidModelError(f"the constant {quoted(name)} is {declared} of {needed} bytes, but has {length}")
    if (key := (id(data), dtype, shape)) not in program.constants:
        tensor = as_tensor(data, stored, shape)
        program.constants[key] = tensor if stored is dtype else tensor.map(dtype, np.asarray)
    return program.constants[key]


def _stored_type(table: TensorTable, dtype: DType, count: int, data: Bytes, program: Program) -> DType:
    """Finds the type of stored data. Up to 0.80 a size took 6 bytes, and until May 2024 a bfloat16 took 4."""
    length = byte_count(data)
    if table["type"] == "SHAPE":
        return INT48 if length < 8 * count else dtype
    if dtype is not BFLOAT16 or length < 4 * count:
        return dtype
    is_padding = program.generation.layout and length <= 8 and not any(data[2 * count :])
    return dtype if is_padding else FLOAT32


def as_bytes(data: Bytes, most: int | None = None) -> bytes:
    """Returns the start of a decoded byte vector, or all of it."""
    length = byte_count(data) if most is None else min(byte_count(data), most)
    return data.file.read(data.offset, length).tobytes() if isinstance(data, FileRange) else bytes(data[:length])


def first_element(data: Bytes, dtype: DType, name: str) -> float:
    if byte_count(data) < dtype.byte_count(1):
        raise InvalidModelError(f"{name} is shorter than one {dtype}")
    (value,) = as_tensor(data, dtype, (1,)).array()
    return float(value) if dtype.is_float else int(value)
