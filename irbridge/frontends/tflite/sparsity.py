"""Turns TFLite's sparse tensors, which are trees of dense and CSR levels, into a mask and its values."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from irbridge import limits, ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.formats.tflite.records import SparseAxis, Sparsity
from irbridge.ir import Array, Tensor, Value
from irbridge.ir.dtypes import UINT1
from irbridge.ir.tensors import DeferredTensor
from irbridge.ir.types import require


def densified(b: Builder, values: Tensor, shape: Sequence[int], sparsity: Sparsity) -> Value:
    """Returns a compressed constant, whose mask and values are computed only when they are needed."""
    if (size := math.prod(shape)) > limits.MAX_TABLE_ELEMENTS:
        raise UnsupportedError(f"a sparse tensor of shape {list(shape)} is beyond the limit")
    levels = _levels(shape, sparsity)
    places = np.sort(_places(levels))
    require(len(places) == values.size, f"a sparse tensor has {len(places)} places, but {values.size} values")
    require(np.diff(places).all(), "a sparse tensor lists one place twice")

    def mask() -> Array:
        flat = np.zeros(size, np.uint8)
        flat[_places(levels)] = 1
        return flat

    ordered = DeferredTensor(values.dtype, values.shape, lambda given: given[np.argsort(_places(levels))], values)
    return b.apply(ops.Densify(), b.constant(DeferredTensor(UINT1, shape, mask)), b.constant(ordered))


def _levels(shape: Sequence[int], sparsity: Sparsity) -> list[tuple[SparseAxis, int, int]]:
    """Pairs each level, in the order of storage, with its size and with its stride in the dense tensor."""
    rank, order, blocked = len(shape), list(sparsity.traversal_order), sparsity.block_map
    is_whole = sorted(order) == list(range(rank + len(blocked))) and len(sparsity.axes) == len(order)
    require(is_whole and set(blocked) <= set(range(rank)), "the levels of a sparse tensor do not suit its rank")
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for number, axis in enumerate(blocked):
        block = sparsity.axes[order.index(rank + number)].size
        require(block > 0 and sizes[axis] % block == 0, "the blocks of a sparse tensor do not divide it")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    return [(level, sizes[axis], strides[axis]) for level, axis in zip(sparsity.axes, order)]


def _places(levels: Sequence[tuple[SparseAxis, int, int]]) -> Array:
    """Returns the row-major position of each stored value."""
    places = np.zeros(1, np.int64)
    for level, size, stride in levels:
        if level.segments is None or level.indices is None:
            require(level.size == size, f"a dense level of a sparse tensor has size {level.size}, and not {size}")
            places = (places[:, None] + np.arange(size) * stride).reshape(-1)
            continue
        counts, indices = np.diff(level.segments), level.indices
        fits = len(counts) == len(places) and (counts >= 0).all() and counts.sum() == len(indices)
        require(fits and not level.segments[:1].any(), "the segments of a sparse tensor do not suit its indices")
        is_inside = ((indices >= 0) & (indices < size)).all() and (counts <= size).all()
        require(is_inside, "an index of a sparse tensor lies outside its axis")
        places = np.repeat(places, counts) + indices * stride
    return places
