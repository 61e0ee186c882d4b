"""Holds a TFLite file as plain records. Operators, subgraphs and signatures refer to tensors by their index."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from irbridge.ir import dtypes
from irbridge.ir.dtypes import Array, DType
from irbridge.ir.tensors import Tensor

ABSENT = -1
"""The index of an optional operand that is left out."""
FLEXIBLE = -1
"""In a shape signature, this stands for the size of an axis that may change at run time."""

_NUMERIC_TYPES = """BOOL INT2 INT4 INT8 INT16 INT32 INT64 UINT4 UINT8 UINT16 UINT32 UINT64
                    FLOAT8_E4M3FN FLOAT8_E5M2 BFLOAT16 FLOAT16 FLOAT32 FLOAT64"""
DTYPES: dict[str, DType] = {name: dtypes.named(name.lower()) for name in _NUMERIC_TYPES.split()}
"""Maps each numeric tensor type to the IR's. Their data is laid out as `dtypes.pack` does it."""
TYPE_NAMES: dict[DType, str] = {dtype: name for name, dtype in DTYPES.items()}


@dataclass(kw_only=True, frozen=True)
class Blockwise:
    """Gives each `block_size` consecutive elements of the last axis a scale, held in the tensor at index `scales`."""

    scales: int
    zero_points: int = ABSENT
    block_size: int


@dataclass(kw_only=True, frozen=True, eq=False)
class Quantization:
    """Says that a tensor stands for `scale * (value - zero_point)`.

    The two are vectors of float32 and int64, with one element or one for each index along `axis`.
    They are empty if `blockwise` is given.
    """

    scale: Array = field(default_factory=lambda: np.empty(0, np.float32))
    zero_point: Array = field(default_factory=lambda: np.empty(0, np.int64))
    axis: int = 0
    blockwise: Blockwise | None = None

    @classmethod
    def per_tensor(cls, scale: float, zero_point: int = 0) -> Quantization:
        return cls(scale=np.array([scale], np.float32), zero_point=np.array([zero_point], np.int64))


@dataclass(kw_only=True, frozen=True, eq=False)
class SparseAxis:
    """One level of a sparse tensor. It is either dense, of `size`, or compressed as in the CSR format."""

    size: int = 0
    segments: Array | None = None
    indices: Array | None = None


@dataclass(kw_only=True, frozen=True)
class Sparsity:
    """Describes which elements a sparse tensor stores.

    `block_map` lists the axes that are cut into blocks. Each adds an axis after the tensor's own, for the position
    within a block. `axes` describes all of them in the order of storage, which `traversal_order` gives.
    """

    traversal_order: Sequence[int]
    block_map: Sequence[int] = ()
    axes: Sequence[SparseAxis]


@dataclass(kw_only=True, eq=False)
class TensorRecord:
    """A tensor's declaration. `type` is a key of DTYPES, or another of the schema's names, such as "RESOURCE"."""

    name: str = ""
    type: str
    shape: Sequence[int]
    shape_signature: Sequence[int] = ()
    """Is empty, or repeats the shape with FLEXIBLE in some places. `shape` then holds the default sizes."""
    data: Tensor | None = None
    """Holds a constant's values. If it is sparse they are a vector, and if it is not numeric they are bytes."""
    quantization: Quantization | None = None
    sparsity: Sparsity | None = None
    is_variable: bool = False
    unknown: str = ""
    """Names a feature of the tensor in the file that these records cannot hold."""


@dataclass(kw_only=True, eq=False)
class Operator:
    """An operator. `code` is a builtin operator's name such as "CONV_2D", or "CUSTOM" with a `custom_code`."""

    code: str
    inputs: Sequence[int]
    outputs: Sequence[int]
    options: Mapping[str, Any] = field(default_factory=dict)
    """Holds fields of the operator's table in `schema.OPTION_TABLES`. An enum is a name, and a vector is a tuple.

    The reader gives all fields. The writer takes any of them, and the others have their defaults.
    """
    version: int = 1
    custom_code: str = ""
    custom_options: bytes = b""
    intermediates: Sequence[int] = ()
    """Lists tensors that only carry the quantisation of values inside the operator, as for an integer LSTM."""
    unknown: str = ""
    """Names a feature of the operator in the file that these records cannot hold."""

    @property
    def name(self) -> str:
        return self.custom_code if self.code == "CUSTOM" else self.code


@dataclass(kw_only=True, eq=False)
class Subgraph:
    name: str = ""
    tensors: list[TensorRecord] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    inputs: Sequence[int] = ()
    outputs: Sequence[int] = ()


@dataclass(kw_only=True, frozen=True)
class Signature:
    """An entry point, which gives names to the input and output tensors of a subgraph."""

    key: str = "serving_default"
    subgraph: int = 0
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@dataclass(kw_only=True, eq=False)
class ModelRecord:
    """A whole file. A runtime that is given no signature runs the first subgraph."""

    subgraphs: list[Subgraph]
    signatures: list[Signature] = field(default_factory=list)
    metadata: dict[str, Tensor] = field(default_factory=dict)
    """Maps each entry's name to its content, as a tensor of bytes."""
    description: str = ""
    associated_files: Mapping[str, bytes] = field(default_factory=dict)
    """Holds the files, such as lists of labels, that the entry "TFLITE_METADATA" refers to."""
