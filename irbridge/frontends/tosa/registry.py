"""Reads one operator: it upgrades it to its 1.0 form, checks its signature, and applies its rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import TypeVar

from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError, Remedy, UnsupportedError
from irbridge.frontends.tosa.call import Call
from irbridge.frontends.tosa.signature_check import check_signature
from irbridge.ir import Value

Rule = Callable[..., "Value | Sequence[Value]"]
"""A rule takes the builder, the call and each operand."""
_AnyRule = TypeVar("_AnyRule", bound=Rule)
_FAMILIES = ("elementwise", "fixed_point", "layout", "shapes", "windows")
_READ_WITH_THE_BLOCK = "CONST CONST_SHAPE CUSTOM COND_IF WHILE_LOOP VARIABLE_READ VARIABLE_WRITE"
_rules: dict[str, Rule] = {}


def reads(*operators: str) -> Callable[[_AnyRule], _AnyRule]:
    def register(rule: _AnyRule) -> _AnyRule:
        _rules.update(dict.fromkeys(operators, rule))
        return rule

    return register


@cache
def _all_rules() -> dict[str, Rule]:
    for family in _FAMILIES:
        import_module(f"irbridge.frontends.tosa.operators.{family}")
    return _rules


def operator_names() -> list[str]:
    return sorted([*_all_rules(), *_READ_WITH_THE_BLOCK.split()])


def read(b: Builder, call: Call) -> Sequence[Value]:
    if call.op in ("UNKNOWN", "RESERVED"):
        raise InvalidModelError("there is no such operator")
    if call.op in ("VARIABLE_READ", "VARIABLE_WRITE"):
        raise InvalidModelError("it must have one input and one output, and one of them must be a variable")
    if (rule := _all_rules().get(call.op)) is None:
        raise UnsupportedError(f"the operator {call.op} is not supported; cut before it with {Remedy('outputs')}")
    if call.generation.is_early:
        from irbridge.frontends.tosa.upgrade import upgraded

        call = upgraded(b, call)
    check_signature(call)
    results = rule(b, call, *call.operands)
    return [results] if isinstance(results, Value) else results
