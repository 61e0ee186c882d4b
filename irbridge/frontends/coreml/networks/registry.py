"""Registers the rules that read layers. A rule takes the builder, the layer's inputs, and its parameters as `p`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.formats.coreml.schema import Message
from irbridge.frontends.coreml.networks.blobs import floats
from irbridge.frontends.rules import RuleFunction, Signature
from irbridge.ir import Note, Value


class Parameters:
    """Wraps a layer's message of parameters, and offers its fields as attributes."""

    def __init__(self, message: Message, kind: str, output_count: int, notes: list[Note]) -> None:
        self.message, self.kind, self.output_count, self.notes = message, kind, output_count, notes

    def __getattr__(self, field: str) -> Any:
        return getattr(self.message, field)


def member(message: Message, field: str) -> str:
    """Returns the name of an enumerated field's value."""
    members, number = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number, getattr(message, field)
    if number not in members:
        raise UnsupportedError(f"its {field} {number} is newer than irbridge")
    return members[number].name


class Rule:
    def __init__(self, function: Callable[..., Any], any_type: bool) -> None:
        self._function, self._any_type = function, any_type

    @cached_property
    def _signature(self) -> Signature:
        return Signature(self._function, context="p")

    def apply(self, b: Builder, inputs: Sequence[Value], parameters: Parameters) -> Sequence[Value]:
        operands = self._signature.bind_operands([x if self._any_type else floats(b, x) for x in inputs])
        results = self._function(b, *operands, **({"p": parameters} if self._signature.wants_context else {}))
        return [results] if isinstance(results, Value) else results


RULES: dict[str, Rule] = {}
"""The rules are keyed by the layer's field in NeuralNetworkLayer."""
CONTROL_FLOW = ("branch", "loop", "loopBreak", "loopContinue")
"""The interpreter reads these itself."""


def reads(*kinds: str, any_type: bool = False) -> Callable[[RuleFunction], RuleFunction]:
    """Registers a rule. Its operands are float32, unless it takes `any_type` that a blob may be held in."""

    def register(function: RuleFunction) -> RuleFunction:
        RULES.update(dict.fromkeys(kinds, Rule(function, any_type)))
        return function

    return register
