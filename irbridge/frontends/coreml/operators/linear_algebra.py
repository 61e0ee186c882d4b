"""Reads matrix products and attention."""

from __future__ import annotations

import math
import re

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError, quoted
from irbridge.frontends.coreml.operators.operands import as_type
from irbridge.frontends.coreml.registry import Context, Values, reads
from irbridge.ir import Value, dims, dtypes
from irbridge.ir.types import require

_EINSUM = re.compile(r"(\w?)(\w)(\w)(\w),\1\4\3(\w)->\1\2\3\5")
"""This matches the one product that Core ML has: nchw,nwhu->nchu, with or without its first axis."""


@reads("linear")
def linear(b: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    parameters = [as_type(b, given, x.dtype) for given in (weight, bias) if given is not None]
    if x.dtype.is_float:
        return b.apply(ops.Linear(), x, *parameters)
    product = b.matmul(x, b.transpose(parameters[0], (1, 0)))
    return product if bias is None else b.add(product, parameters[1])


@reads("matmul")
def matmul(
    b: Builder, context: Context, x: Value, y: Value, transpose_x: bool = False, transpose_y: bool = False
) -> Value:
    """If the operands differ in type, the result has that of the one that is no constant."""
    declared = context.interpreter.declared_type(context.operation.outputs[0]) if context.operation.outputs else None
    dtype = y.dtype if declared and declared[0].dtype is y.dtype else x.dtype
    x, y = as_type(b, x, dtype), as_type(b, y, dtype)
    if transpose_x and x.rank > 1:
        x = b.move_axis(x, -1, -2)
    if transpose_y and y.rank == 2 and x.rank and dtype.is_float:
        return b.apply(ops.Linear(), x, y)
    return b.matmul(x, b.move_axis(y, -1, -2) if transpose_y and y.rank > 1 else y)


@reads("einsum")
def einsum(b: Builder, values: Values, equation: str) -> Value:
    found = _EINSUM.fullmatch(equation.replace(" ", ""))
    if not found or len(set(found.groups())) != len(found.groups()):
        raise UnsupportedError(f"the equation {quoted(equation)} is not supported")
    require([x.rank for x in values] == [3 + bool(found[1])] * 2, "the operands do not suit the equation")
    return b.move_axis(b.matmul(*(b.move_axis(x, -2, -3) for x in values)), -2, -3)


@reads("scaled_dot_product_attention", since=18)
def attention(b: Builder, query: Value, key: Value, value: Value, attn_mask: Value | None = None) -> Value:
    require(query.rank >= 3 and query.shape[-1] != 0, "the query must have rank 3 or more, and not be empty")
    op = ops.Attention(1 / math.sqrt(dims.fixed(query.shape[-1])))
    if attn_mask is None:
        return b.apply(op, query, key, value)
    if attn_mask.dtype is dtypes.BOOL:
        attn_mask = b.select(attn_mask, b.scalar(0, query.dtype), -math.inf)
    return b.apply(op, query, key, value, b.with_rank(as_type(b, attn_mask, query.dtype), query.rank))
