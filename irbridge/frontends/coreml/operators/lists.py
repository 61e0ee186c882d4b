"""Reads the lists that converted recurrent models keep their steps in."""

from __future__ import annotations

from dataclasses import replace

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.coreml.items import TensorList
from irbridge.frontends.coreml.registry import Items, reads
from irbridge.ir import Dim, DType, Shape, Value, dims, dtypes
from irbridge.ir.types import require


@reads("make_list")
def make_list(
    b: Builder,
    elem_shape: Items,
    init_length: Value | None = None,
    dynamic_length: bool = True,
    dtype: DType = dtypes.FLOAT32,
) -> TensorList:
    """A size that is a string is left open until an element is written."""
    (length,) = (1,) if init_length is None else b.dims_of(b.reshape(init_length, ()), 0)
    sizes = [size for item in elem_shape for size in (b.dims_of(item, 0) if isinstance(item, Value) else [1])]
    is_settled = all(isinstance(item, Value) for item in elem_shape)
    return TensorList(b.full((length, *sizes), 0, dtype), dynamic_length, is_settled)


def settled(b: Builder, items: TensorList, element_shape: Shape) -> TensorList:
    if items.is_settled:
        return items
    return TensorList(b.full((items.stacked.shape[0], *element_shape), 0, items.stacked.dtype), items.grows)


def _length_for(b: Builder, indices: Value) -> Dim:
    if counting := indices.made_by(ops.Iota):
        return counting.size
    return b.dims_of(b.add(b.reduce(ops.ReduceMax, indices, [0]), 1), 0)[0]


@reads("list_scatter")
def list_scatter(b: Builder, ls: TensorList, indices: Value, value: Value) -> TensorList:
    require(indices.rank == 1 and indices.dtype.is_integer and value.rank, "the indices must be an integer vector")
    ls = settled(b, ls, value.shape[1:])
    stacked = ls.stacked
    if ls.grows and indices.shape != (0,):
        stacked = b.pad(stacked, {0: (0, dims.maximum(_length_for(b, indices) - stacked.shape[0], 0))})
    if stacked.type == value.type and _counts_up(indices):
        return replace(ls, stacked=value)
    return replace(ls, stacked=b.apply(ops.ScatterND(), stacked, b.unsqueeze(indices, 1), value))


def _counts_up(indices: Value) -> bool:
    if indices.const is None:
        return indices.made_by(ops.Iota) is not None
    return indices.array().tolist() == list(range(indices.const.size))


@reads("list_write")
def list_write(b: Builder, ls: TensorList, index: Value, value: Value) -> TensorList:
    return list_scatter(b, ls, b.reshape(index, (1,)), b.unsqueeze(value, 0))


@reads("list_read")
def list_read(b: Builder, ls: TensorList, index: Value) -> Value:
    return b.gather(ls.stacked, b.reshape(index, ()), 0)


@reads("list_gather")
def list_gather(b: Builder, ls: TensorList, indices: Value) -> Value:
    if indices.shape == ls.stacked.shape[:1] and _counts_up(indices):
        return ls.stacked
    return b.gather(ls.stacked, indices, 0)


@reads("list_length")
def list_length(b: Builder, ls: TensorList) -> Value:
    return b.dims(ls.stacked.shape[:1], shape=())
