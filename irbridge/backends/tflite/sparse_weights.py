"""Stores pruned weights in TFLite's sparse format, behind a DENSIFY that the runtime evaluates once."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from irbridge.backends.tflite.draft import DraftGraph, DraftOperator, Wire
from irbridge.formats.tflite.records import SparseAxis, Sparsity
from irbridge.ir import Array
from irbridge.ir.dtypes import FLOAT16, FLOAT32, INT8
from irbridge.ir.tensors import DeferredTensor

_WEIGHT_OPERANDS = {"CONV_2D": 1, "DEPTHWISE_CONV_2D": 1, "FULLY_CONNECTED": 1, "DEQUANTIZE": 0}
_LARGEST_SHARE = 0.9
"""A weight stays dense unless its sparse form takes at most this share of the bytes."""


def store_sparsely(graph: DraftGraph) -> None:
    expanded: dict[Wire, Wire] = {}
    operators = []
    for operator in graph.operators:
        index = _WEIGHT_OPERANDS.get(operator.code)
        if index is not None and (dense := operator.operand(index)).data:
            if dense not in expanded and (sparse := _as_sparse(dense)):
                expanded[dense] = result = replace(dense, data=None)
                result.producer = DraftOperator(
                    code="DENSIFY", inputs=[sparse], outputs=[result], options={}, origin=operator.origin
                )
                operators.append(result.producer)
            operator.inputs[index] = expanded.get(dense, dense)
        operators.append(operator)
    graph.operators = operators


def _as_sparse(dense: Wire) -> Wire | None:
    """Compresses the last axis as in the CSR format, if that saves enough."""
    data = dense.data
    if data is None or data.dtype not in (FLOAT32, FLOAT16, INT8) or len(data.shape) < 2:
        return None
    is_kept = data.array().reshape(-1, data.shape[-1]) != 0
    count, index_bytes = int(is_kept.sum()), 1 if data.shape[-1] <= 1 << 8 else 2 if data.shape[-1] <= 1 << 16 else 4
    size = data.dtype.byte_count(count) + count * index_bytes + 4 * len(is_kept)
    if not count or size > _LARGEST_SHARE * data.nbytes:
        return None
    segments = np.concatenate([[0], is_kept.sum(1).cumsum()]).astype(np.int32)
    last = SparseAxis(segments=segments, indices=is_kept.nonzero()[1].astype(f"u{index_bytes}"))
    axes = [*(SparseAxis(size=size) for size in data.shape[:-1]), last]
    sparsity = Sparsity(traversal_order=list(range(len(axes))), axes=axes)
    return replace(dense, data=DeferredTensor(data.dtype, (count,), _nonzero, data), sparsity=sparsity)


def _nonzero(array: Array) -> Array:
    return np.asarray(array[array != 0])
