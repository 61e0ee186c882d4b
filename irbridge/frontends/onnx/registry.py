"""The rules that read ONNX operators. A rule's signature is its schema:

    @reads("Softmax", since=13)
    def softmax(b: Builder, x: Value, *, axis: int = -1) -> Value: ...

Positional parameters are the operands; one whose annotation allows None may be absent. Keyword-only parameters are
the attributes, annotated int, float, str, Ints, Floats, Strings, Value (a tensor), Subgraph or DeclaredType;
one without a default
is required. A keyword-only parameter `node` gets a NodeFacts instead.

A rule returns one value or a sequence, in which outputs that the node does not ask for may be None or left off.
It raises UnsupportedError for what is valid but has no form in the IR, and InvalidModelError (`require`) otherwise.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.onnx.element_types import DTYPES, FOREIGN_NAMES
from irbridge.ir import Dim, DType

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Strings: TypeAlias = tuple[str, ...]
DeclaredType: TypeAlias = Any
"""A TypeProto."""
RuleFunction = TypeVar("RuleFunction", bound=Callable[..., Any])

MICROSOFT = "com.microsoft"
NEWEST_OPSET = 29
"""The newest version of the standard domain that the rules were checked against."""
_VARIADIC_FLAG = 4


class NodeFacts(NamedTuple):
    operator: str
    opset: int
    """The version of the operator's own domain."""
    outputs: tuple[str, ...]
    """Their names. An output that is skipped has the name ""."""
    declared_size: Callable[[int, int], Dim | None] = lambda output, axis: None
    """The size that the model declares for an axis of an output, if that is fixed or is a dimension of an input."""

    def wants(self, index: int) -> bool:
        return index < len(self.outputs) and bool(self.outputs[index])


class Signature(NamedTuple):
    operands: tuple[str, ...]
    optional: tuple[bool, ...]
    """For each operand, and last for the variadic ones if there are any."""
    variadic: bool
    attributes: dict[str, str]
    """The name of each attribute's type."""
    required: frozenset[str]
    wants_facts: bool


class Rule:
    def __init__(self, function: Callable[..., Any], since: int, takes_containers: bool) -> None:
        self.function, self.since, self.takes_containers = function, since, takes_containers

    @cached_property
    def signature(self) -> Signature:
        """From the code object, since the `inspect` module would take longer than reading the model."""
        code, hints = self.function.__code__, self.function.__annotations__
        positional, named = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
        operands, keywords = code.co_varnames[1:positional], code.co_varnames[positional:named]
        variadic = code.co_varnames[named : named + 1] if code.co_flags & _VARIADIC_FLAG else ()
        attributes = {name: hints[name].removesuffix(" | None") for name in keywords if name != "node"}
        return Signature(
            operands,
            tuple("None" in hints[name] for name in operands + variadic),
            bool(variadic),
            attributes,
            frozenset(attributes.keys() - (self.function.__kwdefaults__ or {}).keys()),
            "node" in keywords,
        )


RULES: dict[tuple[str, str], list[Rule]] = {}
"""By (domain, operator), the newest first."""


def reads(
    *operators: str, since: int = 1, domain: str = "", takes_containers: bool = False
) -> Callable[[RuleFunction], RuleFunction]:
    """Register a rule for these operators, from opset `since` until that of the next rule.

    Only a rule that `takes_containers` is given sequences, optionals and values of unknown type.
    """

    def register(function: RuleFunction) -> RuleFunction:
        for operator in operators:
            rules = [*RULES.get((domain, operator), ()), Rule(function, since, takes_containers)]
            RULES[domain, operator] = sorted(rules, key=lambda rule: -rule.since)
        return function

    return register


def load_extended_rules() -> None:
    """The rules that few models need, and that the others should not wait for."""
    importlib.import_module("irbridge.frontends.onnx.extended")


def find_rule(domain: str, operator: str, opset: int) -> Rule | None:
    return next((rule for rule in RULES.get((domain, operator), ()) if rule.since <= opset), None)


def element_type(code: int) -> DType:
    """The type that an attribute names by its TensorProto.DataType."""
    if code in DTYPES:
        return DTYPES[code]
    if code <= 0:
        raise InvalidModelError(f"{code} is no element type")
    raise UnsupportedError(f"the element type {FOREIGN_NAMES.get(code, code)} is not supported")


def choice(attribute: str, given: Any, meanings: dict[Any, Any]) -> Any:
    """What the value of an enumerated attribute stands for."""
    if given not in meanings:
        raise InvalidModelError(f"{attribute} is {quoted(given)}, and not one of {', '.join(map(str, meanings))}")
    return meanings[given]
