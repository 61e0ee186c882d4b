"""Checks that data lies within the sizes that a model declares."""

from __future__ import annotations

from collections.abc import Sequence

from irbridge.errors import quoted
from irbridge.ir import Array, Model
from irbridge.ir.evaluator import bind_sizes


def beyond_declared_sizes(model: Model, inputs: Sequence[Array]) -> str | None:
    """A runtime that honours the declaration refuses such data, though the graph may well compute with it."""
    sizes: dict[str, int] = {}
    bind_sizes(model.input_values, inputs, sizes)
    for name, size in sizes.items():
        low, high = model.dim_ranges.get(name, (0, None))
        if size < low or (high is not None and size > high):
            declared = f"{low}..{'' if high is None else high}"
            return f"the data makes dimension {quoted(name)} {size}, outside its range {declared}"
    if model.dim_choices and not any(all(sizes.get(k, n) == n for k, n in each.items()) for each in model.dim_choices):
        given = ", ".join(f"{quoted(name)} {sizes[name]}" for name in model.dim_choices[0] if name in sizes)
        return f"the data makes {given}, which is none of the enumerated sizes"
    return None
