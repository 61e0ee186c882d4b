"""Runs an op that a target lacks for its element type in another type, which the target's table names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Array, DType, Model, Node, SignUse, TensorType, Value, dtypes
from irbridge.lowering.rules import Lowerer

Conversion = Callable[[Builder, Value, DType], Value]


class Retag(ops.Elementwise):
    """A cast that needs no wrapping and no rounding: the new type holds the values, or it takes the bits.

    It stands between a type that a target lacks, and the one that carries it there.
    """

    depends_on_type = True
    on_unsigned = SignUse.NONE
    to: DType

    def infer(self, x: TensorType) -> TensorType:
        return x.with_dtype(self.to)

    def evaluate(self, x: Array) -> Array:
        return x


def retagged(b: Builder, x: Value, dtype: DType) -> Value:
    return b.apply(Retag(dtype), x)


class Retyping(NamedTuple):
    """One row of a target's table of working types. It must apply only where the op means the same in that type."""

    working_type: Callable[[DType], DType | None]
    applies: Callable[[Lowerer[Any], DType], object]
    """This is asked about each of the node's types that has a working type."""
    convert: Conversion = Builder.cast
    """This converts a value into the working type, and back."""


def retype(b: Lowerer[Any], table: Sequence[Retyping]) -> list[Value] | None:
    """Runs the node in the working types of the first row that applies to any of its types."""
    present = dict.fromkeys(value.dtype for value in (*b.node.inputs, *b.node.outputs))
    for row in table:
        types = {old: working for old in present if (working := row.working_type(old)) and row.applies(b, old)}
        if types:
            return compute_in(b, b.node, types, row.convert)
    return None


def compute_in(b: Builder, node: Node, types: Mapping[DType, DType], convert: Conversion = Builder.cast) -> list[Value]:
    """Converts each operand whose type is in `types`, runs the op with those types replaced, and converts back."""
    operands = [convert(b, x, types[x.dtype]) if x.dtype in types else x for x in node.inputs]
    results = b.emit(node.op.map_dtypes(lambda dtype: types.get(dtype, dtype)), *operands)
    return [new if new.dtype is old.dtype else convert(b, new, old.dtype) for new, old in zip(results, node.outputs)]


def retag_widened_inputs(model: Model, is_carried: Callable[[DType], object]) -> None:
    """An input that was widened holds only values of its old type, so the cast back needs no wrapping or rounding."""
    originals = {x: dtype for port, x in zip(model.inputs, model.graph.inputs) if (dtype := port.original_dtype)}
    for node in model.graph.nodes if originals else ():
        if isinstance(op := node.op, ops.Cast) and op == ops.Cast(op.to) and is_carried(op.to):
            x = node.inputs[0].operands[0] if node.inputs[0].made_by(ops.Reshape) else node.inputs[0]
            if originals.get(x) is op.to and dtypes.holds(x.dtype, op.to):
                node.op = Retag(op.to)
