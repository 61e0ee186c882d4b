"""Give each axis that grows with the past a fixed length, and make the past's length a number that is computed.

Along such an axis the true elements come first. The rest is arbitrary, so it is hidden from an op that works across
the axis. An op for which that is not known to be enough is refused.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.build.replay import Replay
from irbridge.errors import Remedy, UnsupportedError
from irbridge.ir import Dim, Node, Op, Shape, Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.ir.types import replaced
from irbridge.lowering.by_op import ByOp
from irbridge.lowering.sizes import Arithmetic, DimEmitter
from irbridge.passes.cache.lengths import Lengths, is_token_axis

_pads = ByOp()


class Padding(Replay):
    """`start` is the past's length as an int32 scalar.

    An export with a past may have been traced on one token, and so lack the causal mask. It is added wherever the axis
    of the tokens can be told. Elsewhere the source's own is relied on, unless it `needs_mask`.
    """

    def __init__(self, lengths: Lengths, start: Value, needs_mask: bool) -> None:
        super().__init__()
        self.lengths, self.start, self.needs_mask = lengths, start, needs_mask
        self.weights: set[Value] = set()
        """Those that are zero beyond the true end of their last axis."""

    def emit(self, b: Builder, node: Node, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        sizes = [size for value in (*node.inputs, *node.outputs) for size in value.shape]
        if not any(map(self.lengths.grows, sizes)) and str(self.lengths.past) not in op.symbols():
            return b.emit(op, *operands)
        site = _Site(self, b, node)
        result = _pads.first(site, op, operands)
        if result is None or result.shape != site.padded_shape(node.output.shape):
            raise UnsupportedError(f"its {op.name} over the cache's length has no form for a fixed capacity")
        return (result,)


class _Numbers(DimEmitter[Value]):
    """Sizes as int32 scalars."""

    def __init__(self, b: Builder, padding: Padding) -> None:
        super().__init__()
        self._b, self._lengths = b, padding.lengths
        self.bind(padding.lengths.past, padding.start)

    def emit(self, size: Dim) -> Value:
        return super().emit(size) if self._lengths.grows(size) else self._b.scalar(size, INT32)

    def arithmetic(self, kind: Arithmetic, left: Value, right: Value) -> Value:
        return getattr(self._b, {"min": "minimum", "max": "maximum"}.get(kind, kind))(left, right)


class _Site:
    """One node. `shapes` are the true ones of its operands, and `result` that of its result."""

    def __init__(self, padding: Padding, b: Builder, node: Node) -> None:
        self.padding, self.lengths, self.b, self.node = padding, padding.lengths, b, node
        self.shapes, self.result = [x.shape for x in node.inputs], node.output.shape
        self.grows, self.number = padding.lengths.grows, _Numbers(b, padding).emit

    def padded(self, size: Dim) -> Dim:
        """The most that it can be. The past itself gets the whole capacity, which leaves room to append in place."""
        past, tokens, capacity, _ = self.lengths
        if not self.grows(size):
            return size
        rest = dims.substitute(size, {str(past): 0})
        times = (size - rest) // past
        if not isinstance(times, int) or times < 1 or size != times * past + rest:
            raise UnsupportedError(
                f"a size is {size}, which does not simply grow with the cache; if the model has a window or a limit "
                "of positions, pass a capacity within it"
            )
        return times * capacity if rest == 0 else times * (capacity - tokens) + rest

    def padded_shape(self, shape: Shape) -> Shape:
        return tuple(map(self.padded, shape))

    def plain(self, op: Op, *operands: Value) -> Value:
        return self.b.apply(op.map_dims(self.padded), *operands)

    def fitted(self, x: Value, axis: int, size: Dim) -> Value:
        """Cut or lengthened, without loss of a true element."""
        room = self.lengths.settled(dims.maximum(size - x.shape[axis], 0))
        return self.b.slice(self.b.pad(x, {axis: (0, room)}), axis, 0, size)

    def is_true(self, shape: Shape, axis: int) -> Value:
        places = self.b.iota(self.padded(shape[axis]), axis=axis, rank=len(shape))
        return self.b.less(places, self.number(shape[axis]))

    def hidden(self, scores: Value, shape: Shape, axis: int) -> Value:
        """With the lowest number where a softmax along the axis is to give zero."""
        b, (past, tokens, capacity, _) = self.b, self.lengths
        rows = [at for at in range(len(shape)) if at != axis and is_token_axis(self.node.inputs[0], at, self.lengths)]
        if len(rows) == 1 and shape[axis] == past + tokens:
            own = b.add(b.iota(tokens, axis=rows[0], rank=len(shape)), self.padding.start)
            seen = b.less_equal(b.iota(capacity, axis=axis, rank=len(shape)), own)
        elif self.padding.needs_mask and tokens != 1:
            raise UnsupportedError(
                f"it may be right for one token at a time only; pin their number to 1 with {Remedy('shapes')}"
            )
        else:
            seen = self.is_true(shape, axis)
        return b.select(seen, scores, scores.dtype.range[0])

    def appended(self, parts: Sequence[tuple[Value, Dim]], axis: int) -> Value | None:
        """The concatenation of values with these true lengths."""
        (whole, length), b = parts[0], self.b
        for part, size in parts[1:]:
            room = self.padded(length + size)
            if not self.grows(length):
                whole = self.fitted(b.concat([whole, part], axis), axis, room)
            elif self.grows(size):
                return None
            else:
                whole = _updated(b, self.fitted(whole, axis, room), part, axis, self.number(length))
            length = length + size
        return whole


def _updated(b: Builder, x: Value, update: Value, axis: int, start: Value) -> Value:
    """A state that is held in another type is updated in that."""
    stored = x.operands[0] if x.made_by(ops.Cast) and x.operands[0].producer is None else x
    return b.cast(b.apply(ops.SliceUpdate((axis,)), stored, b.cast(update, stored.dtype), start), x.dtype)


@_pads(ops.Dims)
def _sizes(at: _Site, op: ops.Dims) -> Value:
    return at.b.cast(at.b.reshape(at.b.stack([at.number(size) for size in op.values], 0), op.shape), op.dtype)


@_pads(ops.Iota, ops.Identity, ops.Transpose, ops.CumSum)
def _as_it_is(at: _Site, op: Op, *operands: Value) -> Value:
    return at.plain(op, *operands)


@_pads(ops.Elementwise, ops.Broadcast, ops.Quantize, ops.Dequantize)
def _by_element(at: _Site, op: Op, *operands: Value) -> Value | None:
    pairs = [pair for shape in at.shapes for pair in zip(shape, at.result) if any(map(at.grows, pair))]
    if not all(size in (1, whole) for size, whole in pairs):
        return None
    result = at.plain(op, *operands)
    if isinstance(op, ops.Cast) and op.to.is_float and operands[0] in at.padding.weights:
        at.padding.weights.add(result)
    return result


@_pads(ops.Reshape)
def _reshape(at: _Site, op: ops.Reshape, x: Value) -> Value | None:
    """The true elements stay in front as long as a growing axis merges only with those after it."""

    def outer_sizes(shape: Shape) -> list[Dim]:
        return [dims.product(shape[:axis]) for axis, size in enumerate(shape) if at.grows(size)]

    if outer_sizes(at.shapes[0]) != outer_sizes(at.result) or dims.product(at.padded_shape(at.result)) != x.size:
        return None
    result = at.plain(op, x)
    if x in at.padding.weights and at.result[-1] == at.shapes[0][-1]:
        at.padding.weights.add(result)
    return result


@_pads(ops.Tile)
def _tile(at: _Site, op: ops.Tile, x: Value) -> Value | None:
    repeated = [size * times for size, times in zip(at.shapes[0], op.repeats) if 1 not in (size, times)]
    return None if any(map(at.grows, repeated)) else at.plain(op, x)


@_pads(ops.Reverse, ops.LayerNorm, ops.RmsNorm, ops.Linear)
def _along_other_axes(at: _Site, op: Any, x: Value, *parameters: Value) -> Value | None:
    first = getattr(op, "axis", x.rank - 1)
    across = at.shapes[0][first : first + 1 if isinstance(op, ops.Reverse) else None]
    return None if any(map(at.grows, across)) else at.plain(op, x, *parameters)


@_pads(ops.Slice)
def _slice(at: _Site, op: ops.Slice, x: Value) -> Value:
    b = at.b
    for axis, (start, size, step) in enumerate(zip(op.starts, at.padded_shape(op.sizes), op.steps)):
        spare = at.lengths.extremes(x.shape[axis] - start - (size - 1) * step - 1)
        if not at.grows(start) and (not at.grows(op.sizes[axis]) or (spare and spare[0] >= 0)):
            x = b.slice(x, axis, start, size, step)
        else:
            places = b.add(b.mul(b.iota(size), step), at.number(start))
            x = b.gather(x, b.minimum(places, x.shape[axis] - 1) if at.grows(op.sizes[axis]) else places, axis)
    return x


@_pads(ops.Concat)
def _concat(at: _Site, op: ops.Concat, *parts: Value) -> Value | None:
    if len({replaced(shape, op.axis) for shape in at.shapes}) > 1:
        return None
    if not at.grows(at.result[op.axis]):
        return at.plain(op, *parts)
    return at.appended([(part, shape[op.axis]) for part, shape in zip(parts, at.shapes)], op.axis)


@_pads(ops.Pad)
def _pad(at: _Site, op: ops.Pad, x: Value) -> Value | None:
    for axis, ((before, after), size) in enumerate(zip(op.pads, at.shapes[0])):
        if (before, after) == (0, 0):
            continue
        front, back = (at.b.full(replaced(x.shape, axis, at.padded(n)), op.value, x.dtype) for n in (before, after))
        parts = [(part, n) for part, n in ((front, before), (x, size), (back, after)) if n != 0]
        if op.mode != "constant" or (longer := at.appended(parts, axis)) is None:
            return None
        x = longer
    return x


@_pads(ops.Gather, ops.GatherElements)
def _gather(at: _Site, op: ops.Gather | ops.GatherElements, data: Value, indices: Value) -> Value:
    b, whole = at.b, at.shapes[0][op.axis]
    if op.wraps:
        indices = b.select(b.less(indices, 0), b.add(indices, b.cast(at.number(whole), indices.dtype)), indices)
    if any(map(at.grows, at.shapes[1])):
        indices = b.minimum(b.maximum(indices, 0), data.shape[op.axis] - 1)
    return b.apply(op.replace(wraps=False), data, indices)


@_pads(ops.ScatterND)
def _scatter(at: _Site, op: ops.ScatterND, data: Value, indices: Value, updates: Value) -> Value | None:
    """A growing axis may lie within the slices that are written, where each element keeps its place."""
    whole, index, written = at.shapes
    depth = dims.fixed(index[-1])
    if any(map(at.grows, (*whole[:depth], *index))) or written[len(index) - 1 :] != whole[depth:]:
        return None
    return at.plain(op, data, indices, updates)


@_pads(ops.ReduceSum, ops.ReduceMax, ops.ReduceMin, ops.ReduceAny, ops.ReduceAll, ops.ReduceMean)
def _reduce(at: _Site, op: ops.Reduce, x: Value) -> Value | None:
    for axis in (axis for axis in op.axes if at.grows(at.shapes[0][axis])):
        if isinstance(op, ops.ReduceMean):
            return None
        if isinstance(op, ops.ReduceMax | ops.ReduceMin):  # The first element is a true one, and changes no extreme.
            neutral = at.b.slice(x, axis, 0, 1)
        else:
            neutral = at.b.scalar(isinstance(op, ops.ReduceAll), x.dtype, x.rank)
        x = at.b.select(at.is_true(at.shapes[0], axis), x, neutral)
    return at.plain(op, x)


@_pads(ops.Softmax)
def _softmax(at: _Site, op: ops.Softmax, scores: Value) -> Value:
    """A mask that is added last takes the hiding too. So all layers share it, and attention keeps its usual form."""
    b, shape = at.b, at.shapes[0]
    if not at.grows(shape[op.axis]):
        return at.plain(op, scores)
    terms = scores.operands if scores.made_by(ops.Add) else ()
    if terms and _is_product(terms[0]) != _is_product(terms[1]):
        product, mask = terms if _is_product(terms[0]) else terms[::-1]
        result = b.apply(op, b.add(product, at.hidden(mask, shape, op.axis)))
    else:
        result = b.apply(op, at.hidden(scores, shape, op.axis))
    if op.axis == scores.rank - 1:
        at.padding.weights.add(result)
    return result


def _is_product(value: Value) -> bool:
    """Of queries and keys, perhaps scaled or capped. It is finite at every place, and far above the lowest number."""
    while value.made_by(ops.Reshape) or value.made_by(ops.Tanh) or _is_scaled(value):
        value = value.operands[0]
    return bool(value.made_by(ops.MatMul))


def _is_scaled(value: Value) -> bool:
    return bool((value.made_by(ops.Mul) or value.made_by(ops.Div)) and value.operands[1].scalar())


@_pads(ops.MatMul)
def _matmul(at: _Site, op: ops.MatMul, x: Value, y: Value) -> Value | None:
    inner = at.shapes[0][-1], at.shapes[1][-2]
    if any(map(at.grows, inner)):
        if inner[0] != inner[1]:
            return None
        x = x if x in at.padding.weights else at.b.select(at.is_true(at.shapes[0], x.rank - 1), x, 0)
    return at.plain(op, x, y)


@_pads(ops.Attention)
def _attention(at: _Site, op: ops.Attention, query: Value, key: Value, value: Value, *mask: Value) -> Value | None:
    scores = (*at.shapes[0][:-1], at.shapes[1][-2])
    if at.shapes[2][-2] != scores[-1] or not at.grows(scores[-1]) or (mask and at.shapes[3][-1] not in (1, scores[-1])):
        return None
    bias = mask[0] if mask else at.b.scalar(0, query.dtype, query.rank)
    return at.plain(op, query, key, value, at.hidden(bias, scores, query.rank - 1))
