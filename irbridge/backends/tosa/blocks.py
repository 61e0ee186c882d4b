"""Writes a legal graph as a block of TOSA records.

Names are claimed in the order of first use, and equal small constants are one. Reading a block back gives the same
names in the same order, so that writing it again changes no byte.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from irbridge.analysis.movement import look_through
from irbridge.backends.stored_data import SharedData, zeros
from irbridge.backends.tosa.arguments import operator_of
from irbridge.backends.tosa.element_types import stored
from irbridge.backends.tosa.operator_choice import only_relabels
from irbridge.formats.tosa import locations
from irbridge.formats.tosa.records import ENTRY, Block, Operator, Region, ShapeRecord, TensorRecord
from irbridge.ir import ArrayTensor, DType, Graph, Node, State, Tensor, TensorType, Value
from irbridge.ir.names import UniqueNames

_LARGEST_MERGED = 8
"""A constant of at most this many elements is compared with the others by its content."""


class FileContents:
    """Holds what the blocks of one file share."""

    def __init__(self) -> None:
        self.regions: list[Region] = []
        self.region_names = UniqueNames()
        self.data = SharedData()


class BlockWriter:
    node: Node
    """This is the node that is being written."""

    def __init__(self, contents: FileContents, name: str = ENTRY) -> None:
        self.block = Block(contents.region_names.claim(name), [], {}, {}, [], [])
        contents.regions.append(Region(self.block.name, [self.block]))
        self._contents = contents
        self._names = UniqueNames()
        self._written: dict[Value, str] = {}
        self._reserved: dict[Value, str] = {}
        self._known: dict[Hashable, str] = {}

    def write_ports(self, inputs: Sequence[tuple[str, Value]], outputs: Sequence[tuple[str, Value]]) -> None:
        """Ports get their names before anything else can take them. A result is made under its port's name."""
        ports: dict[tuple[str, Value], str] = {}
        for hint, value in inputs:
            self._written[value] = name = self._declare(self._claim(hint, "input"), value.type)
            self.block.inputs.append(ports.setdefault((hint, value), name))
        for hint, value in outputs:
            # One tensor may be listed again under the same name.
            source = look_through(value, where=only_relabels)
            if not (name := ports.get((hint, source), "") if self.block.name == ENTRY else ""):
                ports[hint, source] = name = self._claim(hint, "output")
            self.block.outputs.append(name)
            if _is_computed(source):
                self._reserved.setdefault(source, name)

    def write_nodes(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if only_relabels(node):
                self._written[node.output] = self.name_of(node.inputs[0])
                continue
            self.node = node
            operator, operands, attributes = operator_of(self, node)
            results = [self._define(value, operator.lower()) for value in node.outputs]
            # The reader names a node without a location after its first result.
            location = "" if results[:1] == [node.origin.name] else locations.encode(node.origin.name)
            self.block.operators.append(Operator(operator, operands, results, attributes, location))

    def write_outputs(self, values: Sequence[Value]) -> None:
        """An output that is an input, or another output under another name is copied."""
        for name, value in dict(zip(self.block.outputs, values)).items():
            if name not in (self._written.get(value), self._reserved.get(value)):
                self.block.operators.append(
                    Operator("IDENTITY", [self.name_of(value)], [self._declare(name, value.type)])
                )
        for value in values:  # Constants that no operator uses are declared only now.
            self.name_of(value)

    def read_variable(self, state: State, value: Value) -> str:
        shape: Any = value.shape
        name, dtype = self._claim(state.name, "state"), stored(value.dtype)
        self.block.tensors[name] = TensorRecord(name, shape, dtype, state.initial or zeros(dtype, shape), name)
        self.block.operators.append(Operator("VARIABLE_READ", [name], [self._define(value, "read")]))
        return name

    def write_variable(self, name: str, value: Value) -> None:
        self.block.operators.append(Operator("VARIABLE_WRITE", [self.name_of(value)], [name]))

    def region(self, hint: str, graph: Graph, arguments: Sequence[Value] = ()) -> str:
        """Writes a nested graph, and returns the name of its region. Its inputs are named after any `arguments`."""
        writer = BlockWriter(self._contents, hint)
        # A result that only passes an input on needs a name of its own.
        outputs = [(value.name if _is_computed(value) else "", value) for value in graph.outputs]
        names = [self.name_of(value) for value in arguments] or [value.name for value in graph.inputs]
        writer.write_ports(list(zip(names, graph.inputs)), outputs)
        writer.write_nodes(graph.nodes)
        writer.write_outputs(graph.outputs)
        return writer.block.name

    def name_of(self, value: Value) -> str:
        if (name := self._written.get(value)) is None:
            assert value.const is not None, f"{value} is used before it is made"
            if value in self._reserved:
                name = self._constant(self._reserved[value], value.const)
            else:
                name = self._merged_constant(value.name, value.const)
            self._written[value] = name
        return name

    def number(self, number: float, dtype: DType, count: int = 1) -> str:
        """Declares a vector that is filled with one number."""
        if (name := self._known.get(key := (repr(number), dtype, count))) is None:
            with np.errstate(over="ignore"):
                tensor = ArrayTensor(np.full(count, number), dtype)
            self._known[key] = name = self._merged_constant(f"{stored(dtype)}_{'number' if number else 'zero'}", tensor)
        return name

    def shape(self, values: Any) -> str:
        if (name := self._known.get(values)) is None:
            self._known[values] = name = self._names.claim("shape")
            self.block.shapes[name] = ShapeRecord(name, values)
            self.block.operators.append(Operator("CONST_SHAPE", [], [name]))
        return name

    def _merged_constant(self, hint: str, tensor: Tensor) -> str:
        if tensor.size > _LARGEST_MERGED:
            return self._constant(self._claim(hint, "const"), tensor)
        tensor = ArrayTensor(tensor.array(), tensor.dtype)
        if (key := (stored(tensor.dtype), tensor.shape, tensor.values.tobytes())) not in self._known:
            self._known[key] = self._constant(self._claim(hint, "const"), tensor)
        return self._known[key]

    def _constant(self, name: str, tensor: Tensor) -> str:
        data = self._contents.data.canonical(tensor)
        self.block.tensors[name] = TensorRecord(name, tensor.shape, stored(tensor.dtype), data)
        self.block.operators.append(Operator("CONST", [], [name]))
        return name

    def _define(self, value: Value, fallback: str) -> str:
        name = self._reserved.get(value) or self._claim(value.name, fallback)
        self._written[value] = self._declare(name, value.type)
        return name

    def _declare(self, name: str, type: TensorType) -> str:
        shape: Any = type.shape
        self.block.tensors[name] = TensorRecord(name, shape, stored(type.dtype))
        return name

    def _claim(self, hint: str, fallback: str) -> str:
        # Arm's tools read a name up to its first zero byte.
        return self._names.claim(hint.replace("\0", "_") or fallback)


def _is_computed(value: Value) -> bool:
    return bool(value.producer or value.const)
