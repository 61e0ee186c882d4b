"""Reads quantisation, and the `constexpr_` operations, whose results stay nodes over their packed constants."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.coreml.operators.operands import along
from irbridge.frontends.coreml.registry import Context, Ints, Values, reads
from irbridge.ir import Array, DType, Note, Tensor, Value, dims, dtypes
from irbridge.ir.tensors import DeferredTensor, FileTensor, tensor_from_bytes
from irbridge.ir.types import require, wrap_axis


def _data(b: Builder, value: Value) -> Tensor:
    """Returns the lazy values of a constant, which may be the result of another `constexpr_` operation."""
    if (dense := b.dense(value)) is None or dense.const is None:
        raise value.not_constant("an operand")
    return dense.const


def _per_axis(
    b: Builder, x: Value, scale: Value, zero_point: Value | None, axis: int | None
) -> tuple[tuple[int, ...], list[Value]]:
    """Returns the block sizes and the parameters, for a scale and a zero point that are scalars or vectors."""
    given = [scale] if zero_point is None else [scale, zero_point]
    if all(parameter.size == 1 for parameter in given):
        return (0,) * x.rank, [b.reshape(parameter, (1,) * x.rank) for parameter in given]
    require(axis is not None, "a vector of scales or zero points needs an axis")
    axis = wrap_axis(axis or 0, x.rank)
    spread = b.broadcast_all(*(along(b, parameter, axis, x.rank) for parameter in given))
    parameters = [b.dense(value) or value if value.made_by(ops.Broadcast) else value for value in spread]
    return tuple(int(other == axis) for other in range(x.rank)), parameters


@reads("quantize", since=17)
def quantize(
    b: Builder,
    input: Value,
    scale: Value,
    output_dtype: DType,
    zero_point: Value | None = None,
    axis: int | None = None,
) -> Value:
    blocks, parameters = _per_axis(b, input, scale, zero_point, axis)
    return b.apply(ops.Quantize(blocks, output_dtype), input, *parameters)


@reads("dequantize", since=17)
def dequantize(
    b: Builder, input: Value, scale: Value, zero_point: Value | None = None, axis: int | None = None
) -> Value:
    blocks, parameters = _per_axis(b, input, scale, zero_point, axis)
    return b.apply(ops.Dequantize(blocks), input, *parameters)


@reads("constexpr_affine_dequantize", since=16)
def affine_dequantize(b: Builder, quantized_data: Value, zero_point: Value, scale: Value, axis: int) -> Value:
    return dequantize(b, quantized_data, scale, _as_offset(b, zero_point, quantized_data, scale), axis)


def _as_offset(b: Builder, offset: Value, data: Value, scale: Value) -> Value:
    return offset if offset.dtype is data.dtype else b.cast(offset, scale.dtype)


@reads("constexpr_blockwise_shift_scale", since=18)
def blockwise_shift_scale(b: Builder, data: Value, scale: Value, offset: Value | None = None) -> Value:
    pairs = list(zip(dims.fixed_shape(data.shape), dims.fixed_shape(scale.shape)))
    divides = data.rank == scale.rank and all(count and size % count == 0 for size, count in pairs)
    require(divides, f"the scale {scale.type} does not divide the data {data.type} into blocks")
    op = ops.Dequantize(tuple(0 if count == 1 else size // count for size, count in pairs))
    return b.apply(op, data, scale, *([] if offset is None else [_as_offset(b, offset, data, scale)]))


@reads("constexpr_cast", since=16)
def constexpr_cast(b: Builder, source_val: Value, output_dtype: DType) -> Value:
    return b.apply(ops.Cast(output_dtype, keeps_storage=True), source_val)


def _unpacked(b: Builder, packed: Value, bits: int, shape: Ints) -> Value:
    """Before iOS 18, indices and masks are bit streams in vectors of bytes."""
    dtype, stream = dtypes.integer(bits, signed=False), _data(b, packed)
    fits = min(shape, default=0) >= 0 and packed.type == (dtypes.UINT8, (dtype.byte_count(math.prod(shape)),))
    require(fits, f"{packed.type} does not hold {list(shape)} values of {bits} bits")
    if isinstance(stream, FileTensor):
        return Value.of(FileTensor(stream.file, stream.offset, dtype, shape), packed.name)
    return Value.of(tensor_from_bytes(stream.tobytes(), dtype, shape), packed.name)


@reads("constexpr_lut_to_dense", since=16)
def packed_lut_to_dense(b: Builder, indices: Value, lut: Value, shape: Ints) -> Value:
    require(lut.shape in ((2,), (4,), (16,), (64,), (256,)), "the table must have 2, 4, 16, 64 or 256 entries")
    entries, rank = dims.fixed(lut.size), max(len(shape), 1)
    indices = _unpacked(b, indices, entries.bit_length() - 1, shape or (1,))
    return b.reshape(lut_to_dense(b, indices, b.reshape(lut, (*[1] * rank, entries, 1))), shape)


@reads("constexpr_lut_to_dense", since=18)
def lut_to_dense(b: Builder, indices: Value, lut: Value, vector_axis: int | None = None) -> Value:
    fits = lut.rank == indices.rank + 2 and lut.shape[-2] == 1 << indices.dtype.bits
    require(fits, f"the table {lut.type} does not suit the indices {indices.type}")
    require(lut.shape[-1] == 1 or vector_axis is not None, "a table of vectors needs 'vector_axis'")
    return b.apply(ops.Palette(wrap_axis(vector_axis or 0, indices.rank)), indices, lut)


@reads("constexpr_sparse_to_dense", since=16)
def packed_sparse_to_dense(b: Builder, nonzero_data: Value, mask: Value, shape: Ints) -> Value:
    return b.apply(ops.Densify(), _unpacked(b, mask, 1, shape), nonzero_data)


@reads("constexpr_sparse_to_dense", since=18)
def sparse_to_dense(b: Builder, context: Context, nonzero_data: Value, mask: Value) -> Value:
    return context.interpreter.dense_forms.get((mask, nonzero_data)) or b.apply(ops.Densify(), mask, nonzero_data)


def _where_set(mask: Array, dense: Array) -> Array:
    return dense[mask != 0]


def _values_under(b: Builder, mask: Value, dense: Value, count: int) -> Value:
    return Value.of(DeferredTensor(dense.dtype, (count,), _where_set, _data(b, mask), _data(b, dense)))


def _note_expansion(b: Builder, context: Context) -> None:
    detail = "its non-zero values are decoded, since a sparse weight in the IR has one table or scale for all of them"
    context.interpreter.notes.append(Note("dequantized", str(b.origin), detail))


@reads("constexpr_lut_to_sparse", since=18)
def lut_to_sparse(
    b: Builder,
    context: Context,
    indices_mask: Value,
    indices_nonzero_data: Value,
    lut: Value,
    vector_axis: int | None = None,
) -> Values:
    require(lut.rank == indices_mask.rank + 2, "the table does not suit the mask")
    if lut.size == lut.shape[-2]:
        return [indices_mask, lut_to_dense(b, indices_nonzero_data, b.reshape(lut, (1, lut.size, 1)))]
    dense = lut_to_dense(b, b.apply(ops.Densify(), indices_mask, indices_nonzero_data), lut, vector_axis)
    length, mask = dims.fixed(lut.shape[-1]), indices_mask
    if length > 1:
        repeat = partial(np.repeat, repeats=length, axis=vector_axis)
        mask = Value.of(DeferredTensor(dtypes.UINT1, dims.fixed_shape(dense.shape), repeat, _data(b, mask)))
    _note_expansion(b, context)
    return [mask, _values_under(b, mask, dense, dims.fixed(indices_nonzero_data.size) * length)]


@reads("constexpr_sparse_blockwise_shift_scale", since=18)
def sparse_blockwise_shift_scale(
    b: Builder, context: Context, data_mask: Value, nonzero_data: Value, scale: Value, offset: Value | None = None
) -> Values:
    """The whole weight is the quantised one whose gaps hold the integer that decodes to zero."""
    if offset is not None and not _data(b, offset).array().any():
        offset = None
    if scale.size == 1:
        flat = (b.reshape(parameter, (1,)) for parameter in (scale, offset) if parameter is not None)
        return [data_mask, blockwise_shift_scale(b, nonzero_data, *flat)]
    data = b.apply(ops.Densify(), data_mask, nonzero_data)
    dense = blockwise_shift_scale(b, data, scale, offset)
    values = _values_under(b, data_mask, dense, dims.fixed(nonzero_data.size))
    if offset is None:
        context.interpreter.dense_forms[data_mask, values] = dense
    elif offset.dtype is data.dtype and (op := dense.made_by(ops.Dequantize)):
        parts = (_data(b, part) for part in (data_mask, data, offset))
        filled = DeferredTensor(data.dtype, dims.fixed_shape(data.shape), partial(_with_offsets_in_gaps, op), *parts)
        context.interpreter.dense_forms[data_mask, values] = b.apply(op, Value.of(filled), scale, offset)
        detail = "its gaps are filled with each block's zero point, so it stays quantised but is no longer sparse"
        context.interpreter.notes.append(Note("dequantized", str(b.origin), detail))
    else:
        _note_expansion(b, context)
    return [data_mask, values]


def _with_offsets_in_gaps(op: ops.Dequantize, mask: Array, data: Array, offset: Array) -> Array:
    return np.where(mask != 0, data, op.spread(offset, data.shape))
