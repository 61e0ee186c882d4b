"""Finds run-time integers that lie a constant distance apart, as `start` and `start + 4` do."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.build import symbolic
from irbridge.ir import Array, Value, dims

_DEEPEST = 16
_TRACED = (ops.Add, ops.Sub, ops.Mul, ops.Reshape, ops.Concat, ops.Slice)


def known_differences(ends: Value, starts: Value) -> list[int | None]:
    """Returns `ends - starts` for each element of two short vectors, or None where that is not constant."""
    known: dict[Value, Array] = {}
    pairs = zip(_formulas(ends, known, 0).flat, _formulas(starts, known, 0).flat)
    return [difference if isinstance(difference := end - start, int) else None for end, start in pairs]


def _formulas(value: Value, known: dict[Value, Array], depth: int) -> Array:
    """Expresses each element as a polynomial. An element that cannot be traced becomes a symbol of its own."""
    if value in known:
        return known[value]
    op, result = value.op, symbolic.elements(value)
    is_open = result is None and depth < _DEEPEST and all(map(_is_short, value.operands))
    if is_open and op and (isinstance(op, _TRACED) or op == ops.Cast(value.dtype)) and not op.symbols():
        operands = [_formulas(x, known, depth + 1) for x in value.operands]
        result = operands[0] if isinstance(op, ops.Cast) else np.asarray(op.evaluate(*operands), object)
    elif result is None:
        symbols = [dims.symbol(f"{id(value)}:{place}", -dims.LARGEST_SIZE) for place in range(dims.fixed(value.size))]
        result = np.array(symbols, object).reshape(dims.fixed_shape(value.shape))
    return known.setdefault(value, result)


def _is_short(x: Value) -> bool:
    return (
        x.dtype.kind == "i" and x.dtype.bits >= 32 and x.type.is_static and dims.fixed(x.size) <= symbolic.MOST_ELEMENTS
    )
