"""Reads Fourier transforms, their windows, and the mel filter bank."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from irbridge import limits, ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.registry import NodeFacts, element_type, reads
from irbridge.ir import Dim, Value, dims
from irbridge.ir.dtypes import FLOAT32, FLOAT64, DType
from irbridge.ir.types import require, wrap_axis
from irbridge.lowering.decompositions.linear_algebra import fourier, short_time_fourier
from irbridge.lowering.decompositions.precision import widen

_COSINE_SUMS = {"HannWindow": (0.5, -0.5), "HammingWindow": (25 / 46, -21 / 46), "BlackmanWindow": (0.42, -0.5, 0.08)}


def _one_size(b: Builder, x: Value, role: str) -> Dim:
    require(x.size == 1, f"{role} must be one number")
    (size,) = b.dims_of(x, 1)
    require(not dims.is_less(size, 1), f"{role} must be positive")
    return size


def _from_half_spectrum(b: Builder, real: Value, imaginary: Value | None, size: Dim) -> Value:
    """Each bin but the first and the middle one also stands for its conjugate."""
    bins = b.iota(real.shape[-1])
    alone = b.logical_or(b.equal(bins, 0), b.equal(b.mul(bins, 2), size))
    shares = b.select(alone, b.scalar(1, real.dtype), 2)
    return fourier(b, b.mul(real, shares), imaginary and b.mul(imaginary, shares), size, size, inverse=True)[0]


@reads("DFT", since=17)
def transform_by_attribute(
    b: Builder, x: Value, length: Value | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Value:
    axis = wrap_axis(axis, x.rank)
    require(axis < x.rank - 1 and x.shape[-1] in (1, 2), "the last axis must hold the real and imaginary parts")
    given = x.shape[axis]
    size = _one_size(b, length, "dft_length") if length else 2 * given - 2 if inverse and onesided else given
    require(size != 0, "the transform is empty")
    bins = size // 2 + 1 if onesided else size
    signal = b.slice(widen(b, x), axis, 0, dims.minimum(given, bins if inverse else size))
    real, *rest = (b.move_axis(b.squeeze(part, -1), axis, -1) for part in b.split(signal, -1, dims.fixed(x.shape[-1])))
    parts: Sequence[Value]
    if inverse and onesided:
        parts = [_from_half_spectrum(b, real, next(iter(rest), None), size)]
    else:
        parts = fourier(b, real, next(iter(rest), None), size, bins, inverse=bool(inverse))
    y = b.stack([b.move_axis(part, -1, axis) for part in parts], -1)
    return b.cast(b.div(y, size) if inverse else y, x.dtype)


@reads("DFT", since=20)
def transform(
    b: Builder, x: Value, length: Value | None = None, axis: Value | None = None, *, inverse: int = 0, onesided: int = 0
) -> Value:
    require(axis is None or axis.size == 1, "the axis must be one number")
    along = int(axis.array("the axis").item()) if axis else -2
    return transform_by_attribute(b, x, length, axis=along, inverse=inverse, onesided=onesided)


@reads("STFT", since=17)
def short_time_transform(
    b: Builder, x: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int = 1
) -> Value:
    x = b.unsqueeze(x, 2) if x.rank == 2 else x
    require(x.rank == 3 and x.shape[2] in (1, 2), "the signal must be [batch, time, 1 or 2]")
    size = dims.fixed(window.size if window else _one_size(b, length, "frame_length") if length else x.shape[1])
    require(size > 0, "the frames are empty")
    stride = dims.fixed(_one_size(b, step, "frame_step"))
    window = b.reshape(window, (size,)) if window else b.full((size,), 1, x.dtype)
    if onesided and x.shape[2] == 1:
        return b.apply(ops.Stft(stride), b.squeeze(x, 2), window)
    return short_time_fourier(b, x, window, stride, size // 2 + 1 if onesided else size)


def _cosine_sum(b: Builder, size: Value, dtype: DType, periodic: int, constant: float, *weights: float) -> Value:
    count = _one_size(b, size, "the size")
    places = b.cast(b.iota(count), FLOAT64 if dtype is FLOAT64 else FLOAT32)
    angles = b.mul(b.div(places, count if periodic else count - 1), 2 * math.pi)
    terms = (b.mul(b.cos(b.mul(angles, multiple)), weight) for multiple, weight in enumerate(weights, 1))
    return b.cast(b.add(reduce(b.add, terms), constant), dtype)


@reads(*_COSINE_SUMS, since=17)
def cosine_window(b: Builder, size: Value, *, output_datatype: int = 1, periodic: int = 1, node: NodeFacts) -> Value:
    return _cosine_sum(b, size, element_type(output_datatype), periodic, *_COSINE_SUMS[node.operator])


@reads("HammingWindow", since=29)
def hamming_window(
    b: Builder, size: Value, *, alpha: float = 0.54, beta: float = 0.46, output_datatype: int = 1, periodic: int = 1
) -> Value:
    return _cosine_sum(b, size, element_type(output_datatype), periodic, alpha, -beta)


@reads("MelWeightMatrix", since=17)
def mel_weights(
    b: Builder, bands: Value, length: Value, rate: Value, low: Value, high: Value, *, output_datatype: int = 1
) -> Value:
    """Builds triangles between whole bins. As ONNX defines it, the last ends one step short of the upper edge."""
    operands = bands, length, rate, low, high
    require(all(x.size == 1 for x in operands), "each operand must be one number")
    count, size, hertz, *edges = (x.array("a parameter of the mel filters").item() for x in operands)
    require(min(count, size, hertz) > 0 and 0 <= edges[0] <= edges[1] <= hertz, "a parameter is out of range")
    if count * size > limits.MAX_TABLE_ELEMENTS:
        raise UnsupportedError(f"a filter bank of {count} bands over {size} points is beyond the limit")
    lowest, highest = (math.log10(1 + edge / 700) for edge in edges)
    mels = np.linspace(lowest, highest, int(count) + 2, endpoint=False)
    corners, bins = (size + 1) * 700 * (10**mels - 1) // hertz, np.arange(size // 2 + 1)[:, None]
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(
        bins < centre, (bins - left) / np.maximum(centre - left, 1), (right - bins) / np.maximum(right - centre, 1)
    )
    return b.constant(np.where(bins == centre, 1, slopes.clip(0)), element_type(output_datatype))
