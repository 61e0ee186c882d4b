"""Writes arithmetic, comparisons, logic and activation functions."""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.backends.tflite.draft import Wire
from irbridge.backends.tflite.graph_writer import GraphWriter
from irbridge.backends.tflite.rules import RULES, Lowerer, NodeContext
from irbridge.ir import Op, Value
from irbridge.ir.dtypes import FLOAT32, INT64
from irbridge.lowering.arithmetic import WITH_NAN_MODE, floor_of_quotient, ignores_nan, int64_floored_quotient
from irbridge.lowering.by_op import Priority
from irbridge.passes.quantization.core.parameters import QuantParams

_PLAIN: dict[type[Op], str] = {
    ops.Abs: "ABS", ops.Neg: "NEG", ops.Sign: "SIGN", ops.Ceil: "CEIL", ops.Floor: "FLOOR", ops.Round: "ROUND",
    ops.Exp: "EXP", ops.Log: "LOG", ops.Sqrt: "SQRT", ops.Sin: "SIN", ops.Cos: "COS",
    ops.Tanh: "TANH", ops.Sigmoid: "LOGISTIC", ops.Elu: "ELU", ops.HardSwish: "HARD_SWISH",
    ops.Add: "ADD", ops.Sub: "SUB", ops.Mul: "MUL", ops.Div: "DIV", ops.FloorDiv: "FLOOR_DIV", ops.Mod: "FLOOR_MOD",
    ops.Pow: "POW", ops.Maximum: "MAXIMUM", ops.Minimum: "MINIMUM",
    ops.Equal: "EQUAL", ops.Greater: "GREATER", ops.GreaterEqual: "GREATER_EQUAL",
    ops.And: "LOGICAL_AND", ops.Or: "LOGICAL_OR", ops.Not: "LOGICAL_NOT", ops.Xor: "NOT_EQUAL",
    ops.BitXor: "BITWISE_XOR", ops.ShiftRight: "RIGHT_SHIFT", ops.Select: "SELECT_V2",
}  # fmt: skip

_ACTIVATIONS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
"""These are the clamps that an operator can fuse. TFLite Micro has only the first two as operators."""


@RULES.writes(_PLAIN)
def plain(w: GraphWriter, op: Op, *operands: Value) -> Wire:
    return w.result(_PLAIN[type(op)], *operands)


@RULES.writes({ops.Reciprocal: "DIV"})
def reciprocal(w: GraphWriter, op: ops.Reciprocal, x: Value) -> Wire:
    return w.result("DIV", w.number(1), x)


@RULES.writes({ops.Rsqrt: "RSQRT"})
def reciprocal_root(w: GraphWriter, op: ops.Rsqrt, x: Value) -> Wire:
    """XNNPACK's RSQRT gives NaN at zero, so for floats it serves only where an epsilon was added."""
    has_epsilon = x.made_by(ops.Add) and any((term.scalar() or 0) > 0 for term in x.operands)
    if has_epsilon or not x.dtype.is_float:
        return w.result("RSQRT", x)
    return w.result("DIV", w.number(1), w.result("SQRT", x))


@RULES.writes({ops.IsNan: "NOT_EQUAL"})
def is_nan(w: GraphWriter, op: ops.IsNan, x: Value) -> Wire:
    return w.result("NOT_EQUAL", x, x)


@RULES.writes({ops.Gelu: "GELU"})
def gelu(w: GraphWriter, op: ops.Gelu, x: Value) -> Wire:
    return w.result("GELU", x, approximate=op.approximate)


@RULES.writes({ops.LeakyRelu: "LEAKY_RELU"})
def leaky_relu(w: GraphWriter, op: ops.LeakyRelu, x: Value) -> Wire:
    return w.result("LEAKY_RELU", x, alpha=op.alpha)


@RULES.writes({ops.PRelu: "PRELU"})
def parametric_relu(w: GraphWriter, op: ops.PRelu, x: Value, slope: Value) -> Wire:
    return w.result("PRELU", x, slope)


@RULES.rejects(ops.PRelu)
def _broadcast_input(at: NodeContext, op: ops.PRelu, x: Value, slope: Value) -> str | None:
    return None if x.shape == at.node.output.shape else "PRELU broadcasts only its slope"


@RULES.writes({ops.Clamp: "MAXIMUM"})
def clamp(w: GraphWriter, op: ops.Clamp, x: Value) -> Wire:
    """Bounds that an activation has are written as that, so that the operator before it can fuse it."""
    wire = w.get(x)
    assert wire.dtype is not None
    least, most = (-math.inf, math.inf) if wire.dtype.is_float else wire.dtype.range
    low, high = max(op.limits[0], least), min(op.limits[1], most)
    activations = _activation_bounds(wire, is_fusable=not w.dialect.integer_ports)
    code = next((code for code, bounds in activations.items() if bounds == (low, high)), None)
    if code or (activations and activations["RELU"][0] == low > least):
        wire = w.result(code or "RELU", wire)
    elif low > least:
        wire = w.result("MAXIMUM", wire, w.number(min(low, most)))
    return w.result("MINIMUM", wire, w.number(max(high, least))) if high < most and not code else wire


def _activation_bounds(wire: Wire, is_fusable: bool) -> dict[str, tuple[float, float]]:
    """Returns the bounds of each activation, as integers if the wire is quantised. Plain integers have none."""
    usable = {code: bounds for code, bounds in _ACTIVATIONS.items() if is_fusable or bounds[0] == 0}
    if wire.dtype is FLOAT32:
        return dict(usable)
    if wire.dtype is None or wire.scaling is None or wire.dtype.bits > 16:
        return {}
    qparams = QuantParams(wire.dtype, wire.scaling.scales[0], wire.scaling.zero_points[0])
    return {
        code: (qparams.quantized_number(low), qparams.quantized_number(high)) for code, (low, high) in usable.items()
    }


@RULES.rejects(*WITH_NAN_MODE)
def _treatment_of_nan(at: NodeContext, op: Op, x: Value, *others: Value) -> str | None:
    return "TFLite has no way to ignore NaN" if ignores_nan(op, x) else None


@RULES.rejects(ops.Elu)
def _elu_factor(at: NodeContext, op: ops.Elu, x: Value) -> str | None:
    return None if op.alpha == 1 else "ELU has no factor"


@RULES.lowers(ops.Elu)
def _scaled_elu(b: Lowerer, op: ops.Elu, x: Value) -> Value:
    return b.add(b.clamp(x, 0), b.mul(b.apply(ops.Elu(), b.clamp(x, None, 0)), op.alpha))


@RULES.rejects(ops.ShiftRight)
def _rounding_shift(at: NodeContext, op: ops.ShiftRight, x: Value, y: Value) -> str | None:
    return "RIGHT_SHIFT does not round" if op.round else None


@RULES.rejects(ops.Pow)
def _small_power(at: NodeContext, op: ops.Pow, x: Value, y: Value) -> str | None:
    return "products are faster than POW" if y.scalar() in (-2, -1, -0.5, 0.5, 2, 3, 4) else None


@RULES.lowers(ops.FloorDiv, priority=Priority.EARLY)
def _floored_quotient(b: Lowerer, op: ops.FloorDiv, x: Value, y: Value) -> Value | None:
    return int64_floored_quotient(b, x, y) if x.dtype is INT64 else floor_of_quotient(b, x, y)
