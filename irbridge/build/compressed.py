"""Rearranging a compressed weight rearranges its packed parts, so that it stays one decompression of constants."""

from __future__ import annotations

from typing import TYPE_CHECKING

from irbridge import ops
from irbridge.analysis.constness import is_constant
from irbridge.ir import dims
from irbridge.ir.dims import Dim, Shape
from irbridge.ir.dtypes import Array
from irbridge.ir.graph import Value
from irbridge.ir.op import Op
from irbridge.ir.tensors import DeferredTensor

if TYPE_CHECKING:
    from irbridge.build.builder import Builder


def _decompresses(op: Op) -> bool:
    return op.decompresses


def is_weight(value: Value) -> bool:
    """Says whether the value is a stored weight: a plain constant, or a chain of decompressions of constants."""
    return is_constant(value, _decompresses, depth=3)


def is_compressed_constant(value: Value) -> bool:
    return value.const is None and is_weight(value)


def rearranged(b: Builder, op: Op, weight: Value) -> Value | None:
    if weight.producer is None:
        return None
    unpack, parts = weight.producer.op, weight.operands
    if isinstance(unpack, ops.Cast):
        is_stored = unpack.keeps_storage if parts[0].const is not None else parts[0].made_by(ops.Densify)
        is_plain = isinstance(op, ops.Transpose | ops.Reshape) and not op.symbols()
        return b.apply(unpack, b.apply(op, parts[0])) if is_stored and is_plain else None
    is_scaled_palette = isinstance(unpack, ops.Dequantize) and parts[0].made_by(ops.Palette)
    stored = (*parts[0].operands, *parts[1:]) if is_scaled_palette and isinstance(op, ops.Transpose) else parts
    if any(part.const is None for part in stored):
        return None
    if isinstance(unpack, ops.Palette) and isinstance(op, ops.Transpose):
        table = b.transpose(parts[1], (*op.perm, weight.rank, weight.rank + 1))
        return b.apply(ops.Palette(op.perm.index(unpack.vector_axis)), b.apply(op, parts[0]), table)
    if isinstance(unpack, ops.Densify) and isinstance(op, ops.Transpose | ops.Reshape) and not op.symbols():
        return b.apply(unpack, b.apply(op, parts[0]), _reordered(b, op, *parts))
    if not isinstance(unpack, ops.Dequantize):
        return None
    if isinstance(op, ops.Transpose):
        blocks = tuple(unpack.blocks[axis] for axis in op.perm)
        return b.apply(ops.Dequantize(blocks), *(b.apply(op, part) for part in parts))
    if isinstance(op, ops.Reshape) and not op.symbols():
        return _reshaped(b, op.shape, unpack, parts)
    if isinstance(op, ops.Slice) and not op.symbols():
        return _sliced(b, op, unpack, parts)
    return None


def _reordered(b: Builder, op: Op, mask: Value, values: Value) -> Value:
    """Returns the values of a sparse weight in the row-major order of its transposed or reshaped mask."""
    if not isinstance(op, ops.Transpose) or mask.const is None or values.const is None:
        return values

    def reorder(is_set: Array, given: Array) -> Array:
        return op.evaluate(ops.Densify().evaluate(is_set, given))[op.evaluate(is_set) != 0]

    return b.constant(
        DeferredTensor(values.dtype, values.const.shape, reorder, mask.const, values.const), name=values.name
    )


def matching_runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]] | None:
    """Pairs the shortest runs of axes that hold the same elements in two fixed shapes, skipping axes of size 1."""
    sides = [[axis for axis, size in enumerate(shape) if size != 1][::-1] for shape in (old, new)]
    runs: list[tuple[list[int], list[int]]] = []
    products = [1, 1]
    while sides[0] or sides[1]:
        if products[0] == products[1]:
            runs.append(([], []))
        side = int(products[1] < products[0])
        size = (old, new)[side][sides[side][-1]] if sides[side] else None
        if not isinstance(size, int) or size == 0:
            return None
        runs[-1][side].append(sides[side].pop())
        products[side] *= size
    return runs


def _reshaped(b: Builder, shape: Shape, unpack: ops.Dequantize, parts: tuple[Value, ...]) -> Value | None:
    data, scale = parts[:2]
    blocks = [0] * len(shape)
    counts: list[Dim] = [1] * len(shape)
    if (runs := matching_runs(data.shape, shape)) is None:
        return None
    for old, new in runs:
        if len(old) == len(new) == 1:
            blocks[new[0]], counts[new[0]] = unpack.blocks[old[0]], scale.shape[old[0]]
        elif all(scale.shape[axis] == data.shape[axis] for axis in old):
            for axis in new:
                blocks[axis], counts[axis] = 1, shape[axis]
        elif len(new) == 1 and len(old) == 2 and [scale.shape[axis] for axis in old] == [data.shape[old[0]], 1]:
            blocks[new[0]], counts[new[0]] = dims.fixed(data.shape[old[1]]), scale.shape[old[0]]
        elif any(scale.shape[axis] != 1 for axis in old):
            return None
    parameters = (b.reshape(part, counts) for part in parts[1:])
    return b.apply(ops.Dequantize(tuple(blocks)), b.reshape(data, shape), *parameters)


def _sliced(b: Builder, op: ops.Slice, unpack: ops.Dequantize, parts: tuple[Value, ...]) -> Value | None:
    data, scale = parts[:2]
    bounds: list[tuple[Dim, Dim, int]] = []
    for whole, count, start, size, step in zip(data.shape, scale.shape, op.starts, op.sizes, op.steps):
        if count != 1 and whole not in (size, count):
            return None
        bounds.append((start, size, step) if count == whole else (0, count, 1))
    of_parameters = ops.Slice(*map(tuple, zip(*bounds)))
    return b.apply(unpack, b.apply(op, data), *(b.apply(of_parameters, part) for part in parts[1:]))
