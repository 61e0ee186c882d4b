"""Writes one IR graph as one MIL block, and gives the writers of ops their vocabulary."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irbridge.backends.coreml.program import Block, Operation, Variable
from irbridge.backends.coreml.rules import RULES
from irbridge.backends.coreml.splits import Splits
from irbridge.backends.coreml.storage import CARRIERS, stored_shape
from irbridge.errors import Remedy, UnsupportedError
from irbridge.formats.coreml import types
from irbridge.ir import ArrayTensor, Dim, DType, Expr, Graph, Node, Shape, Tensor, Value, dims, dtypes
from irbridge.ir.dtypes import BOOL, INT32
from irbridge.lowering.fixed_parameters import added_unit_axes
from irbridge.lowering.sizes import Arithmetic, DimEmitter

_SMALLEST_KEPT_NARROW = 1024
_SIZE_OPERATORS = {"add": "add", "mul": "mul", "floordiv": "floor_div", "min": "minimum", "max": "maximum"}


class Sizes(DimEmitter[Variable]):
    """Each size is an int32 vector of one element."""

    def __init__(self, writer: GraphWriter, outer: Sizes | None) -> None:
        super().__init__(outer)
        self._writer = writer
        self._shapes: dict[Variable, Variable] = dict(outer._shapes) if outer else {}

    def constant(self, size: int) -> Variable:
        if not INT32.range[0] <= size <= INT32.range[1]:
            raise UnsupportedError(
                f"a size is computed from {size}, which int32 does not hold; pin it with {Remedy('dims')}"
            )
        return self._writer.literal([size], INT32)

    def size_of(self, tensor: Variable, axis: int) -> Variable:
        w = self._writer
        if tensor not in self._shapes:
            self._shapes[tensor] = w.op("shape", INT32, (len(tensor.shape),), x=w.computable(tensor))
        return w.op("slice_by_size", INT32, (1,), x=self._shapes[tensor], begin=(axis,), size=(1,))

    def arithmetic(self, kind: Arithmetic, left: Variable, right: Variable) -> Variable:
        return self._writer.op(_SIZE_OPERATORS[kind], INT32, (1,), x=left, y=right)


class GraphWriter:
    """Every parameter is given, optional ones too: it is coremltools that fills in defaults, not Core ML."""

    node: Node
    """This is the node that is being written."""
    splits: Splits

    def __init__(self, ios: int, outer: GraphWriter | None = None) -> None:
        self.ios = ios
        self.operations: list[Operation] = []
        self.sizes: Sizes = Sizes(self, outer.sizes if outer else None)
        self.states: dict[Value, Variable] = {}
        """This maps a new value to the state that may be written as soon as that value is computed."""
        self._variables: dict[Value, Variable] = {}
        self._casts: dict[tuple[Variable, DType], Variable] = {}
        self._constants: dict[Any, Variable] = outer._constants if outer else {}

    def write(self, graph: Graph, arguments: Sequence[Variable]) -> list[Variable]:
        """Writes the graph, and returns the variables that hold its outputs, each in its carrier type."""
        self.splits = Splits(graph)
        for value, variable in zip(graph.inputs, arguments, strict=True):
            self._define(value, variable)
        for node in graph.nodes:
            self.node, first = node, len(self.operations)
            try:
                results = RULES.write(self, node)
            except UnsupportedError as error:
                raise UnsupportedError(f"{node.origin}: {error}") from None
            for operation in self.operations[first:]:
                operation.origin = node.origin
            for value, variable in zip(node.outputs, (results,) if type(results) is Variable else results):
                variable.hint = variable.hint or value.name or node.origin.name
                self._define(value, variable)
        return [self.get(value) for value in graph.outputs]

    def _define(self, value: Value, variable: Variable) -> None:
        self._variables[value] = variable
        if Expr in map(type, value.shape):
            self.sizes.offer(variable, value.shape)

    def through_state(self, result: Variable) -> Variable:
        """A result that is a state's new value is stored and read back, which is Apple's form of an update in place."""
        if (state := self.states.get(self.node.output)) is None:
            return result
        self.operations.append(Operation("write_state", {"input": state, "data": result}, ()))
        return self.op("read_state", state.dtype, state.shape, input=state)

    def block(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Block:
        """A block's outputs are distinct results of its own operations, and no constants."""
        own = {operation for operation in self.operations if len(operation.results) == 1}
        distinct = []
        for variable in outputs:
            if variable.operation not in own or variable.is_constant:
                variable = self.like("identity", variable)
            own.discard(variable.operation)
            distinct.append(variable)
        return Block(list(inputs), self.operations, distinct)

    def stored(self, value: Value) -> Variable:
        """Returns the value in its carrier type, or in another type that holds it if it has that already."""
        if (tensor := value.const) is None:
            return self._variables[value]
        if value.dtype.is_integer and value.dtype.bits <= 8 and self.ios >= 17 and tensor.size >= _SMALLEST_KEPT_NARROW:
            return self.constant(value, dtypes.integer(8, signed=value.dtype.kind == "i"))
        return self.constant(value, CARRIERS[value.dtype])

    def get(self, value: Value) -> Variable:
        """Returns the value in its carrier type."""
        variable, carrier = self.stored(value), CARRIERS[value.dtype]
        return variable if variable.dtype is carrier else self.cast(variable, carrier)

    def computable(self, x: Variable) -> Variable:
        return self.cast(x, CARRIERS[x.dtype])

    def number(self, value: Value) -> Variable:
        """Returns the value as a number, for the operators that take no bool."""
        return self.cast(self.get(value), INT32) if value.dtype is BOOL else self.get(value)

    def constant(self, value: Value, dtype: DType, shape: Shape | None = None) -> Variable:
        """Returns a constant value in a type that holds it."""
        tensor, shape = value.const, stored_shape(value.shape) if shape is None else shape
        assert tensor is not None
        if (variable := self._constants.get(key := (tensor, dtype, shape))) is None:
            data: Tensor = tensor if dtype is tensor.dtype else tensor.map(dtype, np.asarray)
            variable = self._constants[key] = Variable(dtype, shape, value.name, data)
        return variable

    def literal(self, numbers: Any, dtype: DType) -> Variable:
        with np.errstate(over="ignore"):
            array = np.asarray(numbers).astype(dtype.numpy)
        if (variable := self._constants.get(key := (dtype, array.shape, array.tobytes()))) is None:
            variable = self._constants[key] = Variable(dtype, array.shape, "", ArrayTensor(array, dtype))
        return variable

    def zeros(self, size: int, dtype: DType) -> Variable:
        if (key := (dtype, size)) not in self._constants:
            self._constants[key] = self.literal(np.zeros(size), dtype)
        return self._constants[key]

    def op(self, type: str, dtype: DType, shape: Shape, /, **arguments: Any) -> Variable:
        result = Variable(dtype, shape)
        self.operations.append(Operation(type, arguments, (result,)))
        return result

    def like(self, type: str, x: Variable, /, **arguments: Any) -> Variable:
        """Adds an operation whose result has the type of its operand `x`."""
        return self.op(type, x.dtype, x.shape, x=x, **arguments)

    def result(self, type: str, /, **arguments: Any) -> Variable:
        """Adds an operation that gives the node's only result."""
        value = self.node.outputs[0]
        return self.op(type, CARRIERS[value.dtype], value.shape or (1,), **arguments)

    def results(self, type: str, values: Sequence[Value], /, **arguments: Any) -> list[Variable]:
        """Adds an operation with a result for each of the values."""
        results = [self.variable_for(value) for value in values]
        self.operations.append(Operation(type, arguments, results))
        return results

    def variable_for(self, value: Value) -> Variable:
        return Variable(CARRIERS[value.dtype], stored_shape(value.shape), value.name)

    def moved(self, type: str, x: Variable, /, **arguments: Any) -> Variable:
        """Adds an operation that gives the node's only result by moving the elements of `x` in their present type."""
        return self.op(type, x.dtype, stored_shape(self.node.outputs[0].shape), x=x, **arguments)

    def cast(self, x: Variable, dtype: DType) -> Variable:
        if x.dtype is dtype:
            return x
        if (x, dtype) not in self._casts:
            self._casts[x, dtype] = self.op("cast", dtype, x.shape, x=x, dtype=types.BY_DTYPE[dtype].text)
        return self._casts[x, dtype]

    def scalar(self, x: Variable) -> Variable:
        """Turns a tensor of one element into a scalar."""
        if x.tensor is not None:
            return self.literal(x.tensor.array().reshape(()), x.dtype)
        return self.op("squeeze", x.dtype, (), x=self.reshape(x, (1,)), axes=(0,))

    def vector(self, sizes: Sequence[Dim]) -> Variable | tuple[int, ...]:
        """Returns sizes in the form of an argument."""
        if Expr not in map(type, sizes):
            return dims.fixed_shape(sizes)
        parts = [self.sizes.emit(size) for size in sizes]
        if len(parts) == 1:
            return parts[0]
        return self.op("concat", INT32, (len(parts),), values=parts, axis=0, interleave=False)

    def reshape(self, x: Variable, shape: Shape) -> Variable:
        """Reshapes with constant parameters where they are exact, since computed ones keep a model off accelerators."""
        if shape == x.shape:
            return x
        unknown = [size for size in shape if isinstance(size, Expr)]
        if len(unknown) == 1 and 0 not in shape:
            return self.op("reshape", x.dtype, shape, x=x, shape=tuple(-1 if n in unknown else n for n in shape))
        if unknown and (axes := added_unit_axes(x.shape, shape)):
            return self.op("expand_dims", x.dtype, shape, x=x, axes=axes)
        if unknown and (axes := added_unit_axes(shape, x.shape)):
            return self.op("squeeze", x.dtype, shape, x=x, axes=axes)
        return self.op("reshape", x.dtype, shape, x=x, shape=self.vector(shape))

    def broadcast(self, x: Variable, shape: Shape) -> Variable:
        if shape == x.shape:
            return x
        if x.tensor is not None and x.tensor.size == 1:
            return self.op("fill", x.dtype, shape, shape=self.vector(shape), value=self.scalar(x))
        repeats = [1 if have == want or (isinstance(have, int) and have != 1) else want // have
                   for have, want in zip(x.shape, shape)]  # fmt: skip
        return self.op("tile", x.dtype, shape, x=x, reps=self.vector(repeats))
