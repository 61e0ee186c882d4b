"""Defines gathers and scatters. Only with `wraps` may an index be negative, and then it counts from the end."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from irbridge.ir.dims import Shape, fixed
from irbridge.ir.dtypes import Array
from irbridge.ir.op import Op, Operand, SignUse
from irbridge.ir.types import TensorType, check_axes, replaced, require, shapes_fit

if TYPE_CHECKING:
    from irbridge.build.builder import Builder
    from irbridge.ir.graph import Value

Combine = Literal["replace", "add", "mul", "max", "min"]
_COMBINERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


class Indexing(Op):
    """An op whose first two operands are the data and the indices into it."""

    def data_operands(self, operands: Sequence[Operand]) -> Sequence[Operand]:
        return [operands[0], *operands[2:]]

    def indexed_sizes(self, data: Shape, indices: Shape) -> Shape:
        """Returns the size of each axis of the data that the indices address. ScatterRows addresses axis 1."""
        if isinstance(self, GatherND | ScatterND):
            return data[getattr(self, "batch_dims", 0) :][: fixed(indices[-1])]
        return (data[getattr(self, "axis", 1)],)

    def check_indices(self, data: TensorType, indices: TensorType, batch_dims: int = 0) -> None:
        require(indices.dtype.is_integer, "indices must be integers")
        shared = 0 <= batch_dims <= indices.rank and shapes_fit(data.shape[:batch_dims], indices.shape[:batch_dims])
        require(shared, "the data and the indices must share their batch axes")

    def simplify(self, b: Builder, data: Value, indices: Value, *updates: Value) -> Value | None:
        if updates and 0 in indices.shape:
            return data
        if getattr(self, "wraps", False) and indices.const is not None and indices.array().min(initial=0) >= 0:
            return b.apply(self.replace(wraps=False), data, indices, *updates)
        return None


class Gather(Indexing):
    """Gathers slices, in the shape data.shape[:axis] + indices.shape[batch_dims:] + data.shape[axis+1:]."""

    moves_data = True
    axis: int
    batch_dims: int = 0
    wraps: bool = False

    def infer(self, data: TensorType, indices: TensorType) -> TensorType:
        check_axes([self.axis], data.rank)
        require(self.batch_dims <= self.axis, "batch axes must come before the gathered axis")
        self.check_indices(data, indices, self.batch_dims)
        return data.with_shape(replaced(data.shape, self.axis, *indices.shape[self.batch_dims :]))

    def evaluate(self, data: Array, indices: Array) -> Array:
        if not self.batch_dims:
            return np.asarray(data.take(indices.astype(np.intp), self.axis), data.dtype)
        count, tail = math.prod(data.shape[: self.batch_dims]), indices.shape[self.batch_dims :]
        rows = data.reshape(count, math.prod(data.shape[self.batch_dims : self.axis]), data.shape[self.axis], -1)
        picked = np.take_along_axis(rows, indices.reshape(count, 1, -1, 1).astype(np.intp), 2)
        return picked.reshape(*data.shape[: self.axis], *tail, *data.shape[self.axis + 1 :])


def _element_places(indices: Array, axis: int) -> tuple[Any, ...]:
    places: list[Any] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices.astype(np.intp)
    return tuple(places)


class GatherElements(Indexing):
    """Gathers elements: for axis 1, data[i, indices[i, j, k], k]. On other axes the indices may be the shorter."""

    moves_data = True
    axis: int
    wraps: bool = False

    def infer(self, data: TensorType, indices: TensorType) -> TensorType:
        check_axes([self.axis], data.rank)
        self.check_indices(data, indices)
        require(data.rank == indices.rank, "the data and the indices must have one rank")
        return data.with_shape(indices.shape)

    def evaluate(self, data: Array, indices: Array) -> Array:
        return data[_element_places(indices, self.axis)]


def _indexed_shape(data: TensorType, indices: TensorType, batch_dims: int) -> tuple[Any, ...]:
    depth: Any = indices.shape[-1] if indices.rank > batch_dims else None
    require(isinstance(depth, int) and 0 < depth <= data.rank - batch_dims, "the indices' last axis is too long")
    return (*indices.shape[:-1], *data.shape[batch_dims + depth :])


class GatherND(Indexing):
    """Gathers by coordinates. The indices' last axis addresses the data's first axes after the batch axes."""

    moves_data = True
    batch_dims: int = 0
    wraps: bool = False

    def infer(self, data: TensorType, indices: TensorType) -> TensorType:
        self.check_indices(data, indices, self.batch_dims)
        return data.with_shape(_indexed_shape(data, indices, self.batch_dims))

    def evaluate(self, data: Array, indices: Array) -> Array:
        batch = np.indices(indices.shape[:-1], sparse=True)[: self.batch_dims]
        return np.asarray(data[*batch, *np.moveaxis(indices.astype(np.intp), -1, 0)], data.dtype)


def _scatter(data: Array, places: tuple[Any, ...], updates: Array, combine: Combine) -> Array:
    result = data.copy()
    if combine == "replace":
        result[places] = updates
    else:
        _COMBINERS[combine].at(result, places, updates)
    return result


class CombiningScatter(Indexing):
    """A scatter whose attribute `combine` says how an element and its update are merged."""

    @property
    def picks(self) -> bool:
        return vars(self)["combine"] in ("replace", "max", "min")

    @property
    def copies(self) -> bool:
        return vars(self)["combine"] == "replace"

    @property
    def sign_use(self) -> SignUse:
        return SignUse.NONE if self.copies else SignUse.VALUE


class ScatterElements(CombiningScatter):
    """Writes its third operand where GatherElements would read. If "replace" repeats an index, the last update wins."""

    axis: int
    combine: Combine = "replace"
    wraps: bool = False

    def infer(self, data: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        require(updates.fits(GatherElements(self.axis).infer(data, indices)), "the updates do not suit the indices")
        return data

    def evaluate(self, data: Array, indices: Array, updates: Array) -> Array:
        return _scatter(data, _element_places(indices, self.axis), updates, self.combine)


class ScatterND(CombiningScatter):
    """Writes its third operand where GatherND would read. If "replace" repeats an index, the last update wins."""

    combine: Combine = "replace"
    wraps: bool = False

    def infer(self, data: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        require(updates.fits(GatherND().infer(data, indices)), "the updates do not suit the indices")
        return data

    def evaluate(self, data: Array, indices: Array, updates: Array) -> Array:
        return _scatter(data, tuple(np.moveaxis(indices.astype(np.intp), -1, 0)), updates, self.combine)


class ScatterRows(Indexing):
    """Replaces rows of data [N, K, C] at indices [N, W] by updates [N, W, C]. No index is negative or repeated."""

    moves_data = True

    def infer(self, data: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        require(data.rank == 3 and indices.rank == 2, "the data must have rank 3 and the indices rank 2")
        require(updates.fits(Gather(1, 1).infer(data, indices)), "the updates do not suit the indices")
        return data

    def evaluate(self, data: Array, indices: Array, updates: Array) -> Array:
        return _scatter(data, (np.arange(len(data))[:, None], indices), updates, "replace")
