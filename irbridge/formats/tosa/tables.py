"""A file's tables as either decoder gives them, in any generation of the schema.

Each has every field of its generation; one that only some generations have is NotRequired. An enum is its member's
name, and an absent table is None.
"""

from __future__ import annotations

from typing import Any, NamedTuple, NotRequired, TypeAlias, TypedDict

from irbridge.ir.source_file import SourceFile


class FileRange(NamedTuple):
    """The value of a byte vector that stays on disk."""

    file: SourceFile
    offset: int
    length: int


Bytes: TypeAlias = bytes | memoryview | FileRange
Attributes: TypeAlias = dict[str, Any]
"""The fields of an operator's own table, which differ by operator and by generation. The schema has their kinds."""


class VersionTable(TypedDict):
    _major: int
    _minor: int
    _patch: int
    _draft: bool


class SoftwareTable(TypedDict):
    _major: int
    _minor: int
    _micro: int
    _modifier: str


class CompatibilityTable(TypedDict):
    min_reader_version: SoftwareTable | None
    features: int


class LocationTable(TypedDict):
    text: str


class OperatorTable(TypedDict):
    op: str
    attribute_type: str
    attribute: Attributes | None
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    location: NotRequired[LocationTable | None]


class TensorTable(TypedDict):
    name: str
    shape: tuple[int, ...]
    type: str
    data: Bytes
    variable: bool
    is_unranked: bool
    variable_name: str
    offset: NotRequired[int]
    size: NotRequired[int]
    scale_type: NotRequired[str]


class ShapeTable(TypedDict):
    name: str
    rank: int
    data: Bytes


class BlockTable(TypedDict):
    name: str
    operators: tuple[OperatorTable, ...]
    tensors: tuple[TensorTable, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    shapes: NotRequired[tuple[ShapeTable, ...]]


class RegionTable(TypedDict):
    name: str
    blocks: tuple[BlockTable, ...]


class GraphTable(TypedDict):
    """Up to 0.60 it has blocks, and later regions."""

    version: VersionTable | None
    blocks: NotRequired[tuple[BlockTable, ...]]
    regions: NotRequired[tuple[RegionTable, ...]]
    software_version: NotRequired[SoftwareTable | None]
    compatibility: NotRequired[CompatibilityTable | None]
