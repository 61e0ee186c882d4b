"""The rules of TOSA as a target: `legality` rejects, the modules in `lowering` lower, and `arguments` writes."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from irbridge.lowering import rules

if TYPE_CHECKING:
    from irbridge.backends.tosa.npu.units import Unit


class Dialect(NamedTuple):
    is_cautious: bool
    """Whether to avoid operators that are valid, but promise less than the op does or run badly.

    A TOSA source has accepted those already.
    """
    unit: Unit | None = None
    """The NPU whose limits hold too."""


RULES = rules.TargetRules[Dialect]()
Site = rules.Site[Dialect]
Lowerer = rules.Lowerer[Dialect]
