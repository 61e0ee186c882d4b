"""Chooses which TOSA operator an IR op is written as, and with which types."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tosa.element_types import SIGNED, stored
from irbridge.ir import DType, Node, Op, SignUse
from irbridge.ir.dtypes import FLOAT16, FLOAT32, INT32, UINT32
from irbridge.lowering.windows import window_of

OPERATORS: dict[type[Op], str] = {
    ops.Abs: "ABS", ops.Add: "ADD", ops.And: "LOGICAL_AND", ops.ArgMax: "ARGMAX", ops.AvgPool: "AVG_POOL2D",
    ops.BitAnd: "BITWISE_AND", ops.BitNot: "BITWISE_NOT", ops.BitOr: "BITWISE_OR", ops.BitXor: "BITWISE_XOR",
    ops.Bitcast: "IDENTITY", ops.Broadcast: "TILE", ops.Cast: "CAST", ops.Ceil: "CEIL", ops.Clamp: "CLAMP",
    ops.Concat: "CONCAT", ops.Conv: "CONV2D", ops.ConvTranspose: "TRANSPOSE_CONV2D", ops.Cos: "COS",
    ops.CountLeadingZeros: "CLZ", ops.Div: "INTDIV", ops.Equal: "EQUAL", ops.Erf: "ERF", ops.Exp: "EXP",
    ops.Fft2d: "FFT2D", ops.FixedMul: "MUL", ops.Floor: "FLOOR", ops.Gather: "GATHER", ops.Greater: "GREATER",
    ops.GreaterEqual: "GREATER_EQUAL", ops.Identity: "IDENTITY", ops.If: "COND_IF", ops.IntegerConv: "CONV2D",
    ops.IntegerMatMul: "MATMUL", ops.Log: "LOG", ops.LogicalShiftRight: "LOGICAL_RIGHT_SHIFT", ops.MatMul: "MATMUL",
    ops.MaxPool: "MAX_POOL2D", ops.Maximum: "MAXIMUM", ops.Minimum: "MINIMUM", ops.Mul: "MUL", ops.Neg: "NEGATE",
    ops.Not: "LOGICAL_NOT", ops.Opaque: "CUSTOM", ops.Or: "LOGICAL_OR", ops.Pad: "PAD", ops.Pow: "POW",
    ops.QuantizedNegate: "NEGATE", ops.RationalResize: "RESIZE", ops.Reciprocal: "RECIPROCAL",
    ops.ReduceAll: "REDUCE_ALL", ops.ReduceAny: "REDUCE_ANY", ops.ReduceMax: "REDUCE_MAX", ops.ReduceMin: "REDUCE_MIN",
    ops.ReduceProd: "REDUCE_PRODUCT", ops.ReduceSum: "REDUCE_SUM", ops.Rescale: "RESCALE", ops.Reshape: "RESHAPE",
    ops.Reverse: "REVERSE", ops.Rfft2d: "RFFT2D", ops.Rsqrt: "RSQRT", ops.ScatterRows: "SCATTER", ops.Select: "SELECT",
    ops.ShiftLeft: "LOGICAL_LEFT_SHIFT", ops.ShiftRight: "ARITHMETIC_RIGHT_SHIFT", ops.Sigmoid: "SIGMOID",
    ops.Sin: "SIN", ops.Slice: "SLICE", ops.Sub: "SUB", ops.Table: "TABLE", ops.Tanh: "TANH", ops.Tile: "TILE",
    ops.Transpose: "TRANSPOSE", ops.While: "WHILE_LOOP", ops.Xor: "LOGICAL_XOR",
}  # fmt: skip


class GuardedPow(ops.Pow):
    """This is a power whose base is known to be positive, and whose operands are finite, as POW requires."""


OPERATORS[GuardedPow] = "POW"

_WITH_RESULT_TYPE = frozenset(("CAST", "MATMUL", "MUL", "RESIZE", "TABLE"))
_UNTYPED = frozenset(("COND_IF", "CUSTOM", "WHILE_LOOP"))


def convolution_of(op: Op) -> ops.Convolution | None:
    return window if isinstance(window := window_of(op), ops.Convolution) else None


def convolution_name(conv: ops.Convolution) -> str:
    if isinstance(conv, ops.ConvTranspose):
        return "TRANSPOSE_CONV2D"
    if conv.layout is ops.Layout.DEPTHWISE_LAST:
        return "DEPTHWISE_CONV2D"
    return "CONV3D" if len(conv.strides) == 3 else "CONV2D"


def accumulator(op: ops.Convolution | ops.AvgPool, operand: DType, result: DType) -> DType:
    """Returns the widest accumulator that TOSA offers, unless the source asked for another."""
    if operand.is_integer:
        return result if result.bits > 32 else INT32
    return op.accumulator or (FLOAT16 if operand.bits == 8 else FLOAT32)


def signature_types(node: Node) -> tuple[DType, ...]:
    """Returns the types in the operator's signature. Unsigned ones count as signed where the sign does not matter."""
    op, name = node.op, OPERATORS[type(node.op)]
    if name in _UNTYPED:
        return ()
    x, y = node.inputs[name == "SELECT"].dtype, node.outputs[0].dtype
    if (x in SIGNED or y in SIGNED) and _ignores_sign(op, x):
        x, y = stored(x), stored(y)
    if name in _WITH_RESULT_TYPE:
        return x, y
    if isinstance(op, ops.Rescale):
        return x, node.inputs[1].dtype, y
    if isinstance(op, ops.AvgPool):
        return x, accumulator(op, x, y)
    if conv := convolution_of(op):
        return x, node.inputs[1].dtype, y, accumulator(conv, x, y)
    return (x,)


def _ignores_sign(op: Op, dtype: DType) -> bool:
    """Signed overflow is undefined, but MUL keeps the low 32 bits. Changes of type have their own rules on signs."""
    changes_type = isinstance(op, ops.Bitcast | ops.Cast | ops.Rescale)
    return op.sign_use is SignUse.NONE or changes_type or (isinstance(op, ops.Mul) and dtype is UINT32)


def only_relabels(node: Node) -> bool:
    """Says whether the result is the operand's own tensor, seen with or without a sign."""
    op = node.op
    if isinstance(op, ops.Bitcast) or (isinstance(op, ops.Cast) and op.to.is_integer):
        return stored(node.inputs[0].dtype) is stored(op.to)
    return False
