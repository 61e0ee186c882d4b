"""Reads the pools, and the inverse of MaxPool."""

from __future__ import annotations

import itertools
import math

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.operators.windows import Window, explicit_window, window
from irbridge.frontends.onnx.registry import Ints, NodeFacts, reads
from irbridge.ir import Value, dims, dtypes
from irbridge.ir.types import require
from irbridge.lowering.decompositions.precision import widen

_MOST_INDEXED_TAPS = 4096


@reads("MaxPool")
def max_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    node: NodeFacts,
) -> tuple[Value, Value | None]:
    op = ops.MaxPool(
        *window(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode), kernel=kernel_shape
    )
    y = b.apply(op, x)
    return y, _places_of_maxima(b, op, x, y, storage_order) if node.wants(1) else None


def _places_of_maxima(b: Builder, op: ops.MaxPool, x: Value, y: Value, column_major: int) -> Value:
    """Finds the flat index in x of the first maximum in each window."""
    if math.prod(op.kernel) > _MOST_INDEXED_TAPS:
        raise UnsupportedError(f"the indices of a pool with more than {_MOST_INDEXED_TAPS} taps are not supported")
    order = (0, 1, *range(x.rank - 1, 1, -1)) if column_major else range(x.rank)
    places = b.transpose(b.reshape(b.iota(x.size, dtypes.INT64), [x.shape[axis] for axis in order]), order)
    pads = dict(enumerate(op.pads, 2))
    padded, places = b.pad(x, pads), b.pad(places, pads, "constant", -1)
    found = b.scalar(-1, dtypes.INT64)
    for tap in reversed(list(itertools.product(*map(range, op.kernel)))):
        starts = [offset * dilation for offset, dilation in zip(tap, op.dilations)]
        under_tap = ops.Slice((0, 0, *starts), y.shape, (1, 1, *op.strides))
        place = b.apply(under_tap, places)
        is_maximum = b.logical_and(b.equal(b.apply(under_tap, padded), y), b.greater_equal(place, 0))
        found = b.select(is_maximum, place, found)
    return found


@reads("AveragePool")
def average_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    require(x.dtype.is_float, "it takes floats")
    stated = window(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations)
    rounded = window(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    counts_pads = bool(count_include_pad) and any(pair != (0, 0) for pair in stated.pads)
    if counts_pads and rounded != stated:  # The stated padding counts, but not what rounding up adds to it.
        beyond = tuple((0, after - given) for (_, after), (_, given) in zip(rounded.pads, stated.pads))
        x, rounded, counts_pads = b.pad(x, dict(enumerate(stated.pads, 2))), Window(*stated[:2], beyond), False
    return b.apply(ops.AvgPool(*rounded, kernel=kernel_shape, count_pads=counts_pads), x)


@reads("LpPool")
def lp_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: float = 2.0,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    placed = window(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    mean = b.apply(ops.AvgPool(*placed, kernel=kernel_shape, count_pads=True), _powers(b, x, p))
    return b.cast(_root(b, b.mul(mean, math.prod(kernel_shape)), p), x.dtype)


def _powers(b: Builder, x: Value, p: float) -> Value:
    require(x.dtype.is_float and p > 0, "it takes floats, and a positive p")
    x = widen(b, x)
    return b.mul(x, x) if p == 2 else b.pow(b.abs(x), p)


def _root(b: Builder, x: Value, p: float) -> Value:
    return b.sqrt(x) if p == 2 else b.pow(x, 1 / p)


def _spatial_axes(x: Value) -> range:
    require(x.rank >= 2, "it needs a batch and channels")
    return range(2, x.rank)


@reads("GlobalAveragePool")
def global_average_pool(b: Builder, x: Value) -> Value:
    return b.mean(x, _spatial_axes(x))


@reads("GlobalMaxPool")
def global_max_pool(b: Builder, x: Value) -> Value:
    return b.reduce(ops.ReduceMax, x, _spatial_axes(x))


@reads("GlobalLpPool")
def global_lp_pool(b: Builder, x: Value, *, p: float = 2.0) -> Value:
    return b.cast(_root(b, b.sum(_powers(b, x, p), _spatial_axes(x)), p), x.dtype)


@reads("MaxUnpool", since=9)
def max_unpool(
    b: Builder,
    x: Value,
    indices: Value,
    shape: Value | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """As in ONNX Runtime, the indices are offsets in the whole result, whether or not its shape is given."""
    require(len(kernel_shape) == x.rank - 2 > 0, "the kernel does not suit the input")
    window = ops.ConvTranspose(*explicit_window(x.rank - 2, pads, strides, None))
    spatial = window.spatial_sizes(x.shape[2:], kernel_shape)
    sizes = b.dims_of(shape, 0) if shape else (*x.shape[:2], *spatial)
    zeros, (places, values) = (
        b.full((dims.product(sizes),), 0, x.dtype),
        (b.reshape(v, (x.size,)) for v in (indices, x)),
    )
    return b.reshape(b.apply(ops.ScatterElements(0), zeros, places, values), sizes)
