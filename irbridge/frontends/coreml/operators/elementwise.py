"""Reads arithmetic, comparisons and casts."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.coreml.operators.operands import widened
from irbridge.frontends.coreml.registry import Context, reads
from irbridge.ir import DType, Expr, Op, Value, dtypes

UNARY: dict[str, Op] = {
    "abs": ops.Abs(),
    "acos": ops.Acos(),
    "acosh": ops.Acosh(),
    "asin": ops.Asin(),
    "asinh": ops.Asinh(),
    "atan": ops.Atan(),
    "atanh": ops.Atanh(),
    "ceil": ops.Ceil(),
    "cos": ops.Cos(),
    "cosh": ops.Cosh(),
    "erf": ops.Erf(),
    "exp": ops.Exp(),
    "floor": ops.Floor(),
    "logical_not": ops.Not(),
    "relu": ops.Clamp(0),
    "relu6": ops.Clamp(0, 6),
    "round": ops.Round(),
    "sigmoid": ops.Sigmoid(),
    "sign": ops.Sign(),
    "silu": ops.Silu(),
    "sin": ops.Sin(),
    "sinh": ops.Sinh(),
    "softplus": ops.Softplus(),
    "softsign": ops.Softsign(),
    "sqrt": ops.Sqrt(),
    "tan": ops.Tan(),
    "tanh": ops.Tanh(),
}
_BINARY = {
    "add": Builder.add,
    "equal": Builder.equal,
    "floor_div": Builder.floordiv,
    "greater": Builder.greater,
    "greater_equal": Builder.greater_equal,
    "less": Builder.less,
    "less_equal": Builder.less_equal,
    "logical_and": Builder.logical_and,
    "logical_or": Builder.logical_or,
    "logical_xor": Builder.logical_xor,
    "maximum": Builder.maximum,
    "minimum": Builder.minimum,
    "mod": Builder.mod,
    "mul": Builder.mul,
    "not_equal": Builder.not_equal,
    "pow": Builder.pow,
    "real_div": Builder.div,
    "sub": Builder.sub,
}
_SHIFTED = {"inverse": (ops.Reciprocal(), 1e-4), "log": (ops.Log(), 1e-45), "rsqrt": (ops.Rsqrt(), 1e-12)}
"""Each adds an epsilon to its operand, by default this one in the operand's type."""


@reads(*UNARY)
def unary(b: Builder, context: Context, x: Value) -> Value:
    op = UNARY[context.operation.type]
    if x.dtype.is_integer and isinstance(op, ops.Ceil | ops.Floor | ops.Round):
        return x
    return b.apply(op, x)


@reads(*_BINARY)
def binary(b: Builder, context: Context, x: Value, y: Value) -> Value:
    return _BINARY[context.operation.type](b, x, y)  # type: ignore[operator]


@reads(*_SHIFTED)
def shifted_by_epsilon(b: Builder, context: Context, x: Value, epsilon: float | None = None) -> Value:
    op, default = _SHIFTED[context.operation.type]
    if not x.dtype.is_float:
        return b.apply(op, x)
    with np.errstate(over="ignore"):
        rounded = float(x.dtype.numpy.type(default if epsilon is None else epsilon))
    if epsilon in (None, rounded):
        return b.apply(op, b.add(x, rounded))
    return b.cast(b.apply(op, b.add(widened(b, x), epsilon)), x.dtype)


@reads("square")
def square(b: Builder, x: Value) -> Value:
    return b.mul(x, x)


@reads("exp2")
def exp2(b: Builder, x: Value) -> Value:
    return b.pow(2, x)


@reads("select")
def select(b: Builder, cond: Value, a: Value, b_: Value) -> Value:
    return b.select(b.cast(cond, dtypes.BOOL), a, b_)


@reads("cast")
def cast(b: Builder, x: Value, dtype: DType) -> Value:
    # coremltools passes shapes through 16-bit integers, which it takes to hold them.
    if (sizes := x.made_by(ops.Dims)) and dtype.is_integer and dtype.bits >= 16:
        low, high = dtype.range
        if all(isinstance(size, Expr) or low <= size <= high for size in sizes.values):
            return b.dims(sizes.values, dtype, sizes.shape)
    return b.cast(x, dtype)
