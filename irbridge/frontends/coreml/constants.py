"""Loads the constants of a program as lazy tensors. A missing weight file is recorded, and is no error yet."""

from __future__ import annotations

import posixpath

import numpy as np

from irbridge.errors import InvalidModelError, quoted
from irbridge.formats.coreml import blobs, types, values
from irbridge.formats.coreml.schema import Message
from irbridge.frontends.coreml.containers import Container
from irbridge.frontends.coreml.items import Item, Labels
from irbridge.ir import Array, ArrayTensor, Tensor, Value


class _AbsentTensor(Tensor):
    """Lets the graph be built for a description. The model's defects keep it from being run or written."""

    def compute(self, *operands: Array) -> Array:
        return np.broadcast_to(np.zeros((), self.dtype.numpy), self.shape)


class Constants:
    def __init__(self, container: Container) -> None:
        self._folder, self._model_path = container.folder, container.model_path
        self._readers: dict[str, blobs.BlobReader | None] = {}
        self._blobs: dict[tuple[object, ...], Tensor] = {}
        self.missing_files: list[str] = []

    def item(self, value: Message) -> Item:
        kind = value.type.WhichOneof("type")
        if kind == "listType":
            return _labels(value)
        if kind != "tensorType":
            raise InvalidModelError("a constant must be a tensor or a list")
        if value.HasField("blobFileValue"):
            return Value.of(self._blob(value))
        dtype, array = values.read_array(value)
        if array.dtype != object:
            return Value.of(ArrayTensor(array, dtype))
        return array.item() if array.ndim == 0 else Labels(tuple(array.flat))

    def _blob(self, value: Message) -> Tensor:
        (element, shape), blob = values.constant_type(value), value.blobFileValue
        if element is types.STRING:
            raise InvalidModelError("a weight file holds no strings")
        key = blob.fileName, blob.offset, element, shape
        if key not in self._blobs:
            reader = self.reader(blob.fileName)
            self._blobs[key] = (
                reader.tensor(blob.offset, element.dtype, shape) if reader else _AbsentTensor(element.dtype, shape)
            )
        return self._blobs[key]

    def reader(self, path: str) -> blobs.BlobReader | None:
        if path not in self._readers:
            if not path.startswith(blobs.MODEL_PATH):
                raise InvalidModelError(f"the path {quoted(path)} does not lie inside the model's folder")
            self._readers[path] = self._open(path.removeprefix(blobs.MODEL_PATH))
        return self._readers[path]

    def _open(self, relative: str) -> blobs.BlobReader | None:
        try:
            if self._folder:
                relative = posixpath.normpath(self._model_path / relative)
                return blobs.BlobReader(self._folder.open(relative))
        except FileNotFoundError:
            pass
        self.missing_files.append(relative)
        return None


def _labels(value: Message) -> Labels:
    labels = values.read_plain(value)
    if not isinstance(labels, list) or not {*map(type, labels)} <= {type(labels[0]) if labels else str} & {str, int}:
        raise InvalidModelError("a constant list must hold strings, or else integers")
    return Labels(tuple(labels))
