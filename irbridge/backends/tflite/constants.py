"""Chooses the type in which a constant lies in the file, which may be narrower than the one that operators get."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.stored_data import converted
from irbridge.backends.tflite.draft import Scaling, Wire
from irbridge.backends.tflite.element_types import CARRIERS
from irbridge.build.rewrite import Rewriter, rewrite
from irbridge.ir import Model, Node, Tensor, Value
from irbridge.ir.dtypes import BFLOAT16, FLOAT16, INT4

_LARGEST_WIDENED = 16
"""Up to this many elements, the operator that widens a constant would take more bytes than it saves."""


def stored_constant(tensor: Tensor, name: str) -> Wire:
    """Keeps 16-bit floats and integers of up to 4 bits narrow. DEQUANTIZE gives the values of an int4 wire."""
    dtype, scaling = tensor.dtype, None
    if tensor.size <= _LARGEST_WIDENED or not (dtype in (FLOAT16, BFLOAT16) or (dtype.is_integer and dtype.bits <= 4)):
        tensor = converted(tensor, CARRIERS[dtype])
    elif dtype.is_integer:
        offset = min(INT4.range[1] - dtype.range[1], 0)
        tensor, scaling = converted(tensor, INT4, offset), Scaling((1.0,), (offset,))
    return Wire(dtype=tensor.dtype, shape=tensor.shape, name=name, data=tensor, scaling=scaling)


def rearrange_before_widening(model: Model) -> None:
    """Moves the transposes and reshapes of a weight that stays narrow in the file into that constant."""

    def rule(b: Rewriter, node: Node) -> Value | None:
        if not isinstance(node.op, ops.Transpose | ops.Reshape | ops.Slice) or not node.output.type.is_static:
            return None
        (x,) = node.inputs
        cast = x.made_by(ops.Cast)
        return b.apply(cast, b.apply(node.op, x.operands[0])) if cast and x.operands[0].const is not None else None

    if any(isinstance(node.op, ops.Cast) and node.op.keeps_storage for node in model.graph.walk()):
        rewrite(model.graph, rule)
