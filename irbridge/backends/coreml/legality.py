"""States the limits of all ops, and the types in which they are computed. Each op's own rules are in `operators`."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.coreml import unsigned
from irbridge.backends.coreml.rules import RULES, Lowerer, NodeContext
from irbridge.backends.coreml.storage import CARRIERS, COMPUTED, MAX_RANK
from irbridge.build.compressed import is_compressed_constant
from irbridge.build.rewrite import Replacement
from irbridge.ir import DType, Node, Op, Value
from irbridge.ir.dtypes import BFLOAT16, UINT32
from irbridge.lowering.by_op import Priority
from irbridge.lowering.rank import reduce_rank
from irbridge.lowering.retype import Retyping, retype


def _escaping_type(node: Node) -> DType | None:
    """Returns the narrow type of a result that, computed in its carrier, may be no value of that type.

    bfloat16 is not rounded after each op: that would only make a result less exact.
    """
    op, dtype = node.op, node.outputs[0].dtype if node.outputs else None
    if dtype is None or dtype in COMPUTED or dtype in (BFLOAT16, UINT32) or op.picks or op.depends_on_type:
        return None
    # An integer average is clipped to its type's range.
    return None if isinstance(op, ops.Sign) or (isinstance(op, ops.AvgPool) and dtype.is_integer) else dtype


@RULES.rejects(Op, priority=Priority.TENSORS)
def _beyond_all_operators(at: NodeContext, op: Op, *operands: Value) -> str | None:
    node = at.node
    for value in (*operands, *node.outputs):
        if value.dtype not in CARRIERS:
            return f"needs {value.dtype}, and Core ML has no integers beyond int32 and no floats beyond float32"
        if value.dtype is UINT32 and unsigned.needs_lowering(op):
            return f"Core ML has no {op.name} of uint32"
        if len(value.shape) > MAX_RANK and not (node.output.rank <= MAX_RANK and is_compressed_constant(node.output)):
            return f"needs rank {value.rank}, and Core ML's limit is {MAX_RANK}"
    if type(op) not in RULES.forms:
        return f"Core ML has no operator for {op.name} of {operands[0].dtype}"
    return f"Core ML does not compute in {dtype}" if (dtype := _escaping_type(node)) else None


@RULES.lowers(Op, priority=Priority.TENSORS)
def _in_lower_rank(b: Lowerer, op: Op, *operands: Value) -> Replacement:
    return reduce_rank(b, b.node, MAX_RANK)


_IN_CARRIERS = Retyping(
    CARRIERS.get, lambda b, dtype: type(b.node.op) in RULES.forms and dtype is _escaping_type(b.node)
)


@RULES.lowers(Op, priority=Priority.TYPES)
def _in_computed_types(b: Lowerer, op: Op, *operands: Value) -> Replacement:
    if unsigned.needs_lowering(op) and any(value.dtype is UINT32 for value in (*operands, *b.node.outputs)):
        return unsigned.as_signed(b, op, *operands)
    return retype(b, [_IN_CARRIERS])
