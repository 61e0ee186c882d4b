"""An op that TOSA lacks for its type runs in a wider type. This is tried after the rules of the op's own class."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tosa.element_types import HOLDERS, Held, stored
from irbridge.backends.tosa.lowering.holding import held
from irbridge.backends.tosa.lowering.registry import LOWERINGS
from irbridge.backends.tosa.objections import type_objection
from irbridge.build.builder import Builder
from irbridge.ir import DType, Node, Op, Value
from irbridge.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32
from irbridge.lowering.retype import compute_in

_ABOUT_TYPES = (
    ops.Bitcast, ops.BlockScaled, ops.Cast, ops.Densify, ops.Palette, ops.QuantizedNegate, ops.Unfoldable, Held,
    ops.CountLeadingZeros, ops.LogicalShiftRight, ops.IntegerConv, ops.IntegerMatMul, ops.Rescale, ops.DataDependent,
)  # fmt: skip
"""Their meaning depends on the very types."""
_INTEGER_ARITHMETIC = (ops.Elementwise, ops.ReduceSum, ops.ReduceProd)


def _wider_for_moving(op: Op, dtype: DType) -> DType | None:
    if dtype is BOOL and isinstance(op, ops.Gather | ops.ScatterRows):
        return INT8
    if stored(dtype) is INT16 and isinstance(op, ops.Concat):
        return INT32
    is_float8 = dtype.is_float and dtype.bits == 8
    return HOLDERS.get(dtype) or (FLOAT16 if is_float8 and isinstance(op, ops.Select) else None)


def _wider_for_computing(op: Op, dtype: DType) -> DType | None:
    if dtype.is_float:
        return FLOAT32 if dtype.bits <= 8 else None
    if dtype.is_integer and dtype.bits < 32 and isinstance(op, _INTEGER_ARITHMETIC):
        return INT32
    return HOLDERS.get(dtype)


@LOWERINGS(Op)
def _in_wider_type(b: Builder, op: Op, node: Node) -> list[Value] | None:
    if isinstance(op, _ABOUT_TYPES):
        return None
    if op.moves_data:
        wider = _wider_for_moving(op, node.output.dtype)
        return compute_in(b, node, {node.output.dtype: wider}, lambda x, to: _moved(b, x, to)) if wider else None
    types = {x.dtype: wider for x in node.inputs if (wider := _wider_for_computing(op, x.dtype))}
    if types and (type_objection(node) or isinstance(op, ops.FixedMul)):
        return compute_in(b, node, types)
    return None


def _moved(b: Builder, x: Value, dtype: DType) -> Value:
    """Moving data makes no new values, so none needs rounding to its type afterwards."""
    if x.dtype in HOLDERS:
        return held(b, x)
    return b.apply(Held(dtype), x) if dtype in HOLDERS else b.cast(x, dtype)
