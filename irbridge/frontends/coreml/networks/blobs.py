"""Converts between the types in which blobs are held.

To Core ML every blob holds floats. Sizes, indices and flags are held as int32 or bool until floats are needed, so that
arithmetic on shapes stays symbolic and token ids stay integers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from irbridge import ops
from irbridge.build import symbolic
from irbridge.build.builder import Builder
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import BOOL, FLOAT32, INT32
from irbridge.ir.types import require

_LARGEST_WHOLE = 1 << 24


def floats(b: Builder, x: Value) -> Value:
    return b.cast(x, FLOAT32)


def integers(b: Builder, x: Value) -> Value:
    return b.cast(x, INT32)


def flags(b: Builder, x: Value) -> Value:
    return x if x.dtype is BOOL else b.not_equal(x, 0)


def _is_whole(x: Value) -> bool:
    if x.dtype is INT32 or x.const is None or x.const.size > symbolic.MOST_ELEMENTS:
        return x.dtype is INT32
    array = x.array().astype(np.float64)
    return bool(((np.abs(array) <= _LARGEST_WHOLE) & (array == np.floor(array))).all())


def of_one_type(b: Builder, values: Sequence[Value]) -> list[Value]:
    """Brings blobs to one type, for layers that only move elements."""
    if len({x.dtype for x in values}) == 1:
        return list(values)
    convert = integers if all(map(_is_whole, values)) else floats
    return [convert(b, x) for x in values]


def for_arithmetic(b: Builder, values: Sequence[Value]) -> list[Value]:
    """Keeps blobs as integers if all are sizes or whole constants, which cannot overflow, and else makes floats."""
    are_sizes = any(x.made_by(ops.Dims) for x in values)
    are_sizes = are_sizes and all(x.made_by(ops.Dims) or (x.const is not None and _is_whole(x)) for x in values)
    return [(integers if are_sizes else floats)(b, x) for x in values]


def as_sizes(b: Builder, whole_numbers: Value) -> Value:
    """Returns the numbers as sizes, if they follow from sizes alone."""
    sizes = integers(b, whole_numbers) if whole_numbers.rank == 1 else whole_numbers
    return sizes if sizes.made_by(ops.Dims) else whole_numbers


def constant_integers(b: Builder, x: Value, role: str) -> list[int]:
    require(x.const is None or x.const.size <= symbolic.MOST_ELEMENTS, f"{role} is too long")
    return integers(b, x).array(role).reshape(-1).tolist()


def as_images(b: Builder, x: Value, function: Callable[[Value], Value], rank: int = 4) -> Value:
    """Applies a function of [batch, channels, height, width] to a blob in which all leading axes are batch."""
    require(x.rank >= rank - 1, f"the input must have rank {rank - 1} or more")
    front = x.shape[: 1 - rank]
    y = function(b.reshape(x, (dims.product(front), *x.shape[1 - rank :])))
    return b.reshape(y, (*front, *y.shape[1:]))
