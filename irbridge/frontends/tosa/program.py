"""Holds a decoded file's blocks, and lets operators find them by name."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Protocol, TypeVar

from irbridge import limits
from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.flatbuffer.reader import Bytes
from irbridge.formats.flatbuffer.schema import SchemaMismatchError
from irbridge.formats.tosa import locations
from irbridge.formats.tosa.records import ENTRY
from irbridge.formats.tosa.schema import Schema
from irbridge.formats.tosa.tables import BlockTable, GraphTable, OperatorTable, RegionTable, TensorTable, VersionTable
from irbridge.frontends.tosa.generations import Generation
from irbridge.ir.dtypes import DType
from irbridge.ir.tensors import Tensor

GRAPH_FIELDS = {"COND_IF": ("then_graph", "else_graph"), "WHILE_LOOP": ("cond_graph", "body_graph")}
_VARIABLE_TAGS = ("VariableReadAttribute", "VariableWriteAttribute")
_Key = TypeVar("_Key")
_KNOWN_FEATURES = 0b111
"""These are the compatibility bits of block-scaled types and of CAST's unsigned input."""


class Document(Protocol):
    """Represents a file in either encoding."""

    def version(self) -> VersionTable | None: ...

    def decode(self, schema: Schema) -> GraphTable: ...

    def range(self, offset: int, length: int) -> Bytes:
        """Returns bytes that lie behind the FlatBuffer."""


class Block(BlockTable):
    region: str


class Program:
    def __init__(self, document: Document, generation: Generation) -> None:
        self.document, self.generation = document, generation
        graph = document.decode(generation.schema)
        if (compatibility := graph.get("compatibility")) and compatibility["features"] & ~_KNOWN_FEATURES:
            raise UnsupportedError("it needs a feature of the TOSA file format that is newer than irbridge")
        regions = graph["regions"] if "regions" in graph else (RegionTable(name=ENTRY, blocks=graph["blocks"]),)
        self.blocks: list[Block] = [{**block, "region": r["name"]} for r in regions for block in r["blocks"]]
        if not self.blocks:
            raise SchemaMismatchError("it has no block of operators")
        for block in self.blocks:
            for operator in block["operators"]:
                self._check_tag(operator)
        self._by_place = _first_by(((block["region"], block["name"]), block) for block in self.blocks)
        self._by_region = _first_by((block["region"], block) for block in self.blocks)
        self._by_name = _first_by((block["name"], block) for block in self.blocks)
        self.entry = self._by_place.get((ENTRY, ENTRY)) or self._by_region.get(ENTRY) or self.blocks[0]
        self.is_certainly_released = bool(graph.get("software_version") or self.entry.get("shapes"))
        """This says whether the file uses fields that came after the last change to the numbering."""
        self._work_left = sum(map(_work, self.blocks)) + limits.MAX_EXPANDED_NODES // 20
        self._variables: dict[int, list[str]] = {}
        self.constants: dict[tuple[int, DType, tuple[int, ...]], Tensor] = {}
        """Constants are keyed by the identity of their data, so that what the file stores once is one tensor."""
        self.payloads: dict[int, bytes] = {}
        """The data of CUSTOM operators is shared in the same way."""
        self.node_name = cache(lambda location: locations.decode(location)[0])

    def _check_tag(self, operator: OperatorTable) -> None:
        op, tag = operator["op"], operator["attribute_type"]
        expected = self.generation.schema.attribute_table.get(op, tag)
        if tag not in (expected, "NONE") and not (op == "IDENTITY" and tag in _VARIABLE_TAGS):
            raise SchemaMismatchError(f"{describe(operator)}: its attribute table must be {expected}, not {tag}")

    def declared_types(self) -> list[str]:
        return [tensor["type"] for block in self.blocks for tensor in block["tensors"]]

    def find(self, name: str, caller: Block) -> Block:
        """Finds the block that a control flow operator names. Up to 0.60 it is a sibling; later it has a region."""
        block = self._by_region.get(name) or self._by_place.get((caller["region"], name)) or self._by_name.get(name)
        if block is None:
            raise InvalidModelError(f"there is no graph named {quoted(name)}")
        return block

    def charge(self, block: Block) -> None:
        """Counts a block against the limit. Each operator that names it reads it anew, which nesting multiplies."""
        self._work_left -= _work(block)
        if self._work_left < 0:
            raise UnsupportedError("its control flow uses the same graphs so often that it grows beyond the limit")

    def variables_written(self, block: Block, depth: int = 0) -> list[str]:
        """Lists the variables that a block, or any graph within it, assigns to."""
        if depth > limits.MAX_NESTING:
            raise InvalidModelError(f"control flow is nested beyond the limit of {limits.MAX_NESTING}")
        if id(block) not in self._variables:
            declared = {tensor["name"]: variable_name(tensor) for tensor in block["tensors"] if tensor["variable"]}
            written = {declared[name] for op in block["operators"] for name in op["outputs"] if name in declared}
            for operator in block["operators"]:
                if attributes := operator["attribute"]:
                    for key in GRAPH_FIELDS.get(operator["op"], ()):
                        written.update(self.variables_written(self.find(attributes[key], block), depth + 1))
            self._variables[id(block)] = sorted(written)
        return self._variables[id(block)]


def _first_by(pairs: Iterable[tuple[_Key, Block]]) -> dict[_Key, Block]:
    return dict(reversed(list(pairs)))


def _work(block: Block) -> int:
    edges = sum(len(operator["inputs"]) + len(operator["outputs"]) for operator in block["operators"])
    lists = block["operators"], block["tensors"], block.get("shapes", ()), block["inputs"], block["outputs"]
    return 1 + (edges + sum(map(len, lists))) // 4


def variable_name(tensor: TensorTable) -> str:
    """Blocks that share a variable each declare a tensor for it."""
    return tensor["variable_name"] or tensor["name"]


def describe(operator: OperatorTable) -> str:
    made = f" that makes {quoted(operator['outputs'][0])}" if operator["outputs"] else ""
    return f"the {operator['op']}{made}"
