"""Writes palettes and sparse weights as lookups over their packed parts. Runtimes expand them once, on loading."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.rules import RULES, NodeContext, writes
from irbridge.ir import Op, Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.ir.types import replaced


@writes(ops.Palette, "Gather", typed_by=1)
def palette(w: GraphWriter, op: ops.Palette, indices: Value, table: Value) -> Wire:
    *groups, stride, length = dims.fixed_shape(table.shape)
    places = w.cast(indices, INT32)
    for axis in reversed(range(indices.rank)):
        if groups[axis] > 1:
            size = dims.fixed(indices.shape[axis])
            starts = np.arange(size) * groups[axis] // size * stride
            places = w.node("Add", places, w.constant(starts.reshape(-1, *[1] * (indices.rank - axis - 1)), INT32))
        stride *= groups[axis]
    if length == 1:
        return w.node("Gather", w.reshaped(table, (stride,)), places)
    vectors, rank, axis = w.node("Gather", w.reshaped(table, (stride, length)), places), indices.rank, op.vector_axis
    if axis < rank - 1:
        vectors = w.node("Transpose", vectors, perm=(*range(axis + 1), rank, *range(axis + 1, rank)))
    return w.node("Reshape", vectors, w.sizes.vector(replaced(indices.shape, axis, indices.shape[axis] * length)))


@writes(ops.Densify, "Gather", typed_by=1)
def densify(w: GraphWriter, op: ops.Densify, mask: Value, values: Value) -> Wire:
    """A set bit's running count is its place among the values, once a zero stands before them."""
    bits = w.node("Reshape", w.cast(mask, INT32), w.integers([-1]))
    places = w.node("Mul", w.node("CumSum", bits, w.constant(0, INT32)), bits)
    choices = w.node("Concat", w.constant([0], values.dtype), values, axis=0)
    return w.node("Gather", choices, w.node("Reshape", places, w.sizes.vector(mask.shape)))


@RULES.rejects(ops.Palette, ops.Densify)
def computed_sizes(at: NodeContext, op: Op, *operands: Value) -> str | None:
    return None if all(x.type.is_static for x in operands) else "compressed data needs a fixed shape"
