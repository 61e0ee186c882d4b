"""Computes Rescale and FixedMul for targets whose widest integer is int32, by long multiplication.

These are not registered, since a target with int64 needs a fifth of the nodes. One without calls them itself.
"""

from __future__ import annotations

from functools import reduce

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir.dtypes import INT32, Array
from irbridge.ir.graph import Value

_WIDTH = 14
"""This is the width of a digit in bits. Three products of two digits, and a carry, add up within int32."""
_BASE = 1 << _WIDTH


def _digits(b: Builder, x: Value, bits: int) -> list[Value]:
    """Splits an int32 below 2**bits in size into digits, lowest first. The last digit has the sign."""
    digits = []
    for _ in range((bits - 1) // _WIDTH):
        above = b.floordiv(x, _BASE)
        digits.append(b.sub(x, b.mul(above, _BASE)))
        x = above
    return [*digits, x]


def _constant_digits(b: Builder, numbers: Array) -> list[Value]:
    """Splits an array of Python integers, none of them negative, into digits."""
    places = range(0, max(int(numbers.max()).bit_length(), 1), _WIDTH)
    return [b.constant(np.array((numbers >> place) % _BASE, np.int32)) for place in places]


def _high_digits(b: Builder, x: list[Value], y: list[Value], addend: list[Value], dropped: int) -> Value:
    """Computes (x * y + addend) >> (dropped digits), which must fit int32."""
    columns: list[list[Value]] = [[] for _ in range(max(len(x) + len(y) - 1, len(addend), dropped + 1))]
    for place, digit in enumerate(addend):
        columns[place] += [digit] * (digit.scalar() != 0)
    for i, left in enumerate(x):
        for j, right in enumerate(y):
            columns[i + j] += [b.mul(left, right)] if right.scalar() != 0 else []
    for place in range(dropped):
        if columns[place]:
            columns[place + 1].append(b.floordiv(reduce(b.add, columns[place]), _BASE))
    for place in range(len(columns) - 1, dropped, -1):  # This may wrap on the way, and still ends right.
        if columns[place]:
            columns[place - 1].append(b.mul(reduce(b.add, columns[place]), _BASE))
    return reduce(b.add, columns[dropped], b.scalar(0, INT32))


def rescale_in_32_bits(b: Builder, op: ops.Rescale, x: Value, multiplier: Value, shift: Value) -> Value | None:
    """Returns None unless the parameters are constants. The scaled value must fit int32, as the op demands."""
    if multiplier.const is None or shift.const is None or x.dtype.bits > 32 or multiplier.array().min() < 0:
        return None
    shape = [-1 if axis == op.axis else 1 for axis in range(max(x.rank, 1))]
    factors, shifts = (vector.array().astype(object).reshape(shape) for vector in (multiplier, shift))
    if shifts.min() < 1:
        return None
    dropped = -(-shifts.max() // _WIDTH)
    spare, half = dropped * _WIDTH - shifts, 1 << (shifts - 1)  # Scaled up by `spare`, all shifts are whole digits.
    value = b.sub(b.cast(x, INT32), op.input_zp)
    if op.rounding == "double" and shifts.max() > 31:
        nudge = (shifts > 31).astype(object) * (1 << 30)
        pairs = _constant_digits(b, np.stack([half - nudge, half + nudge]) << spare)
        negative = b.less(value, 0)
        addend = [b.select(negative, *(b.squeeze(part, 0) for part in b.split(pair, 0, 2))) for pair in pairs]
    else:
        addend = _constant_digits(b, half << spare)
    digits = _digits(b, value, min(x.dtype.bits + 1, 32))
    scaled = _high_digits(b, digits, _constant_digits(b, factors << spare), addend, dropped)
    (low, high), (least, most) = op.to.range, INT32.range
    bounded = b.clamp(scaled, max(low - op.output_zp, least), min(high - op.output_zp, most))
    result = b.cast(b.add(bounded, op.output_zp), op.to)
    return b.reshape(result, x.shape) if result.size == x.size else b.broadcast(result, x.shape)


def fixed_product_in_32_bits(b: Builder, op: ops.FixedMul, x: Value, y: Value) -> Value | None:
    """Returns None if there is no shift. The shifted product must fit int32, as the op demands."""
    if not op.shift:
        return None
    dropped = -(-op.shift // _WIDTH)
    spare = dropped * _WIDTH - op.shift
    left, right = (_digits(b, b.cast(value, INT32), value.dtype.bits + 1) for value in (x, y))
    carry, scaled = b.scalar(0, INT32), []
    for digit in right:
        total = b.add(b.mul(digit, 1 << spare), carry)
        low, carry = _digits(b, total, 2 * _WIDTH)
        scaled.append(low)
    half = _constant_digits(b, np.array([1 << dropped * _WIDTH - 1], object))
    result = _high_digits(b, left, [*scaled, carry], [b.reshape(digit, ()) for digit in half], dropped)
    return b.broadcast(result, op.infer(x.type, y.type).shape)
