"""Writes quantised sums, products, resizes and functions of one tensor, and bounds each result and its error."""

from __future__ import annotations

import math

import numpy as np

from irbridge import ops
from irbridge.analysis.constness import is_constant
from irbridge.backends.tflite.integer.region import Request, computes
from irbridge.backends.tflite.integer.terms import Estimate, Term, extent, quantized_op, require_headroom
from irbridge.backends.tflite.operators.resize import integer_drift
from irbridge.backends.tflite.scalings import QuantizedOp
from irbridge.formats.tflite.accuracy import ALLOWED_STEPS
from irbridge.ir import Array, Op, Value, dims
from irbridge.ir.dtypes import BOOL, INT8, INT16, holds
from irbridge.passes.quantization.core.parameters import QuantParams
from irbridge.passes.quantization.to_integers.scaled import StaysFloat

_SUM_HEADROOM = {8: 1 << 19, 16: 1 << 14}
"""ADD and SUB abort if an operand's scale is this many times the result's."""
_PRODUCT_HEADROOM = 1 << 29
"""MUL and EXP's table overflow 32 bits on the way to a result of more steps than this, before they could saturate."""
_SWISH_HEADROOM = 128
"""HARD_SWISH does not load if its operand's scale is this many times the result's."""
_TABLE_SEGMENTS = 512
"""A 16-bit function is interpolated between the ends of this many equal segments of its input's range."""
KERNEL_STEPS = 4
"""The 16-bit sigmoid, tanh and softmax are right to about this many steps."""
_TANH_GELU_ERROR = 5e-4

UNIT_QPARAMS = {8: QuantParams(INT8, 1 / 256, -128), 16: QuantParams(INT16, 1 / 32768, 0)}
_SIGNED_UNIT_QPARAMS = {8: QuantParams(INT8, 1 / 128, 0), 16: UNIT_QPARAMS[16]}
_FIXED_QPARAMS: dict[type[Op], dict[int, QuantParams]] = {ops.Sigmoid: UNIT_QPARAMS, ops.Tanh: _SIGNED_UNIT_QPARAMS}
"""The quantisation specification fixes the results' scales of these operators."""

_ONLY_8_BITS = (ops.HardSwish, ops.Elu, ops.Gelu)
_NOT_IN_MICRO = (ops.Gelu, ops.Exp, ops.Log)
_INTERPOLATED = (ops.Exp, ops.Log, ops.Rsqrt)
_LONGEST_CHAIN = 8
"""An Ethos-U85 runs four elementwise operations as one, and Vela may first merge each of them with another."""


@computes(ops.Add, ops.Sub)
def _sum(at: Request, op: ops.Add | ops.Sub, *operands: Value) -> Term:
    for kept, other in (operands, operands[::-1])[: 1 + op.commutes]:
        constant = at.b.dense(other) if is_constant(other) else None
        if constant and constant.scalar() == 0 and kept.shape == at.node.output.shape:
            return at.instead(kept)  # Zeros have no scale, and a coarse one would cost the other operand its digits.
    x, y = at.terms(*operands)
    corners = op.evaluate(np.array(x.estimate.ends)[:, None], np.array(y.estimate.ends))
    estimate = Estimate((corners.min(), corners.max()), x.estimate.error + y.estimate.error)
    qparams = at.qparams(estimate, x.bits)
    require_headroom_for_sum(x, y, qparams)
    return at.apply(op, [x, y], estimate, qparams)


def require_headroom_for_sum(x: Term, y: Term, result: QuantParams) -> None:
    require_headroom(max(x.qparams.scale, y.qparams.scale), _SUM_HEADROOM[x.bits], result)


def _of_product(x: Estimate, y: Estimate) -> Estimate:
    corners = [left * right for left in x.ends for right in y.ends]
    return Estimate((min(corners), max(corners)), x.peak * y.error + y.peak * x.error + x.error * y.error)


@computes(ops.Mul)
def _product(at: Request, op: ops.Mul, *operands: Value) -> Term:
    x, y = at.terms(*operands)
    estimate = _of_product(x.estimate, y.estimate)
    estimate = estimate._replace(ends=(0, estimate.peak)) if operands[0] is operands[1] else estimate
    for term, number in ((x, operands[1].scalar()), (y, operands[0].scalar())):
        if at.wanted is None and number and number > 0:  # Under a scale with that factor, the integers stay.
            qparams = term.qparams._replace(scale=float(np.float32(term.qparams.scale * number)))
            return Term(quantized_op(at.b, op, [x, y], qparams), qparams, estimate)
    qparams = at.qparams(estimate, x.bits)
    require_headroom(max(estimate.peak, x.qparams.scale * y.qparams.scale), _PRODUCT_HEADROOM, qparams)
    return at.apply(op, [x, y], estimate, qparams)


@computes(ops.Div)
def _quotient(at: Request, op: ops.Div, x: Value, y: Value) -> Term | None:
    b = at.b
    if is_constant(y):
        return at.instead(b.mul(x, b.reciprocal(b.dense(y) or y)))
    return at.instead(b.mul(x, b.rsqrt(y.operands[0]))) if y.made_by(ops.Sqrt) else None


@computes(ops.Cast)
def _integers(at: Request, op: ops.Cast, x: Value) -> Term | None:
    """Integers are quantised with a scale of 1. Wide ones can be clamped if the result saturates before they do."""
    if x.dtype is BOOL or (x.dtype.is_integer and holds(INT16, x.dtype)):
        dtype = INT8 if holds(INT8, x.dtype) else INT16
        return Term(at.b.cast(x, dtype), QuantParams(dtype, 1.0, 0), Estimate(x.dtype.range))
    if not (x.dtype.is_integer and at.wanted and Estimate(extent(at.wanted)).peak < INT16.range[1]):
        return None
    return Term.exact(at.b.cast(at.b.clamp(x, *INT16.range), INT16), QuantParams(INT16, 1.0, 0))


@computes(ops.Neg)
def _negative(at: Request, op: ops.Neg, x: Value) -> Term:
    return at.instead(at.b.mul(x, -1))


@computes(ops.PRelu)
def _parametric_relu(at: Request, op: ops.PRelu, x: Value, slope: Value) -> Term:
    b, (term, factor) = at.b, at.terms(x, slope)
    if term.bits > 8 or x.rank > 4:
        return at.instead(b.add(b.clamp(x, 0), b.mul(b.clamp(x, None, 0), slope)))
    (low, high), error = term.estimate
    below = _of_product(Estimate((min(low, 0), 0), error), factor.estimate)
    estimate = Estimate((below.ends[0], max(below.ends[1], high)), max(below.error, error))
    return at.apply(op, [term, factor], estimate)


@computes(ops.Sigmoid, ops.Tanh, ops.Abs, ops.LeakyRelu, *_ONLY_8_BITS, *_INTERPOLATED)
def _function(at: Request, op: Op, x: Value) -> Term | None:
    dialect = at.region.dialect
    if isinstance(op, ops.Rsqrt) and (positive := at.b.clamp(x, 0)) is not x:  # The kernel fails below zero.
        return at.instead(at.b.rsqrt(positive))
    (term,) = at.terms(x)
    is_missing = isinstance(op, _NOT_IN_MICRO) and dialect.integer_ports and not dialect.npu
    if is_missing or (isinstance(op, _ONLY_8_BITS) and term.bits > 8):
        return _by_formula(at, op, x)
    is_chained = dialect.is_u85 and isinstance(op, ops.Exp | ops.Log) and term.bits > 8
    if is_chained and follows_table(term.integers):
        raise StaysFloat("Vela 5.2 would mix up its table with that of an operator just before it")
    if isinstance(op, ops.Exp) and at.wanted and term.estimate.ends[1] > math.log(_PRODUCT_HEADROOM * at.wanted.scale):
        steps = math.ceil(math.log(2 * Estimate(extent(at.wanted)).peak) / term.qparams.scale)
        term = at.region.term(at.b.clamp(x, None, steps * term.qparams.scale))
    estimate = _of_function(op, term, at.wanted)
    if isinstance(op, ops.HardSwish):
        require_headroom(term.qparams.scale, _SWISH_HEADROOM, at.qparams(estimate, 8))
    if by_width := _FIXED_QPARAMS.get(type(op)):
        qparams = by_width[term.bits]
        return at.apply(op, [term], with_kernel_error(estimate, qparams), qparams)
    return at.apply(op, [term], estimate)


def follows_table(x: Value, reach: int = _LONGEST_CHAIN) -> bool:
    """Says whether a function that an NPU looks up lies within that many computing operators before the value."""
    if x.producer is None or reach == 0:
        return False
    op = quantized.op if (quantized := x.made_by(QuantizedOp)) else x.producer.op
    if isinstance(op, ops.Convolution | ops.Linear | ops.MatMul | ops.Quantize):
        return False
    is_table = isinstance(op, (ops.Sigmoid, ops.Tanh, *_ONLY_8_BITS, *_INTERPOLATED))
    return is_table or any(follows_table(operand, reach - (not op.moves_data)) for operand in x.operands)


def _by_formula(at: Request, op: Op, x: Value) -> Term | None:
    b = at.b
    if isinstance(op, ops.HardSwish):
        return at.instead(b.mul(x, b.clamp(b.add(b.mul(x, 1 / 6), 0.5), 0, 1)))
    if isinstance(op, ops.Elu):
        return at.instead(b.add(b.clamp(x, 0), b.sub(b.exp(b.clamp(x, None, 0)), 1)))
    if not isinstance(op, ops.Gelu):
        return None
    found = at.instead(_gelu_by_sigmoid(at, x))
    return found._replace(estimate=found.estimate._replace(error=found.estimate.error + _TANH_GELU_ERROR))


def _gelu_by_sigmoid(at: Request, x: Value) -> Value:
    """The sigmoid is 0 or 1 beyond 4, so its argument is bounded there, which keeps the scales in between small."""
    b, slope = at.b, 2 * math.sqrt(2 / math.pi)
    near = b.clamp(x, -4, 4)
    return b.mul(x, b.sigmoid(b.mul(near, b.add(b.mul(b.mul(near, near), slope * 0.044715), slope))))


def _of_function(op: Op, x: Term, wanted: QuantParams | None) -> Estimate:
    """Evaluates the function at each value that can occur, and at the ends of that value's error."""
    scale, ((low, high), error) = x.qparams.scale, x.estimate
    points = np.arange(round(low / scale), round(high / scale) + 1) * scale

    def function(points: Array) -> Array:
        return np.asarray(np.clip(op.evaluate(points), *extent(wanted)) if wanted else op.evaluate(points))

    exact = computed = function(points)
    if x.bits > 8 and isinstance(op, _INTERPOLATED):
        knots = np.linspace(-32768, 32768, _TABLE_SEGMENTS + 1) * scale
        computed = np.interp(points, knots, function(np.maximum(knots, 0) if op != ops.Exp() else knots))
    errors = [np.abs(function(points + shift) - computed) for shift in (-error, error)]
    return Estimate((float(np.nanmin(exact)), float(np.nanmax(exact))), float(np.nanmax(errors)))


def with_kernel_error(estimate: Estimate, qparams: QuantParams) -> Estimate:
    return estimate._replace(error=estimate.error + KERNEL_STEPS * qparams.scale * (qparams.dtype is INT16))


@computes(ops.Resize)
def _interpolation(at: Request, op: ops.Resize, x: Value) -> Term:
    """The result keeps its operand's scale. XNNPACK does not drift, but it takes only int8 and a fixed size."""
    (term,), dialect = at.terms(x), at.region.dialect
    (low, high), error = term.estimate
    is_for_xnnpack = not dialect.integer_ports and term.bits == 8 and not dims.symbols_in(op.shape[1:3])
    drift_error = 0 if is_for_xnnpack or dialect.keeps_source_kernels else integer_drift(op, x.shape) * (high - low)
    if drift_error > ALLOWED_STEPS[term.bits] * term.qparams.scale:
        raise StaysFloat("TFLite's integer kernel rounds this factor, and would read the wrong places")
    return at.apply(op, [term], Estimate((low, high), error + drift_error), term.qparams)
