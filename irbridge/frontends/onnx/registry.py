"""Registers the rules that read ONNX operators. A rule's signature is its schema:

    @reads("Softmax", since=13)
    def softmax(b: Builder, x: Value, *, axis: int = -1) -> Value: ...

Positional parameters are the operands; one whose annotation allows None may be absent. Keyword-only parameters are
the attributes, annotated int, float, str, Ints, Floats, Strings, Value (a tensor), Subgraph or DeclaredType;
one without a default is required. A keyword-only parameter `node` gets a NodeFacts instead.

A rule returns one value or a sequence, in which outputs that the node does not ask for may be None or left off.
It raises UnsupportedError for what is valid but has no form in the IR, and InvalidModelError (`require`) otherwise.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from irbridge.errors import InvalidModelError, UnsupportedError
from irbridge.formats.onnx.element_types import DTYPES, FOREIGN_NAMES
from irbridge.frontends.rules import RuleFunction, RuleTable, Signature
from irbridge.ir import Dim, DType

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Strings: TypeAlias = tuple[str, ...]
DeclaredType: TypeAlias = Any
"""This is a TypeProto."""

MICROSOFT = "com.microsoft"
NEWEST_OPSET = 29
"""This is the newest version of the standard domain that the rules were checked against."""


class NodeFacts(NamedTuple):
    operator: str
    opset: int
    """This is the version of the operator's own domain."""
    outputs: tuple[str, ...]
    """These are the names of the outputs. One that is skipped has the name ""."""
    declared_size: Callable[[int, int], Dim | None] = lambda output, axis: None
    """This returns the declared size of an output's axis, if that is fixed or is a dimension of an input."""

    def wants(self, index: int) -> bool:
        return index < len(self.outputs) and bool(self.outputs[index])


class Rule:
    def __init__(self, function: Callable[..., Any], since: int, takes_containers: bool) -> None:
        self.function, self.since, self.takes_containers = function, since, takes_containers

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.function, context="node")


RULES: RuleTable[tuple[str, str], Rule] = RuleTable()
"""The rules are keyed by domain and operator."""


def reads(
    *operators: str, since: int = 1, domain: str = "", takes_containers: bool = False
) -> Callable[[RuleFunction], RuleFunction]:
    """Registers a rule for these operators, from opset `since` until that of the next rule.

    Only a rule that `takes_containers` is given sequences, optionals and values of unknown type.
    """
    keys = [(domain, operator) for operator in operators]
    return RULES.registering(keys, lambda function: Rule(function, since, takes_containers))


def element_type(code: int) -> DType:
    """Returns the type that an attribute names by its TensorProto.DataType."""
    if code in DTYPES:
        return DTYPES[code]
    if code <= 0:
        raise InvalidModelError(f"{code} is no element type")
    raise UnsupportedError(f"the element type {FOREIGN_NAMES.get(code, code)} is not supported")
