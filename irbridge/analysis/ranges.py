"""Bounds the values of every tensor by interval arithmetic. NaN is left out of account."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from irbridge import ops
from irbridge.ir import Dim, DType, Graph, Node, Op, Tensor, Value, dims
from irbridge.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from irbridge.ir.tensors import ViewTensor

_LARGEST_FLOAT_CONSTANT = 1 << 16
"""A larger one is a weight, which is not worth reading."""
_LARGEST_STEP = 1 << 16
_ROUNDING = {FLOAT64: 2.0**-52, FLOAT32: 2.0**-23, FLOAT16: 2.0**-10, BFLOAT16: 2.0**-7}
"""Rounding to each type changes a number by at most this share. To a narrower type it may be half."""


class Interval(NamedTuple):
    """Both ends belong to it. They are exact integers for an integer tensor."""

    low: Any
    high: Any

    @property
    def magnitude(self) -> Any:
        return max(-self.low, self.high)

    def within(self, other: tuple[Any, Any]) -> bool:
        return bool(other[0] <= self.low and self.high <= other[1])

    def clipped(self, low: Any, high: Any) -> Interval:
        return Interval(min(max(self.low, low), high), min(max(self.high, low), high))


UNBOUNDED = Interval(-math.inf, math.inf)


def hull(intervals: Iterable[tuple[Any, Any]]) -> Interval:
    lows, highs = zip(*intervals)
    return Interval(min(lows), max(highs))


def extremes(tensor: Tensor) -> tuple[float, float]:
    """Returns the least and the greatest finite element, taken together with zero."""
    low = high = 0
    for piece in (tensor.base if isinstance(tensor, ViewTensor) else tensor).pieces():
        piece = piece.astype(np.float32) if tensor.dtype.is_float and tensor.dtype.bits < 32 else piece
        least, most = piece.min(initial=0), piece.max(initial=0)
        if not (np.isfinite(least) and np.isfinite(most)):
            finite = piece[np.isfinite(piece)]
            least, most = finite.min(initial=0), finite.max(initial=0)
        low, high = min(low, least.item()), max(high, most.item())
    return low, high


class ValueRanges:
    """The interval of each tensor of a graph and of the graphs nested in it.

    `unknown` gives the interval of a tensor that the graph says nothing about, such as an input, by its type.
    `sizes` has the greatest value of named dimensions.
    """

    def __init__(
        self,
        graph: Graph,
        unknown: Callable[[DType], Interval] | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        self._unknown = unknown or of_type
        self._sizes = {name: dims.symbol(name, 0, high) for name, high in (sizes or {}).items()}
        self._known: dict[Value, Interval] = {}
        self.wrapping: set[Value] = set()
        """The integers whose exact value may lie outside their own type."""
        self._visit(graph, [self._unknown(x.dtype) for x in graph.inputs])

    def __getitem__(self, value: Value) -> Interval:
        if value not in self._known:
            self._known[value] = _of_constant(value)
        return self._known[value]

    def of_size(self, size: Dim) -> Interval:
        return Interval(*dims.bounds(dims.substitute(size, self._sizes)))

    def count(self, x: Value, axes: Iterable[int]) -> int:
        """Returns the most elements that `x` can have along these axes together."""
        return min(self.of_size(dims.product(x.shape[axis] for axis in axes)).high, dims.LARGEST_SIZE)

    def _visit(self, graph: Graph, inputs: Sequence[Interval]) -> list[Interval]:
        self._known.update(zip(graph.inputs, inputs))
        for node in graph.nodes:
            for y, found in zip(node.outputs, self._of_results(node)):
                self._known[y] = self._in_type(y, found)
        return [self[y] for y in graph.outputs]

    def _in_type(self, y: Value, found: Interval | None) -> Interval:
        if found is None or y.dtype.kind in "b?":
            return self._unknown(y.dtype)
        if y.dtype.is_float:
            limit, share = y.dtype.range[1], 0.0 if y.producer and y.producer.op.copies else _ROUNDING.get(y.dtype, 0.5)
            low, high = (
                end * (1 + share if outwards else 1 - share)
                for end, outwards in zip(found, (found.low < 0, found.high > 0))
            )
            return Interval(low if low >= -limit else -math.inf, high if high <= limit else math.inf)
        if not found.within(y.dtype.range):
            self.wrapping.add(y)
            return of_type(y.dtype)
        return Interval(int(found.low), int(found.high))

    def _of_results(self, node: Node) -> Sequence[Interval | None]:
        op = node.op
        if isinstance(op, ops.If):
            arguments = [self[x] for x in node.inputs[1:]]
            return [hull(pair) for pair in zip(*(self._visit(graph, arguments) for graph in op.graphs))]
        if isinstance(op, ops.While):
            return self._of_loop(op, [self[x] for x in node.inputs])
        if isinstance(op, ops.TopK):
            return self[node.inputs[0]], Interval(0, self.count(node.inputs[0], [op.axis]))
        return [self._of_result(node)] if len(node.outputs) == 1 else [None] * len(node.outputs)

    def _of_loop(self, op: ops.While, initial: list[Interval]) -> list[Interval]:
        """Each carried value is first taken for an unknown one. If a turn can leave that interval, it is unbounded."""
        carried, settled = [], []
        for old, new, first in zip(op.body.inputs, op.body.outputs, initial):
            usual, step = hull([first, self._unknown(old.dtype)]), _step_of_counter(old, new)
            if step is not None:  # No loop runs for the 2**31 turns that would take its counter further.
                usual = Interval(first.low, max(first.high, usual.high - 2 * _LARGEST_STEP))
            carried.append(first if old is new else usual)
            settled.append(step is not None)
        while True:
            results = zip(self._visit(op.body, carried), carried, settled)
            if not (escaping := [i for i, (new, old, stays) in enumerate(results) if not (stays or new.within(old))]):
                self._visit(op.condition, carried)
                return carried
            for index in escaping:
                carried[index], settled[index] = of_type(op.body.inputs[index].dtype), True

    def _of_result(self, node: Node) -> Interval | None:
        op, y = node.op, node.output
        if y.dtype.kind in "b?":
            return None
        if op.result_range:
            return Interval(*op.result_range)
        if isinstance(op, ops.Iota):
            return Interval(0, max(min(self.of_size(op.size).high, dims.LARGEST_SIZE) - 1, 0))
        if isinstance(op, ops.Dims):
            return hull(map(self.of_size, op.values or (0,))).clipped(-dims.LARGEST_SIZE, dims.LARGEST_SIZE)
        if not node.inputs or isinstance(op, ops.Opaque):
            return None
        x = node.inputs[0]
        if isinstance(op, ops.ArgExtreme | ops.NonZero):
            axes = [op.axis] if isinstance(op, ops.ArgExtreme) else range(x.rank)
            return Interval(0, max(self.count(x, [axis]) for axis in axes))
        if isinstance(op, ops.Cast):
            return _cast(self[x], x.dtype, op.to)
        if isinstance(op, ops.Dequantize):
            zero_point = self[node.inputs[2]] if node.inputs[2:] else Interval(0, 0)
            return _product(_corners(operator.sub, self[x], zero_point), self[node.inputs[1]])
        if isinstance(op, ops.Clamp):
            return self[x].clipped(*op.limits)
        if rule := _whole if op.is_rounding else _ELEMENTWISE.get(type(op)):
            return rule(*(self[operand] for operand in node.inputs))
        if op.picks or isinstance(op, ops.BindDim | ops.ReduceMean):
            filler = [(op.value, op.value)] if isinstance(op, ops.Pad) else []
            return hull([*(self[operand] for operand in op.data_operands(node.inputs)), *filler])
        return self._of_accumulation(node) if y.dtype.is_integer else None

    def _of_accumulation(self, node: Node) -> Interval | None:
        op, x = node.op, node.inputs[0]
        if isinstance(op, ops.ReduceSum | ops.CumSum):
            return _sum_of(self[x], self.count(x, op.axes if isinstance(op, ops.ReduceSum) else [op.axis]))
        if isinstance(op, ops.MatMul):
            return _sum_of(_product(self[x], self[node.inputs[1]]), self.count(x, [-1]))
        if isinstance(op, ops.ReduceProd):
            return _power(self[x], Interval(0, self.count(x, op.axes)))
        if isinstance(op, ops.ScatterElements | ops.ScatterND):
            updates = node.inputs[2]
            count = self.count(updates, range(updates.rank))
            if op.combine == "add":
                return _corners(operator.add, self[x], _sum_of(self[updates], count))
            return _product(self[x], _power(self[updates], Interval(0, count)))
        return None


def of_type(dtype: DType) -> Interval:
    return Interval(*dtype.range) if dtype.kind in "biu" else UNBOUNDED


def _of_constant(value: Value) -> Interval:
    if value.const is None or value.dtype.kind == "?":
        return of_type(value.dtype)
    if not 0 < value.const.size <= _LARGEST_FLOAT_CONSTANT:
        return Interval(*map(int, extremes(value.const))) if value.dtype.is_integer else of_type(value.dtype)
    array = value.array().astype(float) if value.dtype.is_float else value.array()
    low, high = array.min().item(), array.max().item()
    return Interval(low + 0, high + 0) if low <= high else UNBOUNDED


def _step_of_counter(old: Value, new: Value) -> int | None:
    if new.dtype.is_integer and new.made_by(ops.Add) and old in new.operands:
        step = new.operands[new.operands[0] is old].scalar()
        return int(step) if step is not None and 0 < step <= _LARGEST_STEP else None
    return None


def _cast(x: Interval, source: DType, to: DType) -> Interval:
    if not (source.is_float and to.is_integer):
        return x
    # An infinity has no integer, so a finite bound of the source's type holds.
    low, high = x.clipped(*source.range)
    return Interval(math.floor(low), math.ceil(high)).clipped(*to.range)


def _corners(function: Callable[[Any, Any], Any], x: Interval, y: Interval) -> Interval:
    """Bounds a function that is monotonic in each argument."""
    found = [function(a, c) for a, c in product(x, y)]
    return Interval(min(found), max(found)) if all(number == number for number in found) else UNBOUNDED


def _product(x: Interval, y: Interval) -> Interval:
    return _corners(lambda a, c: a * c if a and c else 0, x, y)


def _sum_of(term: Interval, most: int) -> Interval:
    return _product(term, Interval(0, most))


def _quotient(x: Interval, y: Interval) -> Interval:
    """Holds whichever way the quotient is rounded."""
    if isinstance(x.low, float) or isinstance(y.low, float):
        return _whole(_corners(operator.truediv, x, y)) if y.low > 0 or y.high < 0 else UNBOUNDED
    if y.low < 0 <= y.high:
        return Interval(-x.magnitude, x.magnitude)
    divisor = y if y.high < 0 else y.clipped(1, math.inf)
    return hull([_corners(operator.floordiv, x, divisor), _corners(lambda a, c: -(-a // c), x, divisor)])


def _whole(x: Interval) -> Interval:
    low, high = (float(round_(end)) if math.isfinite(end) else end for round_, end in zip((math.floor, math.ceil), x))
    return Interval(low, high)


def _logarithm(x: Interval) -> Interval:
    """The infinite logarithm of zero is left out, as a NaN is."""
    return Interval(*(math.log(max(end, math.ulp(0))) for end in x))


def _modulo(x: Interval, y: Interval) -> Interval:
    return Interval(min(y.low, 0), max(y.high, 0))


def _remainder(x: Interval, y: Interval) -> Interval:
    return hull([x.clipped(-y.magnitude, y.magnitude), (0, 0)])


def _power(x: Interval, y: Interval) -> Interval:
    if isinstance(x.low, float):
        return Interval(0.0, math.inf) if x.low >= 0 else UNBOUNDED
    most = max(x.magnitude, 1) ** min(max(y.high, 0), 65)  # Any greater power lies beyond all types.
    return Interval(-most if x.low < 0 else 0, most)


def _bitwise(x: Interval, y: Interval) -> Interval:
    limit = 1 << max(int(end if end >= 0 else ~end).bit_length() for end in (*x, *y))
    return Interval(-limit if min(x.low, y.low) < 0 else 0, limit - 1)


def _common_bits(x: Interval, y: Interval) -> Interval:
    masks = [each.high for each in (x, y) if each.low >= 0]
    return Interval(0, min(masks)) if masks else _bitwise(x, y)


def _shifted(function: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval]:
    return lambda x, y: _corners(function, x, y.clipped(0, 63))


_ELEMENTWISE: dict[type[Op], Callable[..., Interval]] = {
    ops.Add: lambda x, y: _corners(operator.add, x, y),
    ops.Sub: lambda x, y: _corners(operator.sub, x, y),
    ops.Mul: _product,
    ops.Div: _quotient,
    ops.FloorDiv: _quotient,
    ops.Mod: _modulo,
    ops.Remainder: _remainder,
    ops.Pow: _power,
    ops.Maximum: lambda x, y: _corners(max, x, y),
    ops.Minimum: lambda x, y: _corners(min, x, y),
    ops.Log: _logarithm,
    ops.Sqrt: lambda x: Interval(*(math.sqrt(max(end, 0)) for end in x)),
    ops.Neg: lambda x: Interval(-x.high, -x.low),
    ops.Abs: lambda x: Interval(max(x.low, -x.high, type(x.low)(0)), x.magnitude),
    ops.BitNot: lambda x: Interval(~x.high, ~x.low),
    ops.BitAnd: _common_bits,
    ops.BitOr: _bitwise,
    ops.BitXor: _bitwise,
    ops.ShiftLeft: _shifted(operator.lshift),
    ops.ShiftRight: lambda x, y: hull([_shifted(operator.rshift)(x, y), (0, 0)]),
}
