"""Constant data is lazy: it is an array, a range of a file, a view of a tensor, or a deferred function of tensors.

Nothing but `ArrayTensor` keeps its values, so a writer that pulls one tensor at a time needs memory for one.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from irbridge import progress
from irbridge.errors import InvalidModelError
from irbridge.ir import dtypes
from irbridge.ir.dtypes import Array, DType
from irbridge.ir.source_file import SourceFile
from irbridge.ir.types import inverse_permutation, moves_only_unit_axes

_CHUNK_ELEMENTS = 1 << 18
_TILE_ROWS, _TILE_COLUMNS = 144, 256
"""With a power of two for the rows, a tile's columns would compete for the same cache sets."""


class Tensor:
    """The data of a constant. `compute` derives it from the values of the tensors in `operands`."""

    __slots__ = ("dtype", "shape", "size")
    operands: tuple[Tensor, ...] = ()

    def __init__(self, dtype: DType, shape: Sequence[int]) -> None:
        self.dtype, self.shape, self.size = dtype, tuple(shape), math.prod(shape)

    @property
    def nbytes(self) -> int:
        """The length of the canonical bytes (see `dtypes.pack`)."""
        return self.dtype.byte_count(self.size)

    def compute(self, *operands: Array) -> Array:
        raise NotImplementedError

    def array(self) -> Array:
        """Computes or reads the values anew. The caller must not write to the array."""
        return _materialise(self) if self.operands else self.compute()

    def pieces(self) -> Iterator[Array]:
        """Yields the values in row-major order, as flat arrays that are small enough for the processor's cache."""
        return _pieces_of(self.array())

    def chunks(self) -> Iterator[Array]:
        """Yields the canonical bytes as consecutive uint8 arrays."""
        if self.dtype.bits >= 8:
            yield from (dtypes.pack(piece, self.dtype) for piece in self.pieces())
            return
        left = np.empty(0, self.dtype.numpy)
        for piece in self.pieces():  # Eight elements of any width end on a byte border.
            piece = np.concatenate([left, piece]) if left.size else piece
            whole = piece.size - piece.size % 8
            left = piece[whole:]
            yield dtypes.pack(piece[:whole], self.dtype)
        yield dtypes.pack(left, self.dtype)

    def tobytes(self) -> bytes:
        return b"".join(chunk.data for chunk in self.chunks())

    def write_to(self, file: BinaryIO) -> None:
        """Appends the canonical bytes to a buffered file, and reports the progress."""
        for chunk in self.chunks():
            progress.advance(file.write(chunk.data))

    def reshape(self, shape: Sequence[int]) -> Tensor:
        return self if tuple(shape) == self.shape else ViewTensor(self, self.shape, range(len(self.shape)), shape)

    def transpose(self, perm: Sequence[int]) -> Tensor:
        shape = [self.shape[axis] for axis in perm]
        if moves_only_unit_axes(self.shape, perm):
            return self.reshape(shape)
        return ViewTensor(self, self.shape, perm, shape)

    def map(self, dtype: DType, function: Callable[[Array], Array]) -> Tensor:
        """Applies a function to each element. The result is streamed, so it is never in memory as a whole."""
        return MappedTensor(self, dtype, function)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}{list(self.shape)})"


class ArrayTensor(Tensor):
    __slots__ = ("values",)

    def __init__(self, values: Array, dtype: DType | None = None) -> None:
        super().__init__(dtype or dtypes.of_array(values), values.shape)
        self.values = values.astype(self.dtype.numpy, copy=False)

    def compute(self, *operands: Array) -> Array:
        return self.values

    def reshape(self, shape: Sequence[int]) -> Tensor:
        if self.size > _CHUNK_ELEMENTS:
            return super().reshape(shape)
        return ArrayTensor(self.values.reshape(shape), self.dtype)


def tensor_from_bytes(data: bytes | memoryview | Array, dtype: DType, shape: Sequence[int]) -> Tensor:
    """Makes a tensor from canonical bytes in memory. Bytes beyond what the shape needs are ignored."""
    raw, count = np.frombuffer(data, np.uint8), math.prod(shape)
    if min(shape, default=0) < 0 or raw.size < dtype.byte_count(count):
        raise InvalidModelError(f"{dtype}{list(shape)} needs {dtype.byte_count(count)} bytes, but has {raw.size}")
    return ArrayTensor(dtypes.unpack(raw, dtype, count).reshape(shape), dtype)


class FileTensor(Tensor):
    """A tensor whose canonical bytes stay in a file until they are needed."""

    __slots__ = ("file", "offset")

    def __init__(self, file: SourceFile, offset: int, dtype: DType, shape: Sequence[int]) -> None:
        super().__init__(dtype, shape)
        if min(shape, default=0) < 0:
            raise InvalidModelError(f"a constant has the negative shape {list(shape)}")
        file.check_range(offset, self.nbytes)
        self.file, self.offset = file, offset

    def _read(self, start: int, count: int) -> Array:
        data = self.file.read(self.offset + self.dtype.byte_count(start), self.dtype.byte_count(count))
        return dtypes.unpack(data, self.dtype, count)

    def compute(self, *operands: Array) -> Array:
        return self._read(0, self.size).reshape(self.shape)

    def pieces(self) -> Iterator[Array]:
        for start in range(0, self.size, _CHUNK_ELEMENTS):
            yield self._read(start, min(_CHUNK_ELEMENTS, self.size - start))

    def write_to(self, file: BinaryIO) -> None:
        self.file.copy_to(file, self.offset, self.nbytes)


class ViewTensor(Tensor):
    """The view `base.reshape(split).transpose(perm).reshape(shape)`. Nested views merge, so transposes can cancel."""

    __slots__ = ("base", "operands", "perm", "split")

    def __init__(self, base: Tensor, split: Sequence[int], perm: Sequence[int], shape: Sequence[int]) -> None:
        super().__init__(base.dtype, shape)
        if isinstance(base, ViewTensor):
            base, split, perm = base._followed_by(tuple(split), tuple(perm))
        self.base: Tensor = base
        self.split: tuple[int, ...] = tuple(split)
        self.perm: tuple[int, ...] = tuple(perm)
        self.operands = (base,)

    @property
    def keeps_order(self) -> bool:
        return moves_only_unit_axes(self.split, self.perm)

    def _followed_by(self, split: Sequence[int], perm: Sequence[int]) -> tuple[Tensor, Sequence[int], Sequence[int]]:
        if self.keeps_order:
            return self.base, split, perm
        if moves_only_unit_axes(split, perm):
            return self.base, self.split, self.perm
        mine = [axis for axis in self.perm if self.split[axis] != 1]
        theirs = [axis for axis, size in enumerate(split) if size != 1]
        if [self.split[axis] for axis in mine] != [split[axis] for axis in theirs]:
            return self, split, perm
        order = [mine[theirs.index(axis)] for axis in perm if split[axis] != 1]
        return self.base, [size for size in self.split if size != 1], inverse_permutation(inverse_permutation(order))

    def compute(self, *operands: Array) -> Array:
        return operands[0].reshape(self.split).transpose(self.perm).reshape(self.shape)

    def pieces(self) -> Iterator[Array]:
        if self.keeps_order:
            return self.base.pieces()
        return _pieces_of(self.base.array().reshape(self.split).transpose(self.perm))

    def write_to(self, file: BinaryIO) -> None:
        if self.keeps_order:
            self.base.write_to(file)
        else:
            super().write_to(file)


class MappedTensor(Tensor):
    __slots__ = ("function", "operands")

    def __init__(self, base: Tensor, dtype: DType, function: Callable[[Array], Array]) -> None:
        super().__init__(dtype, base.shape)
        self.operands, self.function = (base,), function

    def compute(self, *operands: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self.function(operands[0])).astype(self.dtype.numpy, copy=False)

    def pieces(self) -> Iterator[Array]:
        base = self.operands[0]
        # Streaming through a long chain of maps would recurse once for each link.
        streams = not any(deeper.operands for operand in base.operands for deeper in operand.operands)
        return map(self.compute, base.pieces() if streams else _pieces_of(base.array()))


class DeferredTensor(Tensor):
    """A tensor that is computed from its operands' arrays by `function`, each time that it is asked for."""

    __slots__ = ("function", "operands")

    def __init__(self, dtype: DType, shape: Sequence[int], function: Callable[..., Array], *operands: Tensor) -> None:
        super().__init__(dtype, shape)
        self.operands, self.function = operands, function

    def compute(self, *operands: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self.function(*operands)).astype(self.dtype.numpy, copy=False).reshape(self.shape)


def reinterpreted(tensor: Tensor, dtype: DType, shape: Sequence[int]) -> Tensor:
    """Reads a tensor of bytes as the canonical bytes of another type. Data that is in a file stays there."""
    stored = tensor.base if isinstance(tensor, ViewTensor) and tensor.keeps_order else tensor
    if isinstance(stored, FileTensor):
        return FileTensor(stored.file, stored.offset, dtype, shape)
    count = math.prod(shape)
    return DeferredTensor(dtype, shape, lambda data: dtypes.unpack(data.ravel().view(np.uint8), dtype, count), stored)


def _materialise(root: Tensor) -> Array:
    """Computes each tensor under `root` once, without recursion, and drops it after its last use."""
    order: list[Tensor] = []
    uses: Counter[Tensor] = Counter()
    stack = [(root, iter(root.operands))]
    while stack:
        tensor, operands = stack[-1]
        if (operand := next(operands, None)) is None:
            order.append(stack.pop()[0])
            continue
        uses[operand] += 1
        if uses[operand] == 1:
            stack.append((operand, iter(operand.operands)))
    arrays: dict[Tensor, Array] = {}
    for tensor in order:
        arrays[tensor] = tensor.compute(*(arrays[operand] for operand in tensor.operands))
        for operand in tensor.operands:
            uses[operand] -= 1
            if not uses[operand]:
                del arrays[operand]
    return arrays[root]


def _pieces_of(array: Array) -> Iterator[Array]:
    if array.flags.c_contiguous:
        flat = array.reshape(-1)
        yield from (flat[start : start + _CHUNK_ELEMENTS] for start in range(0, flat.size, _CHUNK_ELEMENTS))
        return
    array = array.squeeze()
    row = array.size // len(array)
    if array.ndim > 2 and row > _CHUNK_ELEMENTS:
        for part in array:
            yield from _pieces_of(part)
        return
    # At least a cache line of each strided row is used each time it is touched.
    is_matrix = array.ndim == 2 and row <= _CHUNK_ELEMENTS // 4
    rows = max(_CHUNK_ELEMENTS // row, _TILE_ROWS if is_matrix else 16)
    for start in range(0, len(array), rows):
        yield (_copied_by_tiles if is_matrix else np.ascontiguousarray)(array[start : start + rows]).reshape(-1)


def _copied_by_tiles(matrix: Array) -> Array:
    """Each tile is gathered in its stored order and transposed within the cache, which is three times as fast."""
    result = np.empty(matrix.shape, matrix.dtype)
    for start in range(0, matrix.shape[1], _TILE_COLUMNS):
        result[:, start : start + _TILE_COLUMNS] = matrix[:, start : start + _TILE_COLUMNS].copy("K")
    return result
