"""How IR ops become ONNX operators. The modules in `operators` fill these tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from irbridge.ir import Op
from irbridge.lowering.target import ByOp, Function


class Form(NamedTuple):
    """`write(graph_writer, op, *operands)` gives the wire of the result, or a list of them."""

    operator: str
    write: Callable[..., Any]
    typed_by: int | None
    """The operand whose element type the operator's kernels must have. None where `write` copes with any."""


FORMS: dict[type[Op], Form] = {}

OBJECTIONS = ByOp()
"""`function(dialect, op, *operands)`: why the op's form does not fit, or None."""

LOWERINGS = ByOp()
"""`function(builder, dialect, node)`: a replacement for a node that drew an objection, or None."""

OPSETS = ByOp()
"""`function(dialect, op, *operands)`: the opset that the op's attributes need, or None for any."""


def writes(kind: type[Op], operator: str, typed_by: int | None = 0) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        FORMS[kind] = Form(operator, function, typed_by)
        return function

    return register
