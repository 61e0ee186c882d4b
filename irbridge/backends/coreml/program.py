"""Holds a MIL function in memory. Names are only hints until it is encoded, and what nothing uses is left out then."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from irbridge.formats.coreml.schema import Message
from irbridge.ir import DType, Shape, Tensor
from irbridge.ir.graph import NO_ORIGIN


class Variable:
    """A constant has a `tensor`, and belongs to no block."""

    __slots__ = ("dtype", "hint", "name", "operation", "shape", "tensor")

    def __init__(self, dtype: DType, shape: Shape, hint: str = "", tensor: Tensor | None = None) -> None:
        self.dtype, self.shape, self.hint, self.tensor = dtype, shape, hint, tensor
        self.name = ""
        self.operation: Operation | None = None

    @property
    def is_constant(self) -> bool:
        """Says whether a parameter that must be constant takes it."""
        return self.tensor is not None or (self.operation is not None and self.operation.is_constexpr)


class Operation:
    """An argument is a Variable, a list of them, or a constant: a string, bool, int, tuple or NumPy value.

    `custom` fills the message of an operation whose form is special, from the names of its operands and results.
    """

    __slots__ = ("arguments", "blocks", "custom", "origin", "results", "type")

    def __init__(self, type: str, arguments: Mapping[str, Any], results: Sequence[Variable]) -> None:
        self.type, self.arguments, self.results = type, arguments, results
        self.origin = NO_ORIGIN
        self.blocks: Sequence[Block] = ()
        self.custom: Callable[[Message, list[str], list[str]], None] | None = None
        for result in results:
            result.operation = self

    @property
    def is_constexpr(self) -> bool:
        return self.type.startswith("constexpr_")


class Block(NamedTuple):
    inputs: list[Variable]
    operations: list[Operation]
    outputs: list[Variable]


def remove_unused(block: Block, used: set[Variable]) -> None:
    """Drops the operations whose results nothing needs. `used` gains all that the others need."""
    used.update(block.outputs)
    kept = []
    for operation in reversed(block.operations):
        if operation.results and used.isdisjoint(operation.results):
            continue
        kept.append(operation)
        for argument in operation.arguments.values():
            if type(argument) is Variable:
                used.add(argument)
            elif type(argument) is list:
                used.update(argument)
        for nested in operation.blocks:
            remove_unused(nested, used)
    block.operations[:] = kept[::-1]
