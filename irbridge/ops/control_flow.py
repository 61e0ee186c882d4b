"""Defines branches and loops over isolated graphs, and the nodes that irbridge does not look into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from irbridge.errors import UnsupportedError
from irbridge.ir import dims
from irbridge.ir.dtypes import BOOL, Array
from irbridge.ir.graph import Graph, Value
from irbridge.ir.op import Op, SignUse
from irbridge.ir.types import TensorType, require

RunGraph = Callable[[Graph, Sequence[Array]], Sequence[Array]]


def _match(values: Sequence[Value], types: Sequence[TensorType]) -> bool:
    return len(values) == len(types) and all(value.type.fits(type) for value, type in zip(values, types))


def _symbols_of(types: Sequence[TensorType]) -> list[str]:
    return dims.symbols_in(dim for type in types for dim in type.shape)


class Unfoldable(Op):
    on_unsigned = SignUse.NONE
    depends_on_type = True

    @property
    def foldable(self) -> bool:
        return False


class If(Unfoldable):
    """Takes a condition, which is one bool of any rank, and runs one of two graphs on the other operands.

    Where the branches' results differ in size, `results` has a symbol that this op defines.
    """

    then: Graph
    otherwise: Graph
    results: tuple[TensorType, ...]

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return self.then, self.otherwise

    @property
    def defines(self) -> Sequence[str]:
        return _symbols_of(self.results)

    def map_graphs(self, function: Callable[[Graph], Graph]) -> Self:
        return self.replace(then=function(self.then), otherwise=function(self.otherwise))

    def infer(self, condition: TensorType, *arguments: TensorType) -> tuple[TensorType, ...]:
        require(condition.dtype is BOOL and condition.size == 1, "the condition must be one bool")
        for graph in self.graphs:
            require(_match(graph.inputs, arguments), "a branch's inputs do not match the arguments")
            require(_match(graph.outputs, self.results), "the branches' results differ in number, type or rank")
        return self.results

    def run(self, run_graph: RunGraph, condition: Array, *arguments: Array) -> Sequence[Array]:
        return run_graph(self.then if condition.item() else self.otherwise, arguments)


class While(Unfoldable):
    """Replaces the operands by the results of `body` for as long as `condition` gives true (one bool of any rank).

    A size that changes from turn to turn is a symbol in the graphs' input types, and in the results.
    """

    condition: Graph
    body: Graph

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return self.condition, self.body

    @property
    def defines(self) -> Sequence[str]:
        return _symbols_of([value.type for value in self.body.inputs])

    def map_graphs(self, function: Callable[[Graph], Graph]) -> Self:
        return self.replace(condition=function(self.condition), body=function(self.body))

    def infer(self, *carried: TensorType) -> tuple[TensorType, ...]:
        lists = self.condition.inputs, self.body.inputs, self.body.outputs
        require(all(_match(values, carried) for values in lists), "the loop's graphs do not match the carried values")
        tests = [(value.dtype, value.size) for value in self.condition.outputs]
        require(tests == [(BOOL, 1)], "the loop's condition must give one bool")
        return tuple(value.type for value in self.body.inputs)

    def run(self, run_graph: RunGraph, *initial: Array) -> Sequence[Array]:
        carried: Sequence[Array] = initial
        while run_graph(self.condition, carried)[0].item():
            carried = run_graph(self.body, carried)
        return carried


class Payload:
    """A format's own record of a node. It is compared by identity, so equal opaque nodes are never merged."""

    def __init__(self, content: Any) -> None:
        self.content = content


class Opaque(Unfoldable):
    """A source node with no meaning in the IR. Only the writer of `format` can write it, and only given a payload.

    `cause` says why it could not be read. It is empty if the only reason is an operand of unknown type,
    so that errors list the first such node and not everything after it.
    """

    format: str
    operator: str
    cause: str
    results: tuple[TensorType, ...]
    payload: Payload | None = None

    @property
    def defines(self) -> Sequence[str]:
        return _symbols_of(self.results)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.results

    def evaluate(self, *operands: Array) -> Array:
        raise UnsupportedError(self.cause or f"{self.operator} has an operand of unknown type")


class Compiled(Opaque):
    """A part of a model that a compiler has turned into code for a device. No pass can lower it.

    `run` executes `program`. The reader leaves it unset, and the driver attaches the device's executor.
    """

    program: Payload | None = None
    run: Callable[[Sequence[Array]], Sequence[Array]] | None = None

    def evaluate(self, *operands: Array) -> Any:
        return tuple(self.run(operands)) if self.run else super().evaluate(*operands)
