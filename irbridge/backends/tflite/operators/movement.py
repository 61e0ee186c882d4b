"""Writes the ops that rearrange elements."""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.backends.tflite.draft import Wire
from irbridge.backends.tflite.graph_writer import GraphWriter
from irbridge.backends.tflite.rules import RULES, Lowerer, NodeContext
from irbridge.ir import Dim, Expr, Shape, Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.ir.types import moves_only_unit_axes
from irbridge.lowering.fixed_parameters import python_bounds
from irbridge.ops.windows import to_channels_first, to_channels_last

_MOST_JOINED_IN_FIRMWARE = 10
"""TFLite Micro's CONCATENATION has room for this many operands."""


@RULES.writes({ops.Identity: ""})
def identity(w: GraphWriter, op: ops.Identity, x: Value) -> Wire:
    return w.get(x)


@RULES.writes({ops.Reshape: "RESHAPE"})
def reshape(w: GraphWriter, op: ops.Reshape, x: Value) -> Wire:
    return w.reshape(w.get(x), op.shape)


@RULES.writes({ops.Transpose: "TRANSPOSE"})
def transpose(w: GraphWriter, op: ops.Transpose, x: Value) -> Wire:
    if moves_only_unit_axes(x.shape, op.perm) and sum(isinstance(size, Expr) for size in x.shape) <= 1:
        return w.reshape(w.get(x), w.node.output.shape)
    return w.result("TRANSPOSE", x, w.integers(op.perm))


@RULES.writes({ops.Reverse: "REVERSE_V2"})
def reverse(w: GraphWriter, op: ops.Reverse, x: Value) -> Wire:
    return w.result("REVERSE_V2", x, w.integers([op.axis]))


@RULES.writes({ops.Concat: "CONCATENATION"})
def concat(w: GraphWriter, op: ops.Concat, *parts: Value) -> Wire:
    return w.result("CONCATENATION", *parts, axis=op.axis)


@RULES.rejects(ops.Concat)
def _long_list(at: NodeContext, op: ops.Concat, *parts: Value) -> str | None:
    is_long = at.dialect.integer_ports and len(parts) > _MOST_JOINED_IN_FIRMWARE
    return f"TFLite Micro joins at most {_MOST_JOINED_IN_FIRMWARE} tensors" if is_long else None


@RULES.lowers(ops.Concat)
def _in_batches(b: Lowerer, op: ops.Concat, *parts: Value) -> Value | None:
    if _long_list(b.context, op, *parts) is None:
        return None
    most = _MOST_JOINED_IN_FIRMWARE
    return b.apply(op, *(b.apply(op, *parts[start : start + most]) for start in range(0, len(parts), most)))


@RULES.writes({ops.Tile: "TILE"})
def tile(w: GraphWriter, op: ops.Tile, x: Value) -> Wire:
    return w.result("TILE", x, w.sizes.vector(op.repeats))


@RULES.writes({ops.Broadcast: "BROADCAST_TO"})
def broadcast(w: GraphWriter, op: ops.Broadcast, x: Value) -> Wire:
    return w.result("BROADCAST_TO", x, w.sizes.vector(op.shape))


@RULES.writes({ops.Slice: "SLICE"})
def slice_(w: GraphWriter, op: ops.Slice, x: Value) -> Wire:
    steps = [1 if size == 1 else step for size, step in zip(op.sizes, op.steps)]
    if x.type.is_static and not op.symbols() and set(steps) == {1}:
        return w.result("SLICE", x, w.integers(op.starts), w.integers(op.sizes))
    begins, ends = zip(*map(_bounds, x.shape, op.starts, op.sizes, steps))
    vectors = w.sizes.vector(begins), w.sizes.vector([0 if end is None else end for end in ends]), w.integers(steps)
    end_mask = sum(1 << axis for axis, end in enumerate(ends) if end is None)
    return w.result("STRIDED_SLICE", x, *vectors, end_mask=end_mask)


def _bounds(whole: Dim, start: Dim, size: Dim, step: int) -> tuple[Dim, Dim | None]:
    """Returns bounds in Python's sense, as constants if there are any that are right at every size."""
    if size == 0:
        return 0, 0
    end = start + (size - 1) * step + 1
    if isinstance(start, int) and isinstance(end, int):
        return start, end
    return python_bounds(whole, start, size, step) or (start, start + size * step)


@RULES.writes({ops.SliceUpdate: "DYNAMIC_UPDATE_SLICE"})
def slice_update(w: GraphWriter, op: ops.SliceUpdate, x: Value, update: Value, *starts: Value) -> Wire:
    by_axis = {axis: w.reshape(w.cast(w.get(start), INT32), (1,)) for axis, start in zip(op.axes, starts)}
    parts = [by_axis.get(axis) or w.integers([0]) for axis in range(x.rank)]
    corner = w.add("CONCATENATION", parts, INT32, (x.rank,), axis=0) if x.rank > 1 else parts[0]
    return w.result("DYNAMIC_UPDATE_SLICE", x, update, corner)


@RULES.rejects(ops.SliceUpdate)
def _fixed_update(at: NodeContext, op: ops.SliceUpdate, x: Value, update: Value, *starts: Value) -> str | None:
    is_fixed = update.type.is_static and all(start.const is not None for start in starts)
    return "slices and a concatenation run on every accelerator" if is_fixed else None


@RULES.rejects(ops.Pad)
def _pad_mode(at: NodeContext, op: ops.Pad, x: Value) -> str | None:
    if op.mode == "constant":
        return None
    fits = all(pair == (0, 0) or dims.is_less(dims.maximum(*pair), size) for size, pair in zip(x.shape, op.pads))
    return None if op.mode == "reflect" and fits else f"TFLite has no such {op.mode} padding"


@RULES.writes({ops.Pad: "PAD"})
def pad(w: GraphWriter, op: ops.Pad, x: Value) -> Wire:
    """PAD fills a quantised tensor with its zero point."""
    amounts = w.reshape(w.sizes.vector([size for pair in op.pads for size in pair]), (x.rank, 2))
    if op.mode == "reflect":
        return w.result("MIRROR_PAD", x, amounts, mode="REFLECT")
    if op.value == (w.scaling.zero_points[0] if w.scaling else 0) and (op.value or math.copysign(1, op.value) > 0):
        return w.result("PAD", x, amounts)
    return w.result("PADV2", x, amounts, w.number(op.value))


class DepthToPixels(ops.BlockShuffle):
    """This is DepthToSpace for [N, H, W, C], whose channels are ordered (row, column, channel)."""

    def steps(self, shape: Shape) -> tuple[Shape, tuple[int, ...], Shape]:
        (n, h, w, c), k = shape, self.block
        return (n, h, w, k, k, c // (k * k)), (0, 1, 3, 2, 4, 5), (n, h * k, w * k, c // (k * k))


class PixelsToDepth(ops.BlockShuffle):
    """This is the inverse of DepthToPixels."""

    def steps(self, shape: Shape) -> tuple[Shape, tuple[int, ...], Shape]:
        (n, h, w, c), k = shape, self.block
        return (n, h // k, k, w // k, k, c), (0, 1, 3, 2, 4, 5), (n, h // k, w // k, c * k * k)


@RULES.writes({DepthToPixels: "DEPTH_TO_SPACE", PixelsToDepth: "SPACE_TO_DEPTH"})
def block_shuffle(w: GraphWriter, op: ops.BlockShuffle, x: Value) -> Wire:
    return w.result(RULES.operator(op), x, block_size=op.block)


@RULES.lowers(ops.DepthToSpace, ops.SpaceToDepth)
def _with_channels_last(b: Lowerer, op: ops.BlockShuffle, x: Value) -> Value:
    """Vela has neither operator, so for an NPU the blocks are moved by a transpose."""
    y = b.transpose(x, to_channels_last(4))
    last = PixelsToDepth(op.block) if isinstance(op, ops.SpaceToDepth) else DepthToPixels(op.block)
    split, perm, shape = last.steps(y.shape)
    if isinstance(op, ops.DepthToSpace) and op.channel_major and shape[-1] != 1:
        split, perm = (*split[:3], split[5], *split[3:5]), (0, 1, 4, 2, 5, 3)
    elif not b.dialect.npu:
        return b.transpose(b.apply(last, y), to_channels_first(4))
    return b.transpose(b.reshape(b.transpose(b.reshape(y, split), perm), shape), to_channels_first(4))
