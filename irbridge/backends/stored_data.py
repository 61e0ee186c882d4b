"""Recognises constants that hold the same bytes, so that a writer stores them once however they are shaped."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import BinaryIO

import numpy as np

from irbridge.ir import Array, ArrayTensor, DType, Graph, Tensor
from irbridge.ir.dtypes import INT8
from irbridge.ir.tensors import FileTensor, MappedTensor, ViewTensor

_LONGEST_COMPARED = 256
"""A reader copies data this short out of its file, so only the bytes tell that it was shared."""


class SharedData:
    """The FlatBuffer encoders store one Tensor object once, so tensors with the same bytes must be the same object.

    With `compares_contents` every tensor is read once more, which also finds equal weights that were computed apart.
    """

    def __init__(self, *, compares_contents: bool = False) -> None:
        self._compares_contents = compares_contents
        self._first: dict[Hashable, Tensor] = {}

    def canonical(self, tensor: Tensor) -> Tensor:
        if tensor.nbytes <= _LONGEST_COMPARED:
            return self._first.setdefault(tensor.tobytes(), tensor)
        if (key := _identity(tensor)) not in self._first:
            self._first[key] = self._first.setdefault(_digest(tensor), tensor) if self._compares_contents else tensor
        return self._first[key]


def _digest(tensor: Tensor) -> Hashable:
    import hashlib  # Loading OpenSSL would slow down every conversion.

    digest = hashlib.sha256()
    for chunk in tensor.chunks():
        digest.update(chunk.data)
    return "digest", digest.digest()


def _identity(tensor: Tensor) -> Hashable:
    if isinstance(tensor, PackedBytes):
        return "packed", _identity(tensor.operands[0])
    if isinstance(tensor, _Converted):
        return tensor.dtype, tensor.offset, tensor.operands[0].dtype, _identity(tensor.operands[0])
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
    """The canonical bytes of a tensor of sub-byte integers, as int8."""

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


class _Converted(MappedTensor):
    __slots__ = ("offset",)

    def __init__(self, base: Tensor, dtype: DType, offset: int) -> None:
        super().__init__(base, dtype, (lambda piece: piece.astype(np.int32) + offset) if offset else np.asarray)
        self.offset = offset


def converted(tensor: Tensor, dtype: DType, offset: int = 0) -> Tensor:
    """Returns the tensor plus the offset in another type. It is computed while it is written, and stored once."""
    return tensor if tensor.dtype is dtype and not offset else _Converted(tensor, dtype, offset)


def zeros(dtype: DType, shape: tuple[int, ...]) -> Tensor:
    """Returns zeros that take no memory until they are written."""
    return ArrayTensor(np.broadcast_to(np.zeros((), dtype.numpy), shape), dtype)
