"""The units, and rules that hold only when one is asked for."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

from irbridge.backends.tosa.rules import RULES, Lowerer, Site
from irbridge.ir import Op
from irbridge.lowering.by_op import ByOp, Function, Priority
from irbridge.lowering.target import IntegerLimits


class Unit(NamedTuple):
    title: str
    is_basic: bool
    """It has no booleans, no bit operations, no indexing and no control flow, and resizes in few ways."""

    @property
    def limits(self) -> IntegerLimits:
        """Where an Ethos-U85 does gather, it copies element by element."""
        return IntegerLimits(gathers=False, wide_products=not self.is_basic, resamples=not self.is_basic)


UNITS = {
    "ethos-u55": Unit("Ethos-U55", is_basic=True),
    "ethos-u65": Unit("Ethos-U65", is_basic=True),
    "ethos-u85": Unit("Ethos-U85", is_basic=False),
}


def lacking(at: Site | Lowerer, what: str) -> str:
    assert at.dialect.unit is not None
    return f"an {at.dialect.unit.title} has no {what} (an Ethos-U85 has)"


def _for_units(table: ByOp, only_basic: bool) -> Callable[..., Callable[[Function], Function]]:
    def decorator(*kinds: type[Op], priority: Priority = Priority.UNIT) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            @wraps(function)
            def rule(context: Any, op: Op, *operands: Any) -> Any:
                unit = context.dialect.unit
                return function(context, op, *operands) if unit and (unit.is_basic or not only_basic) else None

            table(*kinds, priority=priority)(rule)
            return function

        return register

    return decorator


all_reject, all_lower = _for_units(RULES.rejects, False), _for_units(RULES.lowers, False)
basic_reject, basic_lower = _for_units(RULES.rejects, True), _for_units(RULES.lowers, True)
