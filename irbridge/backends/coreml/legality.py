"""Which nodes can be written for a deployment target: the limits of all ops, and then each op's own."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.coreml import operators, unsigned  # noqa: F401
from irbridge.backends.coreml.registry import WRITERS, lowers, objects
from irbridge.backends.coreml.storage import CARRIERS, COMPUTED, MAX_RANK, Retag
from irbridge.build.builder import Builder
from irbridge.build.compressed import is_compressed_constant
from irbridge.build.rewrite import Replacement
from irbridge.ir import DType, Node
from irbridge.ir.dtypes import BFLOAT16, UINT32
from irbridge.lowering.rank import reduce_rank
from irbridge.lowering.retype import compute_in

_STAY_IN_TYPE = (
    Retag, ops.Cast, ops.Quantize, ops.Maximum, ops.Minimum, ops.Sign, ops.ReduceMax, ops.ReduceMin, ops.MaxPool,
    ops.TopK, ops.If, ops.While, ops.BindDim, ops.Opaque,
)  # fmt: skip


def _escaping_type(node: Node) -> DType | None:
    """The narrow type of a result that, computed in its carrier, may be no value of that type.

    bfloat16 is not rounded after each op: that would only make a result less exact.
    """
    op, dtype = node.op, node.outputs[0].dtype
    if dtype in COMPUTED or dtype in (BFLOAT16, UINT32) or op.moves_data or isinstance(op, _STAY_IN_TYPE):
        return None
    if isinstance(op, ops.Clamp) or getattr(op, "combine", None) in ("replace", "max", "min"):
        return None
    if isinstance(op, ops.AvgPool) and dtype.is_integer:  # Its meaning depends on the type's range.
        return None
    return dtype


def _common_objection(node: Node) -> str | None:
    for value in (*node.inputs, *node.outputs):
        if value.dtype not in CARRIERS:
            return f"needs {value.dtype}, and Core ML has no integers beyond int32 and no floats beyond float32"
        if value.dtype is UINT32 and unsigned.depends_on_sign(node):
            return f"Core ML has no {node.op.name} of uint32"
        if len(value.shape) > MAX_RANK and not (node.outputs[0].rank <= MAX_RANK and _unpacks(node)):
            return f"needs rank {value.rank}, and Core ML's limit is {MAX_RANK}"
    return None


def _unpacks(node: Node) -> bool:
    return is_compressed_constant(node.output)


def objection(node: Node, ios: int) -> str | None:
    op = node.op
    if isinstance(op, ops.Opaque):
        return objects.first(ios, node) or _common_objection(node)
    if cause := _common_objection(node):
        return cause
    if type(op) not in WRITERS:
        return f"Core ML has no operator for {op.name} of {node.inputs[0].dtype}"
    if node.outputs and (dtype := _escaping_type(node)):
        return f"Core ML does not compute in {dtype}"
    return objects.first(ios, node)


def lowered(b: Builder, node: Node, ios: int) -> Replacement:
    if any(value.dtype not in CARRIERS for value in (*node.inputs, *node.outputs)):
        return None
    if (results := reduce_rank(b, node, MAX_RANK)) is not None:
        return results
    if any(value.dtype is UINT32 for value in (*node.inputs, *node.outputs)) and unsigned.depends_on_sign(node):
        if (replacement := unsigned.as_signed(b, node)) is not None or isinstance(node.op, ops.Cast):
            return replacement
    elif type(node.op) in WRITERS and (dtype := _escaping_type(node)):
        return compute_in(b, node, {dtype: CARRIERS[dtype]})
    for rule in lowers.of(type(node.op)):
        if (replacement := rule(b, node, ios)) is not None:
            return replacement  # type: ignore[no-any-return]
    return None
