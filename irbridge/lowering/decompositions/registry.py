"""Decompositions: an op as a formula over simpler ones. They know no format, and a legal node never meets one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from irbridge.ir.op import Op

Decomposition = TypeVar("Decomposition", bound=Callable[..., Any])

DECOMPOSITIONS: dict[type[Op], list[Callable[..., Any]]] = {}


def decomposes(*kinds: type[Op]) -> Callable[[Decomposition], Decomposition]:
    """Register `function(builder, op, *operands)`, which returns the result (or a tuple), or None to decline.

    Several for one op are tried in the order of their definition. One may raise UnsupportedError to say why not.
    """

    def register(function: Decomposition) -> Decomposition:
        for kind in kinds:
            DECOMPOSITIONS.setdefault(kind, []).append(function)
        return function

    return register
