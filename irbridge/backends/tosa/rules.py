"""Holds the rules of TOSA as a target: `legality` rejects, the modules in `lowering` lower, and `arguments` writes."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from irbridge.lowering import rules

if TYPE_CHECKING:
    from irbridge.options.npus import Unit


class Dialect(NamedTuple):
    is_cautious: bool
    """If set, operators are avoided that are valid, but promise less than the op does or run badly.

    A TOSA source has accepted those already.
    """
    unit: Unit | None = None
    """The limits of this NPU hold too."""


RULES = rules.TargetRules[Dialect]()
NodeContext = rules.NodeContext[Dialect]
Lowerer = rules.Lowerer[Dialect]
