"""Holds the rules of Core ML as a target. `legality` and the modules in `operators` fill them."""

from __future__ import annotations

from typing import NamedTuple

from irbridge.lowering import rules


class Dialect(NamedTuple):
    ios: int
    """This is the deployment target."""


RULES = rules.TargetRules[Dialect]()
NodeContext = rules.NodeContext[Dialect]
Lowerer = rules.Lowerer[Dialect]
