"""Holds tables of rules by class of op. A rule is `function(context, op, *operands)`, and returns None to decline."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple, TypeVar

from irbridge.build.builder import Builder
from irbridge.ir import Op, Value

Function = TypeVar("Function", bound=Callable[..., Any])


class Priority(IntEnum):
    """Rules are tried in this order."""

    UNIT = auto()
    """The rule belongs to one device, which may rule out the form that the format's own rules would choose."""
    TENSORS = auto()
    """The rule holds for every tensor: it concerns the rank, the size, or whether the type exists."""
    TYPES = auto()
    EARLY = auto()
    USUAL = auto()
    LATE = auto()


class Rule(NamedTuple):
    function: Callable[..., Any]
    priority: Priority


class ByOp:
    """Among rules of one priority, those for a class come before those for its bases, and then as their file has them.

    The order of imports never decides: see `undecided`.
    """

    def __init__(self) -> None:
        self.registered: dict[type[Op], list[Rule]] = {}
        self._ordered: dict[type[Op], list[Callable[..., Any]]] = {}

    def __call__(self, *kinds: type[Op], priority: Priority = Priority.USUAL) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            for kind in kinds:
                self.registered.setdefault(kind, []).append(Rule(function, priority))
            self._ordered.clear()
            return function

        return register

    def of(self, kind: type[Op]) -> list[Callable[..., Any]]:
        if kind not in self._ordered:
            rules = [(depth, rule) for depth, base in enumerate(kind.__mro__) for rule in self.registered.get(base, ())]
            rules.sort(key=lambda item: (item[1].priority, item[0], item[1].function.__module__))
            self._ordered[kind] = [rule.function for _, rule in rules]
        return self._ordered[kind]

    def first(self, context: Any, op: Op, operands: Sequence[Value]) -> Any:
        """Returns the first answer of a rule that is not None."""
        for function in self.of(type(op)):
            if (answer := function(context, op, *operands)) is not None:
                return answer
        return None

    def first_built(self, b: Builder, op: Op, operands: Sequence[Value]) -> Any:
        """Does the same for rules that build nodes. Whatever a rule built before it declined is taken back."""
        count = len(b.nodes)
        for function in self.of(type(op)):
            if (results := function(b, op, *operands)) is not None:
                return results
            del b.nodes[count:]
        return None

    def undecided(self) -> list[tuple[str, Priority]]:
        """Lists the classes for which two files have rules of one priority, so that only file names order them."""
        return [
            (kind.__name__, priority)
            for kind, rules in self.registered.items()
            for priority in Priority
            if len({rule.function.__module__ for rule in rules if rule.priority is priority}) > 1
        ]
