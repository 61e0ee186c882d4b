"""Turns TensorProtos into lazy tensors, wherever their data lies."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from google.protobuf.message import DecodeError

from irbridge import limits, ops
from irbridge.build.builder import Builder
from irbridge.build.emitter import check_limits
from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.onnx.protos import Message, TensorProto, field_start
from irbridge.frontends.onnx import wire
from irbridge.frontends.onnx.registry import element_type
from irbridge.frontends.source import Folder
from irbridge.ir import Array, ArrayTensor, DType, Tensor, TensorType, Value, dtypes
from irbridge.ir.source_file import SourceFile
from irbridge.ir.tensors import DeferredTensor, FileTensor
from irbridge.ir.types import require

_EAGER_BYTES = 4096
_TYPED_FIELDS = {
    dtypes.FLOAT32: (wire.FLOAT_DATA, "float_data", np.float32),
    dtypes.FLOAT64: (wire.DOUBLE_DATA, "double_data", np.float64),
    dtypes.INT64: (wire.INT64_DATA, "int64_data", np.int64),
    dtypes.UINT32: (wire.UINT64_DATA, "uint64_data", np.uint64),
    dtypes.UINT64: (wire.UINT64_DATA, "uint64_data", np.uint64),
}
_INT32_FIELD = wire.INT32_DATA, "int32_data", np.int32


class TensorStore:
    """Loads tensors. The markers of `wire` point into `source`. A missing or short data file goes into `defects`."""

    def __init__(self, source: SourceFile | bytes | None, folder: Folder | None) -> None:
        self._source, self._folder = source, folder
        self._data_files: dict[str, SourceFile | None] = {}
        self._stored: dict[tuple[SourceFile, int, TensorType], Tensor] = {}
        self.defects: dict[str, str] = {}
        """The defects are keyed by the file that they concern."""

    def tensor(self, proto: Message) -> Tensor:
        dtype, shape = element_type(proto.data_type), tuple(proto.dims)
        if shape and min(shape) < 0:
            raise InvalidModelError(f"the shape {list(shape)} has a negative size")
        check_limits(type := TensorType(dtype, shape))
        if proto.HasField("segment"):
            raise UnsupportedError("a tensor that is split into segments is not supported")
        if proto.data_location == TensorProto.EXTERNAL:
            return self._external(proto, type, shape)
        if not (raw := proto.raw_data):
            entries = len(getattr(proto, _TYPED_FIELDS.get(dtype, _INT32_FIELD)[1]))
            _check_length(entries * max(dtype.bits // 8, 1), dtype, shape)
            return _from_bytes(lambda: _typed_data(proto, dtype), dtype, shape)
        if extent := wire.extent_of(raw):
            return self._left_in_source(extent, type, shape)
        _check_length(len(raw), dtype, shape)
        return _from_bytes(lambda: np.frombuffer(proto.raw_data, np.uint8), dtype, shape)

    def _in_file(self, file: SourceFile, offset: int, type: TensorType, shape: tuple[int, ...]) -> Tensor:
        """Tensors that share their bytes are one, so that writers store them once."""
        key = file, offset, type
        if key not in self._stored:
            self._stored[key] = FileTensor(file, offset, type.dtype, shape)
        return self._stored[key]

    def _left_in_source(self, extent: wire.Extent, type: TensorType, shape: tuple[int, ...]) -> Tensor:
        dtype = type.dtype
        if extent.field not in (wire.RAW_DATA, _TYPED_FIELDS.get(dtype, _INT32_FIELD)[0]):
            raise InvalidModelError(f"the data is not in the field for {dtype}")
        if extent.field not in (wire.RAW_DATA, wire.FLOAT_DATA, wire.DOUBLE_DATA):
            # Only packed floats lie as they do in raw_data. An integer takes at least one byte.
            require(math.prod(shape) * min(dtype.bits, 8) <= 8 * extent.length, f"{type} has too little data")
            return _from_bytes(lambda: _typed_data(self._parsed(extent), dtype), dtype, shape)
        _check_length(extent.length, dtype, shape)
        if isinstance(self._source, SourceFile):
            return self._in_file(self._source, extent.offset, type, shape)
        return _from_bytes(partial(self._read, extent), dtype, shape)

    def _read(self, extent: wire.Extent) -> Array:
        if isinstance(self._source, SourceFile):
            return self._source.read(extent.offset, extent.length)
        return np.frombuffer(self._source or b"", np.uint8, extent.length, extent.offset)

    def _parsed(self, extent: wire.Extent) -> Message:
        """Parses a TensorProto that has just this field."""
        try:
            return TensorProto.FromString(field_start(extent.field, extent.length) + self._read(extent).tobytes())
        except DecodeError:
            raise InvalidModelError(f"byte {extent.offset}: the data of a tensor is damaged") from None

    def _external(self, proto: Message, type: TensorType, shape: tuple[int, ...]) -> Tensor:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location, needed = entries.get("location"), type.dtype.byte_count(math.prod(shape))
        if not isinstance(location, str):
            raise InvalidModelError("the external data has no location")
        offset, length = _byte_count(entries, "offset"), _byte_count(entries, "length")
        _check_length(length or needed, type.dtype, shape)
        if location not in self._data_files:
            self._data_files[location] = self._open(location)
        if file := self._data_files[location]:
            if offset + needed <= file.size:
                return self._in_file(file, offset, type, shape)
            short = f"has {file.size} bytes, but {quoted(proto.name)} ends at {offset + needed}"
            self.defects.setdefault(location, f"the weight file {quoted(location)} {short}; it may be cut off")
        return ArrayTensor(np.broadcast_to(np.zeros((), type.dtype.numpy), shape), type.dtype)

    def _open(self, location: str) -> SourceFile | None:
        if self._folder is None:
            self.defects[location] = f"its weights lie in {quoted(location)}; pass the model's path, so it can be found"
            return None
        try:
            return self._folder.open(location)
        except FileNotFoundError:
            self.defects[location] = f"the weight file {quoted(location)} is missing; put it beside the model"
            return None

    def embed(self, proto: Message) -> None:
        """Makes a TensorProto hold its own data."""
        if proto.data_location == TensorProto.EXTERNAL:
            tensor = self.tensor(proto)
            proto.raw_data = b"" if self.defects else tensor.tobytes()
            proto.ClearField("data_location")
            proto.ClearField("external_data")
        elif extent := wire.extent_of(proto.raw_data):
            proto.ClearField("raw_data")
            proto.MergeFrom(self._parsed(extent))

    def sparse(self, b: Builder, proto: Message) -> Value:
        """Returns the dense value of a SparseTensorProto. A large one of floats stays compressed."""
        values, indices, shape = self.tensor(proto.values), self.tensor(proto.indices), tuple(proto.dims)
        check_limits(TensorType(values.dtype, shape))
        require(len(values.shape) == 1 and min(shape, default=0) > 0, "a sparse tensor needs a vector and a shape")
        suits = indices.dtype is dtypes.INT64 and indices.shape in (values.shape, (values.size, len(shape)))
        require(suits, "the indices of a sparse tensor do not suit its values")
        if math.prod(shape) > max(limits.MAX_TABLE_ELEMENTS, 1024 * values.size):
            raise UnsupportedError(f"a sparse tensor of shape {list(shape)} is beyond the limit")
        mask = DeferredTensor(dtypes.UINT1, shape, partial(_sparse_mask, shape), indices)
        dense = b.apply(ops.Densify(), b.constant(mask), b.constant(values))
        return dense if values.dtype.is_float and mask.size > _EAGER_BYTES else b.dense(dense) or dense


def _sparse_mask(shape: tuple[int, ...], indices: Array) -> Array:
    mask = np.zeros(shape, np.uint8)
    require(((indices >= 0) & (indices < (shape if indices.ndim == 2 else mask.size))).all(), "a sparse index is bad")
    places = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
    require((np.diff(places) > 0).all(), "the indices of a sparse tensor are not in ascending order")
    mask.flat[places] = 1
    return mask


def _byte_count(entries: dict[str, str], key: str) -> int:
    text = entries.get(key) or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise InvalidModelError(f"the external data has the {key} {quoted(text)}, which is no count of bytes")
    return int(text)


def _check_length(length: int, dtype: DType, shape: tuple[int, ...]) -> None:
    if length != (needed := dtype.byte_count(math.prod(shape))):
        raise InvalidModelError(f"{dtype}{list(shape)} needs {needed} bytes of data, but has {length}")


def _typed_data(proto: Message, dtype: DType) -> Array:
    """Returns the canonical bytes. An entry of int32_data holds one element's bits, or a byte of narrow ones."""
    _, field, stored_as = _TYPED_FIELDS.get(dtype, _INT32_FIELD)
    entries = np.array(getattr(proto, field), stored_as)
    return (entries if entries.dtype.kind == "f" else entries.astype(f"<u{max(dtype.bits // 8, 1)}")).view(np.uint8)


def _from_bytes(fetch: Callable[[], Array], dtype: DType, shape: tuple[int, ...]) -> Tensor:
    count = math.prod(shape)

    def values() -> Array:
        data = fetch()
        _check_length(data.size, dtype, shape)
        return dtypes.unpack(data, dtype, count).reshape(shape)

    if dtype.byte_count(count) <= _EAGER_BYTES:
        return ArrayTensor(values(), dtype)
    return DeferredTensor(dtype, shape, values)
