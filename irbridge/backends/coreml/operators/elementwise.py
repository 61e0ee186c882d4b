"""Writes arithmetic, logic and activations.

`round` is never written: which way it takes halves depends on the processor (webmachinelearning/webnn, report 817).
`mod` gets no negative operand: devices follow C, and coremltools Python (kasper0406/stablehlo-coreml, change 70).
"""

from __future__ import annotations

import math

import numpy as np

from irbridge import ops
from irbridge.backends.coreml.graph_writer import GraphWriter
from irbridge.backends.coreml.program import Variable
from irbridge.backends.coreml.rules import RULES, Lowerer, NodeContext
from irbridge.backends.coreml.storage import stored_shape
from irbridge.ir import Op, Value
from irbridge.ir.dtypes import FLOAT16
from irbridge.ir.types import broadcast_shapes
from irbridge.lowering.arithmetic import WITH_NAN_MODE, floor_of_quotient, ignores_nan
from irbridge.lowering.by_op import Priority

_UNARY: dict[type[Op], str] = {
    ops.Abs: "abs", ops.Sign: "sign", ops.Ceil: "ceil", ops.Floor: "floor", ops.Exp: "exp", ops.Sqrt: "sqrt",
    ops.Sin: "sin", ops.Cos: "cos", ops.Tan: "tan", ops.Asin: "asin", ops.Acos: "acos", ops.Atan: "atan",
    ops.Sinh: "sinh", ops.Cosh: "cosh", ops.Tanh: "tanh", ops.Atanh: "atanh", ops.Erf: "erf", ops.Sigmoid: "sigmoid",
    ops.Softsign: "softsign", ops.Silu: "silu", ops.Not: "logical_not",
}  # fmt: skip
_BINARY: dict[type[Op], str] = {
    ops.Add: "add", ops.Sub: "sub", ops.Mul: "mul", ops.Div: "real_div", ops.FloorDiv: "floor_div",
    ops.Maximum: "maximum", ops.Minimum: "minimum", ops.Greater: "greater", ops.GreaterEqual: "greater_equal",
    ops.And: "logical_and", ops.Or: "logical_or", ops.Xor: "logical_xor",
}  # fmt: skip


@RULES.writes(_UNARY)
def unary(w: GraphWriter, op: Op, x: Value) -> Variable:
    return w.result(_UNARY[type(op)], x=w.get(x))


@RULES.writes(_BINARY)
def binary(w: GraphWriter, op: Op, x: Value, y: Value) -> Variable:
    return w.result(_BINARY[type(op)], x=_operand(w, x, y), y=_operand(w, y, x))


def _operand(w: GraphWriter, x: Value, other: Value) -> Variable:
    """A lone number has rank 0, as in the programs that coremltools writes."""
    is_number = x.const is not None and x.const.size == 1 and other.const is None
    return w.scalar(w.get(x)) if is_number else w.get(x)


@RULES.writes({ops.Log: "log", ops.Reciprocal: "inverse", ops.Rsqrt: "rsqrt"})
def without_epsilon(w: GraphWriter, op: Op, x: Value) -> Variable:
    """Each of these adds an epsilon to its operand. Only -0.0 leaves the sign of a zero as it is."""
    operand = w.get(x)
    return w.result(RULES.operator(op), x=operand, epsilon=w.literal(-0.0, operand.dtype))


@RULES.writes({ops.Neg: "mul"})
def negate(w: GraphWriter, op: Op, x: Value) -> Variable:
    operand = w.get(x)
    return w.result("mul", x=operand, y=w.literal(-1, operand.dtype))


@RULES.writes({ops.IsNan: "not_equal"})
def is_nan(w: GraphWriter, op: Op, x: Value) -> Variable:
    return w.result("not_equal", x=w.get(x), y=w.get(x))


@RULES.writes({ops.Equal: "equal"})
def equal(w: GraphWriter, op: Op, x: Value, y: Value) -> Variable:
    return w.result("equal", x=w.number(x), y=w.number(y))


@RULES.rejects(*WITH_NAN_MODE, priority=Priority.EARLY)
def nan_mode(at: NodeContext, op: Op, x: Value, *_: Value) -> str | None:
    return "Core ML has no operator that ignores NaN" if ignores_nan(op, x) else None


@RULES.rejects(ops.Div, ops.Pow, ops.Remainder, ops.PRelu)
def floats_only(at: NodeContext, op: Op, x: Value, y: Value) -> str | None:
    return None if x.dtype.is_float else f"Core ML has {op.name} for floats only"


@RULES.rejects(ops.FloorDiv)
def integers_only(at: NodeContext, op: Op, x: Value, y: Value) -> str | None:
    return None if x.dtype.is_integer else "Core ML does not say whether it rounds a quotient before its floor"


@RULES.lowers(ops.FloorDiv)
def floored_floats(b: Lowerer, op: Op, x: Value, y: Value) -> Value | None:
    return floor_of_quotient(b, x, y)


@RULES.writes({ops.Remainder: "mod"})
def remainder(w: GraphWriter, op: Op, x: Value, y: Value) -> Variable:
    magnitude = w.result("mod", x=w.like("abs", w.get(x)), y=w.like("abs", w.get(y)))
    return w.result("mul", x=magnitude, y=w.like("sign", w.get(x)))


@RULES.lowers(ops.Mod)
def integer_modulo(b: Lowerer, op: ops.Mod, x: Value, y: Value) -> Value | None:
    return b.sub(x, b.mul(b.floordiv(x, y), y)) if x.dtype.is_integer else None


@RULES.writes({ops.Pow: "pow"})
def power(w: GraphWriter, op: Op, x: Value, y: Value) -> Variable:
    base = w.get(x)
    if x.const is not None and all((piece == 2).all() for piece in x.const.pieces()):
        # Devices compute pow(2, y) as y squared (apple/coremltools, report 2628).
        return w.broadcast(w.like("exp2", w.get(y)), stored_shape(w.node.output.shape))
    if y.scalar() == 2 and w.node.output.shape == x.shape:
        return w.result("mul", x=base, y=base)
    return w.result("pow", x=base, y=_operand(w, y, x))


@RULES.writes({ops.Select: "select"})
def select(w: GraphWriter, op: Op, condition: Value, x: Value, y: Value) -> Variable:
    """MIL takes the result's shape from the two choices alone."""
    choices = [w.get(x), w.get(y)]
    shape = w.node.output.shape
    if broadcast_shapes(x.shape, y.shape) != shape:
        cheaper = int(y.const is not None)
        choices[cheaper] = w.broadcast(choices[cheaper], shape)
    return w.result("select", cond=w.get(condition), a=choices[0], b=choices[1])


@RULES.writes({ops.Clamp: "clip"})
def clamp(w: GraphWriter, op: ops.Clamp, x: Value) -> Variable:
    y = w.get(x)
    low, high = op.limits
    least, most = (-math.inf, math.inf) if x.dtype.is_float else x.dtype.range
    if x.dtype.is_float:
        with np.errstate(over="ignore"):
            low, high = np.array([low, high]).astype(y.dtype.numpy).tolist()
        if low == 0 and high in (6, math.inf):
            return w.like("relu6" if high == 6 else "relu", y)
        if least < low < high < most:
            return w.like("clip", y, alpha=w.literal(low, y.dtype), beta=w.literal(high, y.dtype))
    if low > least:
        y = w.like("maximum", y, y=w.literal(min(low, most), y.dtype))
    return w.like("minimum", y, y=w.literal(max(high, least), y.dtype)) if high < most else y


@RULES.writes({ops.Softplus: "softplus"})
def softplus(w: GraphWriter, op: Op, x: Value) -> Variable:
    operand = w.get(x)
    if operand.dtype is not FLOAT16:
        return w.like("softplus", operand)
    # Were it computed as log(1 + exp(x)), float16 would overflow from 11 on. So it gets no positive operand.
    negative = w.like("mul", w.like("abs", operand), y=w.literal(-1, FLOAT16))
    return w.like("add", w.like("softplus", negative), y=w.like("relu", operand))


@RULES.writes({ops.Gelu: "gelu"})
def gelu(w: GraphWriter, op: ops.Gelu, x: Value) -> Variable:
    return w.result("gelu", x=w.get(x), mode="TANH_APPROXIMATION" if op.approximate else "EXACT")


@RULES.writes({ops.Elu: "elu", ops.LeakyRelu: "leaky_relu", ops.HardSigmoid: "sigmoid_hard"})
def with_coefficients(w: GraphWriter, op: Op, x: Value) -> Variable:
    """The attributes have the names of MIL's parameters."""
    operand = w.get(x)
    coefficients = {name: w.literal(getattr(op, name), operand.dtype) for name in op.fields}
    return w.like(RULES.operator(op), operand, **coefficients)


@RULES.rejects(ops.PRelu)
def prelu_form(at: NodeContext, op: Op, x: Value, slope: Value) -> str | None:
    is_per_channel = x.rank == 4 and slope.const is not None and slope.shape == (1, x.shape[1], 1, 1)
    return None if is_per_channel else "Core ML's prelu takes rank 4 and a constant slope for each channel"


@RULES.lowers(ops.PRelu)
def prelu_with_one_slope(b: Lowerer, op: ops.PRelu, x: Value, slope: Value) -> Value | None:
    if x.dtype.is_float and b.node.output.shape == x.shape and (alpha := slope.scalar()) is not None:
        return b.apply(ops.LeakyRelu(alpha), x)
    return None


@RULES.writes({ops.PRelu: "prelu"})
def prelu(w: GraphWriter, op: Op, x: Value, slope: Value) -> Variable:
    operand = w.get(x)
    return w.like("prelu", operand, alpha=w.constant(slope, operand.dtype, x.shape[1:2]))


@RULES.lowers(ops.Rescale, ops.FixedMul)
def fixed_point_in_32_bits(b: Lowerer, op: ops.Rescale | ops.FixedMul, *operands: Value) -> Value | None:
    from irbridge.lowering.decompositions.fixed_point_narrow import fixed_product_in_32_bits, rescale_in_32_bits

    if isinstance(op, ops.FixedMul):
        return fixed_product_in_32_bits(b, op, *operands)
    return rescale_in_32_bits(b, op, *operands)
