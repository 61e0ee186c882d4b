"""What each module in `operators` registers for its ops. `ios` is the deployment target."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from irbridge.ir import Op
from irbridge.lowering.target import ByOp, Function

objects = ByOp()
"""`(ios, op, *operands)`: why the op's writer cannot take this node, or None."""
lowers = ByOp()
"""`(builder, node, ios)`: what replaces a node that is objected to, or None."""
WRITERS: dict[type[Op], Callable[..., Any]] = {}
"""`(graph writer, op, *operands)`: the variable, or variables, with the results."""
OPERATORS: dict[type[Op], str] = {}
"""The MIL operator that does most of each op's work."""


def writes(kinds: dict[type[Op], str]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPERATORS.update(kinds)
        WRITERS.update(dict.fromkeys(kinds, function))
        return function

    return register
