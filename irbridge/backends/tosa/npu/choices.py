"""Writes selections and comparisons as arithmetic on flags of 0 and 1, since an Ethos-U55 has no booleans."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.backends.tosa.lowering.unsigned import saturated
from irbridge.backends.tosa.npu.limits import has_floats
from irbridge.backends.tosa.npu.units import lacking, u55_lower, u55_reject
from irbridge.backends.tosa.rules import Lowerer, NodeContext
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.ir import Op, Value, dims
from irbridge.ir.dtypes import BOOL, INT8, INT16, INT32
from irbridge.ir.types import replaced

_DEEPEST_NATIVE_ARGMAX = 127


def _sign_of_difference(b: Builder, x: Value, y: Value) -> Value:
    """Returns -1, 0 or 1. A difference of int32 could overflow, so the halved operands are compared first."""
    is_wide, (x, y) = x.dtype.bits > 16, (b.cast(each, INT32) for each in (x, y))
    if not is_wide:
        return b.clamp(b.sub(x, y), -1, 1)
    halves = [b.apply(ops.ShiftRight(), each, 1) for each in (x, y)]
    coarse, fine = b.clamp(b.sub(*halves), -1, 1), b.sub(*(b.sub(v, b.add(h, h)) for v, h in zip((x, y), halves)))
    return b.clamp(b.add(b.add(coarse, coarse), fine), -1, 1)


def _flags(b: Lowerer, truth: Value) -> Value:
    """Computes a boolean tensor as int32 flags of 0 and 1."""
    if (constant := b.dense(truth)) is not None:
        return b.cast(constant, INT32)
    op, operands = truth.op, truth.operands
    if op is None or any(x.dtype.is_float or (x.dtype.kind == "u" and x.dtype.bits > 16) for x in operands):
        raise UnsupportedError(lacking(b, "booleans"))
    if isinstance(op, ops.Cast):
        return b.abs(b.clamp(b.cast(operands[0], INT32), -1, 1))
    operands = tuple(_flags(b, x) if x.dtype is BOOL else x for x in operands)
    if isinstance(op, ops.Movement):
        return b.apply(op, *operands)
    if isinstance(op, ops.And | ops.Or):
        return (b.minimum if isinstance(op, ops.And) else b.maximum)(*operands)
    if isinstance(op, ops.ReduceAny | ops.ReduceAll):
        extreme = ops.ReduceMax if isinstance(op, ops.ReduceAny) else ops.ReduceMin
        return b.cast(b.reduce(extreme, saturated(b, operands[0], INT8), op.axes), INT32)
    if isinstance(op, ops.Not):
        return b.sub(1, operands[0])
    if not isinstance(op, ops.Equal | ops.Xor | ops.Greater | ops.GreaterEqual):
        raise UnsupportedError(lacking(b, "booleans"))
    sign = _sign_of_difference(b, *operands)
    if isinstance(op, ops.Equal | ops.Xor):
        return b.abs(sign) if isinstance(op, ops.Xor) else b.sub(1, b.abs(sign))
    return b.maximum(sign, 0) if isinstance(op, ops.Greater) else b.add(b.minimum(sign, 0), 1)


@u55_lower(ops.Select)
def _select(b: Lowerer, op: ops.Select, condition: Value, x: Value, y: Value) -> Value | None:
    if has_floats(b.node) or not x.dtype.is_integer or x.dtype.bits > 32:
        return None
    flags = _flags(b, condition)
    chosen = b.add(b.mul(b.cast(x, INT32), flags), b.mul(b.cast(y, INT32), b.sub(1, flags)))
    return saturated(b, chosen, x.dtype) if x.dtype in (INT8, INT16) else b.cast(chosen, x.dtype)


@u55_lower(ops.Cast)
def _from_truth(b: Lowerer, op: ops.Cast, x: Value) -> Value | None:
    return b.cast(_flags(b, x), op.to) if x.dtype is BOOL and op.to.is_integer else None


@u55_lower(ops.BitNot)
def _complement(b: Lowerer, op: Op, x: Value) -> Value | None:
    return b.sub(-1, x) if x.dtype.kind == "i" else None


@u55_reject(ops.ArgMax)
def _long_argmax(at: NodeContext, op: ops.ArgMax, x: Value) -> str | None:
    is_last = op.axis == x.rank - 1 and dims.product(x.shape[:-3]) == 1
    is_native = is_last and x.dtype is INT8 and x.shape[-1] in range(_DEEPEST_NATIVE_ARGMAX + 1)
    return None if is_native or has_floats(at.node) else lacking(at, "such search for a maximum")


@u55_lower(ops.ArgMax)
def _argmax(b: Lowerer, op: ops.ArgMax, x: Value) -> Value | None:
    """Scores each maximum by its distance from the end, so that the highest score marks the first one."""
    if op.dtype is not INT32 or _long_argmax(b.context, op, x) is None:
        return None
    size = dims.fixed(x.shape[op.axis])
    if x.dtype is INT8 and size <= _DEEPEST_NATIVE_ARGMAX:
        rows = b.reshape(b.move_axis(x, op.axis, -1), (1, 1, -1, size))
        return b.reshape(b.apply(op.replace(axis=3), rows), b.node.output.shape)
    hits = b.add(_sign_of_difference(b, x, b.reduce(ops.ReduceMax, x, [op.axis])), 1)
    distances = b.reshape(b.constant(size - np.arange(size), INT32), replaced((1,) * x.rank, op.axis, size))
    scores = saturated(b, b.mul(hits, distances), INT16 if size <= INT16.range[1] else INT32)
    return b.sub(size, b.cast(b.reduce(ops.ReduceMax, scores, [op.axis], keep=False), INT32))
