"""Turns a graph of legal IR nodes into draft operators."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from irbridge.backends.stored_data import converted
from irbridge.backends.tflite.constants import stored_constant
from irbridge.backends.tflite.draft import DraftGraph, DraftOperator, Scaling, Wire
from irbridge.backends.tflite.element_types import CARRIERS
from irbridge.backends.tflite.rules import RULES, Dialect
from irbridge.backends.tflite.run_time_sizes import RunTimeSizes
from irbridge.backends.tflite.scalings import picked_operands, scalings_of_readers
from irbridge.errors import UnsupportedError
from irbridge.ir import ArrayTensor, DType, Expr, Graph, Node, Shape, TensorType, Value, dims
from irbridge.ir.dtypes import FLOAT16, FLOAT32, INT4, INT32
from irbridge.ir.graph import NO_ORIGIN

Input: TypeAlias = "Value | Wire | None"


class GraphWriter:
    """Writes one subgraph. An operator gets each `Value` among its inputs in the carrier of that value's type."""

    node: Node
    """This is the node that is being written."""
    scaling: Scaling | None = None
    """This is the scaling of the node's result."""

    def __init__(
        self,
        dialect: Dialect,
        name: str,
        graph: Graph,
        *,
        is_nested: bool = False,
        promised: Mapping[Value, Scaling] | None = None,
    ) -> None:
        """`promised` has the scalings that the outputs must have."""
        self.dialect, self.graph, self.draft = dialect, graph, DraftGraph(name=name)
        self.sizes = RunTimeSizes(self, is_nested)
        self.users = graph.users()
        self.origin = NO_ORIGIN
        self._scalings = scalings_of_readers(graph, promised or {})
        self._wires: dict[Value, Wire] = {}
        self._given: dict[Value, Wire] = {}
        self._derived: dict[Hashable, Wire] = {}

    def declare(self, value: Value, dtype: DType | None = None, scaling: Scaling | None = None) -> Wire:
        """Makes the wire of a value that the graph is given."""
        dtype = dtype or CARRIERS[value.dtype]
        wire = Wire(dtype=dtype, shape=value.shape, name=value.name, scaling=scaling or self._scalings.get(value))
        self.define(value, wire)
        return wire

    def define(self, value: Value, wire: Wire) -> None:
        self._wires[value] = wire
        self.sizes.offer(wire, value.shape)

    def write_nodes(self) -> None:
        for node in self.graph.nodes:
            self.origin = node.origin
            try:
                made = self.write_node(node, self._common_scaling(node))
            except UnsupportedError as error:
                raise UnsupportedError(f"{node.origin}: {error}") from None
            for value, wire in zip(node.outputs, [made] if isinstance(made, Wire) else made, strict=True):
                wire.name = wire.name or value.name
                self.define(value, wire)

    def write_node(self, node: Node, scaling: Scaling | None) -> Wire | Sequence[Wire]:
        self.node, self.scaling = node, scaling
        made: Wire | Sequence[Wire] = RULES.write(self, node)
        return made

    def _common_scaling(self, node: Node) -> Scaling | None:
        """Returns the scaling that the node's result inherits from an operand, or else the one that it is read with."""
        computed = (self._wires[x] for x in picked_operands(node) if x.const is None)
        inherited = next((wire.scaling for wire in computed if wire.dtype is not INT4 and wire.scaling), None)
        return inherited or (self._scalings.get(node.output) if node.outputs else None)

    def stored(self, value: Value) -> Wire:
        """Returns the value's wire, whose type may be narrower than its carrier."""
        if value.const is not None and value not in self._wires:
            self._wires[value] = stored_constant(value.const, value.name)
        return self._wires[value]

    def standing_for(self, wire: Wire) -> Value:
        """Returns a new value that operators get as this very wire."""
        assert wire.dtype is not None
        self._given[value := Value(TensorType(wire.dtype, wire.shape))] = wire
        return value

    def carried(self, value: Value) -> Wire:
        return self._given.get(value) or self.cast(self.stored(value), CARRIERS[value.dtype])

    def handed_out(self, value: Value) -> Wire:
        """Returns a result of the subgraph in its carrier. XNNPACK fails if that is a constant which it widened."""
        if value.const is None:
            return self.carried(value)
        data = converted(value.const, CARRIERS[value.dtype])
        return Wire(dtype=data.dtype, shape=value.shape, name=value.name, data=data)

    def get(self, value: Value) -> Wire:
        """Returns the value in its carrier. If the current node picks from it, it has the result's scaling."""
        wire = self.carried(value)
        return self.with_scaling(wire, self.scaling) if self.scaling and value in picked_operands(self.node) else wire

    def cast(self, wire: Wire, dtype: DType, scaling: Scaling | None = None) -> Wire:
        """Converts the values. XNNPACK widens a weight once, when it loads, if the operator is DEQUANTIZE."""
        if wire.dtype is dtype:
            return wire
        if (key := (wire, dtype)) not in self._derived:
            if wire.dtype is INT4 or (wire.dtype is FLOAT16 and wire.data):
                wide = self.add("DEQUANTIZE", [wire], FLOAT32, wire.shape) if dtype is FLOAT32 else None
                self._derived[key] = wide or self.cast(self.cast(wire, FLOAT32), dtype, scaling)
            else:
                self._derived[key] = self.add("CAST", [wire], dtype, wire.shape, scaling)
        return self._derived[key]

    def with_scaling(self, wire: Wire, scaling: Scaling) -> Wire:
        """Returns the same integers, declared with this scaling."""
        if wire.scaling == scaling:
            return wire
        if (key := (wire, scaling)) not in self._derived:
            self._derived[key] = replace(wire, scaling=scaling) if wire.data else self.copy(wire, scaling)
        return self._derived[key]

    def copy(self, wire: Wire, scaling: Scaling | None = None) -> Wire:
        """Returns the same tensor on a wire of its own. TFLite has no identity operator."""
        return self.add(
            "RESHAPE", [wire, self._shape_operand(wire.shape)], wire.dtype, wire.shape, scaling or wire.scaling
        )

    def reshape(self, wire: Wire, shape: Shape) -> Wire:
        if wire.shape == shape:
            return wire
        if wire.data:
            return replace(wire, shape=shape, data=wire.data.reshape(dims.fixed_shape(shape)))
        if (earlier := wire.made_by("RESHAPE")) and earlier.operand().scaling == wire.scaling:
            return self.reshape(earlier.operand(), shape)
        return self.add("RESHAPE", [wire, self._shape_operand(shape)], wire.dtype, shape, wire.scaling)

    def _shape_operand(self, shape: Shape) -> Wire:
        """One flexible size is left to the runtime. XNNPACK takes a RESHAPE only if its shape is a constant."""
        if sum(isinstance(size, Expr) for size in shape) == 1 and 0 not in shape:
            return self.integers(-1 if isinstance(size, Expr) else size for size in shape)
        return self.sizes.vector(shape)

    def add_operator(self, code: str, inputs: Iterable[Input], outputs: list[Wire], **options: Any) -> DraftOperator:
        wires = [self.get(item) if isinstance(item, Value) else item for item in inputs]
        operator = DraftOperator(code=code, inputs=wires, outputs=outputs, options=options, origin=self.origin)
        for wire in outputs:
            wire.producer = operator
        self.draft.operators.append(operator)
        return operator

    def add(
        self,
        code: str,
        inputs: Iterable[Input],
        dtype: DType | None,
        shape: Shape,
        scaling: Scaling | None = None,
        **options: Any,
    ) -> Wire:
        """Adds an operator that has one result, of this type."""
        return self.add_operator(code, inputs, [Wire(dtype=dtype, shape=shape, scaling=scaling)], **options).outputs[0]

    def result(self, code: str, *inputs: Input, **options: Any) -> Wire:
        """Adds an operator whose result has the type of the current node's."""
        y = self.node.output
        return self.add(code, inputs, CARRIERS[y.dtype], y.shape, self.scaling, **options)

    def constant(self, data: Any, dtype: DType, scaling: Scaling | None = None) -> Wire:
        with np.errstate(over="ignore"):
            array = np.asarray(data).astype(dtype.numpy)
        if (key := (dtype, array.shape, array.tobytes(), scaling)) not in self._derived:
            self._derived[key] = Wire(dtype=dtype, shape=array.shape, data=ArrayTensor(array, dtype), scaling=scaling)
        return self._derived[key]

    def integers(self, numbers: Iterable[Any]) -> Wire:
        return self.constant(list(numbers), INT32)

    def number(self, number: float) -> Wire:
        """Returns a scalar of the type and the scaling of the current node's result."""
        return self.constant(number, CARRIERS[self.node.output.dtype], self.scaling)
