"""Defines the ops that rearrange elements by fixed rules. Their sizes are attributes, which may be symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from irbridge.ir import dims
from irbridge.ir.dims import Shape
from irbridge.ir.dtypes import Array
from irbridge.ir.op import Op, Operand
from irbridge.ir.types import TensorType, TypeRuleError, check_axes, dims_fit, replaced, require, shapes_fit
from irbridge.ops.windows import Pads

if TYPE_CHECKING:
    from irbridge.build.builder import Builder
    from irbridge.ir.graph import Value


def _permute(items: tuple[Any, ...], perm: tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(items[axis] for axis in perm)


def _check_sizes(shape: Shape) -> Shape:
    if any(isinstance(size, int) and size < 0 for size in shape):
        raise TypeRuleError(f"the shape {list(shape)} has a negative size")
    return shape


class Movement(Op):
    moves_data = True


class Identity(Movement):
    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return x

    def simplify(self, b: Builder, x: Value) -> Value | None:
        return x

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        return self


class Reshape(Movement):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        if not dims_fit(x.size, dims.product(_check_sizes(self.shape))):
            raise TypeRuleError(f"cannot reshape {list(x.shape)} to {list(self.shape)}")
        return TensorType(x.dtype, self.shape)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(dims.fixed_shape(self.shape))

    def simplify(self, b: Builder, x: Value) -> Value | None:
        if x.shape == self.shape:
            return x
        return b.apply(self, x.operands[0]) if x.made_by(Reshape) else None


class Transpose(Movement):
    """Axis i of the result is axis perm[i] of the operand."""

    perm: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        if sorted(self.perm) != list(range(x.rank)):
            raise TypeRuleError(f"{list(self.perm)} is no permutation of {x.rank} axes")
        return TensorType(x.dtype, _permute(x.shape, self.perm))

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)

    def simplify(self, b: Builder, x: Value) -> Value | None:
        if self.perm == tuple(range(x.rank)):
            return x
        earlier = x.made_by(Transpose)
        return b.transpose(x.operands[0], _permute(earlier.perm, self.perm)) if earlier else None


class Slice(Movement):
    """Takes `size` elements along each axis, from `start` on and a positive `step` apart."""

    starts: Shape
    sizes: Shape
    steps: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        require(len(self.starts) == len(self.sizes) == len(self.steps) == x.rank, "a slice needs bounds for each axis")
        for whole, start, size, step in zip(x.shape, self.starts, _check_sizes(self.sizes), self.steps):
            outside = size != 0 and (dims.is_less(start, 0) or dims.is_less(whole, start + (size - 1) * step + 1))
            if step < 1 or outside:
                raise TypeRuleError(f"{size} elements from {start} by {step} do not lie within an axis of {whole}")
        return TensorType(x.dtype, self.sizes)

    def evaluate(self, x: Array) -> Array:
        steps = zip(dims.fixed_shape(self.starts), dims.fixed_shape(self.sizes), self.steps)
        return x[tuple(slice(start, start + size * step, step) for start, size, step in steps)]

    def simplify(self, b: Builder, x: Value) -> Value | None:
        return x if self.sizes == x.shape else None

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        return Slice(_permute(self.starts, perm), _permute(self.sizes, perm), _permute(self.steps, perm))


class SliceUpdate(Op):
    """Takes (x, update, *starts), and overwrites a box of x with the update. The box must lie within x.

    Along each of `axes` the box begins at an integer scalar, which may be computed. It spans all other axes.
    It is no Movement, whose operands are all data.
    """

    moves_data = True
    axes: tuple[int, ...]

    def data_operands(self, operands: Sequence[Operand]) -> Sequence[Operand]:
        return operands[:2]

    def infer(self, x: TensorType, update: TensorType, *starts: TensorType) -> TensorType:
        check_axes(self.axes, x.rank)
        are_scalars = all(start.rank == 0 and start.dtype.is_integer for start in starts)
        require(are_scalars and len(starts) == len(self.axes), "an update needs an integer start for each of its axes")
        fitting = (
            not dims.is_less(whole, size) if axis in self.axes else dims_fit(whole, size)
            for axis, (whole, size) in enumerate(zip(x.shape, update.shape))
        )
        require(update.dtype is x.dtype and update.rank == x.rank and all(fitting), f"{update} does not fit in {x}")
        return x

    def evaluate(self, x: Array, update: Array, *starts: Array) -> Array:
        box, y = [slice(None)] * x.ndim, x.copy()
        for axis, start in zip(self.axes, map(int, starts)):
            if not 0 <= start <= x.shape[axis] - update.shape[axis]:
                raise IndexError(f"{update.shape[axis]} elements from {start} do not lie within {x.shape[axis]}")
            box[axis] = slice(start, start + update.shape[axis])
        y[tuple(box)] = update
        return y

    def simplify(self, b: Builder, x: Value, update: Value, *starts: Value) -> Value | None:
        return update if update.shape == x.shape or not self.axes else x if 0 in update.shape else None

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        return SliceUpdate(tuple(map(perm.index, self.axes)))


class Reverse(Movement):
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        check_axes([self.axis], x.rank)
        return x

    def evaluate(self, x: Array) -> Array:
        return np.flip(x, self.axis)

    def simplify(self, b: Builder, x: Value) -> Value | None:
        return x if x.shape[self.axis] == 1 else x.operands[0] if x.made_by(Reverse) == self else None

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        return Reverse(perm.index(self.axis))


class Concat(Movement):
    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        require(parts, "nothing to concatenate")
        check_axes([self.axis], parts[0].rank)
        others = replaced(parts[0].shape, self.axis, 0)
        for part in parts[1:]:
            theirs = replaced(part.shape, self.axis, 0)
            if part.dtype is not parts[0].dtype or part.rank != len(others) or not shapes_fit(theirs, others):
                raise TypeRuleError(f"cannot concatenate {parts[0]} and {part} along axis {self.axis}")
            others = tuple(a if isinstance(a, int) or not isinstance(c, int) else c for a, c in zip(others, theirs))
        return parts[0].with_shape(replaced(others, self.axis, sum(part.shape[self.axis] for part in parts)))

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def simplify(self, b: Builder, *parts: Value) -> Value | None:
        kept = [part for part in parts if part.shape[self.axis] != 0] or [parts[0]]
        return kept[0] if len(kept) == 1 else b.apply(self, *kept) if len(kept) < len(parts) else None

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        return Concat(perm.index(self.axis))


class Pad(Movement):
    """Pads by amounts that are not negative. "reflect" mirrors without repeating the edge; "constant" uses `value`."""

    pads: Pads
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant"
    value: float = 0

    def infer(self, x: TensorType) -> TensorType:
        require(len(self.pads) == x.rank, "padding needs two amounts for each axis")
        _check_sizes(sum(self.pads, ()))
        return x.with_shape(size + before + after for size, (before, after) in zip(x.shape, self.pads))

    def __eq__(self, other: object) -> bool:
        """Padding with 0.0 and with -0.0 are not the same."""
        return super().__eq__(other) and bool(np.signbit(self.value) == np.signbit(vars(other)["value"]))

    __hash__ = Movement.__hash__

    def evaluate(self, x: Array) -> Array:
        pads = [dims.fixed_shape(pair) for pair in self.pads]
        if self.mode != "constant":
            return np.pad(x, pads, self.mode)
        y = np.full([size + sum(pair) for size, pair in zip(x.shape, pads)], self.value, x.dtype)
        y[tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, pads))] = x
        return y

    def simplify(self, b: Builder, x: Value) -> Value | None:
        if 0 in x.shape and self.mode == "constant":
            return b.full(self.infer(x.type).shape, self.value, x.dtype)
        return x if all(pair == (0, 0) for pair in self.pads) else None

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        return self.replace(pads=_permute(self.pads, perm))


class Tile(Movement):
    repeats: Shape

    def infer(self, x: TensorType) -> TensorType:
        require(len(self.repeats) == x.rank, "tiling needs a count for each axis")
        return x.with_shape(size * count for size, count in zip(x.shape, _check_sizes(self.repeats)))

    def evaluate(self, x: Array) -> Array:
        return np.tile(x, dims.fixed_shape(self.repeats))

    def simplify(self, b: Builder, x: Value) -> Value | None:
        return x if all(count == 1 for count in self.repeats) else None

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        return Tile(_permute(self.repeats, perm))


class Broadcast(Movement):
    """Stretches axes of size 1, and keeps the rank."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        if x.rank != len(self.shape) or not all(a == 1 or dims_fit(a, c) for a, c in zip(x.shape, self.shape)):
            raise TypeRuleError(f"cannot broadcast {list(x.shape)} to {list(self.shape)}")
        return TensorType(x.dtype, _check_sizes(self.shape))

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, dims.fixed_shape(self.shape))

    def simplify(self, b: Builder, x: Value) -> Value | None:
        if x.shape == self.shape:
            return x
        return b.apply(self, x.operands[0]) if x.made_by(Broadcast) else None

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        return Broadcast(_permute(self.shape, perm))


class BlockShuffle(Movement):
    """Moves square blocks between the channels and the space of [N, C, H, W]: a reshape, a transpose and a reshape."""

    keeps_axes = True
    block: int

    def steps(self, shape: Shape) -> tuple[Shape, tuple[int, ...], Shape]:
        raise NotImplementedError

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank == 4 and self.block > 0, "blocks need an input of rank 4 and a positive size")
        split, _, shape = self.steps(x.shape)
        require(dims_fit(dims.product(split), x.size), f"blocks of {self.block} do not divide {list(x.shape)}")
        return x.with_shape(shape)

    def evaluate(self, x: Array) -> Array:
        split, perm, shape = self.steps(x.shape)
        return x.reshape(dims.fixed_shape(split)).transpose(perm).reshape(dims.fixed_shape(shape))


class DepthToSpace(BlockShuffle):
    """Spreads channels over space. Their order is (row, column, channel), or channel first with `channel_major`."""

    channel_major: bool = False

    def steps(self, shape: Shape) -> tuple[Shape, tuple[int, ...], Shape]:
        (n, c, h, w), k = shape, self.block
        c = c // (k * k)
        if self.channel_major:
            return (n, c, k, k, h, w), (0, 1, 4, 2, 5, 3), (n, c, h * k, w * k)
        return (n, k, k, c, h, w), (0, 3, 4, 1, 5, 2), (n, c, h * k, w * k)


class SpaceToDepth(BlockShuffle):
    """The inverse of DepthToSpace without `channel_major`."""

    def steps(self, shape: Shape) -> tuple[Shape, tuple[int, ...], Shape]:
        (n, c, h, w), k = shape, self.block
        return (n, c, h // k, k, w // k, k), (0, 3, 5, 1, 2, 4), (n, c * k * k, h // k, w // k)
