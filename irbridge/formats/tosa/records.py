"""Holds a TOSA 1.0 file as plain records, from which the JSON and the binary encoder write."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from irbridge.ir import dtypes
from irbridge.ir.dtypes import DType
from irbridge.ir.tensors import Tensor

ENTRY = "main"
"""The name that Arm's tools need the first region and its block to have."""

DTYPES: dict[str, DType] = {
    "BOOL": dtypes.BOOL,
    "INT4": dtypes.INT4,
    "INT8": dtypes.INT8,
    "INT16": dtypes.INT16,
    "INT32": dtypes.INT32,
    "INT48": dtypes.INT48,
    "FP32": dtypes.FLOAT32,
    "FP16": dtypes.FLOAT16,
    "BF16": dtypes.BFLOAT16,
    "FP8E4M3": dtypes.FLOAT8E4M3,
    "FP8E5M2": dtypes.FLOAT8E5M2,
}
"""The element types of TOSA 1.0. Their data is laid out as `dtypes.pack` does it."""
TYPE_NAMES: dict[DType, str] = {dtype: name for name, dtype in DTYPES.items()}


class TensorRecord(NamedTuple):
    """A tensor's declaration. `data` is the value of a CONST's output, or the initial value of a variable."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    data: Tensor | None = None
    variable: str | None = None
    """The variable's own name, if the tensor is one."""


class ShapeRecord(NamedTuple):
    """The output of a CONST_SHAPE."""

    name: str
    values: tuple[int, ...]

    def tobytes(self) -> bytes:
        return struct.pack(f"<{len(self.values)}q", *self.values)


class Operator(NamedTuple):
    """An operator, whose `attributes` have the schema's field names as keys and hashable values.

    A vector is a tuple, a byte vector is bytes, `acc_type` is a DType, and any other enum is its name.
    VARIABLE_READ takes the variable's tensor as its input, and VARIABLE_WRITE has it as its output.
    """

    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any] = {}
    location: str = ""


class Block(NamedTuple):
    """A basic block. Its tensors and shapes are keyed by name, and are written in the order of their dictionaries."""

    name: str
    operators: list[Operator]
    tensors: dict[str, TensorRecord]
    shapes: dict[str, ShapeRecord]
    inputs: list[str]
    outputs: list[str]


class Region(NamedTuple):
    name: str
    blocks: list[Block]


def blocks_in(regions: Sequence[Region]) -> Iterator[Block]:
    return (block for region in regions for block in region.blocks)
