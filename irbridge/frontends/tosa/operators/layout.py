"""Reads the operators that move elements."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.tosa.call import Call, pairs, sizes
from irbridge.frontends.tosa.registry import reads
from irbridge.ir import Shape, Value, dims
from irbridge.ir.dtypes import BOOL
from irbridge.ir.types import replaced, require, shapes_fit


def _at_least(values: Shape, least: int, name: str) -> Shape:
    too_small = any(dims.is_less(value, least) for value in values)
    require(not too_small, f"each value of {name} must be at least {least}, but they are {list(values)}")
    return values


@reads("CONCAT")
def concat(b: Builder, call: Call, *parts: Value) -> Value:
    return b.apply(ops.Concat(call.axis(parts[0])), *parts)


@reads("PAD")
def pad(b: Builder, call: Call, x: Value, padding: Value, fill: Value) -> Value:
    pads = pairs(_at_least(sizes(b, padding, "padding", 2 * x.rank), 0, "padding"))
    require(fill.shape == (1,), "pad_const must have the shape [1]")
    if (value := fill.scalar()) is not None:
        return b.apply(ops.Pad(pads, "constant", value), x)
    is_inside = b.apply(ops.Pad(pads), b.full(x.shape, True, BOOL))
    return b.select(is_inside, b.apply(ops.Pad(pads), x), b.reshape(fill, (1,) * x.rank))


@reads("RESHAPE")
def reshape(b: Builder, call: Call, x: Value, shape: Value) -> Value:
    """Files that come from MLIR may have -1 for the size that is left."""
    given = sizes(b, shape, "shape")
    others = _at_least(tuple(size for size in given if size != -1), 1, "shape")
    require(len(given) - len(others) <= 1, f"the shape {list(given)} is ambiguous")
    if -1 in given:
        given = replaced(given, given.index(-1), x.size // dims.product(others))
    return b.apply(ops.Reshape(given), x)


@reads("REVERSE")
def reverse(b: Builder, call: Call, x: Value) -> Value:
    return b.apply(ops.Reverse(call.axis(x)), x)


@reads("SLICE")
def slice_(b: Builder, call: Call, x: Value, start: Value, size: Value) -> Value:
    """Files that come from MLIR may have -1 for all that follows the start."""
    starts, counts = _at_least(sizes(b, start, "start", x.rank), 0, "start"), sizes(b, size, "size", x.rank)
    if call.generation.is_early or not x.type.is_static:
        counts = tuple(whole - first if n == -1 else n for whole, first, n in zip(x.shape, starts, counts))
    return b.apply(ops.Slice(starts, _at_least(counts, 1, "size"), (1,) * x.rank), x)


@reads("TILE")
def tile(b: Builder, call: Call, x: Value, multiples: Value) -> Value:
    return b.apply(ops.Tile(_at_least(sizes(b, multiples, "multiples", x.rank), 1, "multiples")), x)


@reads("TRANSPOSE")
def transpose(b: Builder, call: Call, x: Value) -> Value:
    return b.apply(ops.Transpose(call.ints("perms", x.rank, 0)), x)


@reads("GATHER")
def gather(b: Builder, call: Call, values: Value, indices: Value) -> Value:
    return b.apply(ops.Gather(1, 1), values, indices)


@reads("ROW_GATHER")
def row_gather(b: Builder, call: Call, values: Value, indices: Value, row_count: Value) -> Value:
    """Each index picks that row and those after it."""
    (count,) = _at_least(sizes(b, row_count, "row_count", 1), 1, "row_count")
    rows = b.add(b.unsqueeze(indices, 2), b.iota(count, indices.dtype))
    return gather(b, call, values, b.flatten(rows, at=1))


@reads("SCATTER")
def scatter(b: Builder, call: Call, values: Value, indices: Value, updates: Value) -> Value:
    require(shapes_fit(indices.shape, updates.shape[:2]), "indices must be [N, W] for an input of [N, W, C]")
    return b.apply(ops.ScatterRows(), values, indices, updates)
