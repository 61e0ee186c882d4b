"""Keeps the rules that read operators, and binds a node's arguments to a rule's signature, which is its schema."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from irbridge.errors import InvalidModelError, quoted
from irbridge.ir import Value

RuleFunction = TypeVar("RuleFunction", bound=Callable[..., Any])
_Given = TypeVar("_Given")
_Meaning = TypeVar("_Meaning")

_VARIADIC_FLAG = 4


class _Named(NamedTuple):
    keyword: str
    kind: str
    """This is the parameter's annotation, without `| None`."""


class Signature:
    """Describes a rule's parameters after the builder. It reads the code object, since `inspect` imports slowly.

    Keyword-only parameters are bound by name, and so are the others if `all_named`. Otherwise those are operands,
    bound by position, which may be absent if their annotation allows None. A trailing underscore is no part of a name.
    The parameter called `context` is not bound at all: it is for what the reader knows about the node.
    """

    def __init__(self, function: Callable[..., Any], context: str, *, all_named: bool = False) -> None:
        code, hints = function.__code__, function.__annotations__
        positional, end = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
        first_named = 1 if all_named else positional
        variadic = code.co_varnames[end : end + 1] if code.co_flags & _VARIADIC_FLAG else ()
        named = [name for name in code.co_varnames[first_named:end] if name != context]
        with_default = code.co_varnames[positional - len(function.__defaults__ or ()) : positional]
        with_default += tuple(function.__kwdefaults__ or ())
        self.wants_context = context in code.co_varnames[:end]
        self.named = {name.rstrip("_"): _Named(name, hints[name].removesuffix(" | None")) for name in named}
        self.required = frozenset(name.rstrip("_") for name in named if name not in with_default)
        self.operand_count, self.is_variadic = first_named - 1, bool(variadic)
        self._may_be_absent = ["None" in hints[name] for name in code.co_varnames[1:first_named] + variadic]

    def bind_operands(self, operands: list[Value | None]) -> list[Value | None]:
        count = self.operand_count
        if len(operands) == count and None not in operands:
            return operands
        if not self.is_variadic and any(operands[count:]):
            raise InvalidModelError(f"it has {len(operands)} inputs, but the operator takes at most {count}")
        bound = (operands if self.is_variadic else operands[:count]) + [None] * (count - len(operands))
        for index, operand in enumerate(bound):
            if operand is None and not self._may_be_absent[min(index, count)]:
                raise InvalidModelError(f"input {index} is missing")
        return bound

    def unknown(self, names: Collection[str]) -> list[str]:
        """Returns the names that the rule does not take. The caller decides whether they are invalid or unsupported."""
        return [name for name in names if name not in self.named]

    def bind_named(
        self, given: Mapping[str, _Given], convert: Callable[[str, str, _Given], Any], noun: str
    ) -> dict[str, Any]:
        """Converts each argument by `convert(annotation, name, given)`. `noun` is the format's word for one."""
        if self.required and (missing := self.required - given.keys()):
            raise InvalidModelError(f"the {noun} {quoted(min(missing))} is missing")
        keywords = {}
        for name, argument in given.items():
            keyword, kind = self.named[name]
            keywords[keyword] = convert(kind, name, argument)
        return keywords


class _Versioned(Protocol):
    @property
    def since(self) -> int: ...


_Key = TypeVar("_Key", bound=Hashable)
_Rule = TypeVar("_Rule", bound=_Versioned)


class RuleTable(Generic[_Key, _Rule]):
    """An operator's rule holds from its own version of the op set until that of the next rule."""

    def __init__(self) -> None:
        self._rules: dict[_Key, list[_Rule]] = {}

    def add(self, operator: _Key, rule: _Rule) -> None:
        # A new list, so that a reader in another thread never sees one that is half sorted.
        self._rules[operator] = sorted([*self.versions(operator), rule], key=lambda rule: -rule.since)

    def registering(
        self, operators: Iterable[_Key], rule_of: Callable[[Callable[..., Any]], _Rule]
    ) -> Callable[[RuleFunction], RuleFunction]:
        """Returns a decorator that makes its function the rule of each of these operators."""

        def register(function: RuleFunction) -> RuleFunction:
            for operator in operators:
                self.add(operator, rule_of(function))
            return function

        return register

    def versions(self, operator: _Key) -> Sequence[_Rule]:
        """Returns the operator's rules, the newest first."""
        return self._rules.get(operator, ())

    def find(self, operator: _Key, version: int) -> _Rule | None:
        return next((rule for rule in self.versions(operator) if rule.since <= version), None)

    def __iter__(self) -> Iterator[_Key]:
        return iter(list(self._rules))


def choice(name: str, given: _Given, meanings: Mapping[_Given, _Meaning]) -> _Meaning:
    """Returns the meaning of an enumerated attribute's value, and raises an error for an unknown value."""
    if given not in meanings:
        raise InvalidModelError(f"{name} is {quoted(given)}, and not one of {', '.join(map(str, meanings))}")
    return meanings[given]
