"""Registers the rules that read MIL operations.

A rule takes the builder, and then the operation's parameters by their own names, so an unknown one fails. Each
annotation says what the parameter must be. A parameter called `context` gets the `Context` instead, and one that MIL
calls `b` is spelt `b_`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.coreml import types
from irbridge.formats.coreml.schema import Message
from irbridge.frontends.coreml.items import Environment, Item, Labels, StateCell, TensorList
from irbridge.frontends.rules import RuleFunction, RuleTable, Signature
from irbridge.ir import DType, Value

if TYPE_CHECKING:
    from irbridge.frontends.coreml.interpreter import Interpreter

Values: TypeAlias = Sequence[Value]
Items: TypeAlias = Sequence[Item]
Ints: TypeAlias = Sequence[int]
Bools: TypeAlias = Sequence[bool]

_MOST_NUMBERS = 1 << 16


class Context(NamedTuple):
    """Tells a rule about the operation that it reads, and about the function around that."""

    operation: Message
    ios: int
    environment: Environment
    interpreter: Interpreter


def _the(kind: type, wanted: str) -> Callable[[str, Items], Any]:
    def convert(name: str, items: Items) -> Any:
        if len(items) != 1 or not isinstance(items[0], kind):
            raise InvalidModelError(f"'{name}' must be {wanted}")
        return items[0]

    return convert


_tensor, _string = _the(Value, "a tensor"), _the(str, "a string")


def _numbers(kinds: str, wanted: str, *, single: bool = False) -> Callable[[str, Items], Any]:
    def convert(name: str, items: Items) -> Any:
        numbers = []
        for value in _tensors(name, items):
            array = value.array(f"'{name}'") if value.const is None or value.const.size <= _MOST_NUMBERS else None
            if array is None or value.dtype.kind not in kinds:
                raise InvalidModelError(f"'{name}' must be {wanted}, not {value.type}")
            numbers += (array.astype(float) if "f" in kinds else array).reshape(-1).tolist()
        if single and len(numbers) != 1:
            raise InvalidModelError(f"'{name}' must be {wanted}, but has {len(numbers)} elements")
        return numbers[0] if single else tuple(numbers)

    return convert


def _tensors(name: str, items: Items) -> Values:
    return [_tensor(name, [item]) for item in items]


def _dtype(name: str, items: Items) -> DType:
    element = types.BY_TEXT.get((text := _string(name, items)).lower(), types.STRING)
    if element is types.STRING:
        raise InvalidModelError(f"'{name}' is {quoted(text)}, which is no numeric type")
    return element.dtype


_CONVERTERS: dict[str, Callable[[str, Items], Any]] = {
    "Value": _tensor,
    "Values": _tensors,
    "Items": lambda name, items: items,
    "str": _string,
    "DType": _dtype,
    "int": _numbers("iu", "an integer", single=True),
    "float": _numbers("iuf", "a number", single=True),
    "bool": _numbers("b", "a bool", single=True),
    "Ints": _numbers("iu", "integers"),
    "Bools": _numbers("b", "bools"),
    "Labels": _the(Labels, "a constant list"),
    "TensorList": _the(TensorList, "a list"),
    "StateCell": _the(StateCell, "a state"),
}


def _convert(kind: str, name: str, items: Items) -> Any:
    return _CONVERTERS[kind](name, items)


class Rule:
    def __init__(self, function: Callable[..., Any], since: int, blocks: int, keeps_types: bool) -> None:
        self.function, self.since, self.keeps_types, self._blocks = function, since, keeps_types, blocks

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.function, context="context", all_named=True)

    def apply(self, context: Context, arguments: Mapping[str, Items]) -> Any:
        if unknown := self.signature.unknown(arguments):
            raise UnsupportedError(f"its parameter {quoted(min(unknown))} is not supported")
        if len(context.operation.blocks) != self._blocks:
            raise InvalidModelError(f"it has {len(context.operation.blocks)} blocks, but must have {self._blocks}")
        keywords = self.signature.bind_named(arguments, _convert, "parameter")
        if self.signature.wants_context:
            keywords["context"] = context
        return self.function(context.environment.b, **keywords)


RULES: RuleTable[str, Rule] = RuleTable()


def reads(
    *operations: str, since: int = 15, blocks: int = 0, keeps_types: bool = True
) -> Callable[[RuleFunction], RuleFunction]:
    """Registers a rule for the opsets from iOS `since` on. The rule returns an item, or a sequence of items.

    Tensors that it returns are checked against their declared types, unless `keeps_types` is false.
    """
    return RULES.registering(operations, lambda function: Rule(function, since, blocks, keeps_types))


def find_rule(operation: str, ios: int) -> Rule | None:
    """An operation that is newer than its function's opset still has only one meaning, so it gets its first rule."""
    return RULES.find(operation, ios) or next(reversed(RULES.versions(operation)), None)
