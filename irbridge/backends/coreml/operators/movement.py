"""Writes the ops that rearrange elements, and ops that turn sizes into data and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from irbridge import ops
from irbridge.backends.coreml import versions
from irbridge.backends.coreml.graph_writer import GraphWriter
from irbridge.backends.coreml.program import Variable
from irbridge.backends.coreml.rules import RULES, NodeContext
from irbridge.backends.coreml.storage import stored_shape
from irbridge.ir import Dim, Expr, Op, Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.ir.types import moves_only_unit_axes
from irbridge.lowering.fixed_parameters import python_bounds

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate"}

Bounds: TypeAlias = "Mapping[int, tuple[Dim, Dim | None, int, Dim]]"
"""This maps some axes to (begin, end or None for the end of the axis, stride, the resulting size)."""


@RULES.writes({ops.Identity: "identity"})
def identity(w: GraphWriter, op: Op, x: Value) -> Variable:
    return w.stored(x)


@RULES.writes({ops.Reshape: "reshape"})
def reshape(w: GraphWriter, op: ops.Reshape, x: Value) -> Variable:
    return w.reshape(w.stored(x), stored_shape(op.shape))


@RULES.writes({ops.Transpose: "transpose"})
def transpose(w: GraphWriter, op: ops.Transpose, x: Value) -> Variable:
    if x.type.is_static and moves_only_unit_axes(x.shape, op.perm):
        return w.reshape(w.stored(x), stored_shape(w.node.output.shape))
    return w.moved("transpose", w.stored(x), perm=op.perm)


@RULES.writes({ops.Reverse: "reverse"})
def reverse(w: GraphWriter, op: ops.Reverse, x: Value) -> Variable:
    return w.moved("reverse", w.stored(x), axes=(op.axis,))


@RULES.writes({ops.Concat: "concat"})
def concat(w: GraphWriter, op: ops.Concat, *parts: Value) -> Variable:
    return w.result("concat", values=[w.get(part) for part in parts], axis=op.axis, interleave=False)


@RULES.writes({ops.Tile: "tile"})
def tile(w: GraphWriter, op: ops.Tile, x: Value) -> Variable:
    return w.moved("tile", w.get(x), reps=w.vector(stored_shape(op.repeats)))


@RULES.writes({ops.Broadcast: "tile"})
def broadcast(w: GraphWriter, op: ops.Broadcast, x: Value) -> Variable:
    return w.broadcast(w.get(x), stored_shape(op.shape))


@RULES.writes({ops.Slice: "slice_by_index"})
def slice_(w: GraphWriter, op: ops.Slice, x: Value) -> Variable:
    """Axes are cut in up to three steps, so that MIL's type rules find every size that is fixed."""
    if (part := w.splits.part(w, w.node)) is not None:
        return part
    sized: dict[int, tuple[Dim, Dim]] = {}
    constant, computed = {}, {}
    for axis, (whole, start, size, step) in enumerate(zip(x.shape, op.starts, op.sizes, op.steps)):
        if size == whole:
            continue
        if (bounds := _constant_bounds(whole, start, size, step)) is not None:
            constant[axis] = (*bounds, step, size)
        elif isinstance(size, int):
            sized[axis] = start, (size - 1) * step + 1
            constant.update({axis: (0, None, step, size)} if step > 1 and size > 1 else {})
        else:
            computed[axis] = start, start + size * step, step, size
    return slice_by_index(w, slice_by_index(w, _slice_by_size(w, w.stored(x), sized), constant), computed)


def _constant_bounds(whole: Dim, start: Dim, size: Dim, step: int) -> tuple[int, int | None] | None:
    """Returns bounds that are right at every size, given that MIL treats them as Python does."""
    if size == 0:  # `slice_by_size` would take this as the rest of the axis.
        return 0, 0
    end = start + (size - 1) * step + 1
    if isinstance(size, int):
        if isinstance(start, int) and isinstance(end, int) and (isinstance(whole, int) or size == 1):
            return start, end
        return (-1, None) if size == 1 and start == whole - 1 else None
    return python_bounds(whole, start, size, step)


def _slice_by_size(w: GraphWriter, x: Variable, parts: Mapping[int, tuple[Dim, Dim]]) -> Variable:
    if not parts:
        return x
    begin, size = zip(*(parts.get(axis, (0, -1)) for axis in range(len(x.shape))))
    shape = tuple(whole if part == -1 else part for whole, part in zip(x.shape, size))
    size = tuple(part if isinstance(part, int) else -1 for part in shape)
    return w.op("slice_by_size", x.dtype, shape, x=x, begin=w.vector(begin), size=size)


def slice_by_index(w: GraphWriter, x: Variable, bounds: Bounds) -> Variable:
    if not bounds:
        return x
    begin, end, stride, shape = zip(*(bounds.get(axis, (0, None, 1, size)) for axis, size in enumerate(x.shape)))
    return w.op(
        "slice_by_index",
        x.dtype,
        shape,
        x=x,
        begin=w.vector(begin),
        end=w.vector([0 if bound is None else bound for bound in end]),
        stride=stride,
        # MIL finds a size of 0 or 1 on a flexible axis only between two explicit bounds.
        begin_mask=tuple(a == 0 and (z is None or size not in (0, 1)) for a, z, size in zip(begin, end, shape)),
        end_mask=tuple(bound is None for bound in end),
        squeeze_mask=(False,) * len(shape),
    )


@RULES.rejects(ops.SliceUpdate)
def update_version(at: NodeContext, op: Op, *operands: Value) -> str | None:
    return versions.too_old("slice_update", 18, at.dialect.ios)


@RULES.writes({ops.SliceUpdate: "slice_update"})
def slice_update(w: GraphWriter, op: ops.SliceUpdate, x: Value, update: Value, *starts: Value) -> Variable:
    by_axis = dict(zip(op.axes, starts))
    begin: Variable | tuple[int, ...]
    end: Variable | tuple[int, ...]
    if all(start.const is not None for start in starts):
        begin = tuple(int(by_axis[axis].array()) if axis in by_axis else 0 for axis in range(x.rank))
        end = w.vector([first + size for first, size in zip(begin, update.shape)])
    else:
        parts = [w.get(by_axis[axis]) if axis in by_axis else w.literal([0], INT32) for axis in range(x.rank)]
        begin = w.op("concat", INT32, (x.rank,), values=parts, axis=0, interleave=False)
        end = w.like("add", begin, y=w.vector(update.shape))
    spanned = tuple(axis not in by_axis for axis in range(x.rank))
    masks = {"begin_mask": spanned, "end_mask": spanned, "squeeze_mask": (False,) * x.rank}
    box = {"begin": begin, "end": end, "stride": (1,) * x.rank, **masks}
    return w.through_state(w.moved("slice_update", w.get(x), update=w.get(update), **box))


@RULES.rejects(ops.Pad)
def pad_form(at: NodeContext, op: ops.Pad, x: Value) -> str | None:
    if not x.dtype.is_float:
        return "Core ML pads floats only"
    if op.symbols() and x.rank > 1:
        return "devices fail on computed amounts of padding (apple/coremltools, change 2588)"
    if op.mode == "constant":
        return None
    # The runtime has the other modes for the last two axes only, though MIL's type rule allows any.
    if op.mode not in _PAD_MODES or any(pair != (0, 0) for pair in op.pads[:-2]):
        return f"Core ML has no {op.mode} padding of these axes"
    for size, pair in zip(x.shape[-2:], op.pads[-2:]):
        if any(isinstance(n, Expr) or (n and dims.is_less(size - (op.mode == "reflect"), n)) for n in pair):
            return f"Core ML's {op.mode} padding must be fixed, and shorter than the axis"
    return None


@RULES.writes({ops.Pad: "pad"})
def pad(w: GraphWriter, op: ops.Pad, x: Value) -> Variable:
    operand, pads = w.get(x), op.pads if op.mode == "constant" else op.pads[-2:]
    amounts = w.vector([size for pair in pads for size in pair])
    return w.moved(
        "pad", operand, pad=amounts, mode=_PAD_MODES[op.mode], constant_val=w.literal(op.value, operand.dtype)
    )


@RULES.rejects(ops.BlockShuffle)
def shuffled_type(at: NodeContext, op: Op, x: Value) -> str | None:
    fits = x.dtype.is_float and isinstance(x.shape[1], int)
    return None if fits else "Core ML moves blocks of floats only, among a fixed number of channels"


@RULES.writes({ops.DepthToSpace: "depth_to_space"})
def depth_to_space(w: GraphWriter, op: ops.DepthToSpace, x: Value) -> Variable:
    if op.channel_major:
        return w.moved("pixel_shuffle", w.get(x), upscale_factor=op.block)
    return w.moved("depth_to_space", w.get(x), block_size=op.block)


@RULES.writes({ops.SpaceToDepth: "space_to_depth"})
def space_to_depth(w: GraphWriter, op: ops.SpaceToDepth, x: Value) -> Variable:
    return w.moved("space_to_depth", w.get(x), block_size=op.block)


@RULES.writes({ops.Dims: "shape"})
def sizes(w: GraphWriter, op: ops.Dims) -> Variable:
    vector = w.vector(op.values)
    return w.reshape(vector if isinstance(vector, Variable) else w.literal(vector, INT32), stored_shape(op.shape))


@RULES.writes({ops.Iota: "range_1d"})
def iota(w: GraphWriter, op: ops.Iota) -> Variable:
    counted = w.op("range_1d", INT32, (op.size,), start=0, end=w.scalar(w.sizes.emit(op.size)), step=1)
    return w.cast(counted, w.variable_for(w.node.output).dtype)


@RULES.writes({ops.BindDim: ""})
def bind_dim(w: GraphWriter, op: ops.BindDim, x: Value) -> Variable:
    w.sizes.bind(op.size, size := w.get(x))
    return size


@RULES.writes({ops.NonZero: "non_zero"})
def non_zero(w: GraphWriter, op: Op, x: Value) -> Variable:
    return w.result("non_zero", x=w.get(x))
