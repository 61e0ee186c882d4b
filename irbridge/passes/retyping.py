"""Replaces element types throughout a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from irbridge import ops
from irbridge.analysis.ranges import extremes
from irbridge.build.builder import Builder
from irbridge.build.replay import Replay
from irbridge.errors import Problem, quoted
from irbridge.ir import Array, DType, Graph, Model, Node, Op, Tensor, Value, dtypes
from irbridge.ir.tensors import ArrayTensor, ViewTensor
from irbridge.lowering.target import Target
from irbridge.passes.wide_integers.narrowing import prepare_narrowing

_ORDERING = (ops.Minimum, ops.Maximum, ops.Greater, ops.GreaterEqual)


def types_in(graph: Graph) -> set[DType]:
    found = {value.dtype for nested in graph.graphs() for value in (*nested.inputs, *nested.outputs)}
    for node in graph.walk():
        for value in (*node.inputs, *node.outputs[1:]):  # Of several results, some may be unused.
            found.add(value.dtype)
    return found


class ConstantCaster:
    """Converts each stored tensor once, under any views of it, so that a tied weight stays one tensor."""

    def __init__(self) -> None:
        self._tensors: dict[tuple[Tensor, DType], Tensor] = {}

    def cast(self, tensor: Tensor, dtype: DType, function: Callable[[Array], Array] = np.asarray) -> Tensor:
        if (tensor, dtype) not in self._tensors:
            result: Tensor
            if isinstance(tensor, ViewTensor):
                result = ViewTensor(self.cast(tensor.base, dtype, function), tensor.split, tensor.perm, tensor.shape)
            else:
                result = tensor.map(dtype, function)
            self._tensors[tensor, dtype] = ArrayTensor(result.array(), dtype) if result.size <= 64 else result
        return self._tensors[tensor, dtype]


class Retyping(Replay):
    """Rebuilds a graph with other types. `problems` lists each place where the new type cannot mean the same."""

    def __init__(self, types: Mapping[DType, DType]) -> None:
        super().__init__()
        self.types = types
        self.problems: list[Problem] = []
        self._caster = ConstantCaster()
        self._clipped: dict[Value, float] = {}

    def new_type(self, dtype: DType) -> DType:
        return self.types.get(dtype, dtype)

    def apply(self, graph: Graph) -> Graph:
        rebuilt = self.rebuild(graph, [value.type.with_dtype(self.new_type(value.dtype)) for value in graph.inputs])
        for nested in rebuilt.graphs():
            for value in self._clipped.keys() & set(nested.outputs):
                self._refuse(f"constant {quoted(value.name)}", self._clipped[value], value.dtype)
        return rebuilt

    def constant(self, value: Value) -> Value:
        if (dtype := self.types.get(value.dtype)) is None or value.const is None:
            return value
        low, high = dtype.range
        reach = () if dtypes.holds(dtype, value.dtype) else extremes(value.const)
        if not (beyond := [number for number in reach if not low <= number <= high]):
            return Value.of(self._caster.cast(value.const, dtype), value.name)
        clipped = self._caster.cast(value.const, dtype, lambda x: np.where(np.isfinite(x), np.clip(x, low, high), x))
        result = Value.of(clipped, value.name)
        # A float at the very end of its range stands for infinity, as in an attention mask.
        if not (dtype.is_float and all(abs(number) > value.dtype.range[1] / 2 for number in beyond)):
            self._clipped[result] = beyond[0]
        return result

    def emit(self, b: Builder, node: Node, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        changed = [value.dtype for value in (*node.inputs, *node.outputs) if value.dtype in self.types]
        if not changed:
            is_as_before = op is node.op and operands and not op.defines and all(map(_are_alike, operands, node.inputs))
            return b.append(op, operands, [y.type for y in node.outputs]) if is_as_before else b.emit(op, *operands)
        # After a node that was not read, a slice's "to the end" is no obstacle of its own.
        if not (isinstance(op, ops.Opaque) and not op.cause and all(dtype.is_integer for dtype in changed)):
            self._check(node, op, operands, changed[0])
        if isinstance(op, ops.Bitcast) and self.new_type(op.to).bits != operands[0].dtype.bits:
            return b.append(op, operands, [node.output.type.with_dtype(self.new_type(op.to))])
        return b.emit(op.map_dtypes(self.new_type) if op.fields else op, *operands)

    def _check(self, node: Node, op: Op, operands: Sequence[Value], old: DType) -> None:
        new = self.types[old]
        sees_high_bits = isinstance(op, ops.Bitcast | ops.LogicalShiftRight) and (old.kind != "u" or op.sees_storage)
        if sees_high_bits or (isinstance(op, ops.BitNot) and old.kind == "u"):
            self.problems.append(Problem(str(node.origin), f"it works on the bits of {old}, which becomes {new}"))
        if isinstance(op, ops.Pad) and new.is_integer and not new.range[0] <= op.value <= new.range[1]:
            self._refuse(str(node.origin), op.value, new)
        for operand in operands:
            if (number := self._clipped.get(operand)) is not None:
                is_bound = isinstance(op, _ORDERING) and not isinstance(op, ops.Maximum if number > 0 else ops.Minimum)
                if not is_bound:
                    self._refuse(str(node.origin), number, operand.dtype)

    def _refuse(self, subject: str, number: float, dtype: DType) -> None:
        self.problems.append(Problem(subject, f"the constant {number} does not fit {dtype}, the widest such type here"))

    def initial_states(self, model: Model) -> None:
        for index, state in enumerate(model.states):
            if state.initial is not None:
                value = self.constant(Value.of(state.initial))
                if value in self._clipped:
                    self._refuse(f"state {quoted(state.name)}", self._clipped[value], value.dtype)
                model.states[index] = state._replace(initial=value.const)


def _are_alike(new: Value, old: Value) -> bool:
    """Says whether the operand is as before, so that the type rule and the simplifications have nothing new to find."""
    is_made_alike = new.producer and old.producer and new.producer.op is old.producer.op
    return new is old or bool(is_made_alike and new.type == old.type)


def narrow_types(model: Model, target: Target) -> list[Problem]:
    """Replaces the types that the target lacks altogether by narrower ones."""
    replacements = {old: new for old in dtypes.BY_NAME.values() if (new := target.replacement_dtype(old)) is not old}
    types = {dtype: replacements[dtype] for dtype in types_in(model.graph) if dtype in replacements}
    if not types:
        return []
    retyping = Retyping(replacements)  # A result that nothing uses may have a type that no operand has.
    integers = {old: new for old, new in types.items() if old.is_integer}
    overflows = prepare_narrowing(model, integers, target.largest_sizes(model)) if integers else []
    model.graph = retyping.apply(model.graph)
    retyping.initial_states(model)
    for old, new in sorted(types.items(), key=str):
        if not dtypes.holds(new, old):
            limit = "with its range" if new.is_integer else "with its precision"
            model.note("retyped", f"{old} tensors", f"computed as {new}, {limit}; {target.title} has no {old}")
    return retyping.problems or overflows
