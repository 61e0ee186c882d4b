"""Builds branches and loops. Nested graphs are isolated, so the outer values that they use become operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from irbridge import ops
from irbridge.errors import UnsupportedError
from irbridge.ir import dims
from irbridge.ir.dtypes import UNKNOWN
from irbridge.ir.graph import Graph, Value
from irbridge.ir.liveness import remove_dead_nodes
from irbridge.ir.types import TensorType, require

if TYPE_CHECKING:
    from irbridge.build.builder import Builder

Branch: TypeAlias = "Callable[[Builder], Sequence[Value]]"


def _outer_values(graph: Graph) -> list[Value]:
    own = {*graph.inputs, *(value for node in graph.nodes for value in node.outputs)}
    used = (*(value for node in graph.nodes for value in node.inputs), *graph.outputs)
    return [value for value in used if value.const is None and value not in own]


def _isolate(*graphs: Graph) -> list[Value]:
    """Gives each graph a trailing input for every outer value that any of them uses, and returns those values."""
    for graph in graphs:
        remove_dead_nodes(graph)
    captured = list(dict.fromkeys(value for graph in graphs for value in _outer_values(graph)))
    for graph in graphs:
        inner = {value: Value(value.type, value.name) for value in captured}
        for node in graph.nodes:
            node.inputs = tuple(inner.get(value, value) for value in node.inputs)
        graph.inputs += inner.values()
        graph.outputs = [inner.get(value, value) for value in graph.outputs]
    return captured


def _common_type(b: Builder, first: TensorType, second: TensorType, inner: set[str], what: str) -> TensorType:
    """Merges two types. Sizes that differ, or that only a nested graph knows, become new symbols."""
    if UNKNOWN in (first.dtype, second.dtype):
        return first if first.dtype is UNKNOWN else second
    require(first.dtype is second.dtype, f"{what} is both {first.dtype} and {second.dtype}")
    if first.rank != second.rank:
        raise UnsupportedError(f"{what} has rank {first.rank} or {second.rank}, depending on the data")
    pairs = zip(first.shape, second.shape)
    return first.with_shape(
        size if size == other and inner.isdisjoint(dims.symbols_in([size])) else b.new_symbol() for size, other in pairs
    )


def branch(b: Builder, condition: Value, then: Branch, otherwise: Branch) -> tuple[Value, ...]:
    if not b.literal and (choice := condition.scalar()) is not None:
        return tuple((then if choice else otherwise)(b))
    graphs = []
    for build in (then, otherwise):
        child = b.nested()
        graphs.append(child.finish(build(child)))
    require(len(graphs[0].outputs) == len(graphs[1].outputs), "the branches give different numbers of results")
    captured = _isolate(*graphs)
    inner = {
        name for g in graphs for node in g.nodes if isinstance(node.op, ops.DataDependent) for name in node.op.defines
    }
    pairs = zip(graphs[0].outputs, graphs[1].outputs)
    results = tuple(_common_type(b, x.type, y.type, inner, "a branch's result") for x, y in pairs)
    return b.emit(ops.If(graphs[0], graphs[1], results), condition, *captured)


def _build(b: Builder, types: Sequence[TensorType], function: Callable[..., Sequence[Value]]) -> Graph:
    child = b.nested()
    return child.finish(function(child, *[child.input(type) for type in types]))


def loop(
    b: Builder,
    initial: Sequence[Value],
    condition: Callable[..., Value],
    body: Callable[..., Sequence[Value]],
    given: Sequence[TensorType] | None,
) -> tuple[Value, ...]:
    types = list(given or (value.type for value in initial))
    varying = {
        (index, axis)
        for index, (value, type) in enumerate(zip(initial, types))
        for axis, (size, declared) in enumerate(zip(value.shape, type.shape))
        if size != declared
    }
    while True:
        step = _build(b, types, body)
        require(len(step.outputs) == len(types), "the loop's body does not give one result for each carried value")
        if not _generalise(b, types, step.outputs, varying):
            break
    test = _build(b, types, lambda child, *carried: [condition(child, *carried)])
    captured = _isolate(test, step)
    step.outputs += step.inputs[len(types) :]
    return b.emit(ops.While(test, step), *initial, *captured)[: len(types)]


def _generalise(b: Builder, types: list[TensorType], results: Sequence[Value], varying: set[tuple[int, int]]) -> bool:
    """Replaces each size that the loop's body changes by a symbol, and says whether it found a new one."""
    before = len(varying)
    for index, (type, result) in enumerate(zip(types, results)):
        require(type.dtype is result.dtype, f"a carried value changes from {type.dtype} to {result.dtype}")
        if type.rank != result.rank:
            raise UnsupportedError(f"a value that the loop carries changes its rank from {type.rank} to {result.rank}")
        changed = {(index, axis) for axis in range(type.rank) if type.shape[axis] != result.shape[axis]} - varying
        types[index] = type.with_shape(b.new_symbol() if (index, a) in changed else n for a, n in enumerate(type.shape))
        varying |= changed
    return len(varying) > before
