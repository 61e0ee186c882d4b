"""Run an op in another element type, where the target lacks it in the node's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from irbridge.build.builder import Builder
from irbridge.ir import DType, Node, Value


def compute_in(
    b: Builder, node: Node, types: Mapping[DType, DType], convert: Callable[[Value, DType], Value] | None = None
) -> list[Value]:
    """Convert each operand whose type is in `types`, run the op with those types replaced, and convert back.

    The conversion is a Cast unless given. It is for the caller to know that the op means the same in the new types.
    """
    convert = convert or b.cast
    operands = [convert(x, types[x.dtype]) if x.dtype in types else x for x in node.inputs]
    results = b.emit(node.op.map_dtypes(lambda dtype: types.get(dtype, dtype)), *operands)
    return [new if new.dtype is old.dtype else convert(new, old.dtype) for new, old in zip(results, node.outputs)]
