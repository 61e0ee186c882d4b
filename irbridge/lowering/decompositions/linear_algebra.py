"""Spells linear layers, attention and Fourier transforms as matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from irbridge import limits, ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.ir import dims
from irbridge.ir.dims import Dim
from irbridge.ir.dtypes import FLOAT32, FLOAT64, DType
from irbridge.ir.graph import Value
from irbridge.ir.op import Op
from irbridge.ir.types import broadcast_shapes
from irbridge.lowering.arithmetic import in_result_type
from irbridge.lowering.decompositions.precision import widen, widen_integer
from irbridge.lowering.decompositions.registry import decomposes

_MOST_TERMS = 1 << 24


@decomposes(ops.Linear)
def linear(b: Builder, op: ops.Linear, x: Value, weight: Value, bias: Value | None = None) -> Value:
    rows = b.unsqueeze(x, 0) if x.rank == 1 else x
    y = b.apply(ops.MatMul(), rows, b.with_rank(b.transpose(weight, (1, 0)), rows.rank))
    y = b.squeeze(y, 0) if x.rank == 1 else y
    return y if bias is None else b.add(y, bias)


@decomposes(ops.MatMul)
def wider_product(b: Builder, op: ops.MatMul, x: Value, y: Value) -> Value | None:
    return in_result_type(b, op, x, y)


def as_one_batch_axis(b: Builder, x: Value, y: Value, multiply: Callable[[Value, Value], Value]) -> Value:
    """Calls `multiply` on [N, M, K] and [N, K, P]. Batch axes that only `x` has join its rows, with no copy."""
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    shared = max((axis + 1 for axis, size in enumerate(y.shape[:-2]) if size != 1), default=0)
    count, (rows, inner), columns = dims.product(batch[:shared]), x.shape[-2:], y.shape[-1]
    left = b.reshape(b.broadcast(x, (*batch, rows, inner)), (count, dims.product(batch[shared:]) * rows, inner))
    right = b.reshape(b.broadcast(y, (*batch[:shared], *y.shape[shared:])), (count, inner, columns))
    return b.reshape(multiply(left, right), (*batch, rows, columns))


def _sum_of_products(b: Builder, x: Value, y: Value) -> Value:
    """Sums the products in runs along K, so that those of one run fit in memory."""
    inner, results = x.shape[2], dims.product((*x.shape[:2], y.shape[2]))
    runs: list[Dim] = [inner]
    if isinstance(inner, int) and isinstance(results, int):
        run = max(_MOST_TERMS // results, 1)
        runs = [min(run, inner - start) for start in range(0, inner, run)]
    parts = zip(b.split(widen_integer(b, x), 2, runs), b.split(widen_integer(b, y), 1, runs))
    sums = (b.sum(b.mul(b.unsqueeze(left, 3), b.unsqueeze(right, 1)), [2], keep=False) for left, right in parts)
    return b.cast(reduce(b.add, sums), x.dtype)


@decomposes(ops.MatMul)
def matrix_product(b: Builder, op: ops.MatMul, x: Value, y: Value) -> Value | None:
    if x.shape[-1] == 0:
        return b.full(op.infer(x.type, y.type).shape, 0, x.dtype)
    if x.dtype.is_integer:
        return as_one_batch_axis(b, x, y, lambda left, right: _sum_of_products(b, left, right))
    if x.rank == 3 and x.shape[0] == y.shape[0]:
        return None
    return as_one_batch_axis(b, x, y, lambda left, right: b.apply(op, left, right))


@decomposes(ops.Attention)
def attention(
    b: Builder, op: ops.Attention, query: Value, key: Value, value: Value, mask: Value | None = None
) -> Value:
    """Scaling comes first, since the unscaled scores may overflow float16."""
    scores = b.matmul(b.mul(query, op.scale), b.move_axis(key, -1, -2))
    return b.matmul(b.softmax(scores if mask is None else b.add(scores, mask), -1), value)


def fourier_basis(b: Builder, size: Dim, rows: Dim, columns: Dim, dtype: DType) -> tuple[Value, Value]:
    """Returns the cosines and the sines of 2 * pi * row * column / size, as matrices."""
    if isinstance(size, int) and isinstance(rows, int) and isinstance(columns, int):
        if rows * columns > limits.MAX_TABLE_ELEMENTS:
            raise UnsupportedError(f"a Fourier transform of {size} points needs a matrix that is beyond the limit")
        angles = np.outer(np.arange(rows), np.arange(columns)) % size * (2 * math.pi / size)
        return b.constant(np.cos(angles).round(15), dtype), b.constant(np.sin(angles).round(15), dtype)
    steps = b.mod(b.mul(b.iota(rows, rank=2), b.iota(columns)), size)
    turns = b.mul(b.div(b.cast(steps, FLOAT64 if dtype is FLOAT64 else FLOAT32), size), 2 * math.pi)
    return b.cast(b.cos(turns), dtype), b.cast(b.sin(turns), dtype)


def fourier(
    b: Builder, real: Value, imaginary: Value | None, size: Dim, bins: Dim, *, inverse: bool
) -> tuple[Value, Value]:
    """Returns the first bins of the unscaled transform of `size` points along the last axis, padded with zeros."""
    cosines, sines = fourier_basis(b, size, real.shape[-1], bins, real.dtype)
    sines = sines if inverse else b.neg(sines)
    parts = b.matmul(real, cosines), b.matmul(real, sines)
    if imaginary is None:
        return parts
    return b.sub(parts[0], b.matmul(imaginary, sines)), b.add(parts[1], b.matmul(imaginary, cosines))


@decomposes(ops.Fft2d, ops.Rfft2d)
def fourier_2d(b: Builder, op: Op, real: Value, imaginary: Value | None = None) -> list[Value]:
    _, height, width = real.shape
    inverse = isinstance(op, ops.Fft2d) and op.inverse
    bins = width // 2 + 1 if imaginary is None else width
    across = fourier(b, widen(b, real), imaginary and widen(b, imaginary), width, bins, inverse=inverse)
    down = fourier(b, b.move_axis(across[0], 1, 2), b.move_axis(across[1], 1, 2), height, height, inverse=inverse)
    return [b.cast(b.move_axis(part, 1, 2), real.dtype) for part in down]


def short_time_fourier(b: Builder, x: Value, window: Value, step: int, bins: int) -> Value:
    """Convolves the real and any imaginary part of [batch, time, parts] into those of each frequency bin."""
    size, signal = window.size, b.move_axis(widen(b, x), 2, 1)
    cosines, sines = fourier_basis(b, size, bins, size, signal.dtype)
    by_part = [b.stack([cosines, b.neg(sines)], 1), b.stack([sines, cosines], 1)][: dims.fixed(x.shape[2])]
    weight = b.mul(b.reshape(b.stack(by_part, 2), (2 * bins, len(by_part), size)), widen(b, window))
    y = b.apply(ops.Conv((step,), (1,), ((0, 0),)), signal, weight)
    return b.cast(b.reshape(b.move_axis(y, 1, 2), (x.shape[0], y.shape[2], bins, 2)), x.dtype)


@decomposes(ops.Stft)
def short_time_spectra(b: Builder, op: ops.Stft, x: Value, window: Value) -> Value:
    return short_time_fourier(b, b.unsqueeze(x, 2), window, op.step, dims.fixed(window.size) // 2 + 1)
