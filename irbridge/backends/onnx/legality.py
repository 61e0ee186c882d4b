"""States the limits of all ops: opsets, and the types that have kernels. Each op's own rules are in `operators`."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.onnx.dialect import NEWEST, OLDEST
from irbridge.backends.onnx.kernels import OPERATORS, TYPE_OPSETS
from irbridge.backends.onnx.rules import RULES, TYPED_BY, Lowerer, NodeContext, needs_opset
from irbridge.build.rewrite import Replacement
from irbridge.errors import Remedy
from irbridge.ir import DType, Op, SignUse, Value, dtypes
from irbridge.ir.dtypes import FLOAT32, FLOAT64, INT32, INT48, INT64, UINT8, UINT32, UINT64
from irbridge.lowering.by_op import Priority
from irbridge.lowering.retype import Retyping, retype

_ALWAYS_WRITABLE = {dtype for dtype, opset in TYPE_OPSETS.items() if opset == OLDEST} | {INT48, dtypes.UNKNOWN}
_ROUNDED_IN_FLOAT32 = (
    *(ops.Acos, ops.Acosh, ops.Asin, ops.Asinh, ops.Atan, ops.Atanh, ops.Cosh, ops.Sinh, ops.Tan, ops.Erf),
    *(ops.Convolution, ops.AvgPool),
)
"""ONNX Runtime lacks these ops in float64, and they have no exact and compact formula over those that it has."""


def needed_opset(at: NodeContext) -> int:
    node = at.node
    needed = needs_opset.first(at, node.op, node.inputs) or OLDEST
    for value in node.inputs + node.outputs:
        if value.dtype not in _ALWAYS_WRITABLE:
            dtype = value.dtype if value.const is None else at.dialect.stored(value.dtype)
            needed = max(needed, TYPE_OPSETS.get(dtype, NEWEST + 1))
    return needed


def _type_without_kernel(at: NodeContext) -> DType | None:
    if (index := TYPED_BY.get(type(at.node.op))) is None:
        return None
    dtype = at.node.inputs[index].dtype
    return None if at.dialect.has_kernel(RULES.operator(at.node.op), dtype) else dtype


@RULES.rejects(Op, priority=Priority.TENSORS)
def _no_operator(at: NodeContext, op: Op, *operands: Value) -> str | None:
    return None if type(op) in RULES.forms else f"ONNX has no operator for {op.name}"


@RULES.rejects(Op, priority=Priority.LATE)
def _opset_or_kernel(at: NodeContext, op: Op, *operands: Value) -> str | None:
    if (needed := needed_opset(at)) > at.dialect.ceiling:
        if needed > NEWEST:
            return f"ONNX has no {RULES.operator(op)} for these types"
        return f"this {RULES.operator(op)} needs opset {needed}; raise {Remedy('opset')}, or leave it out"
    if (dtype := _type_without_kernel(at)) is not None:
        return f"{RULES.operator(op)} does not run on {dtype} in opset {at.dialect.opset}"
    return None


def _has_kernel(b: Lowerer, dtype: DType, working: DType) -> bool:
    """Says whether the operator lacks a kernel for `dtype`, and has one for `working`."""
    return dtype is _type_without_kernel(b.context) and b.dialect.has_kernel(RULES.operator(b.node.op), working)


def _holding(working: DType) -> Retyping:
    """Only ops that pick among their elements compute the same on integers when those are held in floats."""
    return Retyping(
        lambda dtype: working if dtypes.holds(working, dtype) else None,
        lambda b, dtype: (working.is_float == dtype.is_float or b.node.op.picks) and _has_kernel(b, dtype, working),
    )


def _gives_same_bits(b: Lowerer, dtype: DType) -> bool:
    """ONNX Runtime's ReduceProd of int64 does not wrap around."""
    op = b.node.op
    wraps = op.sign_use in (SignUse.NONE, SignUse.WRAPPING) and not isinstance(op, ops.ReduceProd)
    return wraps and _has_kernel(b, dtype, INT64)


_WORKING_TYPES = (
    *map(_holding, (UINT8, INT32, INT64, UINT32, FLOAT32, FLOAT64)),
    Retyping({UINT64: INT64}.get, _gives_same_bits),
)
_ROUNDED = Retyping({FLOAT64: FLOAT32}.get, lambda b, _: isinstance(b.node.op, _ROUNDED_IN_FLOAT32))


@RULES.lowers(Op, priority=Priority.LATE)
def _in_working_type(b: Lowerer, op: Op, *operands: Value) -> Replacement:
    if _type_without_kernel(b.context) is None or RULES.operator(op) not in OPERATORS:
        return None
    if RULES.objection(b.node, b.dialect) != _opset_or_kernel(b.context, op):  # Another type would not help.
        return None
    if (results := retype(b, _WORKING_TYPES)) is None and (results := retype(b, [_ROUNDED])):
        b.dialect.narrowed[b.node.origin.name] = RULES.operator(op)
    return results
