"""Expresses a wide integer tensor in floats, once it is multiplied by a factor that gives steps of a result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.ir import Array, Value, dims
from irbridge.ir.dtypes import FLOAT32, INT8, INT32
from irbridge.lowering.by_op import ByOp
from irbridge.lowering.windows import is_pointwise
from irbridge.passes.quantization.core.channels import Channels
from irbridge.passes.quantization.core.parameters import dequantize_channels
from irbridge.passes.quantization.from_integers.qdq import SCALE_SLACK, QdqBuilder, is_quantized

_FLOAT_ERROR = 2.0**-24
_SMALLEST_FACTOR = 2.0**-62
"""A dead channel's multiplier is 0, which no runtime expects of a scale."""
_MOST_DEPTH = 6


class Term(NamedTuple):
    build: Callable[[QdqBuilder, float], Value]
    """Given the result's scale, this builds the real numbers."""
    peak: float
    error: float
    """The peak and the error are in steps. The error bounds what the integers round away, and what floats will."""
    ties: tuple[tuple[Value, float], ...] = ()
    """The scale of each of these tensors is best this many times the result's."""


class _Query(NamedTuple):
    """The factor broadcasts against the value."""

    value: Value
    factor: Array
    depth: int = 0
    is_whole_result: bool = False
    """Quantising follows directly, so the reals may have another shape."""

    def term(self, value: Value, factor: Array | None = None) -> Term | None:
        return _term(_Query(value, self.factor if factor is None else factor, self.depth + 1))


_terms = ByOp()


def _term(query: _Query) -> Term | None:
    value, factor = query[:2]
    if value.const is not None:
        steps = value.array() * factor
        peak = float(np.abs(steps).max(initial=0))
        return Term(lambda qdq, unit: qdq.b.constant(steps * unit, FLOAT32), peak, peak * _FLOAT_ERROR)
    if (leaf := _leaf(value)) and factor.size == 1:
        return _of_quantized(*leaf[:2], leaf[2] * factor.item())
    if value.producer is None or value.dtype is not INT32 or query.depth > _MOST_DEPTH:
        return None
    found: Term | None = _terms.first(query, value.producer.op, value.operands)
    return found


def _reach(x: Value, zero_point: float) -> float:
    return max(abs(bound - zero_point) for bound in x.dtype.range)


def _of_quantized(x: Value, zero_point: int, gain: float) -> Term:
    peak = _reach(x, zero_point) * gain
    return Term(lambda qdq, unit: qdq.real(x, gain * unit, zero_point), peak, peak * SCALE_SLACK, ((x, gain),))


def _factors(op: ops.Rescale, x: Value, multiplier: Value, shift: Value) -> Array | None:
    if multiplier.const is None or shift.const is None:
        return None
    factors = np.ldexp(multiplier.array().astype(np.float64), -shift.array().astype(np.int32))
    factors = factors[:1] if (factors == factors[0]).all() else factors
    return np.maximum(factors, _SMALLEST_FACTOR).reshape([-1 if axis == op.axis else 1 for axis in range(x.rank)])


def _leaf(x: Value) -> tuple[Value, int, float] | None:
    """Returns (q, zero point, gain), if x is exactly gain * (q - zero point) for an 8-bit tensor q."""
    if x.dtype is not INT32 or x.producer is None:
        return (x, 0, 1) if is_quantized(x) else None
    op, (source, *others) = x.producer.op, x.operands or (x,)
    if isinstance(op, ops.Cast) and is_quantized(source):
        return source, 0, 1
    if isinstance(op, ops.Rescale) and is_quantized(source) and not op.output_zp:
        gain = _factors(op, source, *others)
        return (source, op.input_zp, gain.item()) if gain is not None and gain.size == 1 and gain % 1 == 0 else None
    if isinstance(op, ops.Sub) and source.made_by(ops.Cast) and is_quantized(stored := source.operands[0]):
        zero_point, (low, high) = others[0].scalar(), stored.dtype.range
        return (
            (stored, int(zero_point), 1)
            if zero_point is not None and low <= zero_point <= high and x.shape == stored.shape
            else None
        )
    return None


def rescaled(op: ops.Rescale, operands: tuple[Value, ...], outer: _Query | None = None) -> Term | None:
    """Expresses what the Rescale rounds, in its own steps or in those of an outer result."""
    x, own = operands[0], _factors(op, *operands)
    if own is None:
        return None
    factor = own * outer.factor if outer else own
    if is_quantized(x):
        term = _of_quantized(x, op.input_zp, factor.item()) if factor.size == 1 else None
    else:
        term = None if op.input_zp else _term(_Query(x, factor, outer.depth + 1 if outer else 0, outer is None))
    if term is None:
        return None
    shifts = operands[2].array().astype(np.float64)
    slip = 0.0 if op.rounding == "single" else float(np.where(shifts > 31, 2 ** (30 - shifts), 0).max())
    if outer:
        slip = (slip + 0.5 * bool((own % 1).any())) * float(outer.factor.max())
    return term._replace(error=term.error + slip)


@_terms(ops.Rescale)
def _inner_rescale(query: _Query, op: ops.Rescale, *operands: Value) -> Term | None:
    return None if op.output_zp else rescaled(op, operands, query)


@_terms(ops.Add, ops.Sub)
def _sum(query: _Query, op: ops.Add | ops.Sub, *operands: Value) -> Term | None:
    x, y = map(query.term, operands)
    if not (x and y):
        return None
    peak = x.peak + y.peak
    error = x.error + y.error + peak * _FLOAT_ERROR
    return Term(lambda c, unit: c.b.apply(op, x.build(c, unit), y.build(c, unit)), peak, error, x.ties + y.ties)


def _product(op: ops.Mul | ops.MatMul, x: tuple[Value, int], y: tuple[Value, int], gain: float, count: int) -> Term:
    def build(qdq: QdqBuilder, unit: float) -> Value:
        scale = qdq.scales.of(y[0])
        return qdq.b.apply(op, qdq.real(x[0], gain * unit / scale, x[1]), qdq.real(y[0], scale, y[1]))

    peak = _reach(*x) * _reach(*y) * gain
    return Term(build, peak * count, peak * (count * _FLOAT_ERROR + SCALE_SLACK * count))


@_terms(ops.FixedMul, ops.Mul)
def _elementwise_product(query: _Query, op: ops.FixedMul | ops.Mul, *operands: Value) -> Term | None:
    x, y = map(_leaf, operands)
    if not (x and y) or query.factor.size != 1:
        return None
    shift, factor = vars(op).get("shift", 0), query.factor.item()
    term = _product(ops.Mul(), x[:2], y[:2], factor * x[2] * y[2] / 2**shift, 1)
    fits = term.peak / factor <= INT32.range[1]
    return term._replace(error=term.error + bool(shift) * factor / 2) if fits else None


@_terms(ops.IntegerMatMul)
def _matrix_product(query: _Query, op: ops.IntegerMatMul, x: Value, y: Value, *zero_points: Value) -> Term | None:
    (x_zp, y_zp), factor = (zero_point.scalar() for zero_point in zero_points), query.factor
    if x_zp is None or y_zp is None or not (is_quantized(x) and is_quantized(y)) or not isinstance(x.shape[-1], int):
        return None
    if y.const is None or dims.product(y.shape[:-2]) != 1:
        if factor.size != 1:
            return None
        return _product(ops.MatMul(), (x, int(x_zp)), (y, int(y_zp)), factor.item(), x.shape[-1])
    if factor.size != factor.shape[-1]:
        return None
    weight = Value.of(y.const.reshape(y.const.shape[-2:]).transpose((1, 0)), y.name)
    return _Layer(
        conv=None, x=x, x_zp=int(x_zp), weight=weight, weight_zp=np.array([y_zp]), bias=None, factor=factor.ravel()
    ).term()


@_terms(ops.IntegerConv)
def _convolution(query: _Query, op: ops.IntegerConv, x: Value, weight: Value, *others: Value) -> Term | None:
    (x_zp, weight_zp, *given), conv, factor = others, op.conv.replace(result=None, accumulator=None), query.factor
    if not is_quantized(x) or any(part.const is None for part in (weight, *others)) or weight.dtype.bits > 8:
        return None
    if factor.size != factor.shape[conv.channel_axis] or weight.const is None:
        return None
    bias = given[0].array() if given and given[0].array().any() else None
    layer = _Layer(
        conv=conv,
        x=x,
        x_zp=int(x_zp.array().item()),
        weight=weight,
        weight_zp=weight_zp.array(),
        bias=bias,
        factor=factor.ravel(),
    )
    is_rows = dims.product(x.shape[:-2]) == 1 and (x.made_by(ops.Reshape) or x.size == x.shape[-1])
    if query.is_whole_result and is_rows and is_pointwise(conv, weight):
        rows = weight.const.reshape((weight.const.shape[0], weight.const.shape[-1]))
        return replace(layer, conv=None, weight=Value.of(rows, weight.name)).term((x.shape[-2], x.shape[-1]))
    return layer.as_average() or layer.term()


@dataclass(frozen=True, kw_only=True)
class _Layer:
    """This is a convolution, or without one a linear layer. Each vector has one number, or one for each channel."""

    conv: ops.Convolution | None
    x: Value
    x_zp: int
    weight: Value
    weight_zp: Array
    bias: Array | None
    factor: Array

    def term(self, shape: dims.Shape | None = None) -> Term:
        channels = Channels(self.conv or ops.Linear(), self.weight)
        count = channels.count
        is_shared = self.factor.size == self.weight_zp.size == 1
        index = np.zeros((1,) * self.weight.rank, int) if is_shared else channels.outputs
        largest = max(
            _reach(self.weight, bound) for bound in (self.weight_zp.min().item(), self.weight_zp.max().item())
        )
        sums = _reach(self.x, self.x_zp) * largest * channels.taps
        peak = float(((sums + (0 if self.bias is None else np.abs(self.bias.astype(np.float64)))) * self.factor).max())

        def build(qdq: QdqBuilder, unit: float) -> Value:
            b, scale = qdq.b, qdq.scales.of(self.x)
            of_weight = (self.factor * unit / scale).astype(np.float32)
            weight = self.weight if self.weight.dtype.bits == 8 else b.dense(b.cast(self.weight, INT8)) or self.weight
            operands = [_dequantized(qdq, weight, index, count, of_weight, self.weight_zp)]
            if self.bias is not None:
                bias = b.constant(np.broadcast_to(self.bias, count), INT32)
                places = np.arange(1 if is_shared else count)
                operands.append(_dequantized(qdq, bias, places, count, of_weight * np.float32(scale), np.zeros(1)))
            return b.apply(self.conv or ops.Linear(), qdq.real(self.x, scale, self.x_zp, shape), *operands)

        return Term(build, peak, peak * _FLOAT_ERROR)

    def as_average(self) -> Term | None:
        """Recognises a depthwise convolution whose weights are all 1."""
        conv, x = self.conv, self.x
        if not isinstance(conv, ops.Conv) or self.bias is not None or self.factor.size != 1 or max(conv.dilations) > 1:
            return None
        outputs, inputs, sizes = conv.split_weight(self.weight.shape)
        if inputs != 1 or outputs != conv.groups or self.weight_zp.any() or (self.weight.array() != 1).any():
            return None
        kernel, layout = dims.fixed_shape(sizes), ops.Layout.CHANNELS_LAST if conv.channels_last else conv.layout
        pool = ops.AvgPool(conv.strides, conv.dilations, conv.pads, layout, kernel, True)
        op = ops.ReduceMean(tuple(pool.spatial_axes)) if pool.is_global(x.shape) else pool
        term = _of_quantized(x, self.x_zp, self.factor.item() * dims.fixed(dims.product(kernel)))
        return term._replace(build=lambda qdq, unit: qdq.b.apply(op, term.build(qdq, unit)))


def _dequantized(qdq: QdqBuilder, data: Value, index: Array, count: int, scale: Array, zero_point: Array) -> Value:
    return dequantize_channels(qdq.b, data, *(np.broadcast_to(vector, count)[index] for vector in (scale, zero_point)))


@_terms(ops.ReduceSum)
def _total(query: _Query, op: ops.ReduceSum, x: Value) -> Term | None:
    count = dims.product(x.shape[axis] for axis in op.axes)
    if not isinstance(count, int) or (term := query.term(x, query.factor * count)) is None:
        return None

    def build(qdq: QdqBuilder, unit: float) -> Value:
        real = term.build(qdq, unit)
        inner = real.made_by(ops.ReduceMean)
        return qdq.b.mean(real.operands[0], (*inner.axes, *op.axes)) if inner else qdq.b.mean(real, op.axes)

    return term._replace(build=build)


@_terms(ops.Reshape, ops.Transpose)
def _moved(query: _Query, op: ops.Reshape | ops.Transpose, x: Value) -> Term | None:
    factor, shape = query.factor, query.value.shape
    keeps_channels = isinstance(op, ops.Reshape) and factor.shape[-1:] == x.shape[-1:] == (factor.size,)
    if factor.size != 1 and not (keeps_channels and shape[-1] == factor.size):
        return None
    is_free = query.is_whole_result and isinstance(op, ops.Reshape)
    along_last = factor.reshape([-1 if axis == x.rank - 1 else 1 for axis in range(x.rank)])
    if (term := _term(_Query(x, along_last, query.depth + 1, is_free))) is None or is_free:
        return term
    return term._replace(build=lambda qdq, unit: qdq.b.apply(op, term.build(qdq, unit)))
