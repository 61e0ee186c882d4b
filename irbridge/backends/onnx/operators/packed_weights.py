"""Writes MatMulNBits and GatherBlockQuantized: ONNX Runtime's own operators over blockwise weights.

DequantizeLinear before MatMul is standard, and ONNX Runtime fuses the two into MatMulNBits when it loads the file.
Before Gather it would expand the whole table on every run. So these operators are written only for a table of
embeddings (with any layer that is tied to it), and where the source used them itself.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import partial
from typing import BinaryIO

import numpy as np

from irbridge import ops
from irbridge.backends.onnx.constants import identity_of
from irbridge.backends.onnx.dialect import RUNTIME_DOMAIN, Dialect
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter, Input
from irbridge.backends.onnx.rules import writes
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Array, Model, Node, Tensor, TensorType, Value, dims
from irbridge.ir.dtypes import FLOAT16, FLOAT32, INT4, INT8, INT32, INT64, UINT4, UINT8
from irbridge.ir.tensors import DeferredTensor
from irbridge.lowering.embeddings import rows_before_decompressing

_BLOCK_SIZES = (16, 32, 64, 128, 256)
_BITS = {INT4: 4, UINT4: 4, INT8: 8, UINT8: 8}


class PackedMatrix(ops.Unfoldable):
    """Takes (x, bytes, scales, optional packed zero points) for a [rows, columns] weight in blocks along each row."""

    rows: int
    columns: int
    bits: int
    block: int


class PackedLinear(PackedMatrix):
    def infer(self, x: TensorType, *weight: TensorType) -> TensorType:
        return x.with_shape((*x.shape[:-1], self.rows))


class PackedGather(PackedMatrix):
    def infer(self, indices: TensorType, data: TensorType, scale: TensorType, *zero_point: TensorType) -> TensorType:
        return scale.with_shape((*indices.shape, self.columns))


@writes(PackedLinear, "MatMulNBits", typed_by=None)
def packed_linear(w: GraphWriter, op: PackedLinear, *operands: Value) -> Wire:
    node = w.add("MatMulNBits", operands, 1, K=op.columns, N=op.rows, bits=op.bits, block_size=op.block)
    node.domain = RUNTIME_DOMAIN
    return node.outputs[0]


@writes(PackedGather, "GatherBlockQuantized", typed_by=None)
def packed_gather(w: GraphWriter, op: PackedGather, indices: Value, data: Value, *parameters: Value) -> Wire:
    inputs: list[Input] = [data, w.cast(indices, INT32 if indices.dtype is INT32 else INT64), *parameters]
    node = w.add("GatherBlockQuantized", inputs, 1, gather_axis=0, quantize_axis=1, bits=op.bits, block_size=op.block)
    node.domain = RUNTIME_DOMAIN
    return node.outputs[0]


class _Bytes(Tensor):
    """Presents the canonical bytes of a tensor as a vector. They are streamed as that tensor would be."""

    __slots__ = ("_source",)

    def __init__(self, source: Tensor) -> None:
        super().__init__(UINT8, (source.nbytes,))
        self._source = source

    def compute(self, *operands: Array) -> Array:
        return np.frombuffer(self._source.tobytes(), np.uint8)

    def pieces(self) -> Iterator[Array]:
        return self._source.chunks()

    def write_to(self, file: BinaryIO) -> None:
        self._source.write_to(file)


def _packed_rows(matrix: Tensor, multiple: int) -> Tensor:
    """Packs into bytes, with each row padded to a multiple of this many elements. Signed ones are made unsigned."""
    if matrix.dtype is INT4:
        matrix = matrix.map(UINT4, lambda piece: piece + 8)
    elif matrix.dtype is INT8:
        matrix = matrix.map(UINT8, lambda piece: piece.view(np.uint8) ^ 128)
    rows, columns = matrix.shape
    if extra := -columns % multiple:
        pad = partial(np.pad, pad_width=[(0, 0), (0, extra)])
        matrix = DeferredTensor(matrix.dtype, (rows, columns + extra), pad, matrix)
    return _Bytes(matrix).reshape((rows, matrix.nbytes // rows))


def _block_size(weight: Value) -> int | None:
    """Returns the block size of a weight that the packed operators can hold."""
    unpack, parts = weight.made_by(ops.Dequantize), weight.operands
    if not unpack or weight.rank != 2 or any(part.const is None for part in parts) or 0 in weight.shape:
        return None
    data, scale, *zero_point = parts
    if data.dtype not in _BITS or scale.dtype not in (FLOAT16, FLOAT32) or scale.shape[0] != data.shape[0]:
        return None
    is_plain = all(part.dtype is data.dtype for part in zero_point)
    return unpack.blocks[1] if unpack.blocks[1] in _BLOCK_SIZES and is_plain else None


def _identity(weight: Value) -> Hashable:
    return tuple(identity_of(part.const) for part in weight.operands if part.const)


def _table_of(node: Node) -> Value | None:
    """Returns the weight of a lookup of whole rows, if the packed operator can hold it."""
    if isinstance(node.op, ops.Gather) and node.op.axis == 0 and node.inputs[1].rank:
        block = _block_size(node.inputs[0])
        return node.inputs[0] if block and node.inputs[0].shape[1] % block == 0 else None
    return None


class _Packer:
    def __init__(self, tables: set[Hashable], all_layers: bool) -> None:
        self._tables, self._all_layers = tables, all_layers
        self._parts: dict[Hashable, list[Value]] = {}

    def rule(self, b: Rewriter, node: Node) -> Replacement:
        if (table := _table_of(node)) and _identity(table) in self._tables:
            return b.apply(self._op(PackedGather, table), node.inputs[1], *self._packed(table))
        if not (isinstance(node.op, ops.Linear) and _block_size(node.inputs[1])):
            return None
        x, weight, *bias = node.inputs
        if x.rank < 2 or not (self._all_layers or _identity(weight) in self._tables):
            return None
        op, (data, *parameters) = self._op(PackedLinear, weight), self._packed(weight)
        y = b.apply(op, x, b.reshape(data, (op.rows, -1, op.block * op.bits // 8)), *parameters)
        return b.add(y, bias[0]) if bias else y

    def _op(self, kind: type[PackedMatrix], weight: Value) -> PackedMatrix:
        rows, columns = dims.fixed_shape(weight.shape)
        return kind(rows, columns, _BITS[weight.operands[0].dtype], _block_size(weight) or 0)

    def _packed(self, weight: Value) -> list[Value]:
        if (key := _identity(weight)) not in self._parts:
            data, scale, *given = weight.operands
            assert data.const is not None and scale.const is not None
            parts = [Value.of(_packed_rows(data.const, _block_size(weight) or 0), data.name), scale]
            zeros = DeferredTensor(data.dtype, scale.const.shape, partial(np.zeros, scale.const.shape, np.uint8))
            zero_point = (given[0].const if given else None) or zeros
            middle = 0 if data.dtype.kind == "i" else 1 << data.dtype.bits - 1  # What the operators assume.
            if any((piece != middle).any() for piece in zero_point.pieces()):
                parts.append(Value.of(_packed_rows(zero_point, 8 // data.dtype.bits), given[0].name if given else ""))
            self._parts[key] = parts
        return self._parts[key]


def use_packed_operators(model: Model, dialect: Dialect, *, is_newly_compressed: bool) -> None:
    tables = {_identity(table) for node in model.graph.walk() if (table := _table_of(node))}
    if dialect.from_onnx and not (model.operators["GatherBlockQuantized"] or is_newly_compressed):
        tables.clear()
    if (all_layers := dialect.from_onnx and model.operators["MatMulNBits"] > 0) or tables:
        rewrite(model.graph, _Packer(tables, all_layers).rule)
    if (is_newly_compressed or not dialect.from_onnx) and any(map(_looks_up_bytes, model.graph.walk())):
        rewrite(model.graph, _rows_first)


def _looks_up_bytes(node: Node) -> bool:
    unpack = node.inputs[0].made_by(ops.Dequantize) if isinstance(node.op, ops.Gather) else None
    return (
        unpack is not None and unpack.blocks in ((0, 0), (1, 0)) and node.inputs[0].operands[0].dtype in (INT8, UINT8)
    )


def _rows_first(b: Rewriter, node: Node) -> Replacement:
    """For a table of bytes with one scale, or one for each row, standard operators do as well."""
    if not _looks_up_bytes(node):
        return None
    assert isinstance(node.op, ops.Gather)
    return rows_before_decompressing(b, node.op, *node.inputs) if b.is_used_once(node.inputs[0]) else None
