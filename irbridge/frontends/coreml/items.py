"""Defines what a name in a program may stand for. Only tensors reach the graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from irbridge import limits
from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError, quoted
from irbridge.formats.coreml.passthrough import named_bindings
from irbridge.formats.coreml.schema import Message
from irbridge.frontends.scope import Namespace, Scope
from irbridge.ir import Value


@dataclass(frozen=True)
class Labels:
    """Holds a constant list of strings or integers."""

    items: tuple[Any, ...]


@dataclass(frozen=True)
class TensorList:
    """Holds a list as one tensor, whose first axis is the list's. Elements that were never written are zero."""

    stacked: Value
    grows: bool
    is_settled: bool = True
    """This is False until the first write, if the list's declaration leaves the elements' sizes open."""


@dataclass(eq=False)
class StateCell:
    """Holds a state's value at this point of the function."""

    value: Value


Item: TypeAlias = Value | str | Labels | TensorList | StateCell


class Environment(Namespace[Item]):
    """Maps names to the items of one block. A nested block also sees the blocks around it."""

    def __init__(self, scope: Scope, parent: Environment | None = None) -> None:
        self.b, self.parent = scope.b, parent
        self._scope = scope
        self._others: dict[str, Item] = {}

    def nested(self, b: Builder) -> Environment:
        return Environment(Scope(b), self)

    def define(self, name: str, item: Item) -> None:
        if name in self._others or name in self._scope.values:
            raise InvalidModelError(f"{quoted(name)} is defined twice")
        if isinstance(item, Value):
            self._scope.define(name, item)
        else:
            self._others[name] = item

    def replace(self, name: str, value: Value) -> None:
        self._scope.values[name] = value

    def own(self, name: str) -> Item | None:
        return self._scope.values.get(name) or self._others.get(name)

    def states_changed_by(self, operations: Iterable[Message]) -> list[StateCell]:
        """Returns the states that any operation but `read_state` is given."""
        names = (x.name for op in walk(operations) if op.type != "read_state" for x in named_bindings(op))
        return list({item: None for item in map(self.find, names) if isinstance(item, StateCell)})


def walk(operations: Iterable[Message], depth: int = 0) -> Iterator[Message]:
    """Yields these operations, and those in their blocks."""
    if depth > limits.MAX_NESTING:
        raise InvalidModelError(f"control flow is nested beyond the limit of {limits.MAX_NESTING}")
    for operation in operations:
        yield operation
        for nested in operation.blocks:
            yield from walk(nested.operations, depth + 1)
