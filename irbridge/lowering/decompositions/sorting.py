"""Computes TopK by comparisons. Elements are (key, order) pairs with distinct orders, so ties are stable."""

from __future__ import annotations

import math
from collections.abc import Callable

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import dims
from irbridge.ir.dtypes import INT32
from irbridge.ir.graph import Value
from irbridge.ir.types import replaced
from irbridge.lowering.decompositions.precision import is_nan, lowest, widen_integer
from irbridge.lowering.decompositions.reductions import in_opposite_order
from irbridge.lowering.decompositions.registry import decomposes

Pairs = tuple[Value, Value]

_SHORTEST_HEAT = 32
_LONGEST_HEAT = 1024
_MOST_COMPARISONS = 1 << 25


def _precedes(b: Builder, first: Pairs, second: Pairs) -> Value:
    tie = b.logical_and(b.equal(first[0], second[0]), b.less(first[1], second[1]))
    return b.logical_or(b.greater(first[0], second[0]), tie)


def _each(function: Callable[[Value], Value], pairs: Pairs) -> Pairs:
    return function(pairs[0]), function(pairs[1])


def _padded(b: Builder, pairs: Pairs, size: int, unused_order: int) -> Pairs:
    keys, order = pairs
    if not (extra := size - dims.fixed(keys.shape[1])):
        return pairs
    last = b.broadcast(b.add(b.iota(extra), unused_order), (keys.shape[0], extra))
    return b.pad(keys, {1: (0, extra)}, value=lowest(keys.dtype)), b.concat([order, last], 1)


def _sorted_by_ranks(b: Builder, pairs: Pairs) -> Pairs:
    """An element's place in its row is the number of those that precede it."""
    columns = _each(lambda x: b.unsqueeze(x, 2), pairs)
    preceded = _precedes(b, _each(lambda x: b.unsqueeze(x, 1), pairs), columns)
    ranks = b.sum(b.cast(preceded, INT32), [2], keep=False)
    return _each(lambda x: b.squeeze(b.apply(ops.ScatterRows(), x, ranks, x), 2), columns)


def _winners_of_heats(b: Builder, pairs: Pairs, heat: int, k: int) -> Pairs:
    rows = pairs[0].shape[0]
    ranked = _sorted_by_ranks(b, _each(lambda x: b.reshape(x, (-1, heat)), pairs))
    return _each(lambda x: b.reshape(b.slice(x, 1, 0, k), (rows, -1)), ranked)


def _exchanged(b: Builder, pairs: Pairs, distance: int, mirrored: bool) -> Pairs:
    """Builds one layer of a bitonic network, which orders each element with its partner in the block's other half."""
    blocks = _each(lambda x: b.reshape(x, (-1, 2 * distance)), pairs)
    front = _each(lambda x: b.slice(x, 1, 0, distance), blocks)
    back = _each(lambda x: b.reverse(b.slice(x, 1, distance, distance), *[1] * mirrored), blocks)
    stays = _precedes(b, front, back)
    keys, order = (b.concat([b.select(stays, x, y), b.select(stays, y, x)], 1) for x, y in zip(front, back))
    return keys, order


def _sorted_by_network(b: Builder, pairs: Pairs) -> Pairs:
    shape = pairs[0].shape
    for level in range(dims.fixed(shape[1]).bit_length() - 1):
        for step in range(level, -1, -1):
            pairs = _exchanged(b, pairs, 1 << step, mirrored=step == level)
    return _each(lambda x: b.reshape(x, shape), pairs)


def _leading_orders(b: Builder, pairs: Pairs, k: int) -> Value:
    rows, size = pairs[0].shape[0], dims.fixed(pairs[0].shape[1])
    heat, unused_order = min(max(3 * k, _SHORTEST_HEAT), size), 2 * size
    if heat > _LONGEST_HEAT or (heat > _SHORTEST_HEAT and dims.is_less(_MOST_COMPARISONS, rows * size * heat)):
        pairs = _sorted_by_network(b, _padded(b, pairs, 1 << (size - 1).bit_length(), unused_order))
        return b.slice(pairs[1], 1, 0, k)
    while (size := dims.fixed(pairs[0].shape[1])) > heat:
        pairs = _winners_of_heats(b, _padded(b, pairs, size + -size % heat, unused_order), heat, k)
        unused_order += heat
    return b.slice(_sorted_by_ranks(b, pairs)[1], 1, 0, k)


@decomposes(ops.TopK)
def top_k(b: Builder, op: ops.TopK, x: Value) -> tuple[Value, Value]:
    size, last = dims.fixed(x.shape[op.axis]), b.move_axis(x, op.axis, -1)
    if (k := op.k if isinstance(op.k, int) else size) == 0:
        empty = replaced(x.shape, op.axis, 0)
        return b.full(empty, 0, x.dtype), b.full(empty, 0, op.dtype)
    keys = widen_integer(b, b.flatten(last, -1))
    keys = keys if op.largest else in_opposite_order(b, keys)
    order = b.broadcast(b.iota(size), keys.shape)
    if x.dtype.is_float:  # NaN comes after everything else.
        missing = is_nan(b, keys)
        keys, order = b.select(missing, -math.inf, keys), b.select(missing, b.add(order, size), order)
    places = b.slice(_leading_orders(b, (keys, order), k), 1, 0, op.k)
    places = b.select(b.less(places, size), places, b.sub(places, size)) if x.dtype.is_float else places
    indices = b.move_axis(b.reshape(places, (*last.shape[:-1], op.k)), -1, op.axis)
    return b.apply(ops.GatherElements(op.axis), x, indices), b.cast(indices, op.dtype)
