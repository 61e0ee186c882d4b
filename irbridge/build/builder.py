"""The builder writes graphs with functions that resemble NumPy's. Axes may count from the end."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from irbridge import limits, ops
from irbridge.build import nesting
from irbridge.build.emitter import Emitter, Operand
from irbridge.errors import InvalidModelError
from irbridge.ir import dims
from irbridge.ir.dims import Dim
from irbridge.ir.dtypes import FLOAT16, FLOAT32, INT32, DType
from irbridge.ir.graph import Value
from irbridge.ir.op import Op
from irbridge.ir.types import TensorType, broadcast_shapes, replaced, require, wrap_axis

_SMALLEST_NORMAL_HALF = 2.0**-14


def _method(op: Op) -> Callable[..., Value]:
    return lambda self, *operands: self.apply(op, *operands)


class Builder(Emitter):
    depth = 0

    sub, mul, div = _method(ops.Sub()), _method(ops.Mul()), _method(ops.Div())
    floordiv, mod, pow = _method(ops.FloorDiv()), _method(ops.Mod()), _method(ops.Pow())
    maximum, minimum = _method(ops.Maximum()), _method(ops.Minimum())
    neg, abs, sign = _method(ops.Neg()), _method(ops.Abs()), _method(ops.Sign())
    floor, ceil, round = _method(ops.Floor()), _method(ops.Ceil()), _method(ops.Round())
    exp, log, reciprocal = _method(ops.Exp()), _method(ops.Log()), _method(ops.Reciprocal())
    sqrt, rsqrt, erf = _method(ops.Sqrt()), _method(ops.Rsqrt()), _method(ops.Erf())
    sin, cos, tanh, sigmoid = _method(ops.Sin()), _method(ops.Cos()), _method(ops.Tanh()), _method(ops.Sigmoid())
    equal, greater, greater_equal = _method(ops.Equal()), _method(ops.Greater()), _method(ops.GreaterEqual())
    logical_and, logical_or = _method(ops.And()), _method(ops.Or())
    logical_xor, logical_not = _method(ops.Xor()), _method(ops.Not())
    select = _method(ops.Select())

    def add(self, x: Operand, y: Operand) -> Value:
        """Adds two operands. The number 0 is skipped, but a constant 0.0 is added, since it turns -0.0 into 0.0."""
        return x if isinstance(x, Value) and isinstance(y, int | float) and y == 0 else self.apply(ops.Add(), x, y)

    def scale(self, x: Value, factor: float) -> Value:
        """Multiplies by a factor, in float32 if the factor is too large or too small for float16."""
        if x.dtype is FLOAT16 and factor and not _SMALLEST_NORMAL_HALF <= abs(factor) <= FLOAT16.range[1]:
            return self.cast(self.mul(self.cast(x, FLOAT32), factor), FLOAT16)
        return self.mul(x, factor)

    def less(self, x: Operand, y: Operand) -> Value:
        return self.greater(y, x)

    def less_equal(self, x: Operand, y: Operand) -> Value:
        return self.greater_equal(y, x)

    def not_equal(self, x: Operand, y: Operand) -> Value:
        return self.logical_not(self.equal(x, y))

    def clamp(self, x: Value, low: float | None = None, high: float | None = None) -> Value:
        return self.apply(ops.Clamp(low, high), x)

    def cast(self, x: Value, dtype: DType, **attributes: Any) -> Value:
        return x if x.dtype is dtype and not attributes else self.apply(ops.Cast(dtype, **attributes), x)

    def bitcast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype is dtype else self.apply(ops.Bitcast(dtype), x)

    def full(self, shape: Iterable[Dim], number: float, dtype: DType) -> Value:
        shape = tuple(shape)
        return self.broadcast(self.scalar(number, dtype, len(shape)), shape)

    def iota(self, size: Dim, dtype: DType = INT32, *, axis: int = 0, rank: int = 1) -> Value:
        """Counts from 0 to size - 1 along one axis of a tensor whose other axes have size 1."""
        return self.reshape(self.apply(ops.Iota(size, dtype)), replaced((1,) * rank, wrap_axis(axis, rank), size))

    def reshape(self, x: Value, shape: Iterable[Dim]) -> Value:
        """Reshapes a value. One size may be -1, which stands for the remaining elements."""
        shape = tuple(shape)
        if -1 in shape:
            others = dims.product(size for size in shape if size != -1)
            require(shape.count(-1) == 1 and others != 0, f"the shape {list(shape)} is ambiguous")
            shape = replaced(shape, shape.index(-1), x.size // others)
        return x if shape == x.shape else self.apply(ops.Reshape(shape), x)

    def flatten(self, x: Value, at: int) -> Value:
        """Reshapes a value into a matrix whose rows are indexed by the axes before `at`."""
        return self.reshape(x, (dims.product(x.shape[:at]), dims.product(x.shape[at:])))

    def with_axis_apart(self, x: Value, axis: int, *sizes: Dim) -> Value:
        """Reshapes to [everything before the axis, the axis, everything after it]. `sizes` splits the axis further."""
        before, after = dims.product(x.shape[:axis]), dims.product(x.shape[axis + 1 :])
        return self.reshape(x, (before, *(sizes or [x.shape[axis]]), after))

    def with_rank(self, x: Value, rank: int) -> Value:
        """Adds leading axes of size 1 until the value has this rank."""
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def unsqueeze(self, x: Value, *axes: int) -> Value:
        """Inserts axes of size 1, at these positions of the result."""
        rank, sizes = x.rank + len(axes), iter(x.shape)
        new = {wrap_axis(axis, rank) for axis in axes}
        require(len(new) == len(axes), "an axis is repeated")
        return self.reshape(x, [1 if axis in new else next(sizes) for axis in range(rank)])

    def squeeze(self, x: Value, *axes: int) -> Value:
        gone = {wrap_axis(axis, x.rank) for axis in axes}
        return self.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        perm = tuple(perm)
        return x if perm == tuple(range(x.rank)) else self.apply(ops.Transpose(perm), x)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        perm = list(range(x.rank))
        perm.insert(wrap_axis(destination, x.rank), perm.pop(wrap_axis(source, x.rank)))
        return self.transpose(x, perm)

    def broadcast(self, x: Value, shape: Iterable[Dim]) -> Value:
        shape = tuple(shape)
        x = self.with_rank(x, len(shape))
        return x if x.shape == shape else self.apply(ops.Broadcast(shape), x)

    def broadcast_all(self, *values: Value) -> list[Value]:
        shape = broadcast_shapes(*(x.shape for x in values))
        return [self.broadcast(x, shape) for x in values]

    def slice(self, x: Value, axis: int, start: Dim, size: Dim, step: int = 1) -> Value:
        """Takes `size` elements along one axis."""
        axis = wrap_axis(axis, x.rank)
        steps = tuple(step if other == axis else 1 for other in range(x.rank))
        return self.apply(ops.Slice(replaced((0,) * x.rank, axis, start), replaced(x.shape, axis, size), steps), x)

    def python_slice(self, x: Value, bounds: Mapping[int, tuple[Dim | None, Dim | None, int]]) -> Value:
        """Takes `x[start:stop:step]` along each axis in `bounds`, with Python's clamping and negative numbers."""
        starts: list[Dim] = [0] * x.rank
        sizes, steps, backwards = list(x.shape), [1] * x.rank, []
        for given, (start, stop, step) in bounds.items():
            require(step != 0, "a slice's step is 0")
            axis = wrap_axis(given, x.rank)
            first, sizes[axis] = dims.slice_bounds(x.shape[axis], start, stop, step)
            if sizes[axis] != 0:
                starts[axis] = first if step > 0 else first + (sizes[axis] - 1) * step
                steps[axis] = 1 if sizes[axis] == 1 else max(step, -step)
            backwards += [axis] * (step < 0)
        return self.reverse(self.apply(ops.Slice(tuple(starts), tuple(sizes), tuple(steps)), x), *backwards)

    def split(self, x: Value, axis: int, sizes: int | Sequence[Dim]) -> list[Value]:
        """Splits a value along an axis into that many equal parts, or into parts of those sizes."""
        sizes = [x.shape[axis] // sizes] * sizes if isinstance(sizes, int) else sizes
        parts: list[Value] = []
        start: Dim = 0
        for size in sizes:
            parts.append(self.slice(x, axis, start, size))
            start = start + size
        return parts

    def reverse(self, x: Value, *axes: int) -> Value:
        for axis in axes:
            x = self.apply(ops.Reverse(wrap_axis(axis, x.rank)), x)
        return x

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        require(parts, "nothing to concatenate")
        return self.apply(ops.Concat(wrap_axis(axis, parts[0].rank)), *parts)

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        return self.concat([self.unsqueeze(part, axis) for part in parts], axis)

    def pad(self, x: Value, pads: Mapping[int, tuple[Dim, Dim]], mode: Any = "constant", value: float = 0) -> Value:
        """Pads a value. `pads` maps each padded axis to its amounts before and after."""
        by_axis = {wrap_axis(axis, x.rank): (before, after) for axis, (before, after) in pads.items()}
        return self.apply(ops.Pad(tuple(by_axis.get(axis, (0, 0)) for axis in range(x.rank)), mode, value), x)

    def gather(self, x: Value, indices: Any, axis: int, *, wraps: bool = False) -> Value:
        """Gathers along an axis. The indices are a value, or an array of integers."""
        indices = indices if isinstance(indices, Value) else self.constant(indices, INT32)
        return self.apply(ops.Gather(wrap_axis(axis, x.rank), 0, wraps), x, indices)

    def reduce(self, kind: type[ops.Reduce], x: Value, axes: Iterable[int], *, keep: bool = True) -> Value:
        wrapped = tuple(sorted({wrap_axis(axis, x.rank) for axis in axes}))
        reduced = self.apply(kind(wrapped), x)
        return reduced if keep else self.squeeze(reduced, *wrapped)

    def sum(self, x: Value, axes: Iterable[int], *, keep: bool = True) -> Value:
        return self.reduce(ops.ReduceSum, x, axes, keep=keep)

    def mean(self, x: Value, axes: Iterable[int], *, keep: bool = True) -> Value:
        return self.reduce(ops.ReduceMean, x, axes, keep=keep)

    def softmax(self, x: Value, axis: int) -> Value:
        return self.apply(ops.Softmax(wrap_axis(axis, x.rank)), x)

    def matmul(self, x: Value, y: Value) -> Value:
        """Multiplies as NumPy's `@` does. A float product with a transposed matrix becomes a Linear."""
        require(x.rank and y.rank, "a scalar is no matrix")
        if y.rank == 1:
            return self.squeeze(self.matmul(x, self.unsqueeze(y, 1)), -1)
        if x.rank == 1:
            return self.squeeze(self.matmul(self.unsqueeze(x, 0), y), -2)
        if y.rank == 2 and x.dtype.is_float and y.made_by(ops.Transpose):
            return self.apply(ops.Linear(), x, y.operands[0])
        rank = max(x.rank, y.rank)
        return self.apply(ops.MatMul(), self.with_rank(x, rank), self.with_rank(y, rank))

    def nested(self) -> Builder:
        """Returns a builder for a graph that is nested in one of this builder's nodes."""
        if self.depth >= limits.MAX_NESTING:
            raise InvalidModelError(f"control flow is nested beyond the limit of {limits.MAX_NESTING}")
        child = Builder(literal=self.literal, symbols=self.symbols)
        child.origin, child.depth, child.keeps_types = self.origin, self.depth + 1, self.keeps_types
        return child

    def branch(self, condition: Value, then: nesting.Branch, otherwise: nesting.Branch) -> tuple[Value, ...]:
        """Builds an If. Each function gets a builder, may use outer values freely, and returns its results.

        A constant condition builds only the branch that it picks, in place.
        """
        return nesting.branch(self, condition, then, otherwise)

    def loop(
        self,
        initial: Sequence[Value],
        condition: Callable[..., Value],
        body: Callable[..., Sequence[Value]],
        types: Sequence[TensorType] | None = None,
    ) -> tuple[Value, ...]:
        """Builds a While. Each function gets a builder and the carried values, and may use outer values freely.

        `body` is built again, with new symbols, if it turns out to change a size. `types` can name those at once.
        """
        return nesting.loop(self, initial, condition, body, types)
