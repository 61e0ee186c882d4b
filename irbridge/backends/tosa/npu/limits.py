"""Rejects the operators and types that an NPU does not have."""

from __future__ import annotations

from irbridge import ops
from irbridge.analysis.constness import is_constant
from irbridge.backends.tosa.lowering.unsigned import saturated
from irbridge.backends.tosa.npu.units import lacking, npu_lower, npu_reject, u55_lower, u55_reject
from irbridge.backends.tosa.rules import Lowerer, NodeContext
from irbridge.errors import Problem, UnsupportedError, quoted
from irbridge.ir import Model, Node, Op, Value, dtypes
from irbridge.ir.dtypes import BOOL, INT32, INT48

FLOATS = "an NPU has no floats"
_LARGEST_PADDED_POOL = 8
_MISSING: dict[tuple[type[Op], ...], str] = {
    (ops.Equal, ops.Greater, ops.GreaterEqual, ops.And, ops.Or, ops.Xor, ops.Not): "booleans",
    (ops.ReduceAny, ops.ReduceAll): "booleans",
    (ops.BitAnd, ops.BitOr, ops.BitXor, ops.LogicalShiftRight): "bit operations",
    (ops.Div, ops.FloorDiv, ops.Mod, ops.Remainder): "integer division",
    (ops.ScatterRows, ops.ScatterND, ops.ScatterElements): "scatter",
    (ops.If, ops.While): "branches or loops",
    (ops.TopK,): "sorting",
}


def has_floats(node: Node) -> bool:
    return any(x.dtype.is_float for x in (*node.inputs, *node.outputs))


def refuse(b: Lowerer, objection: str | None) -> None:
    """Stops a decomposition, which would only hide the cause. A node whose results are constant is left to fold."""
    if objection and not all(map(is_constant, b.node.outputs)):
        raise UnsupportedError(objection)


@npu_reject(Op)
def _floats(at: NodeContext, op: Op, *operands: Value) -> str | None:
    return FLOATS if has_floats(at.node) and not isinstance(op, ops.Opaque) else None


@npu_lower(Op)
def _refuse_floats(b: Lowerer, op: Op, *operands: Value) -> list[Value | None] | None:
    if not has_floats(b.node):
        return None
    refuse(b, FLOATS)
    constants = [b.dense(x) for x in b.node.outputs]
    return constants if all(constants) else None


@npu_reject(ops.Opaque)
def _custom(at: NodeContext, op: ops.Opaque, *operands: Value) -> str:
    return "an NPU runs no custom operator"


@u55_reject(*(kind for kinds in _MISSING for kind in kinds))
def _missing(at: NodeContext, op: Op, *operands: Value) -> str | None:
    what = next(what for kinds, what in _MISSING.items() if isinstance(op, kinds))
    return None if has_floats(at.node) else lacking(at, what)


@u55_lower(ops.BitAnd, ops.BitXor)
def _change_of_sign(b: Lowerer, op: Op, x: Value, y: Value) -> Value | None:
    """Writes as arithmetic the bit operations that unsigned types need: masking, and flipping the sign bit."""
    number, bits = y.scalar(), x.dtype.bits
    if not isinstance(number, int) or x.shape != b.node.output.shape or bits not in (8, 16, 32):
        return None
    signed, mask = b.bitcast(x, dtypes.integer(bits, signed=True)), number % (1 << bits)
    if isinstance(op, ops.BitXor) and mask == 1 << bits - 1 and bits < 32:
        wide = b.cast(signed, INT32)
        borrow = b.mul(b.clamp(wide, -1, 0), 1 << bits)
        return b.bitcast(saturated(b, b.sub(b.sub(wide, mask), borrow), signed.dtype), x.dtype)
    if isinstance(op, ops.BitAnd) and mask & mask + 1 == 0 and mask.bit_length() < bits:
        wide, kept = b.cast(signed, INT32), mask.bit_length()
        return b.cast(b.sub(wide, b.apply(ops.ShiftLeft(), b.apply(ops.ShiftRight(), wide, kept), kept)), x.dtype)
    return None


@u55_lower(*(kind for kinds in _MISSING for kind in kinds))
def _refuse_missing(b: Lowerer, op: Op, *operands: Value) -> None:
    refuse(b, _missing(b.context, op, *operands))


@u55_reject(ops.Cast, ops.Select, ops.ReduceProd, ops.BitNot)
def _without_kernel(at: NodeContext, op: Op, *operands: Value) -> str | None:
    if has_floats(at.node) or (isinstance(op, ops.Cast) and BOOL not in (op.to, operands[0].dtype)):
        return None
    return lacking(at, "booleans" if isinstance(op, ops.Cast | ops.Select) else op.name)


@u55_reject(ops.ReduceMax, ops.ReduceMin)
def _wide_extremes(at: NodeContext, op: ops.Reduce, x: Value) -> str | None:
    return lacking(at, "reduction of int32 to its extreme") if x.dtype.is_integer and x.dtype.bits > 16 else None


@u55_reject(ops.IntegerMatMul)
def _wide_product(at: NodeContext, op: ops.IntegerMatMul, x: Value, *others: Value) -> str | None:
    return lacking(at, "product of 16-bit matrices") if x.dtype.bits > 8 else None


@u55_lower(ops.IntegerMatMul)
def _refuse_wide_product(b: Lowerer, op: ops.IntegerMatMul, *operands: Value) -> None:
    refuse(b, _wide_product(b.context, op, *operands))


@u55_reject(ops.AvgPool)
def _large_padded_pool(at: NodeContext, op: ops.AvgPool, x: Value) -> str | None:
    is_beyond = max(op.kernel) > _LARGEST_PADDED_POOL and op.is_padded and x.dtype.is_integer
    return lacking(at, f"padded average over more than {_LARGEST_PADDED_POOL} elements a side") if is_beyond else None


@u55_lower(ops.AvgPool)
def _refuse_large_padded_pool(b: Lowerer, op: ops.AvgPool, x: Value) -> None:
    refuse(b, _large_padded_pool(b.context, op, x))


@u55_reject(ops.ShiftLeft, ops.ShiftRight)
def _narrow_shift(at: NodeContext, op: Op, x: Value, amount: Value) -> str | None:
    return lacking(at, "shift of fewer than 32 bits") if x.dtype.bits < 32 else None


@u55_lower(ops.ShiftLeft, ops.ShiftRight)
def _wide_shift(b: Lowerer, op: Op, x: Value, amount: Value) -> Value | None:
    return b.cast(b.apply(op, b.cast(x, INT32), b.cast(amount, INT32)), x.dtype) if x.dtype.bits < 32 else None


def unstorable_tensors(model: Model, title: str) -> list[Problem]:
    """Lists the booleans and 48-bit sums that an Ethos-U55 would have to store, which it cannot."""
    graph, users, ends = model.graph, model.graph.users(), []
    for side, names, values in (
        ("input", model.input_names, graph.inputs),
        ("output", model.output_names, graph.outputs),
    ):
        ends += [(f"{side} {quoted(name)}", x) for name, x in zip(names, values)]
    problems = [Problem(end, f"an {title} stores no {x.dtype}") for end, x in ends if x.dtype in (BOOL, INT48)]
    cause = f"an {title} stores no int48, so these sums can have just one scale and user"
    sums = (node for node in graph.nodes if node.outputs and node.output.dtype is INT48)
    return problems + [Problem(str(node.origin), cause) for node in sums if len(users.get(node.output, ())) > 1]
