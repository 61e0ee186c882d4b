"""Holds the rules of TFLite as a target.

`legality` has those for all ops, and the modules in `operators` the others.
"""

from __future__ import annotations

from typing import NamedTuple

from irbridge.lowering import rules
from irbridge.options.npus import Unit


class Dialect(NamedTuple):
    """Says what runs the result, where that decides between forms."""

    integer_ports: bool = False
    """This is set when the result is meant for firmware, which runs TFLite Micro."""
    npu: Unit | None = None
    """This is the Ethos-U unit that Vela will compile the result for."""
    keeps_source_kernels: bool = False
    """This is set when the source is TFLite and no option changes its numbers, so its kernels define what is right."""

    @property
    def is_u55_or_u65(self) -> bool:
        return bool(self.npu and self.npu.is_u55_or_u65)

    @property
    def is_u85(self) -> bool:
        return bool(self.npu and not self.npu.is_u55_or_u65)


RULES = rules.TargetRules[Dialect]()
NodeContext = rules.NodeContext[Dialect]
Lowerer = rules.Lowerer[Dialect]
