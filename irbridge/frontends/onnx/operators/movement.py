"""Reads the operators that rearrange elements by fixed rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends import formulas
from irbridge.frontends.onnx.operators.constants import clamped_offset, diagonal_numbers
from irbridge.frontends.onnx.registry import Ints, NodeFacts, reads
from irbridge.frontends.operands import as_scalar, distinct_axes, fixed_integers, is_given, sizes_of
from irbridge.frontends.rules import choice
from irbridge.ir import Dim, Shape, Value, dims, dtypes
from irbridge.ir.dims import LARGEST_SIZE
from irbridge.ir.types import TypeRuleError, broadcast_shapes, dims_fit, replaced, require, wrap_axis

_CHANNEL_MAJOR = {"DCR": False, "CRD": True}
_PAD_MODES = {mode: mode for mode in ("constant", "edge", "reflect", "wrap")}


@reads("Identity", takes_containers=True)
def identity(b: Builder, x: Value) -> Value:
    return x


@reads("Reshape")
def reshape_by_attribute(b: Builder, x: Value, *, shape: Ints) -> Value:
    return reshape(b, x, b.dims(shape, dtypes.INT64))


@reads("Reshape", since=5)
def reshape(b: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    """A size of -1 is whatever is left, and 0 copies the input's size unless `allowzero` is set."""
    sizes = list(sizes_of(b, shape, "the shape", -1))
    from_data = formulas.axes_from_data(shape, sizes)
    for axis, size in enumerate(sizes if not allowzero else ()):
        if size == 0:
            require(axis < x.rank, "a size of 0 copies an axis that the input does not have")
            sizes[axis] = x.shape[axis]
        elif axis < x.rank and axis not in from_data and _may_ask_for_copy(size, x, axis):
            sizes[axis] = size + (1 - dims.minimum(size, 1)) * x.shape[axis]
    if from_data:
        sizes = formulas.resolved_at_run_time(b, x, sizes, from_data, zero_copies=not allowzero)
    return b.reshape(x, sizes)


def _may_ask_for_copy(size: Dim, x: Value, axis: int) -> bool:
    """Says whether a computed size may be 0 while there are elements to arrange."""
    if isinstance(size, int) or size == x.shape[axis] or (x.size // size) * size == x.size:
        return False
    not_empty = {name: dims.symbol(name) + 1 for name in dims.symbols_in([size])}
    return dims.is_less(0, dims.substitute(size, not_empty)) is not True


@reads("Flatten")
def flatten(b: Builder, x: Value, *, axis: int = 1) -> Value:
    return b.flatten(x, axis if axis == x.rank else wrap_axis(axis, x.rank))


@reads("Squeeze")
def squeeze_by_attribute(b: Builder, x: Value, *, axes: Ints = ()) -> Value:
    """Without axes, all of size 1 go, so the rank of the result depends on each size."""
    if not axes and (doubtful := [size for size in x.shape if dims.is_equal(size, 1) is None]):
        cause = "Squeeze names no axes, so the rank of its result depends on a size; export it with axes, or"
        raise UnsupportedError(f"{cause} {dims.way_to_fix(doubtful)}")
    axes = axes or tuple(axis for axis, size in enumerate(x.shape) if size == 1)
    if not all(dims_fit(x.shape[wrap_axis(axis, x.rank)], 1) for axis in axes):
        raise TypeRuleError(f"the axes {list(axes)} of {x.type} do not all have size 1")
    return b.squeeze(x, *axes)


@reads("Squeeze", since=13)
def squeeze(b: Builder, x: Value, axes: Value | None = None) -> Value:
    return squeeze_by_attribute(b, x, axes=fixed_integers(b, axes, "'axes'"))


@reads("Unsqueeze")
def unsqueeze_by_attribute(b: Builder, x: Value, *, axes: Ints) -> Value:
    return b.unsqueeze(x, *axes)


@reads("Unsqueeze", since=13)
def unsqueeze(b: Builder, x: Value, axes: Value) -> Value:
    return b.unsqueeze(x, *fixed_integers(b, axes, "'axes'"))


@reads("Transpose")
def transpose(b: Builder, x: Value, *, perm: Ints = ()) -> Value:
    return b.transpose(x, perm or reversed(range(x.rank)))


@reads("Concat")
def concat(b: Builder, first: Value, *rest: Value, axis: int | None = None, node: NodeFacts) -> Value:
    require(axis is not None or node.opset < 4, "the attribute 'axis' is missing")
    return b.concat([first, *rest], 1 if axis is None else axis)


@reads("Split", since=2)
def split_by_attribute(b: Builder, x: Value, *, split: Ints = (), axis: int = 0, node: NodeFacts) -> list[Value]:
    return split_into(b, x, axis, split or _equal_parts(x, axis, len(node.outputs)))


@reads("Split", since=13)
def split(
    b: Builder, x: Value, split: Value | None = None, *, axis: int = 0, num_outputs: int | None = None, node: NodeFacts
) -> list[Value]:
    count = len(node.outputs)
    if split and is_given(split):
        require(split.shape == (count,), "it needs one size for each output")
        return split_into(b, x, axis, b.dims_of(split, 0))
    if num_outputs is None:
        return split_into(b, x, axis, _equal_parts(x, axis, count))
    require(0 < num_outputs == count, "num_outputs is not the number of its outputs")
    whole = x.shape[wrap_axis(axis, x.rank)]
    part = dims.ceildiv(whole, count)
    return split_into(b, x, axis, (*[part] * (count - 1), whole - part * (count - 1)))


def _equal_parts(x: Value, axis: int, count: int) -> Shape:
    require(count, "it has no outputs")
    return (x.shape[wrap_axis(axis, x.rank)] // count,) * count


def split_into(b: Builder, x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    axis = wrap_axis(axis, x.rank)
    if not dims_fit(sum(sizes), x.shape[axis]):
        raise TypeRuleError(f"the parts have {sum(sizes)} elements in all, but the axis has {x.shape[axis]}")
    return b.split(x, axis, sizes)


@reads("Slice")
def slice_by_attributes(b: Builder, x: Value, *, starts: Ints, ends: Ints, axes: Ints = ()) -> Value:
    return _slice(b, x, starts, ends, axes, ())


@reads("Slice", since=10)
def strided_slice(
    b: Builder,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
    *,
    node: NodeFacts,
) -> Value:
    bounds = sizes_of(b, starts, "'starts'"), sizes_of(b, ends, "'ends'")
    along, strides = fixed_integers(b, axes, "'axes'"), fixed_integers(b, steps, "'steps'")
    y = _slice(b, x, *bounds, along, strides)
    if y.type.is_static or b.known_dims(starts) is not None or min(strides, default=1) < 1:
        return y
    from irbridge.build.differences import known_differences

    for axis, length, step in zip_longest(along or range(len(bounds[0])), known_differences(ends, starts), strides):
        axis = wrap_axis(axis, x.rank)
        most, declared = -(-length // (step or 1)) if length else LARGEST_SIZE, node.declared_size(0, axis)
        if not (isinstance(declared, int) and isinstance(whole := x.shape[axis], int) and 0 < declared <= whole):
            declared = None
        if declared or 0 < most < LARGEST_SIZE:
            y = _with_bounded_size(b, y, axis, max(most, 0), declared)
    return y


def _with_bounded_size(b: Builder, y: Value, axis: int, most: int, declared: int | None) -> Value:
    """A window that starts at run time has `most` elements, or fewer where it reaches past the end."""
    if (op := y.made_by(ops.Slice)) is None or isinstance(y.shape[axis], int):
        return y
    size = b.new_symbol("size", 0, min(most, dims.bounds(y.operands[0].shape[axis])[1]))
    b.emit(ops.BindDim(size, declared), b.dims([y.shape[axis]], shape=()))
    return b.apply(op.replace(sizes=replaced(op.sizes, axis, size)), y.operands[0])


def _slice(b: Builder, x: Value, starts: Shape, ends: Shape, axes: Sequence[int], steps: Sequence[int]) -> Value:
    axes, steps = distinct_axes(axes or range(len(starts)), x.rank), steps or (1,) * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its starts, ends, axes and steps differ in number")
    bounds = map(_python_bounds, (x.shape[axis] for axis in axes), starts, ends, steps)
    return b.python_slice(x, dict(zip(axes, bounds)))


def _python_bounds(size: Dim, start: Dim, end: Dim, step: int) -> tuple[Dim | None, Dim | None, int]:
    """The largest integers mean "to the end" in either direction, as in ONNX Runtime.

    Backwards, a start before the first element is clamped to that element, where Python would give nothing.
    """
    if step < 0 and start != -1 and (is_negative := dims.is_less(start, 0)) is not False:
        start = dims.maximum(start + size, 0) if is_negative else dims.maximum(start, -size)
    to_the_end = end in (LARGEST_SIZE, 2**63 - 1) or (
        isinstance(end, int) and end * (1 if step > 0 else -1) >= LARGEST_SIZE
    )
    return start, None if to_the_end else end, clamped_offset(step)


@reads("Pad", since=2)
def pad_by_attributes(b: Builder, x: Value, *, pads: Ints, mode: str = "constant", value: float = 0.0) -> Value:
    return pad(b, x, b.dims(pads, dtypes.INT64), b.scalar(value, x.dtype), mode=mode)


@reads("Pad", since=11)
def pad(
    b: Builder, x: Value, pads: Value, value: Value | None = None, axes: Value | None = None, *, mode: str = "constant"
) -> Value:
    """A negative amount crops. The other modes take their elements from what is left after that."""
    mode = choice("mode", mode, _PAD_MODES)
    padded_axes = distinct_axes(fixed_integers(b, axes, "'axes'") or range(x.rank), x.rank)
    amounts = sizes_of(b, b.reshape(pads, [-1]) if pads.rank == 2 else pads, "'pads'")
    require(len(amounts) == 2 * len(padded_axes), "it needs two amounts for each axis")
    pairs = dict(zip(padded_axes, zip(amounts, amounts[len(padded_axes) :])))
    grow = {axis: (dims.maximum(before, 0), dims.maximum(after, 0)) for axis, (before, after) in pairs.items()}
    if mode != "constant":
        return b.pad(_cropped(b, x, pairs), grow, mode)
    filler = as_scalar(b, value, "the constant") if value and is_given(value) else b.scalar(0, x.dtype)
    return _cropped(b, formulas.padded_with(b, x, grow, filler), pairs)


def _cropped(b: Builder, x: Value, pads: Mapping[int, tuple[Dim, Dim]]) -> Value:
    starts: list[Dim] = [0] * x.rank
    sizes = list(x.shape)
    for axis, (before, after) in pads.items():
        starts[axis] = dims.maximum(-before, 0)
        sizes[axis] = sizes[axis] - starts[axis] - dims.maximum(-after, 0)
    return b.apply(ops.Slice(tuple(starts), tuple(sizes), (1,) * x.rank), x)


@reads("Tile", since=6)
def tile(b: Builder, x: Value, repeats: Value) -> Value:
    return b.apply(ops.Tile(sizes_of(b, repeats, "'repeats'", 0)), x)


@reads("Expand")
def expand(b: Builder, x: Value, shape: Value) -> Value:
    return b.broadcast(x, broadcast_shapes(x.shape, sizes_of(b, shape, "the shape", 0)))


@reads("DepthToSpace")
def depth_to_space(b: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    return b.apply(ops.DepthToSpace(blocksize, choice("mode", mode, _CHANNEL_MAJOR)), x)


@reads("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    op = ops.SpaceToDepth(blocksize)
    if not choice("mode", mode, _CHANNEL_MAJOR):
        return b.apply(op, x)
    shape, (split, _, _) = op.infer(x.type).shape, op.steps(x.shape)
    return b.reshape(b.transpose(b.reshape(x, split), (0, 1, 3, 5, 2, 4)), shape)


@reads("Trilu")
def trilu(b: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    require(x.rank >= 2 and (k is None or k.dtype.is_integer), "it takes matrices, and an integer k")
    k = as_scalar(b, k, "k") if k else b.scalar(0, dtypes.INT64)
    numbers, fixed = diagonal_numbers(b, x), k.scalar()
    offset = k if fixed is None else b.scalar(clamped_offset(int(fixed)), numbers.dtype)
    numbers = b.cast(numbers, offset.dtype)
    return b.select(b.greater_equal(numbers, offset) if upper else b.less_equal(numbers, offset), x, 0)


@reads("CenterCropPad", since=18)
def centre_crop_or_pad(b: Builder, x: Value, shape: Value, *, axes: Ints | None = None) -> Value:
    sizes, chosen = b.dims_of(shape, 0), range(x.rank) if axes is None else axes
    require(len(sizes) == len(chosen), "the shape does not have a size for each axis")
    for axis, size in zip(chosen, sizes):
        whole = x.shape[wrap_axis(axis, x.rank)]
        missing = dims.maximum(size - whole, 0)
        padded = b.pad(x, {axis: (missing // 2, missing - missing // 2)})
        x = b.slice(padded, axis, dims.maximum(whole - size, 0) // 2, size)
    return x


@reads("Crop")
def crop(b: Builder, x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    """Reads an experimental operator that ONNX dropped with opset 10. Old image models hold it.

    `border` is (left, top, right, bottom). `scale`, a height and a width, overrides the last two.
    """
    require(x.rank == 4 and len(border) == 4 and len(scale) in (0, 2), "it takes [N, C, H, W] and four borders")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return b.slice(b.slice(x, 2, top, height), 3, left, width)
