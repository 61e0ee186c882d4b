"""Writes quantised convolutions and matrix products. A weight is symmetric, and a bias is in steps of the products."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.backends.stored_data import converted
from irbridge.backends.tflite.draft import Scaling
from irbridge.backends.tflite.integer.region import Request, computes
from irbridge.backends.tflite.integer.terms import Estimate, Term, extent, require_headroom
from irbridge.backends.tflite.operators.convolution import DepthwiseConv
from irbridge.backends.tflite.operators.quantization import weight_scaling
from irbridge.backends.tflite.scalings import QuantizedOp, scaling_of
from irbridge.build.compressed import is_weight
from irbridge.ir import Array, Op, Tensor, Value, dims
from irbridge.ir.dtypes import INT4, INT8, INT32, INT64
from irbridge.ir.tensors import DeferredTensor
from irbridge.passes.quantization.core.parameters import QuantParams
from irbridge.passes.quantization.core.symmetry import LARGEST_WEIGHT, always_fits, coarsening
from irbridge.passes.quantization.to_integers.scaled import StaysFloat

_LARGEST_MULTIPLIER = 256
"""XNNPACK refuses the whole model if a layer's sums are scaled by this much."""
_LARGEST_BIAS = {8: (1 << 31) - (1 << 27), 16: (1 << 39) - (1 << 35)}
"""The first leaves room for the products in 32 bits, and the second is what an Ethos-U55 takes."""


class _Weight(NamedTuple):
    integers: Tensor
    scales: Array
    """This has one element, or one for each output channel."""


def _symmetric(at: Request, weight: Value, axis: int, least_scales: Array, keeps_int4: bool) -> _Weight:
    """Takes the zero points off. A channel that then exceeds 127 is rounded again, to a coarser scale.

    So is one whose scale is below its `least_scales`. Its bias dwarfs its products, so that changes no result.
    """
    scaling = weight.producer and weight.made_by(ops.Dequantize) and weight_scaling(weight.producer)
    if not scaling or (data := weight.operands[0].const) is None or data.dtype.bits > 8:
        raise StaysFloat("its weight is not quantised to 8 bits, with a scale for each output channel")
    if scaling.is_per_channel and scaling.axis != axis:
        raise StaysFloat("its weight has scales along another axis than that of the output channels")
    scales, first = np.array(scaling.scales), scaling.zero_points[0]
    if always_fits(data.dtype, scaling.zero_points) and (scales >= least_scales).all():
        is_int4 = keeps_int4 and data.dtype is INT4 and not first
        return _Weight(converted(data, INT4 if is_int4 else INT8, -first), scales)
    along = [-1 if each == axis else 1 for each in range(weight.rank)]
    zero_points = np.reshape(scaling.zero_points, along).astype(np.int16)
    needed = coarsening(data.array() - zero_points, axis).ravel()
    if needed.max() > (LARGEST_WEIGHT + 1) / LARGEST_WEIGHT:
        at.region.rerounded.add(at.node.origin)
    factors = np.maximum(needed, least_scales / scales)
    integers = DeferredTensor(INT8, data.shape, lambda old: np.rint((old - zero_points) / factors.reshape(along)), data)
    return _Weight(integers, scales * factors)


def _operand(at: Request, x: Value) -> Term:
    """A sum of many products would magnify the rounding of an operand that the model leaves in float."""
    (term,) = at.terms(x)
    if term.estimate.error > term.estimate.peak * 2**-12:
        raise StaysFloat("its input is not quantised")
    return term


def _result_qparams(at: Request, bits: int, product_scales: Array | float, reach: Callable[[], float]) -> QuantParams:
    """`reach` gives a bound on the result, which is needed where that is a part of a longer sum."""
    peak = 0 if at.wanted else reach()
    qparams = at.qparams(Estimate((-peak, peak)), bits)
    require_headroom(np.max(product_scales), _LARGEST_MULTIPLIER, qparams)
    return qparams


def _scaling(scales: Array, axis: int) -> Scaling:
    return Scaling(tuple(scales.astype(np.float32).tolist()), (0,) * scales.size, axis if scales.size > 1 else 0)


def _rounded(integers: Value, qparams: QuantParams) -> Term:
    return Term(integers, qparams, Estimate(extent(qparams), qparams.scale / 2))


@computes(ops.Convolution, ops.Linear)
def _layer(at: Request, op: Op, x: Value, weight: Value, bias: Value | None = None) -> Term:
    b = at.b
    if isinstance(op, ops.Linear) and not is_weight(weight) and x.rank > 1:
        product = b.apply(ops.MatMul(), x, b.with_rank(b.transpose(weight, (1, 0)), x.rank))
        return at.instead(b.add(product, bias) if bias else product)
    term, axis = _operand(at, x), 3 if isinstance(op, DepthwiseConv) else 0
    keeps_int4 = term.bits == 8 and not at.region.dialect.npu and not isinstance(op, ops.ConvTranspose)
    if (dense := b.dense(bias) if bias else b.constant(np.zeros(dims.fixed(weight.shape[axis])))) is None:
        raise StaysFloat("its bias is computed at run time")
    if not np.isfinite(offsets := dense.array().astype(np.float64)).all():
        raise StaysFloat("its bias is not finite")
    least_scales = np.abs(offsets) / (term.qparams.scale * _LARGEST_BIAS[term.bits])
    integers, scales = _symmetric(at, weight, axis, least_scales, keeps_int4)
    steps = scales.astype(np.float32).astype(np.float64) * np.float32(term.qparams.scale)

    def reach() -> float:
        sums = np.abs(np.moveaxis(integers.array(), axis, 0), dtype=np.int32).reshape(integers.shape[axis], -1).sum(1)
        return float((sums * scales * term.estimate.peak + np.abs(offsets)).max())

    qparams = _result_qparams(at, term.bits, steps, reach)
    parameters = (
        b.constant(integers, name=weight.operands[0].name or weight.name),
        b.constant(np.rint(offsets / steps), INT32 if term.bits == 8 else INT64, bias.name if bias else ""),
    )
    scalings = scaling_of(term.qparams), _scaling(scales, axis), _scaling(steps, 0)
    return _rounded(b.apply(QuantizedOp(op, scalings, qparams), term.integers, *parameters), qparams)


@computes(ops.MatMul)
def _matrix_product(at: Request, op: ops.MatMul, *operands: Value) -> Term:
    for x in operands:
        _operand(at, x)
    left, right = at.terms(*operands)
    reach = left.estimate.peak * right.estimate.peak * dims.bounds(operands[0].shape[-1])[1]
    qparams = _result_qparams(at, left.bits, left.qparams.scale * right.qparams.scale, lambda: reach)
    return at.apply(ops.MatMul(), [left, right], Estimate(extent(qparams)), qparams)
