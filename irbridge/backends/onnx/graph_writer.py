"""Turns a graph of legal IR nodes into draft ONNX nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from irbridge import ops
from irbridge.backends.onnx.constants import ConstantPool
from irbridge.backends.onnx.dialect import Dialect
from irbridge.backends.onnx.draft import DraftGraph, DraftNode, Wire
from irbridge.backends.onnx.rules import RULES
from irbridge.backends.onnx.run_time_sizes import RunTimeSizes
from irbridge.errors import UnsupportedError
from irbridge.formats.onnx.element_types import CODES
from irbridge.ir import ArrayTensor, DType, Graph, Node, Shape, TensorType, Value, dims, dtypes
from irbridge.ir.graph import NO_ORIGIN, Origin

Input: TypeAlias = "Value | Wire | None"


class GraphWriter:
    """Adds nodes to `draft`. It knows the values of one IR graph, and the sizes that the graphs around it know."""

    def __init__(
        self, dialect: Dialect, pool: ConstantPool, draft: DraftGraph, outer: GraphWriter | None = None
    ) -> None:
        self.dialect, self.pool, self.draft, self.opset = dialect, pool, draft, dialect.opset
        self.sizes: RunTimeSizes = RunTimeSizes(self, outer.sizes if outer else None)
        self.origin: Origin = outer.origin if outer else NO_ORIGIN
        self.transposed_weights: dict[Value, Wire] = {}
        self._wires: dict[Value, Wire] = {}

    def nested(self, draft: DraftGraph) -> GraphWriter:
        return GraphWriter(self.dialect, self.pool, draft, self)

    def write_graph(self, graph: Graph, arguments: Sequence[Wire]) -> list[Wire]:
        for value, wire in zip(graph.inputs, arguments):
            self._define(value, wire)
        for node in graph.nodes:
            try:
                self._write_node(node)
            except UnsupportedError as error:
                raise UnsupportedError(f"{node.origin}: {error}") from None
        return [self.wire(value) for value in graph.outputs]

    def _write_node(self, node: Node) -> None:
        self.origin = node.origin
        made = RULES.write(self, node)
        for value, wire in zip(node.outputs, [made] if isinstance(made, Wire) else made, strict=True):
            wire.hint = wire.hint or value.name
            self._define(value, wire)

    def _define(self, value: Value, wire: Wire) -> None:
        self._wires[value] = wire
        self.sizes.offer(wire, value.shape)

    def wire(self, value: Value) -> Wire:
        if value.const is not None and value not in self._wires:
            self._wires[value] = self.pool.wire(value.const, value.name)
        return self._wires[value]

    def add(self, operator: str, inputs: Iterable[Input], count: int, **attributes: Any) -> DraftNode:
        """Adds a node with `count` results. Attributes of None are left out."""
        wires = [self.wire(item) if isinstance(item, Value) else item for item in inputs]
        while wires and wires[-1] is None:
            wires.pop()
        given = {name: item for name, item in attributes.items() if item is not None}
        node = DraftNode(operator, wires, [Wire() for _ in range(count)], given, self.origin.name)
        self.draft.nodes.append(node)
        return node

    def node(self, operator: str, *inputs: Input, **attributes: Any) -> Wire:
        return self.add(operator, inputs, 1, **attributes).outputs[0]

    def over_axes(self, operator: str, x: Input, axes: Sequence[int], input_since: int = 13) -> Wire:
        """Adds an operator whose `axes` went from being an attribute to being an input."""
        if self.opset < input_since:
            return self.node(operator, x, axes=axes)
        return self.node(operator, x, self.integers(axes))

    def cast(self, x: Value | Wire, to: DType, current: DType | None = None) -> Wire:
        """`current` is the type of a wire, if it may be `to` already."""
        wire, current = (self.wire(x), x.dtype) if isinstance(x, Value) else (x, current)
        code = CODES[dtypes.INT64 if to is dtypes.INT48 else to]
        is_same = current is to or {current, to} == {dtypes.INT48, dtypes.INT64}
        return wire if is_same else self.node("Cast", wire, to=code)

    def reshaped(self, x: Value, shape: Shape) -> Wire:
        """Reshapes x. That takes no node where x is a constant or was itself reshaped from this shape."""
        if x.const is not None:
            return self.pool.wire(x.const.reshape(dims.fixed_shape(shape)), x.name)
        source = x.operands[0] if x.made_by(ops.Reshape) else x
        if source.shape == shape:
            return self.wire(source)
        if self.dialect.has_kernel("Reshape", x.dtype):
            return self.node("Reshape", source, self.sizes.vector(shape))
        return self.cast(self.node("Reshape", self.cast(source, dtypes.FLOAT32), self.sizes.vector(shape)), x.dtype)

    def integers(self, numbers: Iterable[int]) -> Wire:
        return self.pool.integers(numbers)

    def constant(self, data: Any, dtype: DType) -> Wire:
        with np.errstate(over="ignore"):
            return self.pool.wire(ArrayTensor(np.asarray(data).astype(dtype.numpy), dtype))

    def broadcasting(self, operands: Sequence[Value], least_rank: int = 0) -> list[Wire]:
        """Returns the operands of one rank, without the leading axes of size 1 that ONNX adds by itself.

        Runtimes look for the short forms when they fuse, as with a bias or a scalar factor.
        """
        ranks = [_own_rank(x, least_rank) for x in operands]
        if max(ranks) < operands[0].rank:
            fullest = next((index for index, x in enumerate(operands) if x.const is None), 0)
            ranks[fullest] = operands[0].rank
        return [self.wire(x) if rank == x.rank else self._shortened(x, rank) for x, rank in zip(operands, ranks)]

    def _shortened(self, x: Value, rank: int) -> Wire:
        if x.const is None:
            return self.wire(x.operands[0])
        return self.pool.wire(x.const.reshape(x.const.shape[x.rank - rank :]), x.name)

    def copy(self, wire: Wire, dtype: DType) -> Wire:
        """Puts the same tensor on a wire of its own. Identity lacks the packed types, but Cast has them."""
        if dtype in (dtypes.UNKNOWN, dtypes.INT48) or self.dialect.has_kernel("Identity", dtype):
            return self.node("Identity", wire)
        return self.cast(wire, dtype)

    def set_outputs(self, wires: Sequence[Wire], types: Sequence[TensorType]) -> None:
        """Sets the outputs of a nested graph, where each must be the result of one of its nodes, and listed once."""
        own = {wire for node in self.draft.nodes for wire in node.outputs}
        for wire, type in zip(wires, types):
            self.draft.outputs.append((wire if wire in own else self.copy(wire, type.dtype), type))
            own.discard(wire)


def _own_rank(x: Value, least: int) -> int:
    if x.const is not None:
        ones = next((axis for axis, size in enumerate(x.shape) if size != 1), x.rank)
        return max(x.rank - ones, least)
    if x.made_by(ops.Reshape):
        short = x.operands[0]
        if least <= short.rank < x.rank and x.shape == (1,) * (x.rank - short.rank) + short.shape:
            return short.rank
    return x.rank
