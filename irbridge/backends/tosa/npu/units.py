"""States what an NPU asks of the quantiser, and defines the decorators for rules that hold only for NPUs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

from irbridge.backends.tosa.rules import RULES, Lowerer, NodeContext
from irbridge.ir import Op
from irbridge.lowering.by_op import ByOp, Function, Priority
from irbridge.lowering.target import QuantizationConstraints
from irbridge.options.npus import Unit


def constraints_of(unit: Unit, general: QuantizationConstraints) -> QuantizationConstraints:
    """Even an Ethos-U85 should not gather, since it copies element by element."""
    if unit.is_u55_or_u65:
        general = replace(general, wide_products=False, bilinear_bits=(8,), max_padded_average=8)
    return replace(general, gathers=False)


def lacking(at: NodeContext | Lowerer, what: str) -> str:
    assert at.dialect.unit is not None
    return f"an {at.dialect.unit.title} has no {what} (an Ethos-U85 has)"


def _for_units(table: ByOp, only_u55: bool) -> Callable[..., Callable[[Function], Function]]:
    def decorator(*kinds: type[Op], priority: Priority = Priority.UNIT) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            @wraps(function)
            def rule(context: Any, op: Op, *operands: Any) -> Any:
                unit = context.dialect.unit
                return function(context, op, *operands) if unit and (unit.is_u55_or_u65 or not only_u55) else None

            table(*kinds, priority=priority)(rule)
            return function

        return register

    return decorator


npu_reject, npu_lower = _for_units(RULES.rejects, False), _for_units(RULES.lowers, False)
u55_reject, u55_lower = _for_units(RULES.rejects, True), _for_units(RULES.lowers, True)
