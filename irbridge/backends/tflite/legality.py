"""States the limits of all ops: their types and ranks. Each op's own rules are in `operators`."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tflite.element_types import CARRIERS, COMPUTED
from irbridge.backends.tflite.kernels import has_kernel, rank_limit
from irbridge.backends.tflite.rules import RULES, Lowerer, NodeContext
from irbridge.build.rewrite import Replacement
from irbridge.ir import DType, Node, Op, Value, dtypes
from irbridge.ir.dtypes import FLOAT32, INT32, INT64
from irbridge.lowering.by_op import Priority
from irbridge.lowering.rank import reduce_rank
from irbridge.lowering.retype import Retyping, retype


def _data_type(node: Node) -> DType | None:
    """Returns the type by which the kernel is chosen. An op that changes types has rules of its own."""
    if not node.inputs or (node.op.depends_on_type and not isinstance(node.op, ops.NonZero)):
        return None
    return node.inputs[isinstance(node.op, ops.Select)].dtype


def _runs_on(op: Op, dtype: DType) -> bool:
    """Says whether the op's operator, given the carrier, has a kernel and gives values of this type."""
    is_closed = op.picks or dtype in COMPUTED or isinstance(op, ops.ArgExtreme)
    return is_closed and has_kernel(RULES.operator(op), CARRIERS[dtype])


@RULES.rejects(Op, priority=Priority.TENSORS)
def _beyond_all_operators(at: NodeContext, op: Op, *operands: Value) -> str | None:
    values = (*operands, *at.node.outputs)
    for value in values:
        if value.dtype not in CARRIERS:
            return f"TFLite has no operators for {value.dtype}"
    if type(op) not in RULES.forms:
        return f"TFLite has no operator for {op.name}"
    if (limit := rank_limit(at.node, at.dialect)) and (rank := max(value.rank for value in values)) > limit:
        return f"a tensor has rank {rank}, and {RULES.operator(op)} takes at most {limit}"
    if (dtype := _data_type(at.node)) and not _runs_on(op, dtype):
        return f"TFLite has no {op.name} of {dtype}"
    return None


@RULES.lowers(Op, priority=Priority.TENSORS)
def _in_lower_rank(b: Lowerer, op: Op, *operands: Value) -> Replacement:
    limit = rank_limit(b.node, b.dialect)
    return reduce_rank(b, b.node, limit) if limit and type(op) in RULES.forms else None


def _holding(working: DType, needs_kernel: bool = True) -> Retyping:
    """Only ops that pick among their elements compute the same on integers when those are held in floats."""

    def applies(b: Lowerer, dtype: DType) -> bool:
        op = b.node.op
        keeps_meaning = working.is_float == dtype.is_float or op.picks
        is_of_use = _runs_on(op, working) if needs_kernel else dtype not in COMPUTED
        return dtype is _data_type(b.node) and keeps_meaning and is_of_use

    return Retyping(lambda dtype: working if dtype is not working and dtypes.holds(working, dtype) else None, applies)


_WORKING_TYPES = (
    *(_holding(working) for working in (INT32, INT64, FLOAT32)),
    *(_holding(working, needs_kernel=False) for working in (INT32, INT64)),
)


@RULES.lowers(Op, priority=Priority.TYPES)
def _in_working_type(b: Lowerer, op: Op, *operands: Value) -> Replacement:
    dtype = _data_type(b.node)
    if type(op) not in RULES.forms or dtype not in CARRIERS or _runs_on(op, dtype):
        return None
    if isinstance(op, ops.AvgPool) and dtype.is_integer:  # It saturates to its own type.
        return None
    return retype(b, _WORKING_TYPES)
