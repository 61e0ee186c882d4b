"""Computes a wide integer anew from the nodes that made it, in a form that loses none of its high bits."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from irbridge import ops
from irbridge.analysis.ranges import ValueRanges
from irbridge.build.rewrite import Rewriter
from irbridge.errors import UnsupportedError
from irbridge.ir import Node, Op, Value
from irbridge.ir.dtypes import FLOAT32, INT32
from irbridge.passes.wide_integers import digits
from irbridge.passes.wide_integers.digits import Digits

Found = TypeVar("Found")

LARGEST_WINDOW = 1 << 29
"""Three numbers of this size have a sum that fits int32."""
_SMALL_OFFSET = 1 << 16
_LONGEST_CHAIN = 100
_LARGEST_EXPONENT = 64


class NoExactFormError(UnsupportedError):
    """Its argument is the node whose exact result cannot be computed."""


class ExactValues:
    """Builds the exact forms of one graph's values. It takes the values as they were before the rewrite began."""

    def __init__(
        self,
        b: Rewriter,
        ranges: ValueRanges,
        operands: Mapping[Node, Sequence[Value]],
        outgrows: Callable[[Value], bool],
    ) -> None:
        self.b, self._ranges, self._operands, self._outgrows = b, ranges, operands, outgrows
        self._digits: dict[Value, Digits] = {}
        self._windowed: dict[tuple[Value, int], Value] = {}
        self._depth = 0

    def windowed(self, x: Value, window: int) -> Value:
        """Returns an int32 that equals `x` within ±`window`, and lies beyond that on the same side where `x` does.

        That is enough for a clamp or for a comparison with a small number, and mostly far cheaper than digits.
        """
        if (x, window) not in self._windowed:
            self._windowed[x, window] = self._nested(x, lambda: self._find_windowed(x, window))
        return self._windowed[x, window]

    def digits(self, x: Value) -> Digits:
        if x not in self._digits:
            self._digits[x] = self._nested(x, lambda: self._find_digits(x))
        return self._digits[x]

    def as_float(self, x: Value) -> Value:
        """A product, or a sum with a small number, loses hardly more in floats than its cast would."""
        b, node = self.b, x.producer
        if x.const is not None or not self._outgrows(x):
            return b.cast(b.current(x), FLOAT32)
        if node and x not in self._ranges.wrapping:
            op, operands = node.op, self._operands[node]
            if isinstance(op, ops.Cast) and operands[0].dtype.is_float:
                return self.whole(node)
            is_offset = isinstance(op, ops.Add | ops.Sub) and not self.are_all_large(node)
            if is_offset or isinstance(op, ops.Mul | ops.Movement):
                y = self._nested(x, lambda: b.apply(op, *map(self.as_float, operands)))
                return b.apply(ops.Add(), y, 0.0) if isinstance(op, ops.Mul) else y  # An integer has no -0.
        return digits.as_float(b, self.digits(x))

    def are_all_large(self, node: Node) -> bool:
        return all(self._ranges[x].magnitude > _SMALL_OFFSET for x in self._operands[node])

    def _nested(self, x: Value, find: Callable[[], Found]) -> Found:
        if self._depth > _LONGEST_CHAIN:
            raise NoExactFormError(x.producer)
        self._depth += 1
        try:
            return find()
        finally:
            self._depth -= 1

    def _find_windowed(self, x: Value, window: int) -> Value:
        b, node, edge = self.b, x.producer, window + 1
        if x.const is not None:
            return b.constant(x.array().clip(max(-edge, x.dtype.range[0]), edge), INT32)
        if self._ranges[x].within(INT32.range):
            return b.cast(b.current(x), INT32)
        if node and self._outgrows(x) and x not in self._ranges.wrapping:
            op, operands = node.op, self._operands[node]
            if isinstance(op, ops.Cast) and operands[0].dtype.is_float:
                reach = 1 << window.bit_length()  # Unlike the window's edge, a power of two is a float32.
                return b.cast(b.clamp(self.whole(node), -reach, reach), INT32)
            if _only_picks(op) or isinstance(op, ops.Maximum | ops.Minimum | ops.ReduceMax | ops.ReduceMin):
                data = op.data_operands(operands)
                return b.apply(op, *(self.windowed(y, window) if y in data else b.current(y) for y in operands))
            if isinstance(op, ops.Add | ops.Sub):
                offset = min(self._ranges[y].magnitude for y in operands)
                if (wider := window + offset) <= LARGEST_WINDOW:
                    parts = (b.clamp(self.windowed(y, wider), -wider - 1, wider + 1) for y in operands)
                    return b.apply(op, *parts)
            if isinstance(op, ops.Mul) and edge < digits.BASE:  # A factor beyond the window takes the product along.
                return b.apply(op, *(b.clamp(self.windowed(y, window), -edge, edge) for y in operands))
        number = self.digits(x)
        is_far = b.greater(b.abs(digits.as_float(b, number)), 2 * LARGEST_WINDOW)
        side = b.select(digits.is_negative(b, number), b.scalar(-edge, INT32), edge)
        return b.select(is_far, side, digits.low_word(b, number))

    def whole(self, cast: Node) -> Value:
        """Returns the result of a cast from a float, as a float32."""
        rounding = ops.Round() if vars(cast.op)["rounding"] == "nearest" else ops.Trunc()
        return self.b.apply(rounding, self.b.cast(self.b.current(self._operands[cast][0]), FLOAT32))

    def _find_digits(self, x: Value) -> Digits:
        b, node, count = self.b, x.producer, digits.count_for(self._ranges[x].magnitude)
        if x.const is not None or not self._outgrows(x):
            word = b.current(x)
            return digits.of_integer(b, word if word.dtype.bits >= 32 else b.cast(word, INT32), count)
        if node is None or (columns := self._columns(node, count)) is None:
            raise NoExactFormError(node)
        return digits.wrapped(b, columns, x.dtype) if x in self._ranges.wrapping else digits.carried(b, columns, count)

    def _columns(self, node: Node, count: int) -> list[Value] | None:
        b, op, operands = self.b, node.op, self._operands[node]
        if isinstance(op, ops.Cast):
            is_float = operands[0].dtype.is_float
            return digits.of_whole_float(b, self.whole(node), count) if is_float else self.digits(operands[0])
        if _only_picks(op):
            data = {y: self._padded(y, count) for y in op.data_operands(operands)}
            return [b.apply(op, *(data[y][i] if y in data else b.current(y) for y in operands)) for i in range(count)]
        if isinstance(op, ops.ReduceSum | ops.CumSum):
            terms = self._ranges.count(operands[0], op.axes if isinstance(op, ops.ReduceSum) else [op.axis])
            return digits.summed(b, op, self.digits(operands[0]), terms) if terms <= LARGEST_WINDOW else None
        if isinstance(op, ops.ReduceMax | ops.ReduceMin):
            return digits.extreme(b, self.digits(operands[0]), op)[0]
        return self.elementwise(node) if op.is_elementwise else None

    def elementwise(self, node: Node) -> list[Value] | None:
        """Returns the columns of an elementwise node's result, if there is long arithmetic for its op."""
        b, op, operands = self.b, node.op, self._operands[node]
        x, y = operands[0], operands[-1]
        if isinstance(op, ops.Add):
            return digits.added(b, self.digits(x), self.digits(y))
        if isinstance(op, ops.Sub):
            return digits.added(b, self.digits(x), digits.negated(b, self.digits(y)))
        if isinstance(op, ops.Neg):
            return digits.negated(b, self.digits(x))
        if isinstance(op, ops.Abs):
            return digits.magnitude(b, self.digits(x))
        if isinstance(op, ops.Mul):
            return digits.multiplied(b, self.digits(x), self.digits(y))
        if isinstance(op, ops.BitAnd | ops.BitOr | ops.BitXor):
            return [b.apply(op, *pair) for pair in zip(*self._aligned(x, y))]
        if isinstance(op, ops.Maximum | ops.Minimum):
            takes_x = self.compared(ops.Greater(), *(operands if isinstance(op, ops.Maximum) else operands[::-1]))
            return [b.select(takes_x, *pair) for pair in zip(*self._aligned(x, y))]
        if isinstance(op, ops.ShiftLeft):
            return digits.multiplied(b, self.digits(x), self._power_of_two(y))
        if isinstance(op, ops.ShiftRight) and not op.round:
            # x >> n is x * 2**(75 - n), less its five lowest digits.
            factor = self._power_of_two(y, lambda amount: 5 * digits.BITS - amount)
            columns = digits.multiplied(b, self.digits(x), factor)
            return digits.carried(b, columns, max(len(columns), 6))[5:]
        if isinstance(op, ops.Pow) and (exponent := y.scalar()) is not None and 0 < exponent <= _LARGEST_EXPONENT:
            return self._power(x, int(exponent))
        return self._division(op, x, y) if op.is_division and self._ranges[y].within(INT32.range) else None

    def compared(self, op: Op, x: Value, y: Value) -> Value:
        b = self.b
        if (window := min(self._ranges[x].magnitude, self._ranges[y].magnitude)) <= LARGEST_WINDOW:
            return b.apply(op, self.windowed(x, window), self.windowed(y, window))
        columns = digits.added(b, self.digits(x), digits.negated(b, self.digits(y)))
        return b.apply(op, digits.as_float(b, digits.carried(b, columns, len(columns) + 1)), 0)

    def _padded(self, x: Value, count: int) -> Digits:
        number = self.digits(x)
        return number if len(number) == count else digits.carried(self.b, number, count)

    def _aligned(self, x: Value, y: Value) -> tuple[Digits, Digits]:
        count = max(len(self.digits(x)), len(self.digits(y)))
        return self._padded(x, count), self._padded(y, count)

    def _power_of_two(self, amount: Value, exponent: Callable[[int], int] = int) -> Digits:
        b, (least, most) = self.b, self._ranges[amount].clipped(0, 63)
        powers = [1 << exponent(each) for each in range(least, most + 1)]
        index = b.sub(b.clamp(self.windowed(amount, 63), least, most), least)
        tables = (
            b.constant([power >> digits.BITS * place & digits.BASE - 1 for power in powers], INT32)
            for place in range(digits.count_for(max(powers)))
        )
        return [b.gather(table, index, 0) for table in tables]

    def _power(self, x: Value, exponent: int) -> Digits:
        b, result = self.b, self.digits(x)
        for bit in bin(exponent)[3:]:
            for factor in (result, self.digits(x))[: 1 + int(bit)]:
                result = digits.wrapped(b, digits.multiplied(b, result, factor), x.dtype)
        return result

    def _division(self, op: Op, x: Value, y: Value) -> list[Value]:
        """Divides the magnitudes, which truncates, and then gives the quotient or the remainder its sign."""
        b, dividend, divisor = self.b, self.digits(x), self.b.cast(self.b.current(y), INT32)
        below, against = digits.is_negative(b, dividend), b.less(divisor, 0)
        size = digits.magnitude(b, dividend)[: len(dividend)] if self._ranges[x].low < 0 else dividend
        largest = b.select(against, b.sub(-1, b.minimum(divisor, 0)), b.sub(b.maximum(divisor, 1), 1))
        quotient, rest = digits.divided(b, size, largest, max(self._ranges[y].magnitude, 1))
        differ = b.logical_xor(below, against)
        steps_down = b.logical_and(differ, b.greater(rest, 0))
        if isinstance(op, ops.Mod | ops.Remainder):
            rest = b.select(below, b.neg(rest), rest)
            rest = b.add(rest, b.select(steps_down, divisor, 0)) if isinstance(op, ops.Mod) else rest
            return digits.of_integer(b, rest, 3)
        columns = [b.select(differ, b.neg(digit), digit) for digit in quotient]
        return digits.added(b, columns, [b.neg(b.cast(steps_down, INT32))]) if isinstance(op, ops.FloorDiv) else columns


def _only_picks(op: Op) -> bool:
    """Says whether the op can run on each digit apart. Padding with another number than zero cannot."""
    return op.copies and not (isinstance(op, ops.Pad) and op.value)
