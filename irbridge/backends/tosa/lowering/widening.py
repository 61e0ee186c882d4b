"""Gives any op a lower rank, or a wider type where TOSA lacks the op for its own."""

from __future__ import annotations

from collections.abc import Callable

from irbridge import ops
from irbridge.backends.tosa import level
from irbridge.backends.tosa.element_types import HOLDERS
from irbridge.backends.tosa.legality import data_dependent_size, type_objection
from irbridge.backends.tosa.lowering.holding import held
from irbridge.backends.tosa.rules import RULES, Lowerer
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.ir import DType, Op, Value
from irbridge.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, UINT16
from irbridge.lowering.by_op import Priority
from irbridge.lowering.retype import Retag, Retyping, retype


@RULES.lowers(Op, priority=Priority.TENSORS)
def _in_lower_rank(b: Lowerer, op: Op, *operands: Value) -> list[Value] | None:
    values = (*operands, *b.node.outputs)
    if not all(value.type.is_static for value in values):
        raise UnsupportedError(data_dependent_size())
    if all(value.rank <= level.MAX_RANK for value in values):
        return None
    from irbridge.lowering.rank import reduce_rank

    return reduce_rank(b, b.node, level.MAX_RANK)


def _moved(b: Builder, x: Value, dtype: DType) -> Value:
    """Moving data makes no new values, so none needs rounding to its type afterwards."""
    if x.dtype in HOLDERS:
        return held(b, x)
    return b.apply(Retag(dtype), x) if dtype in HOLDERS else b.cast(x, dtype)


def _moving(working_type: Callable[[DType], DType | None], *kinds: type[Op]) -> Retyping:
    def applies(b: Lowerer, dtype: DType) -> bool:
        return b.node.op.moves_data and isinstance(b.node.op, kinds) and dtype is b.node.output.dtype

    return Retyping(working_type, applies, _moved)


def _computing(working_type: Callable[[DType], DType | None], *kinds: type[Op]) -> Retyping:
    def applies(b: Lowerer, dtype: DType) -> object:
        op = b.node.op
        is_operand = not op.moves_data and isinstance(op, kinds) and any(x.dtype is dtype for x in b.node.inputs)
        return is_operand and (type_objection(b.node) or isinstance(op, ops.FixedMul))

    return Retyping(working_type, applies)


def _is_tiny_float(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits <= 8


_WORKING_TYPES = (
    _moving({BOOL: INT8}.get, ops.Gather, ops.ScatterRows),
    _moving({INT16: INT32, UINT16: INT32}.get, ops.Concat),
    _moving(HOLDERS.get, Op),
    _moving(lambda dtype: FLOAT16 if _is_tiny_float(dtype) else None, ops.Select),
    _computing(
        lambda dtype: INT32 if dtype.is_integer and dtype.bits < 32 else None,
        *(ops.Elementwise, ops.ReduceSum, ops.ReduceProd),
    ),
    _computing(lambda dtype: FLOAT32 if _is_tiny_float(dtype) else HOLDERS.get(dtype), Op),
)


@RULES.lowers(Op, priority=Priority.LATE)
def _in_wider_type(b: Lowerer, op: Op, *operands: Value) -> list[Value] | None:
    return None if op.depends_on_type else retype(b, _WORKING_TYPES)
