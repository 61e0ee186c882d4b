"""Writes arithmetic, logic and activations."""

from __future__ import annotations

import math
from functools import partial

from irbridge import ops
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.rules import RULES, Lowerer, NodeContext, writes
from irbridge.ir import DType, Op, Value, dtypes
from irbridge.ir.types import broadcast_shapes
from irbridge.lowering.arithmetic import WITH_NAN_MODE, floor_of_quotient, ignores_nan
from irbridge.lowering.by_op import Priority

_SAME_NAME = (
    *(ops.Abs, ops.Neg, ops.Sign, ops.Ceil, ops.Floor, ops.Round, ops.Exp, ops.Log, ops.Reciprocal, ops.Sqrt),
    *(ops.Sin, ops.Cos, ops.Tan, ops.Asin, ops.Acos, ops.Atan, ops.Sinh, ops.Cosh, ops.Tanh),
    *(ops.Asinh, ops.Acosh, ops.Atanh, ops.Erf, ops.Sigmoid, ops.Softplus, ops.Softsign, ops.HardSwish),
    *(ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Mod, ops.Pow),
    *(ops.Not, ops.And, ops.Or, ops.Xor, ops.Equal, ops.Greater),
)
_BITWISE: dict[type[Op], str] = {
    ops.BitAnd: "BitwiseAnd",
    ops.BitOr: "BitwiseOr",
    ops.BitXor: "BitwiseXor",
    ops.BitNot: "BitwiseNot",
}
_OTHER_NAME: dict[type[Op], str] = {ops.IsNan: "IsNaN", ops.Maximum: "Max", ops.Minimum: "Min", **_BITWISE}


def _plain(operator: str, w: GraphWriter, op: Op, *operands: Value) -> Wire:
    return w.node(operator, *(w.broadcasting(operands) if len(operands) > 1 else operands))


for _kind, _operator in ({kind: kind.__name__ for kind in _SAME_NAME} | _OTHER_NAME).items():
    writes(_kind, _operator)(partial(_plain, _operator))
writes(ops.Select, "Where", typed_by=1)(partial(_plain, "Where"))


@writes(ops.PRelu, "PRelu")
def prelu(w: GraphWriter, op: ops.PRelu, x: Value, slope: Value) -> Wire:
    return w.node("PRelu", x, w.broadcasting([x, slope])[1])


@writes(ops.Elu, "Elu")
@writes(ops.LeakyRelu, "LeakyRelu")
@writes(ops.HardSigmoid, "HardSigmoid")
def activation_with_factors(w: GraphWriter, op: Op, x: Value) -> Wire:
    return w.node(op.name, x, **{name: float(getattr(op, name)) for name in op.fields})


@writes(ops.Gelu, "Gelu")
def gelu(w: GraphWriter, op: ops.Gelu, x: Value) -> Wire:
    return w.node("Gelu", x, approximate="tanh" if op.approximate else None)


@RULES.lowers(ops.Gelu)
def gelu_that_runtimes_fuse(b: Lowerer, op: ops.Gelu, x: Value) -> Value:
    """Spells GELU before opset 20 as PyTorch's exporter does, since ONNX Runtime runs that as one kernel."""
    if op.approximate:
        gate = b.tanh(b.mul(b.add(x, b.mul(b.pow(x, 3), 0.044715)), math.sqrt(2 / math.pi)))
        return b.mul(b.mul(x, 0.5), b.add(gate, 1))
    return b.mul(b.mul(x, 0.5), b.add(b.erf(b.div(x, math.sqrt(2))), 1))


@writes(ops.Clamp, "Clip")
def clamp(w: GraphWriter, op: ops.Clamp, x: Value) -> Wire:
    if x.dtype.is_float and op.limits == (0, math.inf):
        return w.node("Relu", x)
    if x.dtype.is_float:  # An absent bound is the largest finite value, which would change an infinity.
        return w.node("Clip", x, *(w.constant(bound, x.dtype) for bound in op.limits))
    least, most = x.dtype.range
    return w.node("Clip", x, *(w.constant(int(min(max(bound, least), most)), x.dtype) for bound in op.limits))


@writes(ops.GreaterEqual, "GreaterOrEqual")
def greater_equal(w: GraphWriter, op: ops.GreaterEqual, x: Value, y: Value) -> Wire:
    operands = w.broadcasting([x, y])
    if w.opset >= 12:
        return w.node("GreaterOrEqual", *operands)
    return w.node("Or", w.node("Greater", *operands), w.node("Equal", *operands))


@writes(ops.Remainder, "Mod")
def remainder(w: GraphWriter, op: ops.Remainder, x: Value, y: Value) -> Wire:
    dividend, divisor = w.broadcasting([x, y])
    if x.dtype.is_integer and x.dtype.bits > 32:  # ONNX Runtime's fmod goes through float64.
        return w.node("Sub", dividend, w.node("Mul", w.node("Div", dividend, divisor), divisor))
    return w.node("Mod", dividend, divisor, fmod=1)


@RULES.rejects(ops.Mod)
def float_modulo(at: NodeContext, op: ops.Mod, x: Value, y: Value) -> str | None:
    return "Mod of floats takes the dividend's sign" if x.dtype.is_float else None


@RULES.lowers(ops.FloorDiv)
def floored_floats(b: Lowerer, op: Op, x: Value, y: Value) -> Value | None:
    return floor_of_quotient(b, x, y)


@RULES.rejects(*WITH_NAN_MODE, priority=Priority.EARLY)
def nan_mode(at: NodeContext, op: Op, x: Value, *others: Value) -> str | None:
    return "ONNX has no operator that ignores NaN" if ignores_nan(op, x) else None


@RULES.rejects(ops.PRelu)
def slope_is_larger(at: NodeContext, op: ops.PRelu, x: Value, slope: Value) -> str | None:
    return None if broadcast_shapes(x.shape, slope.shape) == x.shape else "PRelu does not broadcast its input"


@RULES.rejects(ops.Select)
def selects_bools(at: NodeContext, op: ops.Select, condition: Value, x: Value, y: Value) -> str | None:
    return "ONNX Runtime's Where does not take bool" if x.dtype is dtypes.BOOL else None


def _shifting_type(dtype: DType) -> DType:
    """BitShift takes unsigned integers only, and many releases of ONNX Runtime lack uint16."""
    return dtypes.UINT8 if dtype.bits <= 8 else dtypes.UINT32 if dtype.bits <= 32 else dtypes.UINT64


@writes(ops.ShiftLeft, "BitShift", typed_by=None)
@writes(ops.ShiftRight, "BitShift", typed_by=None)
@writes(ops.LogicalShiftRight, "BitShift", typed_by=None)
def shift(w: GraphWriter, op: Op, x: Value, y: Value) -> Wire:
    working, direction = _shifting_type(x.dtype), "LEFT" if isinstance(op, ops.ShiftLeft) else "RIGHT"
    data, amount = w.broadcasting([x, y])
    current = x.dtype
    if x.dtype is dtypes.INT16:  # Widening must not extend the sign.
        data, current = w.cast(data, dtypes.UINT16), dtypes.UINT16
    shifted = w.node("BitShift", w.cast(data, working, current), w.cast(amount, working, y.dtype), direction=direction)
    return w.cast(shifted, x.dtype, working)


@RULES.rejects(ops.ShiftRight)
def shifts_sign_or_rounds(at: NodeContext, op: ops.ShiftRight, x: Value, y: Value) -> str | None:
    return "BitShift neither rounds nor keeps the sign" if op.round or x.dtype.kind == "i" else None


@RULES.rejects(ops.LogicalShiftRight)
def shifts_odd_width(at: NodeContext, op: Op, x: Value, y: Value) -> str | None:
    return None if x.dtype.bits in (8, 16, 32, 64) else f"BitShift does not take {x.dtype}"


@RULES.lowers(ops.ShiftRight)
def shift_keeping_sign(b: Lowerer, op: ops.ShiftRight, x: Value, y: Value) -> Value | None:
    if op != ops.ShiftRight():
        return None
    if x.dtype.bits > 32:
        # Adding 2**63 maps int64 onto uint64 in order. That constant also makes any later tool that would narrow
        # the file to 32 bits refuse it, where a wide fixed-point product would else overflow unseen.
        amount, middle = b.cast(y, dtypes.UINT64), b.scalar(1 << 63, dtypes.UINT64, x.rank)
        shifted = b.apply(op, b.add(b.cast(x, dtypes.UINT64), middle), amount)
        return b.cast(b.sub(shifted, b.apply(op, middle, amount)), x.dtype)
    if y.const is not None and y.array().max(initial=0) < x.dtype.bits - 1:
        divisor = b.apply(ops.ShiftLeft(), 1, y)  # Mod takes the divisor's sign, so the division is exact.
        return b.div(b.sub(x, b.mod(x, divisor)), divisor)
    negative = b.less(x, 0)  # -1 - x flips each bit, and makes a negative number non-negative.
    shifted = b.apply(ops.LogicalShiftRight(), b.select(negative, b.sub(-1, x), x), y)
    return b.select(negative, b.sub(-1, shifted), shifted)
