"""Does long arithmetic on integers of any width, held as int32 digits so that no step overflows.

A number is a list of digits of one shape, least significant first. The last has the sign, and lies in [-BASE, BASE).
The others lie in [0, BASE). "Columns" are the same, but may have any value up to 2**30 in size.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import DType, Value
from irbridge.ir.dtypes import FLOAT32, INT32

BITS = 15
BASE = 1 << BITS
Digits = list[Value]


def count_for(magnitude: int) -> int:
    """Returns how many digits a number of this size needs, with a bit to spare for its sign."""
    return int(magnitude).bit_length() // BITS + 1


def _high(b: Builder, x: Value, bits: int = BITS) -> Value:
    return b.apply(ops.ShiftRight(), x, bits) if bits else x


def _low(b: Builder, x: Value, bits: int = BITS) -> Value:
    return b.apply(ops.BitAnd(), x, (1 << bits) - 1)


def _signed_low(b: Builder, x: Value, bits: int) -> Value:
    return b.sub(_low(b, b.add(x, 1 << bits - 1), bits), 1 << bits - 1)


def of_integer(b: Builder, x: Value, count: int) -> Digits:
    parts = list(accumulate(range(count - 1), lambda part, _: _high(b, part), initial=x))
    return [b.cast(part, INT32) for part in (*(_low(b, part) for part in parts[:-1]), parts[-1])]


def of_whole_float(b: Builder, x: Value, count: int) -> Digits:
    """Every step is exact: a product with a power of two, or a difference that is less than BASE."""
    parts = [x, *(b.floor(b.mul(x, float(BASE) ** -place)) for place in range(1, count))]
    digits = [b.sub(part, b.mul(above, BASE)) for part, above in pairwise(parts)]
    return [b.cast(digit, INT32) for digit in (*digits, parts[-1])]


def carried(b: Builder, columns: Sequence[Value], count: int) -> Digits:
    """Turns columns into `count` digits, which must be enough for the number."""
    digits, rest = [], columns[0]
    for place in range(1, count):
        digits.append(_low(b, rest))
        rest = b.add(_high(b, rest), columns[place]) if place < len(columns) else _high(b, rest)
    # The columns that are left over can only cancel what exceeds the last digit.
    return b.broadcast_all(*digits, _signed_low(b, rest, BITS) if len(columns) > count else rest)


def wrapped(b: Builder, columns: Sequence[Value], dtype: DType) -> Digits:
    """Keeps the low bits of a number, as arithmetic in `dtype` does."""
    *digits, top = carried(b, columns, dtype.bits // BITS + 1)
    return [*digits, (_signed_low if dtype.kind == "i" else _low)(b, top, dtype.bits % BITS)]


def added(b: Builder, x: Sequence[Value], y: Sequence[Value]) -> list[Value]:
    return [*map(b.add, x, y), *x[len(y) :], *y[len(x) :]]


def negated(b: Builder, x: Digits) -> list[Value]:
    return [b.neg(digit) for digit in x]


def multiplied(b: Builder, x: Digits, y: Digits) -> list[Value]:
    terms: list[list[Value]] = [[] for _ in (*x, *y)]
    for i, left in enumerate(x):
        for j, right in enumerate(y):
            term = b.mul(left, right)
            terms[i + j].append(_low(b, term))
            terms[i + j + 1].append(_high(b, term))
    return [reduce(b.add, column) for column in terms]


def summed(b: Builder, op: ops.ReduceSum | ops.CumSum, x: Digits, terms: int) -> list[Value]:
    """Sums at most `terms` elements. Where that could overflow, it sums a few bits of each digit at a time."""
    if (width := 2 * BITS - (terms - 1).bit_length()) >= BITS:
        return [b.apply(op, digit) for digit in x]
    columns: list[Value] = []
    for place, digit in enumerate(x):
        for offset in range(0, BITS, width):
            part = _high(b, digit, offset)
            total = b.apply(op, _low(b, part, width) if offset + width < BITS else part)
            moved = multiplied(b, of_integer(b, total, 3), [b.scalar(1 << offset, INT32)])
            columns = added(b, columns, [b.scalar(0, INT32)] * place + moved)
    return columns


def is_negative(b: Builder, x: Digits) -> Value:
    return b.less(x[-1], 0)


def magnitude(b: Builder, x: Digits) -> Digits:
    negative = is_negative(b, x)
    return carried(b, [b.select(negative, b.neg(digit), digit) for digit in x], len(x) + 1)


def low_word(b: Builder, x: Digits) -> Value:
    """Returns the int32 that has the number's lowest 32 bits."""
    word = x[0] if len(x) == 1 else b.add(b.mul(x[1], BASE), x[0])
    return word if len(x) < 3 else b.add(word, b.mul(_signed_low(b, x[2], 2), BASE * BASE))


def as_float(b: Builder, x: Digits) -> Value:
    return reduce(lambda total, digit: b.add(b.mul(total, BASE), digit), [b.cast(d, FLOAT32) for d in reversed(x)])


def divided(b: Builder, x: Digits, largest_remainder: Value, bound: int) -> tuple[Digits, Value]:
    """Divides a number that is not negative by `largest_remainder + 1`, which is at most `bound` and may be 2**31.

    Returns the quotient and the remainder. A small divisor takes several bits at a step, and a large one takes one.
    """
    step = min(31 - (bound - 1).bit_length(), BITS)
    quotient, rest = [], b.scalar(0, INT32)
    for digit in reversed(x):
        result = b.scalar(0, INT32)
        for above in range(BITS, 0, -max(step, 1)):
            width = min(max(step, 1), above)
            bits = _high(b, digit if above == BITS else _low(b, digit, above), above - width)
            if step:
                divisor, rest = b.add(largest_remainder, 1), b.add(b.mul(rest, 1 << width), bits)
                part = b.div(rest, divisor)
                rest = b.sub(rest, b.mul(part, divisor))
            else:  # 2 * rest + bit - divisor, in an order that cannot overflow.
                excess = b.add(b.sub(rest, b.sub(largest_remainder, rest)), b.sub(bits, 1))
                goes = b.greater_equal(excess, 0)
                part = b.cast(goes, INT32)
                rest = b.add(b.add(excess, b.select(goes, 0, largest_remainder)), b.sub(1, part))
            result = b.add(b.mul(result, 1 << width), part)
        quotient.append(result)
    return quotient[::-1], rest


def extreme(b: Builder, x: Digits, reduction: ops.Reduce) -> tuple[Digits, Value]:
    """Returns the result of a ReduceMax or ReduceMin, and a mask of the elements that equal it."""
    loser = -2 * BASE if isinstance(reduction, ops.ReduceMax) else 2 * BASE
    digits = [b.apply(reduction, x[-1])]
    leads = b.equal(x[-1], digits[0])
    for digit in reversed(x[:-1]):
        candidates = b.select(leads, digit, loser)
        digits.insert(0, b.apply(reduction, candidates))
        leads = b.equal(candidates, digits[0])
    return digits, leads
