"""Folds the scales of a palettised weight into its tables.

A palette that is scaled afterwards is reported not to load on the Neural Engine (apple/coremltools, change 2688).
"""

from __future__ import annotations

import math

import numpy as np

from irbridge import ops
from irbridge.backends.coreml.rules import RULES, Lowerer, NodeContext
from irbridge.ir import Array, Value, dims
from irbridge.ir.tensors import DeferredTensor
from irbridge.lowering.by_op import Priority


def table_counts(ios: int, op: ops.Dequantize, x: Value, *parameters: Value) -> tuple[int, ...] | None:
    """Returns how many tables each axis needs once the scales are in them, or None if they cannot be folded.

    They are not folded where the tables would make the weight larger than it is dense.
    """
    if not x.made_by(ops.Palette) or any(part.const is None for part in (*x.operands, *parameters)):
        return None
    indices, table = x.operands
    arrays, counts = [part.array() for part in parameters], []
    for axis, (size, block) in enumerate(zip(dims.fixed_shape(x.shape), op.blocks)):
        changes = [block * place for array in arrays for place in _changes(array, axis)]
        counts.append(size // math.gcd(size, size // dims.fixed(table.shape[axis]), *changes) if size else 0)
    if not all(counts) or any(size % count for size, count in zip(indices.shape, counts)):
        return None
    bits = parameters[0].dtype.bits
    table_bits = math.prod(counts) * math.prod(dims.fixed_shape(table.shape[-2:])) * bits
    is_smaller = table_bits + dims.fixed(indices.size) * indices.dtype.bits <= dims.fixed(x.size) * bits
    return tuple(counts) if math.prod(counts) == 1 or (ios >= 18 and is_smaller) else None


def _changes(parameter: Array, axis: int) -> list[int]:
    """Lists the places along an axis whose parameters differ from those just before them."""
    rows = np.moveaxis(parameter, axis, 0).reshape(parameter.shape[axis], -1)
    return [1 + int(place) for place in np.flatnonzero((rows[1:] != rows[:-1]).any(1))]


@RULES.rejects(ops.Dequantize, priority=Priority.EARLY)
def scaled_palette(at: NodeContext, op: ops.Dequantize, x: Value, *parameters: Value) -> str | None:
    return "a palette carries its scales in its tables" if table_counts(at.dialect.ios, op, x, *parameters) else None


@RULES.lowers(ops.Dequantize, priority=Priority.EARLY)
def scales_in_tables(b: Lowerer, op: ops.Dequantize, x: Value, *parameters: Value) -> Value | None:
    if (counts := table_counts(b.dialect.ios, op, x, *parameters)) is None:
        return None
    (indices, table), shape, dtype = x.operands, dims.fixed_shape(x.shape), parameters[0].dtype
    starts = [np.arange(count) * (size // count) for size, count in zip(shape, counts)]

    def scaled(entries: Array, *arrays: Array) -> Array:
        of_tables = np.ix_(*(start * groups // size for start, groups, size in zip(starts, entries.shape, shape)))
        of_blocks = np.ix_(*(start // (block or size) for start, block, size in zip(starts, op.blocks, shape)))
        scale, *zero_point = (array[of_blocks].astype(np.float32)[..., None, None] for array in arrays)
        return ((entries[of_tables].astype(np.float32) - sum(zero_point)) * scale).astype(dtype.numpy)

    tensors = (part.const for part in (table, *parameters) if part.const is not None)
    tables = DeferredTensor(dtype, (*counts, *dims.fixed_shape(table.shape[-2:])), scaled, *tensors)
    return b.apply(x.made_by(ops.Palette) or ops.Palette(), indices, b.constant(tables, name=table.name))
