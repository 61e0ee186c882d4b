"""Holds the padding rules of data movement. An element whose place depends on a true size is gathered."""

from __future__ import annotations

from functools import reduce

from irbridge import ops
from irbridge.ir import Dim, Expr, Shape, Value, dims
from irbridge.ir.types import replaced
from irbridge.lowering.by_op import ByOp
from irbridge.passes.static_shapes.sizes import PaddedNode

pads = ByOp()
"""A rule is given a PaddedNode, and may return results of any stored size that holds the true one."""


@pads(ops.Dims)
def _sizes(at: PaddedNode, op: ops.Dims) -> Value:
    return at.b.cast(at.b.reshape(at.b.stack(list(map(at.true_size, op.values)), 0), op.shape), op.dtype)


@pads(ops.Iota)
def _iota(at: PaddedNode, op: ops.Iota) -> Value:
    return at.b.iota(at.sizes.stored(op.size), op.dtype)


@pads(ops.Identity, ops.Transpose)
def _as_it_is(at: PaddedNode, op: ops.Movement, x: Value) -> Value:
    return at.b.apply(op, x)


def stretched(at: PaddedNode, x: Value, shape: Shape, result: Shape) -> Value:
    """Prepares `x` for broadcasting, since a true size other than the result's may turn out to be 1."""
    for axis, (size, wanted) in enumerate(zip(shape, result)):
        if isinstance(size, Expr) and size != wanted:
            x = at.gathered(x, axis, at.b.minimum(at.indices(wanted), at.true_size(size - 1)))
    return x


@pads(ops.Broadcast)
def _broadcast(at: PaddedNode, op: ops.Broadcast, x: Value) -> Value:
    x = stretched(at, x, at.shapes[0], at.result)
    return at.b.broadcast(x, [new if old == 1 else old for old, new in zip(x.shape, at.stored(at.result))])


def _padded_axes(at: PaddedNode, shape: Shape) -> list[tuple[Dim, Dim]]:
    """Returns the number of elements before each padded axis, and that axis's true size."""
    return [(dims.product(shape[:axis]), size) for axis, size in enumerate(shape) if at.sizes.is_padded(size)]


@pads(ops.Reshape)
def _reshape(at: PaddedNode, op: ops.Reshape, x: Value) -> Value:
    b, old, new, stored = at.b, at.shapes[0], at.result, at.stored(at.result)
    before, after = _padded_axes(at, old), _padded_axes(at, new)
    keeps_places = before[:-1] == after[:-1] and [run[0] for run in before] == [run[0] for run in after]
    if keeps_places and dims.product(stored) == x.size:
        return b.reshape(x, stored)
    terms = [
        b.mul(at.indices(size, a, len(new)), at.true_size(dims.product(new[a + 1 :]))) for a, size in enumerate(new)
    ]
    rest, source = reduce(b.add, terms, at.true_size(0)), at.true_size(0)
    for axis in reversed(range(x.rank)):
        size = b.maximum(at.true_size(old[axis]), 1)
        quotient = b.div(rest, size)
        source = b.add(source, b.mul(b.sub(rest, b.mul(quotient, size)), dims.product(x.shape[axis + 1 :])))
        rest = quotient
    return at.gathered(b.reshape(x, (-1,)), 0, source)


@pads(ops.Slice)
def _slice(at: PaddedNode, op: ops.Slice, x: Value) -> Value:
    for axis, (start, size, step) in enumerate(zip(map(at.sizes.resolved, op.starts), at.result, op.steps)):
        whole = dims.fixed(x.shape[axis])
        if isinstance(start, int) and start < whole:
            x = at.b.slice(
                x, axis, start, min(at.sizes.bound(size), dims.fixed(dims.ceildiv(whole - start, step))), step
            )
        else:
            x = at.gathered(x, axis, at.b.add(at.b.mul(at.indices(size), step), at.true_size(start)))
    return x


@pads(ops.Reverse)
def _reverse(at: PaddedNode, op: ops.Reverse, x: Value) -> Value:
    size = at.result[op.axis]
    return at.gathered(x, op.axis, at.b.sub(at.true_size(size - 1), at.indices(size)))


@pads(ops.Tile)
def _tile(at: PaddedNode, op: ops.Tile, x: Value) -> Value:
    for axis, (size, wanted) in enumerate(zip(at.shapes[0], at.result)):
        if size != wanted:
            x = at.gathered(x, axis, at.b.mod(at.indices(wanted), at.b.maximum(at.true_size(size), 1)))
    return x


@pads(ops.Concat)
def _concat(at: PaddedNode, op: ops.Concat, *parts: Value) -> Value:
    b, sizes = at.b, [shape[op.axis] for shape in at.shapes]
    whole = b.concat([at.fitted(x, replaced(at.result, op.axis, size)) for x, size in zip(parts, sizes)], op.axis)
    places = sources = at.indices(at.result[op.axis])
    for count, (part, size) in enumerate(zip(parts[:-1], sizes), 1):
        if isinstance(size, Expr):
            beyond = b.greater_equal(places, at.true_size(sum(sizes[:count])))
            sources = b.select(beyond, b.add(sources, at.true_size(part.shape[op.axis] - size)), sources)
    return whole if sources is places else at.gathered(whole, op.axis, sources)


@pads(ops.Pad)
def _pad(at: PaddedNode, op: ops.Pad, x: Value) -> Value | None:
    if op.mode != "constant":
        return None
    b = at.b
    for axis, ((before, after), size, wanted) in enumerate(zip(op.pads, at.shapes[0], at.result)):
        if (before, after) != (0, 0):
            sources = b.sub(at.indices(wanted), at.true_size(before))
            inside = b.logical_and(b.greater_equal(sources, 0), b.less(sources, at.true_size(size)))
            x = b.select(b.reshape(inside, replaced((1,) * x.rank, axis, -1)), at.gathered(x, axis, sources), op.value)
    return x
