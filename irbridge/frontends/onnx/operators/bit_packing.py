"""Reads Pack and Unpack, which store small unsigned integers in a stream of bits, least significant first."""

from __future__ import annotations

import numpy as np

from irbridge.build.builder import Builder
from irbridge.frontends.onnx.registry import element_type, reads
from irbridge.frontends.operands import as_scalar
from irbridge.ir import Dim, Value, dims
from irbridge.ir.dtypes import INT32, UINT8, UINT32
from irbridge.ir.types import dims_fit, require


def _grouping(bits: int | None, radix: int | None, group_size: int | None) -> tuple[int, int, int]:
    """Returns the radix, the number of digits in a group, and the number of bits that store a group."""
    if bits is not None:
        require(radix is None and group_size is None and 1 <= bits <= 8, "bits must be 1 to 8, and exclude radix")
        return 1 << bits, 1, bits
    radix, group_size = radix or 0, group_size or 0
    is_valid = 2 <= radix <= 256 and 0 < group_size < 63 and radix**group_size < 2**63
    require(is_valid, "it needs bits, or a radix of 2 to 256 and a group_size whose groups fit in 63 bits")
    return radix, group_size, (radix**group_size - 1).bit_length()


def _in_groups(b: Builder, x: Value, count: Dim, size: int) -> Value:
    """Cuts or pads the last axis to `count * size` elements, and splits it into `count` groups."""
    fitted = b.slice(b.pad(x, {-1: (0, size)}), -1, 0, count * size)
    return b.reshape(fitted, (*x.shape[:-1], count, size))


def _joined(b: Builder, groups: Value) -> Value:
    return b.reshape(groups, (*groups.shape[:-2], groups.shape[-2] * groups.shape[-1]))


def _in_base(b: Builder, digits: Value, old: int, new: int, length: int) -> Value:
    """Rewrites the numbers whose digits lie along the last axis in another base, with `length` digits.

    This is long multiplication, so every intermediate result fits in 32 bits however large the numbers are.
    """
    count = dims.fixed(digits.shape[-1])
    powers = [[old**place // new**column % new for column in range(length)] for place in range(count)]
    sums = b.sum(b.mul(b.unsqueeze(digits, -1), b.constant(powers, INT32)), [-2], keep=False)
    columns = b.split(sums, -1, length)
    for place in range(1, length):
        columns[place] = b.add(columns[place], b.floordiv(columns[place - 1], new))
    return b.mod(b.concat(columns, -1), new)


def _bits_of(b: Builder, words: Value) -> Value:
    """Returns the bits of each word along a new last axis."""
    if words.dtype is UINT8:
        return b.gather(b.constant(np.arange(256)[:, None] >> np.arange(8) & 1, INT32), b.cast(words, INT32), 0)
    shifted = b.floordiv(b.unsqueeze(b.bitcast(words, INT32), -1), b.constant(256 ** np.arange(4), INT32))
    return _joined(b, _bits_of(b, b.cast(b.mod(shifted, 256), UINT8)))


def _as_rows(b: Builder, x: Value) -> Value:
    """Flattens all axes but the last, so that the groups and their bits stay within every format's greatest rank."""
    return b.flatten(x, x.rank - 1)


@reads("Pack", since=29)
def pack(
    b: Builder,
    x: Value,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    output_type: int = 2,
    radix: int | None = None,
) -> Value:
    radix, group_size, width = _grouping(bits, radix, group_size)
    word = element_type(output_type)
    require(x.dtype is UINT8 and word in (UINT8, UINT32), "it packs uint8 into uint8 or uint32")
    x = b.move_axis(x, axis, -1)
    groups = dims.ceildiv(x.shape[-1], group_size)
    digits = _in_groups(b, b.cast(_as_rows(b, x), INT32), groups, group_size)
    count = dims.ceildiv(groups * width, word.bits)
    stream = _in_groups(b, _joined(b, _in_base(b, digits, radix, 2, width)), count, word.bits)
    # As an int32, the top bit of a uint32 is worth -2**31.
    weights = b.constant((np.uint32(1) << np.arange(word.bits, dtype=np.uint32)).view(np.int32))
    words = b.reshape(b.sum(b.mul(stream, weights), [-1]), (*x.shape[:-1], count))
    return b.move_axis(b.cast(words, word) if word is UINT8 else b.bitcast(words, word), -1, axis)


@reads("Unpack", since=29)
def unpack(
    b: Builder,
    x: Value,
    count: Value,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Value:
    radix, group_size, width = _grouping(bits, radix, group_size)
    require(x.dtype in (UINT8, UINT32), "it unpacks uint8 or uint32")
    x = b.move_axis(x, axis, -1)
    (length,) = b.dims_of(as_scalar(b, count, "the count"), 0)
    groups = dims.ceildiv(length, group_size)
    fits = dims_fit(x.shape[-1], dims.ceildiv(groups * width, x.dtype.bits)) and not dims.is_less(length, 0)
    require(fits, "the number of words does not suit the count")
    stream = _in_groups(b, _joined(b, _bits_of(b, _as_rows(b, x))), groups, width)
    digits = b.slice(_joined(b, _in_base(b, stream, 2, radix, group_size)), -1, 0, length)
    y = b.move_axis(b.reshape(b.cast(digits, UINT8), (*x.shape[:-1], length)), -1, axis)
    return b.dense(y) or y
