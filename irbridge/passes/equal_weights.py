"""Finds weights that a source stores twice, as they are or transposed, and makes them views of one tensor.

Exporters do that to tied embeddings. Later passes and the writers then store the tensor once.
"""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Iterable

import numpy as np

from irbridge.ir import Graph, Tensor, Value
from irbridge.ir.tensors import FileTensor, ViewTensor

_LEAST_BYTES = 1 << 12


def merge_equal_weights(graph: Graph) -> None:
    constants = [x for x in graph.constants() if x.const and x.const.nbytes >= _LEAST_BYTES and x.dtype.bits >= 8]
    stored = dict.fromkeys(_stored(x) for x in constants)
    twins: dict[Tensor, Tensor] = {}
    for alike in _groups((tensor, (tensor.dtype, tensor.size)) for tensor in stored):
        for suspects in _groups((tensor, _corners(tensor)) for tensor in alike):
            if len(suspects) == 2:  # One comparison is cheaper than the checksums that sort many.
                twins.update(_view_of_other(*suspects))
                continue
            for group in _groups((tensor, _checksum(tensor)) for tensor in suspects):
                twins.update(_views_of_first(group))
    replaced = {x: Value.of(_rebased(x, twins[_stored(x)]), x.name) for x in constants if _stored(x) in twins}
    for node in graph.walk() if replaced else ():
        node.inputs = tuple(replaced.get(x, x) for x in node.inputs)


def _stored(x: Value) -> Tensor:
    assert x.const is not None
    return x.const.base if isinstance(x.const, ViewTensor) else x.const


def _rebased(x: Value, base: Tensor) -> Tensor:
    return ViewTensor(base, x.const.split, x.const.perm, x.const.shape) if isinstance(x.const, ViewTensor) else base


def _groups(keyed: Iterable[tuple[Tensor, Hashable]]) -> list[list[Tensor]]:
    groups: dict[Hashable, list[Tensor]] = {}
    for tensor, key in keyed:
        groups.setdefault(key, []).append(tensor)
    return [group for group in groups.values() if len(group) > 1]


def _corners(tensor: Tensor) -> Hashable:
    """No transpose moves the first and the last element, and reading two elements costs next to nothing."""
    if isinstance(tensor, FileTensor):
        width = tensor.dtype.byte_count(1)
        places = tensor.offset, tensor.offset + tensor.nbytes - width
        return b"".join(bytes(tensor.file.read(place, width)) for place in places)
    return tensor if tensor.operands else tensor.array().flat[[0, -1]].tobytes()


def _checksum(tensor: Tensor) -> int:
    """It does not depend on the order of the elements."""
    return sum(int(piece.view(f"u{piece.itemsize}").sum(dtype=np.uint64)) for piece in tensor.pieces()) % (1 << 64)


def _views_of_first(group: list[Tensor]) -> dict[Tensor, Tensor]:
    """Permutations of one set of numbers share a checksum, so the order is compared by a second one first."""
    known: dict[int, Tensor] = {}
    views = {}
    for tensor in group:
        if (view := known.get(key := _ordered_checksum(tensor))) is not None and _are_equal(view, tensor):
            views[tensor] = view.reshape(tensor.shape)
            continue
        known[key] = tensor
        for transposed in _transposes(tensor):
            known.setdefault(_ordered_checksum(transposed), transposed)
    return views


def _view_of_other(first: Tensor, second: Tensor) -> dict[Tensor, Tensor]:
    view = next((view for view in (first, *_transposes(first)) if _are_equal(view, second)), None)
    return {} if view is None else {second: view.reshape(second.shape)}


def _transposes(tensor: Tensor) -> list[Tensor]:
    """Lists the transpose of a tensor that is a matrix apart from axes of size 1. Any other has none."""
    sizes = [size for size in tensor.shape if size != 1]
    return [tensor.reshape(sizes).transpose((1, 0))] if len(sizes) == 2 else []


def _ordered_checksum(tensor: Tensor) -> int:
    total = 0
    for chunk in tensor.chunks():
        total = zlib.crc32(chunk.data, total)
    return total


def _are_equal(x: Tensor, y: Tensor) -> bool:
    """Compares the bytes piece by piece. The pieces of the two may differ in length."""
    theirs, rest = y.chunks(), np.empty(0, np.uint8)
    for chunk in x.chunks():
        while rest.size < chunk.size:
            rest = np.concatenate([rest, next(theirs)])
        if not np.array_equal(chunk, rest[: chunk.size]):
            return False
        rest = rest[chunk.size :]
    return True
