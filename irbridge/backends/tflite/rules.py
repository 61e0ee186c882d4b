"""Holds the rules of TFLite as a target.

`legality` has those for all ops, and the modules in `operators` the others.
"""

from __future__ import annotations

from typing import NamedTuple

from irbridge.lowering import rules


class Dialect(NamedTuple):
    """Says what runs the result, where that decides between forms."""

    integer_ports: bool = False
    """This is set when the result is meant for firmware, which runs TFLite Micro."""
    npu: str | None = None
    """This names the Ethos-U unit that Vela will compile the result for."""


RULES = rules.TargetRules[Dialect]()
NodeContext = rules.NodeContext[Dialect]
Lowerer = rules.Lowerer[Dialect]
