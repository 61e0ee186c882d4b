"""The core of the builder applies an op to values, and returns the simplest values that equal its results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from irbridge import limits, ops
from irbridge.build import compressed, folding, symbolic
from irbridge.errors import InvalidModelError, UnsupportedError
from irbridge.ir import dims, dtypes
from irbridge.ir.dims import LARGEST_SIZE, Dim, Expr, Shape
from irbridge.ir.dtypes import INT32, DType
from irbridge.ir.graph import NO_ORIGIN, Graph, Node, Value
from irbridge.ir.names import UniqueNames
from irbridge.ir.op import Op
from irbridge.ir.tensors import ArrayTensor, Tensor
from irbridge.ir.types import TensorType, require

if TYPE_CHECKING:
    from irbridge.build.builder import Builder

Operand: TypeAlias = "Value | float | Expr"
"""Elementwise ops also take a number or a dimension, which gets the type of the other operands."""


class SymbolNames:
    """Hands out names that no symbol of a model has yet. The taken ones are looked up only if one is asked for."""

    def __init__(self, taken: Callable[[], Iterable[str]] = tuple) -> None:
        self._find_taken = taken
        self._names: UniqueNames | None = None

    def claim(self, hint: str) -> str:
        if self._names is None:
            self._names = UniqueNames(self._find_taken())
        return self._names.claim(hint)


class Emitter:
    """Appends nodes to a graph, simplifying and folding them unless the builder is `literal`.

    New nodes get the current `origin`.
    """

    keeps_types = False
    """This is set if other nodes already rely on the symbols that ops define, so that such ops must not be folded."""

    def __init__(self, *, literal: bool = False, symbols: SymbolNames | None = None) -> None:
        self.literal, self.symbols = literal, symbols or SymbolNames()
        self.origin = NO_ORIGIN
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self._scalars: dict[tuple[DType, int, str], Value] = {}

    def input(self, type: TensorType, name: str = "", kind: type[Value] = Value) -> Value:
        check_limits(type)
        self.inputs.append(kind(type, name))
        return self.inputs[-1]

    def finish(self, outputs: Sequence[Value]) -> Graph:
        return Graph(self.inputs, self.nodes, outputs)

    def new_symbol(self, hint: str = "size", low: int = 0, high: int = LARGEST_SIZE) -> Expr:
        return dims.symbol(self.symbols.claim(hint), low, high, from_data=True)

    def append(self, op: Op, operands: Sequence[Value], types: Sequence[TensorType]) -> tuple[Value, ...]:
        """Adds a node whose result types are already known, without checking them."""
        node = Node(op, tuple(operands), types, self.origin)
        self.nodes.append(node)
        if len(self.nodes) > limits.MAX_EXPANDED_NODES:
            raise UnsupportedError(f"the graph grows beyond the limit of {limits.MAX_EXPANDED_NODES} nodes")
        return node.outputs

    def emit(self, op: Op, *operands: Value) -> tuple[Value, ...]:
        """Applies an op and returns its results. Raises TypeRuleError if the operands do not suit it."""
        types = op.result_types([operand.type for operand in operands])
        if not op.is_elementwise:
            for type in types:
                check_limits(type)
        if not self.literal and (results := self.shortcut(op, operands, types)) is not None:
            return results
        return self.append(op, operands, types)

    def apply(self, op: Op, *operands: Operand) -> Value:
        """Applies an op that has one result. Elementwise operands are first brought to one rank, as in NumPy."""
        values: Any = self._aligned(op, operands) if op.is_elementwise and len(operands) > 1 else operands
        (result,) = self.emit(op, *values)
        return result

    def _aligned(self, op: Op, operands: Sequence[Operand]) -> list[Value]:
        values = [x for x in operands if isinstance(x, Value)]
        rank = max([len(x.shape) for x in values])
        if len(values) < len(operands):
            typed = [x for x in operands[isinstance(op, ops.Select) :] if isinstance(x, Value)]
            if not typed:
                raise TypeError("one of the operands must be a value, to give the others their type")
            values = [x if isinstance(x, Value) else self.scalar(x, typed[0].dtype, rank) for x in operands]
        return [
            x if len(x.shape) == rank else self.apply(ops.Reshape((1,) * (rank - x.rank) + x.shape), x) for x in values
        ]

    def shortcut(self, op: Op, operands: Sequence[Value], types: Sequence[TensorType]) -> tuple[Value, ...] | None:
        """Returns the op's results if simplifying or folding gives them without a node of this op, or None."""
        if (simpler := op.simplify(self, *operands)) is not None:
            return (simpler,)
        if len(types) == 1 and 0 in types[0].shape and types[0].is_static and not op.defines:
            return (self.constant(np.zeros(dims.fixed_shape(types[0].shape)), types[0].dtype),)
        tensors = [x.const for x in operands if x.const is not None]
        if len(tensors) == len(operands):
            return self._fold(op, tensors, types)
        if isinstance(op, ops.Cast) and (sizes := _sizes_from_floats(op, operands[0])) is not None:
            return (self.dims(sizes, op.to, dims.fixed_shape(types[0].shape)),)
        for operand in operands:
            if operand.const is None and not (operand.producer and type(operand.producer.op) is ops.Dims):
                is_weight = operand.producer and (operand.producer.op.decompresses or operand.made_by(ops.Cast))
                moved = is_weight and op.moves_data and compressed.rearranged(cast("Builder", self), op, operand)
                return (moved,) if moved else None
        if len(types) == 1 and (items := symbolic.fold(op, operands, types[0])) is not None:
            return (self.dims(items, types[0].dtype, dims.fixed_shape(types[0].shape)),)
        return None

    def _fold(self, op: Op, operands: Sequence[Tensor], types: Sequence[TensorType]) -> tuple[Value, ...] | None:
        if isinstance(op, ops.DataDependent) and not self.keeps_types:
            arrays = folding.compute(op, types, [tensor.array() for tensor in operands])
            return tuple(self.constant(array, type.dtype) for array, type in zip(arrays, types))
        if op.foldable and not op.defines and folding.is_computable(op, types):
            worthwhile = folding.is_worth_folding(operands, types)
            return tuple(map(Value.of, folding.fold(op, operands, types))) if worthwhile else None
        return None

    def constant(self, data: Any, dtype: DType | None = None, name: str = "") -> Value:
        """Makes a constant from a Tensor, an array, or nested lists of numbers."""
        if isinstance(data, Tensor):
            return Value.of(data, name)
        with np.errstate(over="ignore", invalid="ignore"):
            return Value.of(ArrayTensor(np.asarray(data), dtype), name)

    def scalar(self, number: float | Expr, dtype: DType, rank: int = 0) -> Value:
        """Makes a value with `rank` axes of size 1 from a number or a dimension."""
        if isinstance(number, Expr):
            if dtype.kind == "i" and dtype.bits >= 32:
                return self.dims([number], dtype, (1,) * rank)
            return self.apply(ops.Cast(dtype), self.dims([number], INT32, (1,) * rank))
        key = dtype, rank, repr(number)
        if key not in self._scalars:
            self._scalars[key] = self.constant(np.full((1,) * rank, number), dtype)
        return self._scalars[key]

    def dims(self, sizes: Sequence[Dim], dtype: DType = INT32, shape: Sequence[int] | None = None) -> Value:
        """Makes an integer tensor from dimensions. It is a vector, unless `shape` says otherwise."""
        shape = (len(sizes),) if shape is None else tuple(shape)
        if any(isinstance(size, Expr) for size in sizes):
            return self.append(ops.Dims(tuple(sizes), shape, dtype), (), [TensorType(dtype, shape)])[0]
        wrapped = [(dims.fixed(size) + (1 << 63)) % (1 << 64) - (1 << 63) for size in sizes]
        return self.constant(np.array(wrapped, np.int64).reshape(shape), dtype)

    def known_dims(self, value: Value) -> Shape | None:
        """Returns an integer tensor's elements as dimensions, or None if they depend on more than sizes."""
        if sizes := value.made_by(ops.Dims):
            return sizes.values
        if value.const is None:
            return None
        require(value.dtype.kind in "iub", f"sizes must be integers, not {value.dtype}")
        return tuple(map(int, value.const.array().reshape(-1).tolist()))

    def dims_of(self, value: Value, low: int = -LARGEST_SIZE) -> Shape:
        """Returns an integer tensor's elements as dimensions. One that depends on data becomes a symbol >= `low`."""
        if (known := self.known_dims(value)) is not None:
            return known
        if (value.made_by(ops.Concat) and value.rank == 1) or value.made_by(ops.Reshape):
            return tuple(size for part in value.operands for size in self.dims_of(part, low))
        require(value.dtype.is_integer, f"sizes must be integers, not {value.dtype}")
        count = dims.fixed(value.size)
        if count > symbolic.MOST_ELEMENTS:
            raise UnsupportedError(f"{count} sizes are computed at run time, which is beyond the limit")
        if (constant := self.dense(value)) is not None:  # A quantiser may have reached the arithmetic on sizes.
            return self.dims_of(constant)
        flat, sizes = self.apply(ops.Reshape((count,)), value), []
        for index in range(count):
            element = self.apply(ops.Reshape(()), self.apply(ops.Slice((index,), (1,), (1,)), flat))
            sizes.append(self.new_symbol("size", low))
            self.emit(ops.BindDim(sizes[-1]), element)
        return tuple(sizes)

    def dense(self, value: Value) -> Value | None:
        """Turns a value that depends only on constants into one lazy constant, even if it was compressed."""
        if value.const is not None:
            return value
        tensor = folding.expand(value)
        return None if tensor is None else Value.of(tensor, value.name)


def _sizes_from_floats(op: ops.Cast, x: Value) -> list[Dim] | None:
    if not (x.dtype.is_float and op.to.kind == "i" and op.to.bits >= 32 and x.rank <= 1 and op == ops.Cast(op.to)):
        return None
    from irbridge.build.float_sizes import truncated_sizes

    return truncated_sizes(x)


def check_limits(type: TensorType) -> None:
    if len(type.shape) > limits.MAX_RANK:
        raise InvalidModelError(f"rank {type.rank} is beyond the limit of {limits.MAX_RANK}")
    elements = 1
    for size in type.shape:
        if isinstance(size, int) and size:
            elements *= size
    if elements * max(type.dtype.bits, 1) > 8 * limits.MAX_TENSOR_BYTES and type.dtype is not dtypes.UNKNOWN:
        raise InvalidModelError(f"the tensor {type} is beyond the limit of {limits.MAX_TENSOR_BYTES} bytes")
