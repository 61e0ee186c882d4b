"""Stores the data of a constant once however it is shaped, and streams data that is generated."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import BinaryIO

import numpy as np

from irbridge.ir import Array, ArrayTensor, DType, Graph, Tensor
from irbridge.ir.dtypes import INT8
from irbridge.ir.tensors import FileTensor, ViewTensor

_LONGEST_COMPARED = 256
"""A reader copies data this short out of its file, so only the bytes tell that it was shared."""


class SharedData:
    """The binary encoder stores one Tensor object once, so tensors with the same bytes must be the same object."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Tensor] = {}

    def canonical(self, tensor: Tensor) -> Tensor:
        key = tensor.tobytes() if tensor.nbytes <= _LONGEST_COMPARED else _identity(tensor)
        return self._first.setdefault(key, tensor)


def _identity(tensor: Tensor) -> Hashable:
    if isinstance(tensor, PackedBytes):
        return "packed", _identity(tensor.operands[0])
    if isinstance(tensor, ViewTensor):
        return _identity(tensor.base) if tensor.keeps_order else (_identity(tensor.base), tensor.split, tensor.perm)
    if isinstance(tensor, FileTensor):
        return tensor.file, tensor.offset, tensor.nbytes
    if isinstance(tensor, ArrayTensor) and tensor.values.flags.c_contiguous:
        return tensor.values.__array_interface__["data"][0], tensor.size, tensor.dtype
    return tensor


def stored_bytes(graph: Graph) -> int:
    return sum({_identity(x.const): x.const.nbytes for x in graph.constants() if x.const is not None}.values())


class PackedBytes(Tensor):
    """Presents the canonical bytes of a tensor of sub-byte integers as int8."""

    __slots__ = ("operands",)

    def __init__(self, base: Tensor, shape: tuple[int, ...]) -> None:
        super().__init__(INT8, shape)
        self.operands = (base,)

    def compute(self, *operands: Array) -> Array:
        return np.frombuffer(ArrayTensor(operands[0], self.operands[0].dtype).tobytes(), np.int8).reshape(self.shape)

    def pieces(self) -> Iterator[Array]:
        return (chunk.view(np.int8) for chunk in self.operands[0].chunks())

    def write_to(self, file: BinaryIO) -> None:
        self.operands[0].write_to(file)


def zeros(dtype: DType, shape: tuple[int, ...]) -> Tensor:
    return ArrayTensor(np.broadcast_to(np.zeros((), dtype.numpy), shape), dtype)
