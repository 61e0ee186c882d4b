"""Reads and writes the weight file: a header, and then a record and the data for each blob, aligned to 64 bytes."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from typing import BinaryIO

from irbridge.errors import InvalidModelError, quoted
from irbridge.formats.coreml import types
from irbridge.ir import DType
from irbridge.ir.source_file import SourceFile
from irbridge.ir.tensors import FileTensor, Tensor

MODEL_PATH = "@model_path/"
WEIGHTS_NAME = "weights/weight.bin"
WEIGHTS_PATH = MODEL_PATH + WEIGHTS_NAME

_ALIGNMENT = 64
_VERSION = 2
_SENTINEL = 0xDEADBEEF
_HEADER = struct.Struct("<II56x")
"""The header holds the number of blobs and the version."""
_RECORD = struct.Struct("<IIQQQ32x")
"""A record holds the sentinel, the type, the data's size and offset, and the unused bits of its last byte."""


class BlobWriter:
    """Collects the tensors of a weight file. It assigns offsets at once, but reads no data until `write`."""

    def __init__(self, canonical: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> None:
        self._canonical = canonical
        """Gives one tensor for all that have the same bytes."""
        self._stored: dict[tuple[Tensor, DType, int], Tensor] = {}
        self.offsets: dict[Tensor, int] = {}
        self.total_bytes = 0
        """The size of the data without the records, which is what `write` reports as progress."""
        self._end = _HEADER.size

    def add(self, tensor: Tensor) -> int:
        """Adds a tensor, whose type must have a blob code, and returns the offset for its `BlobFileValue`."""
        tensor = self._stored.setdefault((self._canonical(tensor), tensor.dtype, tensor.size), tensor)
        if tensor not in self.offsets:
            self.offsets[tensor] = offset = self._end + -self._end % _ALIGNMENT
            self._end = offset + _RECORD.size + tensor.nbytes
            self.total_bytes += tensor.nbytes
        return self.offsets[tensor]

    def write(self, file: BinaryIO) -> None:
        position = file.write(_HEADER.pack(len(self.offsets), _VERSION))
        for tensor, offset in self.offsets.items():
            code, start, size = types.BY_DTYPE[tensor.dtype].blob_code, offset + _RECORD.size, tensor.nbytes
            unused_bits = -tensor.size * tensor.dtype.bits % 8
            file.write(bytes(offset - position) + _RECORD.pack(_SENTINEL, code, size, start, unused_bits))
            tensor.write_to(file)
            position = start + size


class BlobReader:
    """Reads records, and leaves the data in the file."""

    def __init__(self, file: SourceFile) -> None:
        self._file, self._name = file, quoted(file.path.name)
        if (version := _HEADER.unpack(file.read(0, _HEADER.size).data)[1]) != _VERSION:
            raise InvalidModelError(f"{self._name} is no Core ML weight file: its version is {version}, not {_VERSION}")

    def tensor(self, offset: int, dtype: DType, shape: Sequence[int]) -> Tensor:
        sentinel, code, size, start, _ = _RECORD.unpack(self._file.read(offset, _RECORD.size).data)
        element, place = types.BY_DTYPE[dtype], f"at offset {offset} of {self._name}"
        if sentinel != _SENTINEL:
            raise InvalidModelError(f"no blob starts {place}; it may be the weight file of another model")
        if code != element.blob_code:
            found = next((other.text for other in types.BY_CODE.values() if other.blob_code == code), f"type {code}")
            raise InvalidModelError(f"the blob {place} holds {found}, but the program declares {element.text}")
        if size != (needed := dtype.byte_count(math.prod(shape))):
            raise InvalidModelError(f"the blob {place} has {size} bytes, but {element.text}{list(shape)} has {needed}")
        return FileTensor(self._file, start, dtype, shape)
