"""Restates a decoder for one text without padding: its mask is all ones, and its sizes follow from two lengths."""

from __future__ import annotations

from collections.abc import Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.build.replay import Replay
from irbridge.errors import Remedy, UsageError
from irbridge.ir import Node, Op, Value, dims
from irbridge.ir.types import replaced
from irbridge.passes.kv_cache.lengths import Formulas, Lengths

_PICKING = (ops.Reshape, ops.Transpose, ops.Slice, ops.Broadcast, ops.Tile, ops.Gather, ops.GatherND)
_EXTREMES = (ops.ReduceMax, ops.ReduceMin, ops.ReduceAny, ops.ReduceAll)


class Unmasking(Replay):
    """Folds what a mask of ones decides, and turns gathers and scatters that only copy into slices."""

    def __init__(self, lengths: Lengths, positions: Value) -> None:
        super().__init__()
        self._lengths, self._positions = lengths, positions

    def emit(self, b: Builder, node: Node, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        op = op.map_dims(self._lengths.settled) if op.fields else op
        result = _of_uniform(b, op, operands)
        if result is None and isinstance(op, ops.Gather):
            result = self._gathered(b, op, *operands)
        elif result is None and isinstance(op, ops.ScatterND) and op.combine == "replace":
            result = self._scattered(b, *operands)
        return b.emit(op, *operands) if result is None else (result,)

    def _gathered(self, b: Builder, op: ops.Gather, data: Value, indices: Value) -> Value | None:
        lengths, index = self._lengths.indexing(indices.shape)
        if indices.const is not None or (place := Formulas(lengths, self._positions).element(indices, index)) is None:
            return None
        rows, reach = data.shape[op.axis], lengths.extremes(place)
        if reach and isinstance(rows, int) and reach[1] >= rows and lengths.grows(place):
            most = lengths.capacity - (reach[1] + 1 - rows)
            raise UsageError(f"its table has positions for {most} tokens; pass {Remedy('kv_cache', most)} or less")
        if indices.rank != op.batch_dims + 1 or place != index[-1]:
            return None
        size, pad = indices.shape[-1], data.made_by(ops.Pad)
        if pad and pad.pads[op.axis][0] == 0 and data.operands[0].shape == replaced(data.shape, op.axis, size):
            return data.operands[0]
        return b.slice(data, op.axis, 0, size)

    def _scattered(self, b: Builder, data: Value, indices: Value, updates: Value) -> Value | None:
        """Exporters spell `x[..., start:end] = ...` with the coordinates of every element."""
        if indices.shape != (*updates.shape, data.rank) or updates.rank != data.rank:
            return None
        lengths, index = self._lengths.indexing(updates.shape)
        formulas = Formulas(lengths, self._positions)
        starts = {}
        for axis, at in enumerate(index):
            place = formulas.element(indices, (*index, axis))
            if place is None or not isinstance(start := place - at, int) or start < 0:
                return None
            if start or updates.shape[axis] != data.shape[axis]:
                starts[axis] = start
        if len(starts) != 1:
            return None if starts else updates
        ((axis, start),) = starts.items()
        end = start + updates.shape[axis]
        before, after = b.slice(data, axis, 0, start), b.slice(data, axis, end, data.shape[axis] - end)
        return b.concat([before, updates, after], axis)


def _filling(value: Value) -> Value | None:
    """Returns the one constant element that fills the value, if there is one."""
    x = value.operands[0] if value.made_by(ops.Broadcast) else value
    return x if x.const is not None and x.size == 1 else None


def _of_uniform(b: Builder, op: Op, operands: Sequence[Value]) -> Value | None:
    if not any(x.const is None and _filling(x) for x in operands):
        return None
    shape, first = op.result_types([x.type for x in operands])[0].shape, _filling(operands[0])
    if op.is_elementwise:
        return b.broadcast(b.apply(op, *(_filling(x) or x for x in operands)), shape)
    if first is None:
        return None
    if isinstance(op, _PICKING + _EXTREMES):
        return b.broadcast(b.reshape(first, (1,) * len(shape)), shape)
    if isinstance(op, ops.ReduceSum):
        return b.broadcast(b.mul(first, dims.product(operands[0].shape[axis] for axis in op.axes)), shape)
    if isinstance(op, ops.CumSum) and first.dtype.is_integer:
        counts = b.add(b.iota(shape[op.axis], first.dtype, axis=op.axis, rank=first.rank), 1)
        return b.broadcast(b.mul(counts, first), shape)
    return None
