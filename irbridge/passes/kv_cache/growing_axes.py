"""Pads each axis that grows with the past to a fixed length, with the framework of `static_shapes`.

The rules here leave the number of tokens open, update a cache in place, and keep attention in its usual form. An op
that has no such rule, and no general one that needs no gather, is refused.
"""

from __future__ import annotations

from collections.abc import Sequence

from irbridge import ops
from irbridge.analysis.movement import look_through
from irbridge.build.builder import Builder
from irbridge.build.replay import Replay
from irbridge.errors import Remedy, UnsupportedError
from irbridge.ir import Dim, Node, Op, Shape, Value, dims
from irbridge.ir.types import replaced
from irbridge.lowering.by_op import ByOp
from irbridge.passes.kv_cache.lengths import Lengths, is_token_axis
from irbridge.passes.static_shapes.rules import pads
from irbridge.passes.static_shapes.sizes import PaddedNode, Sizes

_pads = ByOp()
_GENERAL = (
    ops.Dims,
    ops.Iota,
    ops.Identity,
    ops.Transpose,
    ops.Reshape,
    ops.Linear,
    ops.ReduceSum,
    ops.ReduceAny,
    ops.ReduceAll,
)


class CacheSizes(Sizes):
    """Pads the sizes that depend on the past's length, which `start` holds as an int32 scalar."""

    def __init__(self, lengths: Lengths, start: Value) -> None:
        super().__init__()
        self.lengths, self.counts = lengths, {lengths.past: start}

    def is_padded(self, size: Dim) -> bool:
        return self.lengths.grows(size)

    def stored(self, size: Dim) -> Dim:
        """The past itself gets the whole capacity, which leaves room to append in place."""
        past, tokens, capacity, _ = self.lengths
        if not self.is_padded(size):
            return size
        rest = dims.substitute(size, {str(past): 0})
        times = (size - rest) // past
        if not isinstance(times, int) or times < 1 or size != times * past + rest:
            raise UnsupportedError(
                f"a size is {size}, which does not simply grow with the cache; if the model has a window or a limit "
                "of positions, pass a capacity within it"
            )
        return times * capacity if rest == 0 else times * (capacity - tokens) + rest


class Padding(Replay):
    """Rebuilds a decoder with padded axes.

    An export with a past may have been traced on one token, and so lack the causal mask. It is added wherever the axis
    of the tokens can be told. Elsewhere the source's own is relied on, unless it `needs_mask`.
    """

    def __init__(self, sizes: CacheSizes, needs_mask: bool) -> None:
        super().__init__()
        self._sizes, self._needs_mask = sizes, needs_mask

    def emit(self, b: Builder, node: Node, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        sizes = [size for value in (*node.inputs, *node.outputs) for size in value.shape]
        if not any(map(self._sizes.is_padded, sizes)) and str(self._sizes.lengths.past) not in op.symbols():
            return b.emit(op, *operands)
        at = _GrowingNode(b, node, self._sizes, self._needs_mask)
        result = (pads if isinstance(op, _GENERAL) else _pads).first(at, op, operands)
        if result is None or result.shape != at.stored(at.result):
            raise at.refusal()
        return (result,)


class _GrowingNode(PaddedNode):
    def __init__(self, b: Builder, node: Node, sizes: CacheSizes, needs_mask: bool) -> None:
        super().__init__(b, node, sizes)
        self.lengths, self.grows, self._needs_mask = sizes.lengths, sizes.is_padded, needs_mask

    def refusal(self) -> UnsupportedError:
        return UnsupportedError(f"its {self.node.op.name} over the cache's length has no form for a fixed capacity")

    def gathered(self, x: Value, axis: int, places: Value) -> Value:
        """The general rules end here where elements change their places, which would copy a cache in every call."""
        raise self.refusal()

    def plain(self, op: Op, *operands: Value) -> Value:
        return self.b.apply(op.map_dims(self.sizes.stored), *operands)

    def resized(self, x: Value, axis: int, size: Dim) -> Value:
        """Cuts or lengthens one axis to a stored size that may depend on the number of tokens."""
        room = self.lengths.settled(dims.maximum(size - x.shape[axis], 0))
        return self.b.slice(self.b.pad(x, {axis: (0, room)}), axis, 0, size)

    def hidden(self, scores: Value, shape: Shape, axis: int) -> Value:
        """Puts the lowest number wherever a softmax along the axis must give zero."""
        b, (past, tokens, capacity, _) = self.b, self.lengths
        rows = [at for at in range(len(shape)) if at != axis and is_token_axis(self.node.inputs[0], at, self.lengths)]
        if len(rows) == 1 and shape[axis] == past + tokens:
            own = b.add(b.iota(tokens, axis=rows[0], rank=len(shape)), self.true_size(past))
            seen = b.less_equal(b.iota(capacity, axis=axis, rank=len(shape)), own)
        elif self._needs_mask and tokens != 1:
            raise UnsupportedError(
                f"it may be right for one token at a time only; pin their number to 1 with {Remedy('shapes')}"
            )
        else:
            seen = b.less(self.indices(shape[axis], axis, len(shape)), self.true_size(shape[axis]))
        return b.select(seen, scores, scores.dtype.range[0])

    def appended(self, parts: Sequence[tuple[Value, Dim]], axis: int) -> Value | None:
        """Concatenates values that have these true lengths, or returns None if two of them grow."""
        (whole, length), b = parts[0], self.b
        for part, size in parts[1:]:
            room = self.sizes.stored(length + size)
            if not self.grows(length):
                whole = self.resized(b.concat([whole, part], axis), axis, room)
            elif self.grows(size):
                return None
            else:
                whole = _updated(b, self.resized(whole, axis, room), part, axis, self.true_size(length))
            length = length + size
        return whole


def _updated(b: Builder, x: Value, update: Value, axis: int, start: Value) -> Value:
    """Writes the update into `x`. A state that is stored in another type is updated in that type."""
    stored = x.operands[0] if x.made_by(ops.Cast) and x.operands[0].producer is None else x
    return b.cast(b.apply(ops.SliceUpdate((axis,)), stored, b.cast(update, stored.dtype), start), x.dtype)


@_pads(ops.Elementwise, ops.Broadcast, ops.Quantize, ops.Dequantize, ops.CumSum)
def _by_element(at: _GrowingNode, op: Op, *operands: Value) -> Value | None:
    """A running sum belongs here, since the padding comes after every true element."""
    pairs = [pair for shape in at.shapes for pair in zip(shape, at.result) if any(map(at.grows, pair))]
    return at.plain(op, *operands) if all(size in (1, whole) for size, whole in pairs) else None


@_pads(ops.Tile)
def _tile(at: _GrowingNode, op: ops.Tile, x: Value) -> Value | None:
    repeated = [size * times for size, times in zip(at.shapes[0], op.repeats) if 1 not in (size, times)]
    return None if any(map(at.grows, repeated)) else at.plain(op, x)


@_pads(ops.Reverse, ops.LayerNorm, ops.RmsNorm)
def _along_other_axes(
    at: _GrowingNode, op: ops.Reverse | ops.LayerNorm | ops.RmsNorm, x: Value, *parameters: Value
) -> Value | None:
    across = at.shapes[0][op.axis : op.axis + 1 if isinstance(op, ops.Reverse) else None]
    return None if any(map(at.grows, across)) else at.plain(op, x, *parameters)


@_pads(ops.Slice)
def _slice(at: _GrowingNode, op: ops.Slice, x: Value) -> Value:
    b = at.b
    for axis, (start, size, step) in enumerate(zip(op.starts, at.stored(op.sizes), op.steps)):
        spare = at.lengths.extremes(x.shape[axis] - start - (size - 1) * step - 1)
        if not at.grows(start) and (not at.grows(op.sizes[axis]) or (spare and spare[0] >= 0)):
            x = b.slice(x, axis, start, size, step)
        else:
            places = b.add(b.mul(b.iota(size), step), at.true_size(start))
            x = b.gather(x, b.minimum(places, x.shape[axis] - 1) if at.grows(op.sizes[axis]) else places, axis)
    return x


@_pads(ops.Concat)
def _concat(at: _GrowingNode, op: ops.Concat, *parts: Value) -> Value | None:
    if len({replaced(shape, op.axis) for shape in at.shapes}) > 1:
        return None
    if not at.grows(at.result[op.axis]):
        return at.plain(op, *parts)
    return at.appended([(part, shape[op.axis]) for part, shape in zip(parts, at.shapes)], op.axis)


@_pads(ops.Pad)
def _pad(at: _GrowingNode, op: ops.Pad, x: Value) -> Value | None:
    for axis, ((before, after), size) in enumerate(zip(op.pads, at.shapes[0])):
        if (before, after) == (0, 0):
            continue
        front, back = (
            at.b.full(replaced(x.shape, axis, at.sizes.stored(n)), op.value, x.dtype) for n in (before, after)
        )
        parts = [(part, n) for part, n in ((front, before), (x, size), (back, after)) if n != 0]
        if op.mode != "constant" or (longer := at.appended(parts, axis)) is None:
            return None
        x = longer
    return x


@_pads(ops.Gather, ops.GatherElements)
def _gather(at: _GrowingNode, op: ops.Gather | ops.GatherElements, data: Value, indices: Value) -> Value:
    b, whole = at.b, at.shapes[0][op.axis]
    if op.wraps:
        indices = b.select(b.less(indices, 0), b.add(indices, b.cast(at.true_size(whole), indices.dtype)), indices)
    if any(map(at.grows, at.shapes[1])):
        indices = b.minimum(b.maximum(indices, 0), data.shape[op.axis] - 1)
    return b.apply(op.replace(wraps=False), data, indices)


@_pads(ops.ScatterND)
def _scatter(at: _GrowingNode, op: ops.ScatterND, data: Value, indices: Value, updates: Value) -> Value | None:
    """A growing axis may lie within the slices that are written, where each element keeps its place."""
    whole, index, written = at.shapes
    depth = dims.fixed(index[-1])
    if any(map(at.grows, (*whole[:depth], *index))) or written[len(index) - 1 :] != whole[depth:]:
        return None
    return at.plain(op, data, indices, updates)


@_pads(ops.ReduceMax, ops.ReduceMin)
def _extreme(at: _GrowingNode, op: ops.Reduce, x: Value) -> Value:
    """The padding repeats the first element, which is a true one and changes no extreme."""
    for axis in (axis for axis in op.axes if at.grows(at.shapes[0][axis])):
        x = at.masked(x, at.shapes[0], at.b.slice(x, axis, 0, 1), [axis])
    return at.plain(op, x)


@_pads(ops.Softmax)
def _softmax(at: _GrowingNode, op: ops.Softmax, scores: Value) -> Value:
    """A mask that is added last takes the hiding too. So all layers share it, and attention keeps its usual form."""
    b, shape = at.b, at.shapes[0]
    if not at.grows(shape[op.axis]):
        return at.plain(op, scores)
    terms = scores.operands if scores.made_by(ops.Add) else ()
    if terms and _is_product(terms[0]) != _is_product(terms[1]):
        product, mask = terms if _is_product(terms[0]) else terms[::-1]
        return b.apply(op, b.add(product, at.hidden(mask, shape, op.axis)))
    return b.apply(op, at.hidden(scores, shape, op.axis))


def _is_product(value: Value) -> bool:
    """Tells a product of queries and keys, perhaps scaled or capped. It is always far above the lowest number."""

    def keeps_range(node: Node) -> object:
        return not isinstance(node.op, ops.Mul | ops.Div) or node.inputs[1].scalar()

    return bool(look_through(value, ops.Reshape, ops.Tanh, ops.Mul, ops.Div, where=keeps_range).made_by(ops.MatMul))


def _is_zero_in_padding(x: Value) -> bool:
    """Tells the result of a softmax along the last axis."""
    weights = look_through(x, ops.Reshape, ops.Cast, where=lambda node: node.inputs[0].shape[-1:] == x.shape[-1:])
    return (softmax := weights.made_by(ops.Softmax)) is not None and softmax.axis == weights.rank - 1


@_pads(ops.MatMul)
def _matmul(at: _GrowingNode, op: ops.MatMul, x: Value, y: Value) -> Value | None:
    inner = at.shapes[0][-1], at.shapes[1][-2]
    if any(map(at.grows, inner)):
        if inner[0] != inner[1]:
            return None
        x = x if _is_zero_in_padding(at.node.inputs[0]) else at.masked(x, at.shapes[0], 0, [x.rank - 1])
    return at.plain(op, x, y)


@_pads(ops.Attention)
def _attention(
    at: _GrowingNode, op: ops.Attention, query: Value, key: Value, value: Value, *mask: Value
) -> Value | None:
    scores = (*at.shapes[0][:-1], at.shapes[1][-2])
    if at.shapes[2][-2] != scores[-1] or not at.grows(scores[-1]) or (mask and at.shapes[3][-1] not in (1, scores[-1])):
        return None
    bias = mask[0] if mask else at.b.scalar(0, query.dtype, query.rank)
    return at.plain(op, query, key, value, at.hidden(bias, scores, query.rank - 1))
