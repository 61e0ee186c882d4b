"""Represents sequences and optionals whose content is known while reading. They leave no node in the graph."""

from __future__ import annotations

from collections.abc import Iterable

from irbridge.ir import DType, Value
from irbridge.ir.types import UNKNOWN_TYPE


class TensorList(Value):
    __slots__ = ("element", "items")

    def __init__(self, items: Iterable[Value], element: DType) -> None:
        super().__init__(UNKNOWN_TYPE)
        self.items, self.element = tuple(items), element


class StackedList(Value):
    """Represents a sequence as the rows of `stack`. Its tensors have one shape, and only the run knows its length."""

    __slots__ = ("stack",)

    def __init__(self, stack: Value) -> None:
        super().__init__(UNKNOWN_TYPE)
        self.stack = stack


class OpenList(Value):
    """Represents a sequence inside a loop's body, by a token for the `earlier` items and by those `appended`."""

    __slots__ = ("appended", "earlier")

    def __init__(self, earlier: object, appended: Iterable[Value] = ()) -> None:
        super().__init__(UNKNOWN_TYPE)
        self.earlier, self.appended = earlier, tuple(appended)


class Present(Value):
    """Represents an optional that holds a value."""

    __slots__ = ("item",)

    def __init__(self, item: Value) -> None:
        super().__init__(UNKNOWN_TYPE)
        self.item = item


class Absent(Value):
    """Represents an empty optional. `declared` is the TypeProto of what it lacks."""

    __slots__ = ("declared",)

    def __init__(self, declared: object) -> None:
        super().__init__(UNKNOWN_TYPE)
        self.declared = declared


CONTAINERS = (TensorList, StackedList, OpenList, Present, Absent)
