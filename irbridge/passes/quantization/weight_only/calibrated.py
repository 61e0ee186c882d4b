"""Chooses the roundings of weights from the inputs that their layers get on the calibration samples."""

from __future__ import annotations

import tempfile
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from irbridge.build.builder import Builder
from irbridge.ir import Array, DType, Model, Node, Tensor, Value, dtypes
from irbridge.ir.open_files import close_with_owner
from irbridge.ir.tensors import DeferredTensor
from irbridge.passes.quantization.calibration.observation import Calibration
from irbridge.passes.quantization.core.rounding import quantized_range
from irbridge.passes.quantization.weight_only.compensation import InputStatistics, Rounder
from irbridge.passes.quantization.weight_only.layer_inputs import LayerInputs
from irbridge.passes.quantization.weight_only.packing import Blocking, Packed
from irbridge.passes.sharing import identity


class _Spool:
    """Keeps rounded weights in a temporary file until they are written, since they cannot be computed again."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        close_with_owner(self)

    def close(self) -> None:
        self._file.close()

    __del__ = close

    def kept(self, array: Array, dtype: DType) -> Tensor:
        offset, shape, size = self._file.seek(0, 2), array.shape, array.size
        self._file.write(dtypes.pack(array, dtype).data)

        def read() -> Array:
            self._file.seek(offset)
            return dtypes.unpack(np.frombuffer(self._file.read(dtype.byte_count(size)), np.uint8), dtype, size)

        return DeferredTensor(dtype, shape, read)


class CalibratedRounding:
    """Each layer is measured behind the layers that are rounded already. `packed` has those, and grows meanwhile."""

    def __init__(
        self, model: Model, layers: Sequence[Node], calibration: Calibration, packed: Mapping[Hashable, Packed]
    ) -> None:
        self._packed, self._spool = packed, _Spool()
        self.inputs = LayerInputs(model, layers, calibration, self._constant)
        self._latest: tuple[object, InputStatistics | None] = None, None
        self.count = 0
        """This many weights have been rounded so far."""

    def _constant(self, x: Value) -> Array:
        if (packed := self._packed.get(identity(x))) is None:
            return x.array()
        b = Builder()
        return (b.dense(packed.unpacked(b, "")) or x).array()

    def statistics(self, layer: Node) -> InputStatistics | None:
        """Layers that read one tensor, as the queries, keys and values do, share the measurement."""
        if (key := (layer.op, layer.inputs[0], layer.inputs[1].shape[1:])) != self._latest[0]:
            self._latest = None, None
            self._latest = key, InputStatistics.measure(layer, self.inputs.of(layer))
        return self._latest[1]

    def rounded(self, packed: Packed, array: Array, blocking: Blocking, statistics: InputStatistics) -> Packed:
        dtype = packed.quantized.dtype
        rounder: Rounder = partial(_nearest_integer, *quantized_range(dtype.bits))
        if packed.table:
            entries = packed.table.array().astype(np.float32).ravel()
            rounder = partial(_nearest_entry, entries, (entries[1:] + entries[:-1]) / 2)

        def encode(part: Array, scales: Array) -> Array:
            matrix, steps = (x.reshape(len(part), -1) for x in np.broadcast_arrays(part, scales))
            return statistics.rounded(matrix, steps, rounder).reshape(part.shape)

        self.count += 1
        quantized = blocking.encoded(encode, packed.scale.array(), dtype, array)
        return replace(packed, quantized=self._spool.kept(quantized, dtype))


def _nearest_integer(low: int, high: int, x: Array) -> tuple[Array, Array]:
    whole = np.minimum(np.maximum(np.rint(x), low), high)
    return whole, whole


def _nearest_entry(entries: Array, borders: Array, x: Array) -> tuple[Array, Array]:
    indices = borders.searchsorted(x)
    return indices, entries[indices]
