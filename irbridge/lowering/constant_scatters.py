"""Spells a scatter at constant indices as slices and concatenations, which is what an assignment to a slice exports."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Array, Op, Value, dims
from irbridge.lowering.decompositions import decompose

_COMBINERS = {"add": ops.Add(), "mul": ops.Mul(), "max": ops.Maximum(), "min": ops.Minimum()}
_MOST_RUNS = 64


def scatter_as_slices(b: Builder, op: Op, *operands: Value) -> Value | None:
    """Returns None for any other op, and where the places are computed at run time."""
    if isinstance(op, ops.SliceUpdate) and all(start.const is not None for start in operands[2:]):
        result = decompose(b, op, *operands)
        return result if isinstance(result, Value) else None
    if not isinstance(op, ops.ScatterND | ops.ScatterElements) or not all(x.type.is_static for x in operands):
        return None
    data, indices, updates = operands
    if (known := b.dense(indices)) is None or not (data.size and updates.size):
        return None
    # Scattering the updates' own positions shows where each lands. Untouched elements hold -1.
    order = np.arange(dims.fixed(updates.size)).reshape(dims.fixed_shape(updates.shape))
    try:
        landed = op.replace(combine="replace").evaluate(np.full(dims.fixed_shape(data.shape), -1), known.array(), order)
    except IndexError:
        return None
    axes = range(data.rank)
    touched = [(landed >= 0).any(tuple(other for other in axes if other != axis)) for axis in axes]
    is_box = np.array_equal(landed[np.ix_(*touched)].ravel(), order.ravel())
    if is_box and np.prod([np.count_nonzero(np.diff(each)) + 1 for each in touched]) <= _MOST_RUNS:
        box = b.reshape(updates, [int(each.sum()) for each in touched])
        return _merged(b, data, box, touched, _COMBINERS.get(op.combine))
    if op.combine != "replace":
        return None
    places = np.where(landed >= 0, landed + landed.size, np.arange(landed.size).reshape(landed.shape))
    return b.gather(b.concat([b.reshape(data, [-1]), b.reshape(updates, [-1])], 0), places, 0)


def _merged(b: Builder, data: Value, updates: Value, touched: Sequence[Array], combiner: Op | None) -> Value:
    """`touched` marks the indices that are updated, along each of the last axes that are still to be cut."""
    if not touched:
        return b.apply(combiner, data, updates) if combiner else updates
    axis, flags, parts = data.rank - len(touched), touched[0], []
    ends = [0, *(np.flatnonzero(np.diff(flags)) + 1).tolist(), len(flags)]
    for start, stop in pairwise(ends):
        part = b.slice(data, axis, start, stop - start)
        if flags[start]:
            new = b.slice(updates, axis, int(flags[:start].sum()), stop - start)
            part = _merged(b, part, new, touched[1:], combiner)
        parts.append(part)
    return b.concat(parts, axis)
