"""Writes the ops that rearrange elements. Where a constant says the same as a computed size, it is preferred."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.rules import RULES, NodeContext, writes
from irbridge.ir import Dim, Expr, Shape, Value, dims
from irbridge.lowering.fixed_parameters import added_unit_axes, python_bounds

_END = 2**63 - 1


@writes(ops.Identity, "Identity", typed_by=None)
def identity(w: GraphWriter, op: ops.Identity, x: Value) -> Wire:
    return w.wire(x)


def _shape_without_computing(old: Shape, new: Shape) -> list[Dim] | None:
    """0 copies the operand's size on that axis. -1 is whatever is left, which is ambiguous if another size is 0."""
    if 0 in new:
        return None
    shape = [0 if isinstance(size, Expr) and old[axis : axis + 1] == (size,) else size for axis, size in enumerate(new)]
    unknown = [axis for axis, size in enumerate(shape) if isinstance(size, Expr)]
    if len(unknown) == 1 and all(dims.bounds(size)[0] > 0 for axis, size in enumerate(new) if axis != unknown[0]):
        shape[unknown.pop()] = -1
    return None if unknown else shape


@writes(ops.Reshape, "Reshape")
def reshape(w: GraphWriter, op: ops.Reshape, x: Value) -> Wire:
    if not x.type.is_static:
        if axes := added_unit_axes(x.shape, op.shape):
            return w.over_axes("Unsqueeze", x, axes)
        if axes := added_unit_axes(op.shape, x.shape):
            return w.over_axes("Squeeze", x, axes)
    if (shape := _shape_without_computing(x.shape, op.shape)) is not None:
        return w.node("Reshape", x, w.sizes.vector(shape))
    return w.node("Reshape", x, w.sizes.vector(op.shape), allowzero=1 if w.opset >= 14 else None)


@writes(ops.Transpose, "Transpose")
def transpose(w: GraphWriter, op: ops.Transpose, x: Value) -> Wire:
    return w.node("Transpose", x, perm=op.perm or None)


def _slice_bounds(whole: Dim, start: Dim, size: Dim, step: int) -> tuple[Dim, Dim]:
    if isinstance(start, int) and isinstance(size, int):
        return start, start + max((size - 1) * step + 1, 0)
    if isinstance(whole, Expr) and (constants := python_bounds(whole, start, size, step)):
        return constants[0], _END if constants[1] is None else constants[1]
    end = start + size * step
    return start, _END if end == whole else end


@writes(ops.Slice, "Slice")
def slice_(w: GraphWriter, op: ops.Slice, x: Value) -> Wire:
    axes = [axis for axis in range(x.rank) if op.sizes[axis] != x.shape[axis]]
    if not axes:
        return w.wire(x)
    steps = [op.steps[axis] for axis in axes]
    starts, ends = zip(*(_slice_bounds(x.shape[a], op.starts[a], op.sizes[a], op.steps[a]) for a in axes))
    bounds = w.sizes.vector(starts), w.sizes.vector(ends), w.integers(axes)
    return w.node("Slice", x, *bounds, w.integers(steps) if max(steps) > 1 else None)


@writes(ops.Reverse, "Slice")
def reverse(w: GraphWriter, op: ops.Reverse, x: Value) -> Wire:
    return w.node("Slice", x, *(w.integers([number]) for number in (-1, -_END, op.axis, -1)))


@writes(ops.Concat, "Concat")
def concat(w: GraphWriter, op: ops.Concat, *parts: Value) -> Wire:
    return w.node("Concat", *parts, axis=op.axis)


@writes(ops.Pad, "Pad")
def pad(w: GraphWriter, op: ops.Pad, x: Value) -> Wire:
    amounts = w.sizes.vector([pair[side] for side in (0, 1) for pair in op.pads])
    value = w.constant(op.value, x.dtype) if op.mode == "constant" and (op.value or np.signbit(op.value)) else None
    return w.node("Pad", x, amounts, value, mode=op.mode)


@RULES.rejects(ops.Pad)
def pad_modes(at: NodeContext, op: ops.Pad, x: Value) -> str | None:
    if op.mode == "wrap" and at.dialect.opset < 19:
        return "Pad wraps around only from opset 19 on"
    beyond = (dims.is_less(amount, size) is False for size, pair in zip(x.shape, op.pads) for amount in pair if amount)
    if op.mode in ("reflect", "wrap") and any(beyond):
        return "ONNX Runtime does not repeat the input to pad by more than its size"
    return None


@writes(ops.Tile, "Tile")
def tile(w: GraphWriter, op: ops.Tile, x: Value) -> Wire:
    return w.node("Tile", x, w.sizes.vector(op.repeats))


@writes(ops.Broadcast, "Expand")
def broadcast(w: GraphWriter, op: ops.Broadcast, x: Value) -> Wire:
    shape = [1 if isinstance(size, Expr) and size == own else size for own, size in zip(x.shape, op.shape)]
    return w.node("Expand", x, w.sizes.vector(shape))


@writes(ops.DepthToSpace, "DepthToSpace")
def depth_to_space(w: GraphWriter, op: ops.DepthToSpace, x: Value) -> Wire:
    return w.node("DepthToSpace", x, blocksize=op.block, mode="CRD" if op.channel_major else "DCR")


@writes(ops.SpaceToDepth, "SpaceToDepth")
def space_to_depth(w: GraphWriter, op: ops.SpaceToDepth, x: Value) -> Wire:
    return w.node("SpaceToDepth", x, blocksize=op.block)
