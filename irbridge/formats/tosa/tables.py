"""Gives types to the dictionaries that the JSON and the binary decoder return, in any version of the schema.

Each has every field of its version. A field that only some versions have is NotRequired.
"""

from __future__ import annotations

from typing import Any, NotRequired, TypeAlias, TypedDict

from irbridge.formats.flatbuffer.reader import Bytes

Attributes: TypeAlias = dict[str, Any]
"""The fields of an operator's own table, which differ by operator and by version. The schema has their kinds."""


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
    """The root table, which holds blocks up to version 0.60, and regions after that."""

    version: VersionTable | None
    blocks: NotRequired[tuple[BlockTable, ...]]
    regions: NotRequired[tuple[RegionTable, ...]]
    software_version: NotRequired[SoftwareTable | None]
    compatibility: NotRequired[CompatibilityTable | None]
