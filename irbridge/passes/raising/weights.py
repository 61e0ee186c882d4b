"""Turns a weight that a source unpacks, centres and scales by plain arithmetic into one Dequantize."""

from __future__ import annotations

import numpy as np

from irbridge import limits, ops
from irbridge.analysis.constness import is_constant
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Array, DType, Graph, Node, Tensor, Value, dims, dtypes
from irbridge.ir.dtypes import INT4, INT8, UINT4, UINT8
from irbridge.ir.tensors import reinterpreted


def raise_weights(graph: Graph) -> None:
    rewrite(graph, _dequantization)


def _dequantization(b: Rewriter, node: Node) -> Replacement:
    if not isinstance(node.op, ops.Mul) or not node.output.dtype.is_float:
        return None
    for centred, scale in (node.inputs, node.inputs[::-1]):
        wide, *offset = centred.operands if centred.made_by(ops.Sub) else (centred,)
        if wide.made_by(ops.Cast) and wide.shape == node.output.shape and wide.operands[0].dtype.is_integer:
            reader = _Reader(b)
            if result := reader.dequantized(wide, scale, offset):
                return result
    return None


class _Reader:
    """Follows the parts of one weight back to constants. They may all be rows that the same indices pick."""

    def __init__(self, b: Rewriter) -> None:
        self.b = b
        self.lookup: Node | None = None

    def dequantized(self, wide: Value, scale: Value, offset: list[Value]) -> Value | None:
        b, data = self.b, self._table(wide.operands[0], is_data=True)
        if data is None or data.dtype.bits > 8 or not dtypes.holds(wide.dtype, data.dtype):
            return None
        parameters = [found for part in (scale, *offset) if (found := self._parameter(part, data))]
        if len(parameters) != 1 + len(offset):
            return None
        if (result := _dequantize(b, data, parameters)) is None or self.lookup is None:
            return result
        # Rows of sub-byte integers can be picked from a matrix only if it is in blocks.
        is_blockwise = data.rank > 2 and result.operands[1].size != data.shape[0]
        return self._picked(result, wide) if data.dtype.bits == 8 or is_blockwise else None

    def _picked(self, table: Value, like: Value) -> Value:
        """The rows are looked up in a matrix, which is the form that targets keep packed."""
        assert self.lookup is not None
        op = self.lookup.op
        assert isinstance(op, ops.Gather)
        return self.b.reshape(
            self.b.gather(self.b.flatten(table, 1), self.lookup.inputs[1], 0, wraps=op.wraps), like.shape
        )

    def _parameter(self, x: Value, data: Value) -> Value | None:
        if self.lookup is None or x.size == 1:
            found = self.b.dense(x) if is_constant(x) else None
            return found and self.b.reshape(found, (1,) * data.rank) if x.size == 1 else found
        found = None if is_constant(x) else self._table(x, is_data=False)
        return found if found and found.rank == data.rank else None

    def _table(self, x: Value, *, is_data: bool) -> Value | None:
        """Returns the constant behind x. If x is rows that are looked up, that is the table, as [rows, *row shape]."""
        chain: list[Node] = []
        while x.const is None:
            if x.producer is None or not x.operands or len(chain) > 8:
                return None
            chain.append(x.producer)
            x = x.operands[0]
        return self._replayed(x, chain[::-1], is_data)

    def _replayed(self, x: Value, chain: list[Node], is_data: bool) -> Value | None:
        b, rows = self.b, None
        while chain:
            node = chain.pop(0)
            op, result = node.op, node.output
            if isinstance(op, ops.Gather) and rows is None and self._admits(node, is_data):
                rows, x = node.inputs[1].size, b.reshape(x, x.shape[op.axis :])
            elif isinstance(op, ops.Reshape):
                if (shape := _row_shape(result.shape, rows)) is None:
                    return None
                x = b.reshape(x, shape if rows is None else (x.shape[0], *shape))
            elif isinstance(op, ops.Cast) and dtypes.holds(op.to, result.operands[0].dtype):
                x = x if is_data else b.dense(b.cast(x, op.to)) or x
            elif is_data and x.dtype is INT8 and x.const and (tensor := _unpacked(x.const, node, chain)):
                x = b.constant(tensor, name=x.name)
            else:
                return None
        return x if (rows is None) == (self.lookup is None) else None

    def _admits(self, node: Node, is_first: bool) -> bool:
        op, (table, indices) = node.op, node.inputs
        assert isinstance(op, ops.Gather)
        if indices.const is not None or dims.product(table.shape[: op.axis]) != 1 or not indices.type.is_static:
            return False
        if is_first:
            self.lookup = node
        first = self.lookup
        return first is not None and (first.op, first.inputs[1]) == (op, indices)


def _row_shape(shape: dims.Shape, rows: dims.Dim | None) -> dims.Shape | None:
    """Returns the shape after the leading axes that count the rows, without leading axes of size 1."""
    if rows is None:
        return shape
    counted = (axis for axis in range(len(shape) + 1) if dims.product(shape[:axis]) == rows)
    return next((shape[axis:] for axis in counted), None)


def _unpacked(data: Tensor, node: Node, following: list[Node]) -> Tensor | None:
    """Recognises int8 that is masked to its unsigned value, or shifted apart into narrower integers."""
    op, amount = node.op, node.inputs[-1]
    if isinstance(op, ops.BitAnd):
        is_mask = amount.size == 1 and amount.scalar() == 255 and node.output.dtype.bits > 8
        return reinterpreted(data, UINT8, data.shape) if is_mask else None
    if not (isinstance(op, ops.ShiftLeft) and node.output.dtype is INT8 and following and amount.const is not None):
        return None
    back, count = following.pop(0), amount.const.size
    if count not in (2, 4) or amount.shape[-1] != count or node.inputs[0].shape[-1] != 1:
        return None
    bits, is_signed = 8 // count, back.op == ops.ShiftRight()
    if not (is_signed or isinstance(back.op, ops.LogicalShiftRight)) or back.inputs[1].size != 1:
        return None
    if back.inputs[1].scalar() != 8 - bits or amount.array().ravel().tolist() != list(range(8 - bits, -1, -bits)):
        return None
    return reinterpreted(data, dtypes.integer(bits, signed=is_signed), (*data.shape[:-1], count))


def _dequantize(b: Rewriter, data: Value, parameters: list[Value]) -> Value | None:
    counts = tuple(map(max, zip(*(dims.fixed_shape(x.shape) for x in (parameters[0], *parameters)))))
    if any(count not in (1, size) for count, size in zip(counts, data.shape)):
        return None
    whole = [b.dense(b.broadcast(x, counts)) or x for x in parameters]
    blocks = tuple(int(count != 1) for count in counts)
    if counts == data.shape and data.rank:
        blocks, whole = _coarsened(b, whole)
    if not any(blocks) or dims.fixed(whole[0].size) * 2 <= dims.fixed(data.size):
        scale, *offset = whole
        data = _narrowest(b, data, offset) if sum(map(bool, blocks)) > 1 else data
        return b.apply(ops.Dequantize(blocks), data, scale, *(_zero_point(b, x, data.dtype) for x in offset))
    return None


def _coarsened(b: Rewriter, parameters: list[Value]) -> tuple[tuple[int, ...], list[Value]]:
    """Undoes the spreading of parameters over blocks whose last one is short."""
    arrays, blocks = [x.array() for x in parameters], []
    for axis, size in enumerate(arrays[0].shape):
        others = tuple(other for other in range(arrays[0].ndim) if other != axis)
        changes = np.any([(np.diff(array, axis=axis) != 0).any(others) for array in arrays], 0)
        blocks.append(int(np.gcd.reduce(np.flatnonzero(changes) + 1)))
        arrays = [array.take(range(0, size, blocks[-1] or size), axis) for array in arrays]
    return tuple(blocks), [b.constant(array, x.dtype, x.name) for array, x in zip(arrays, parameters)]


def _fits(array: Array, dtype: DType) -> bool:
    array = array.astype(np.float32)
    return bool((np.clip(np.rint(array), *dtype.range) == array).all())


def _narrowest(b: Rewriter, data: Value, offset: list[Value]) -> Value:
    """A small blockwise weight of 4 bits is not worth packing, so it may come as bytes."""
    if data.dtype is not INT8 or data.const is None or data.const.size > limits.MAX_FOLDED_GROWTH:
        return data
    narrow = next((kind for kind in (UINT4, INT4) if all(_fits(x.array(), kind) for x in (data, *offset))), None)
    return b.constant(data.array(), narrow, data.name) if narrow else data


def _zero_point(b: Rewriter, offset: Value, dtype: DType) -> Value:
    """Returns the zero point in the data's type, if that holds it."""
    assert offset.const is not None
    return b.constant(offset.const.map(dtype, _as_whole)) if _fits(offset.array(), dtype) else offset


def _as_whole(piece: Array) -> Array:
    return piece.astype(np.int16)
