"""Reads ONNX Runtime's operators on blockwise weights, whose narrow integers lie packed in bytes."""

from __future__ import annotations

import math

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.registry import MICROSOFT, reads
from irbridge.ir import DType, Value, dims, dtypes
from irbridge.ir.tensors import reinterpreted
from irbridge.ir.types import replaced, require, wrap_axis


def _narrow_type(bits: int) -> DType:
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"weights of {bits} bits are not supported")
    return dtypes.integer(bits, signed=False)


def _unpacked(b: Builder, packed: Value, dtype: DType, shape: tuple[int, ...], role: str) -> Value:
    """Each row of `shape` lies in whole bytes, low bits first, and perhaps with padding at its end."""
    require(packed.dtype is dtypes.UINT8, f"{role} must be uint8")
    rows, count = math.prod(shape[:-1]), dims.fixed(packed.size) * 8 // dtype.bits
    require(rows and count % rows == 0 and count // rows >= shape[-1], f"{role} does not have the size that it needs")
    padded = (*shape[:-1], count // rows)
    if dtype is dtypes.UINT8:
        return b.slice(b.reshape(packed, padded), -1, 0, shape[-1])
    if (stored := packed.const) is None:
        raise packed.not_constant(role)
    return b.slice(b.constant(reinterpreted(stored, dtype, padded), name=packed.name), -1, 0, shape[-1])


def _packed_zero_points(b: Builder, given: Value | None, dtype: DType, shape: tuple[int, ...]) -> Value:
    """The default is the middle of the range."""
    if given is None:
        return b.constant(np.broadcast_to(np.uint8(1 << dtype.bits - 1), shape), dtype)
    return b.reshape(given, shape) if given.dtype.is_float else _unpacked(b, given, dtype, shape, "the zero point")


@reads("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    b: Builder,
    x: Value,
    weight: Value,
    scales: Value,
    zero_points: Value | None = None,
    block_indices: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """`accuracy_level` lets a runtime compute more coarsely than the types say; it never has to."""
    if weight_prepacked:
        raise UnsupportedError("its weight is prepacked for one GPU kernel; quantise it again without that")
    require(min(K, N, block_size) > 0, "K, N and block_size must be positive")
    dtype, blocks = _narrow_type(bits), (N, -(-K // block_size))
    require(weight.size == math.prod(blocks) * dtype.byte_count(block_size), "the weight does not suit K and N")
    data = _unpacked(b, weight, dtype, (N, K), "the weight")
    parameters = [b.reshape(scales, blocks), _packed_zero_points(b, zero_points, dtype, blocks)]
    if block_indices and not np.array_equal(block_indices.array("g_idx")[:K], np.arange(K) // block_size):
        parameters, block_size = [b.gather(p, b.slice(block_indices, 0, 0, K), 1) for p in parameters], 1
    dense = b.apply(ops.Dequantize((1, block_size)), data, *parameters)
    return b.apply(ops.Linear(), x, dense, *filter(None, [bias]))


@reads("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    b: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """uint8 data is packed along its last axis. Data of a 4-bit type is not, and its default zero point is 0."""
    axis = wrap_axis(quantize_axis, data.rank)
    require(block_size > 0 and data.dtype.is_integer, "it needs integers in blocks of a positive size")
    if data.dtype is dtypes.UINT8:
        dtype, (*rows, length) = _narrow_type(bits), dims.fixed_shape(data.shape)
        data = _unpacked(b, data, dtype, (*rows, length * 8 // bits), "the data")
        require(scales.rank == data.rank, "the scales must have the data's rank")
        zero_points = _packed_zero_points(b, zero_points, dtype, dims.fixed_shape(scales.shape))
    blocks = dims.fixed_shape(replaced((1,) * data.rank, axis, block_size))
    table = b.apply(ops.Dequantize(blocks), data, scales, *filter(None, [zero_points]))
    return b.gather(table, indices, gather_axis, wraps=True)
