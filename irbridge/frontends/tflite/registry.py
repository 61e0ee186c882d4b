"""Registers the rules that read TFLite operators. A rule's signature is its schema:

    @reads("SOFTMAX")
    def softmax(b: Builder, x: Value, *, beta: float) -> Value: ...

Positional parameters are the operands; one whose annotation allows None may be absent. Keyword-only parameters are
the options, and a keyword-only parameter `call` gets the Call. An option that a rule leaves out must have its default.

A rule works on real numbers. Quantised operands are dequantised for it, and its results get the operator's fused
activation and are quantised again. It raises UnsupportedError for what is valid but has no form in the IR, and
InvalidModelError (`require`) otherwise.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from irbridge.frontends.rules import RuleFunction, Signature

DOMAIN = "tflite"
"""The domain under which `register_operator` takes a rule for a TFLite operator."""


@dataclass(kw_only=True)
class Rule:
    function: Callable[..., Any]
    stored: bool
    keeps_scale: bool | str
    unscaled: bool
    has_weights: bool

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.function, context="call")


RULES: dict[str, Rule] = {}
"""Holds each rule under its builtin operator's name, or under its custom code."""


def reads(
    *operators: str,
    stored: bool = False,
    keeps_scale: bool | str = False,
    unscaled: bool = False,
    has_weights: bool = False,
) -> Callable[[RuleFunction], RuleFunction]:
    """Registers a rule for these operators.

    With `stored`, the rule takes only the Call, and asks it for the operands and options that it needs.
    With `keeps_scale`, the kernel moves, compares or averages the stored integers, so all count in the scale of the
    first, whatever the others and the outputs declare. It is the name of a type if only that type's kernel does so.
    With `unscaled`, the kernel takes quantised operands for plain integers.
    With `has_weights`, the kernel multiplies by weights, which may be quantised although its input is not.
    """

    def register(function: RuleFunction) -> RuleFunction:
        rule = Rule(
            function=function, stored=stored, keeps_scale=keeps_scale, unscaled=unscaled, has_weights=has_weights
        )
        RULES.update(dict.fromkeys(operators, rule))
        return function

    return register
