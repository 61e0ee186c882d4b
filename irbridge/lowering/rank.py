"""Runs an op of too high a rank on views of lower rank. The reshapes between such ops merge, and the high rank goes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Dim, Node, Op, Value, dims
from irbridge.ir.types import replaced


def reduce_rank(b: Builder, node: Node, limit: int) -> list[Value] | None:
    """Takes a limit of 4 or more. Returns None if the node is within it, or if its op has no form of lower rank."""
    if max((value.rank for value in (*node.inputs, *node.outputs)), default=0) <= limit:
        return None
    results = _lowered(b, node, limit)
    if results is None:
        return None
    return [b.reshape(new, old.shape) for new, old in zip(results, node.outputs)]


def _lowered(b: Builder, node: Node, limit: int) -> Sequence[Value] | None:
    op, operands = node.op, node.inputs
    if op.is_elementwise:
        return [_elementwise(b, node, limit)]
    if isinstance(op, ops.Transpose):
        return [_transpose(b, operands[0], op.perm, limit)]
    if isinstance(op, ops.Slice | ops.Pad | ops.Tile | ops.Broadcast | ops.Reduce):
        return [_axis_by_axis(b, op, operands[0], node.output)]
    if isinstance(op, ops.Concat | ops.Reverse | ops.AlongAxis | ops.ArgExtreme | ops.TopK):
        return b.emit(op.replace(axis=1), *(b.with_axis_apart(x, op.axis) for x in operands))
    if isinstance(op, ops.Gather):
        return [_gather(b, op, *operands)]
    if isinstance(op, ops.ScatterND):
        return [_scatter(b, op, *operands)]
    if isinstance(op, ops.Linear):
        return [b.apply(op, b.flatten(operands[0], -1), *operands[1:])]
    if isinstance(op, ops.MatMul):
        batch = node.output.shape[:-2]
        stacks = (b.broadcast(x, batch + x.shape[-2:]) for x in operands)
        return [b.apply(op, *(b.reshape(x, (dims.product(batch), *x.shape[-2:])) for x in stacks))]
    return None


def _elementwise(b: Builder, node: Node, limit: int) -> Value:
    """Neighbouring axes merge where the same operands broadcast along them."""
    shape, operands = node.output.shape, list(node.inputs)
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    runs = [list(run) for _, run in groupby(axes, lambda axis: [x.shape[axis] == 1 for x in operands])]
    if len(runs) > limit:
        operands, runs = [x if x.size == 1 else b.broadcast(x, shape) for x in operands], [axes]
    merged = (b.reshape(x, [dims.product(x.shape[axis] for axis in run) for run in runs or [[]]]) for x in operands)
    return b.apply(node.op, *merged)


def _transpose(b: Builder, x: Value, perm: tuple[int, ...], limit: int) -> Value:
    kept = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    order = [kept.index(axis) for axis in perm if axis in kept]
    runs = [[axis for _, axis in run] for _, run in groupby(enumerate(order), lambda item: item[1] - item[0])]
    sizes = [dims.product(x.shape[kept[axis]] for axis in run) for run in sorted(runs)]
    target = [sorted(runs).index(run) for run in runs]
    if len(target) <= limit:
        return b.transpose(b.reshape(x, sizes), target)
    current = list(range(len(target)))
    for place, axis in enumerate(target):  # Each step brings one axis forward, in rank 4.
        if (at := current.index(axis)) != place:
            parts = current[:place], current[place:at], [axis], current[at + 1 :]
            x = b.transpose(b.reshape(x, [dims.product(sizes[a] for a in part) for part in parts]), (0, 2, 1, 3))
            current.insert(place, current.pop(at))
    return x


def _axis_by_axis(b: Builder, op: Op, x: Value, result: Value) -> Value:
    for axis, size in enumerate(result.shape):
        if size != x.shape[axis]:
            view = b.with_axis_apart(x, axis)
            x = b.reshape(_along_middle(b, op, view, axis, size), replaced(x.shape, axis, size))
    return x


def _along_middle(b: Builder, op: Any, view: Value, axis: int, size: Dim) -> Value:
    if isinstance(op, ops.Slice):
        return b.slice(view, 1, op.starts[axis], size, op.steps[axis])
    if isinstance(op, ops.Pad):
        return b.pad(view, {1: op.pads[axis]}, op.mode, op.value)
    if isinstance(op, ops.Tile):
        return b.apply(ops.Tile((1, op.repeats[axis], 1)), view)
    if isinstance(op, ops.Broadcast):
        return b.broadcast(view, replaced(view.shape, 1, size))
    return b.apply(op.replace(axes=(1,)), view)


def _gather(b: Builder, op: ops.Gather, data: Value, indices: Value) -> Value:
    if not op.batch_dims:
        return b.apply(op.replace(axis=1), b.with_axis_apart(data, op.axis), b.reshape(indices, (indices.size,)))
    shape = data.shape
    parts = shape[: op.batch_dims], shape[op.batch_dims : op.axis], [shape[op.axis]], shape[op.axis + 1 :]
    rows = b.reshape(data, map(dims.product, parts))
    return b.apply(op.replace(axis=2, batch_dims=1), rows, b.flatten(indices, op.batch_dims))


def _scatter(b: Builder, op: ops.ScatterND, data: Value, indices: Value, updates: Value) -> Value:
    from irbridge.lowering.decompositions.gathers import flat_indices

    depth = dims.fixed(indices.shape[-1])
    rows = b.unsqueeze(flat_indices(b, b.flatten(indices, -1), data.shape[:depth], op.wraps), 1)
    return b.apply(op.replace(wraps=False), b.flatten(data, depth), rows, b.flatten(updates, indices.rank - 1))
