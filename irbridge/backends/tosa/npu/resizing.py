"""Resizes by slices and convolutions, since an Ethos-U55 can only repeat pixels 2, 4 or 8 times."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.backends.tosa.npu.limits import has_floats
from irbridge.backends.tosa.npu.picking import interleaved
from irbridge.backends.tosa.npu.units import lacking, u55_lower, u55_reject
from irbridge.backends.tosa.rules import Lowerer, NodeContext
from irbridge.build.builder import Builder
from irbridge.ir import Array, Value, dims
from irbridge.ir.dtypes import INT8, INT16, INT32, INT48
from irbridge.ir.types import replaced
from irbridge.lowering.windows import POINTWISE

_LARGEST_MATRIX, _MOST_PHASES = 1 << 20, 64


@u55_reject(ops.RationalResize)
def _other_resize(at: NodeContext, op: ops.RationalResize, x: Value) -> str | None:
    """Vela's own bilinear resize is open to TensorFlow Lite's alone, since TOSA's does not divide its sums."""
    forms = [ops.RationalResize((2 * f,) * 2, (2, 2), (1 - f,) * 2, (f - 1,) * 2, False) for f in (2, 4, 8)]
    is_native = op in forms and x.shape[0] == 1 and x.shape[1:3] != (1, 1)
    return None if is_native or has_floats(at.node) else lacking(at, "such resizing")


@u55_lower(ops.RationalResize)
def _resize(b: Lowerer, op: ops.RationalResize, x: Value) -> Value | None:
    if _other_resize(b.context, op, x) is None:
        return None
    if op.bilinear:
        return (_by_phases(b, op, x) or _sums(b, op, x)) if x.dtype is INT8 else None
    for axis in (2, 1):
        x = b.gather(x, op.taps(axis, dims.fixed(x.shape[axis]))[0][:, 0], axis)
    return x


def _by_phases(b: Lowerer, op: ops.RationalResize, x: Value) -> Value | None:
    """Resizes by a whole factor, with one small depthwise convolution for each output position modulo that factor."""
    shape, kernels = dims.fixed_shape(b.node.output.shape), []
    for axis, (n, d, offset) in enumerate(zip(op.numerators, op.denominators, op.offsets), 1):
        if n % d or shape[axis] != x.shape[axis] * (n // d) or not -n <= offset <= d:
            return None
        places = np.arange(n // d)[:, None] * d + offset
        kernels.append(np.maximum(n - np.abs(places - n * np.arange(-1, 2)), 0))
        x = b.pad(x, {axis: (1, 1)}, "edge")
    if kernels[0].max() * kernels[1].max() > INT8.range[1] or len(kernels[0]) * len(kernels[1]) > _MOST_PHASES:
        return None
    conv = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)), ops.Layout.DEPTHWISE_LAST, shape[3])

    def phase(row: Array, column: Array) -> Value:
        weight = b.constant(np.broadcast_to(np.outer(row, column)[:, :, None, None], (3, 3, shape[3], 1)), INT8)
        return b.apply(ops.IntegerConv(conv), x, weight, *[b.scalar(0, INT8, 1)] * 2)

    return interleaved(b, [interleaved(b, [phase(row, column) for column in kernels[1]], 2) for row in kernels[0]], 1)


def _sums(b: Builder, op: ops.RationalResize, x: Value) -> Value:
    """Interpolates exactly, axis by axis. With weights that add up to less than 128, the first sums fit int16."""
    sizes = dims.fixed_shape(x.shape)
    taps = {axis: op.taps(axis, sizes[axis]) for axis in (1, 2)}
    if max(op.numerators) < 128 and all(len(taps[axis][0]) * sizes[axis] <= _LARGEST_MATRIX for axis in taps):
        return _by_matrix(b, _by_matrix(b, x, 1, *taps[1], is_last=False), 2, *taps[2], is_last=True)
    for axis, (places, weights) in taps.items():
        shares = b.split(b.constant(weights, INT32), 1, 2)
        terms = [b.cast(b.gather(x, at, axis), INT32) for at in places.T]
        x = b.add(*(b.mul(t, b.reshape(s, replaced((1,) * 4, axis, len(places)))) for t, s in zip(terms, shares)))
    return x


def _by_matrix(b: Builder, x: Value, axis: int, places: Array, weights: Array, *, is_last: bool) -> Value:
    matrix = np.zeros((len(places), dims.fixed(x.shape[axis])))
    np.add.at(matrix, (np.arange(len(places))[:, None], places), weights)
    zeros = b.scalar(0, x.dtype, 1), b.scalar(0, INT8, 1)
    op = ops.IntegerConv(POINTWISE, INT32 if x.dtype is INT8 else INT48)
    sums = b.apply(op, b.move_axis(x, axis, -1), b.constant(matrix[:, None, None], INT8), *zeros)
    one = b.scalar(1 << 14, INT16, 1), b.scalar(14, INT8, 1)
    return b.move_axis(b.apply(ops.Rescale(INT32 if is_last else INT16), sums, *one), -1, axis)
