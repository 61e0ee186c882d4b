"""Holds the padding rules of ops that compute, index or select. The padding gets a neutral value, or is moved aside."""

from __future__ import annotations

from collections.abc import Sequence

from irbridge import ops
from irbridge.ir import Dim, DType, Expr, Op, Shape, Value, dims
from irbridge.ir.dtypes import BOOL, FLOAT32, INT32
from irbridge.ir.types import replaced
from irbridge.lowering.decompositions.precision import lowest
from irbridge.lowering.decompositions.suppression import greedy_picks
from irbridge.passes.static_shapes.movement import pads, stretched
from irbridge.passes.static_shapes.sizes import PaddedNode

__all__ = ["pads"]


def _is_fixed(*shapes: Sequence[Dim]) -> bool:
    return not any(isinstance(size, Expr) for shape in shapes for size in shape)


@pads(ops.Elementwise, ops.Select)
def _elementwise(at: PaddedNode, op: Op, *operands: Value) -> Value:
    values = [stretched(at, x, shape, at.result) for x, shape in zip(operands, at.shapes)]
    if op.is_division and values[1].dtype.is_integer and not _is_fixed(at.shapes[1]):
        values[1] = at.masked(values[1], at.result, 1, [a for a, size in enumerate(at.shapes[1]) if size != 1])
    return at.b.apply(op, *values)


@pads(ops.BlockScaled)
def _per_tensor(at: PaddedNode, op: ops.BlockScaled, *operands: Value) -> Value | None:
    return at.b.apply(op, *operands) if op.is_per_tensor else None


@pads(
    ops.Convolution, ops.MaxPool, ops.AvgPool, ops.Resize, ops.BatchNorm, ops.InstanceNorm, ops.LayerNorm, ops.RmsNorm
)
def _for_each_of_a_batch(at: PaddedNode, op: Op, x: Value, *parameters: Value) -> Value | None:
    if not _is_fixed(at.shapes[0][1:], at.result[1:], *at.shapes[1:]) or at.result[0] != at.shapes[0][0]:
        return None
    return None if getattr(op, "axis", 1) == 0 else at.b.apply(op.map_dims(at.sizes.bound), x, *parameters)


@pads(ops.Linear)
def _linear(at: PaddedNode, op: ops.Linear, x: Value, *parameters: Value) -> Value | None:
    return at.b.apply(op, x, *parameters) if _is_fixed(at.shapes[0][-1:], at.shapes[1][-1:], *at.shapes[2:]) else None


@pads(ops.MatMul)
def _matmul(at: PaddedNode, op: ops.MatMul, x: Value, y: Value) -> Value:
    left, right = at.shapes
    x, y = (stretched(at, z, shape[:-2], at.result) for z, shape in zip((x, y), at.shapes))
    x, y = at.masked(x, left, 0, [x.rank - 1]), at.masked(y, right, 0, [y.rank - 2])
    return at.b.apply(op, x, at.fitted(y, replaced(y.shape, y.rank - 2, x.shape[-1])))


def _least(dtype: DType, in_order: bool = True) -> float:
    """Returns the value that a maximum never prefers, or without `in_order` the one that a minimum never prefers."""
    if dtype is BOOL:
        return not in_order
    return lowest(dtype) if in_order else -lowest(dtype) if dtype.is_float else dtype.range[1]


@pads(ops.Reduce)
def _reduce(at: PaddedNode, op: ops.Reduce, x: Value) -> Value:
    if isinstance(op, ops.ReduceMean):
        total = at.b.sum(at.masked(x, at.shapes[0], 0, op.axes), op.axes)
        return at.b.div(total, at.b.cast(at.true_size(dims.product(at.shapes[0][a] for a in op.axes)), x.dtype))
    extreme = isinstance(op, ops.ReduceMax | ops.ReduceMin)
    fill = _least(x.dtype, isinstance(op, ops.ReduceMax)) if extreme else isinstance(op, ops.ReduceProd | ops.ReduceAll)
    return at.b.apply(op, at.masked(x, at.shapes[0], fill, op.axes))


@pads(ops.ArgExtreme, ops.Softmax, ops.LogSoftmax, ops.CumSum)
def _along_axis(at: PaddedNode, op: ops.ArgExtreme | ops.AlongAxis, x: Value) -> Value:
    fill = 0 if isinstance(op, ops.CumSum) else _least(x.dtype, not isinstance(op, ops.ArgMin))
    return at.b.apply(op, at.masked(x, at.shapes[0], fill, [op.axis]))


@pads(ops.TopK)
def _top_k(at: PaddedNode, op: ops.TopK, x: Value) -> Sequence[Value]:
    """Equal elements keep their order, so the padding stays last."""
    size = dims.fixed(x.shape[op.axis])
    if dims.symbol_name(k := at.sizes.resolved(op.k)):
        at.sizes.define(k, at.true_size(k), size)
    x = at.masked(x, at.shapes[0], _least(x.dtype, op.largest), [op.axis])
    return at.b.emit(op.replace(k=min(at.sizes.bound(op.k), size)), x)


def _plain_indices(at: PaddedNode, indices: Value, sizes: Shape, wraps: bool) -> Value:
    """Makes indices non-negative, and 0 in the padding. `sizes` has one size, or one for each coordinate."""
    b, indices = at.b, at.masked(at.b.cast(indices, INT32), at.shapes[1], 0)
    ends = b.stack(list(map(at.true_size, sizes)), 0) if len(sizes) > 1 else at.true_size(sizes[0])
    return b.select(b.less(indices, 0), b.add(indices, ends), indices) if wraps else indices


@pads(ops.Gather, ops.GatherElements, ops.GatherND)
def _gather(at: PaddedNode, op: ops.Gather, data: Value, indices: Value) -> Value:
    indices = _plain_indices(at, indices, op.indexed_sizes(at.shapes[0], indices.shape), op.wraps)
    shared = getattr(op, "batch_dims", 0)
    data = at.fitted(data, indices.shape[:shared])
    if isinstance(op, ops.GatherElements):
        data = at.fitted(data, [max(pair) for pair in zip(*map(dims.fixed_shape, (data.shape, indices.shape)))])
    return at.b.apply(op.replace(wraps=False), data, indices)


@pads(ops.ScatterND, ops.ScatterElements)
def _scatter(
    at: PaddedNode, op: ops.ScatterND | ops.ScatterElements, data: Value, indices: Value, updates: Value
) -> Value | None:
    """Updates in the padding go to one more row, which is then cut off."""
    b, axis = at.b, op.axis if isinstance(op, ops.ScatterElements) else 0
    indices, spare = (
        _plain_indices(at, indices, op.indexed_sizes(at.shapes[0], indices.shape), op.wraps),
        data.shape[axis],
    )
    if isinstance(op, ops.ScatterND):
        depth = dims.fixed(indices.shape[-1])
        indices = at.masked(indices, at.shapes[1], b.dims([spare, *[0] * (depth - 1)]))
        updates = at.fitted(updates, (*indices.shape[:-1], *data.shape[depth:]))
    elif any(dims.is_less(*pair) for a, pair in enumerate(zip(data.shape, indices.shape)) if a != axis):
        return None
    else:
        indices, updates = at.masked(indices, at.shapes[1], dims.fixed(spare)), at.fitted(updates, indices.shape)
    return b.slice(b.apply(op.replace(wraps=False), b.pad(data, {axis: (0, 1)}), indices, updates), axis, 0, spare)


def _coordinates_of_set(at: PaddedNode, symbol: Dim, flags: Value) -> Value:
    """Lists the coordinates of the set flags as [bound, rank]. A running count gives each one's row."""
    b, size = at.b, dims.fixed(flags.size)
    flat, places = b.reshape(flags, (size,)), b.iota(size)
    so_far = b.apply(ops.CumSum(0), b.cast(flat, INT32))
    at.sizes.define(symbol, count := b.reshape(b.slice(so_far, 0, size - 1, 1), ()), size)
    targets = b.select(flat, b.sub(so_far, 1), b.add(count, b.sub(places, so_far)))
    column = b.reshape(places, (1, size, 1))
    listed = b.apply(ops.ScatterRows(), column, b.unsqueeze(targets, 0), column)
    rest, columns = b.slice(b.squeeze(listed, 0), 0, 0, at.sizes.bound(symbol)), []
    for length in flags.shape[:0:-1]:
        quotient = b.div(rest, length)
        columns.append(b.sub(rest, b.mul(quotient, length)))
        rest = quotient
    return b.concat([rest, *columns[::-1]], 1)


@pads(ops.NonZero)
def _non_zero(at: PaddedNode, op: ops.NonZero, x: Value) -> Value | None:
    flags = at.masked(x if x.dtype is BOOL else at.b.not_equal(x, 0), at.shapes[0], False)
    return at.b.cast(_coordinates_of_set(at, op.size, flags), op.dtype) if x.size else None


@pads(ops.NonMaxSuppression)
def _suppression(
    at: PaddedNode, op: ops.NonMaxSuppression, boxes: Value, scores: Value, *overlap: Value
) -> Value | None:
    b = at.b
    if not (scores.size and op.max_per_class):
        return None
    if not _is_fixed(at.shapes[1]):
        scores = at.masked(b.cast(scores, FLOAT32), at.shapes[1], lowest(FLOAT32))
        op = op if op.score_threshold is not None else op.replace(score_threshold=lowest(FLOAT32))
    picks = greedy_picks(b, op, at.fitted(boxes, (scores.shape[0], scores.shape[2])), scores, *overlap)
    found = _coordinates_of_set(at, op.size, b.less(picks, scores.shape[2]))
    return b.cast(
        b.concat([b.slice(found, 1, 0, 2), b.unsqueeze(b.apply(ops.GatherND(), picks, found), 1)], 1), op.dtype
    )
