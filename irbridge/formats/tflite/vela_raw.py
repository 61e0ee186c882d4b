"""Reads the `.npz` file that Vela writes for the bare driver, as the TFLite file that would hold the same program.

The raw file has no names or signs for its tensors. It pickles their scales, and no pickle is safe to load.
"""

from __future__ import annotations

import zipfile
from typing import Any, BinaryIO

import numpy as np

from irbridge.errors import InvalidModelError
from irbridge.formats.tflite.ethos_u import OFFSETS, OPERATOR
from irbridge.formats.tflite.records import ModelRecord, Operator, Subgraph, TensorRecord
from irbridge.ir.dtypes import UINT8
from irbridge.ir.tensors import ArrayTensor

_NO_OFFSET = -1


def read_raw_file(file: BinaryIO) -> ModelRecord:
    try:
        with np.lib.npyio.NpzFile(file) as arrays:  # type: ignore[arg-type]
            return _model(arrays)
    except (KeyError, ValueError, TypeError, EOFError, OverflowError, NotImplementedError, zipfile.BadZipFile) as error:
        raise InvalidModelError(f"it looks like Vela's raw output, but cannot be read: {error}") from None


def _model(arrays: Any) -> ModelRecord:
    graph, offsets = Subgraph(), []

    def add(tensor: TensorRecord, offset: int = _NO_OFFSET) -> int:
        if min(tensor.shape, default=0) < 0:
            raise ValueError(f"{tensor.name} has a negative size")
        graph.tensors.append(tensor)
        offsets.append(offset)
        return len(offsets) - 1

    def ports(side: str) -> list[int]:
        if f"{side}_shape" not in arrays:
            return []
        facts = zip(*(arrays[f"{side}_{fact}"].tolist() for fact in ("shape", "elem_size", "offset")), strict=True)
        return [
            add(TensorRecord(name=f"{side}_{at}", type=f"INT{8 * size}", shape=tuple(map(int, shape))), int(offset))
            for at, (shape, size, offset) in enumerate(facts)
        ]

    memories = []
    for name in ("cmd_data", "weight_data"):
        data = ArrayTensor(np.frombuffer(arrays[name].tobytes(), np.uint8), UINT8)
        memories.append(add(TensorRecord(name=name, type="UINT8", shape=data.shape, data=data)))
    for name in ("scratch", "scratch_fast"):
        memories.append(add(TensorRecord(name=name, type="UINT8", shape=(int(arrays[f"{name}_shape"].prod()),)), 0))
    graph.inputs, graph.outputs, variables = ports("input"), ports("output"), ports("variable")
    for index in variables:
        graph.tensors[index].is_variable = True
    inputs = [*memories, *graph.inputs, *variables]
    graph.operators.append(Operator(code="CUSTOM", custom_code=OPERATOR, inputs=inputs, outputs=graph.outputs))
    table = np.array([0, 0, len(offsets), *offsets], "<i4").view(np.uint8)
    return ModelRecord(subgraphs=[graph], metadata={OFFSETS: ArrayTensor(table, UINT8)})
