"""Evaluates shape arithmetic on small integer tensors whose elements are expressions over run-time sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from irbridge import ops
from irbridge.ir import dims
from irbridge.ir.dims import Dim, Expr
from irbridge.ir.dtypes import Array
from irbridge.ir.graph import Value
from irbridge.ir.op import Op
from irbridge.ir.types import TensorType

MOST_ELEMENTS = 128


def _truncating_quotient(a: Dim, b: Dim) -> Dim | None:
    if b == 0:
        return None
    floor = dims.floordiv(a, b)
    if floor * b == a or (dims.bounds(b)[0] >= 0 and _is_never_negative(a)):
        return floor
    return -(-a // b) if isinstance(a, int) and isinstance(b, int) and a * b < 0 else None


def _is_never_negative(dim: Dim) -> bool:
    return dims.is_less(dim, 0) is False


def _negated(answer: bool | None) -> bool | None:
    return None if answer is None else not answer


_ELEMENTWISE: dict[type[Op], Callable[..., Any]] = {
    ops.Add: lambda a, b: a + b,
    ops.Sub: lambda a, b: a - b,
    ops.Mul: lambda a, b: a * b,
    ops.Neg: lambda a: -a,
    ops.Abs: lambda a: dims.maximum(a, -a),
    ops.Div: _truncating_quotient,
    ops.FloorDiv: lambda a, b: None if b == 0 else a // b,
    ops.Mod: lambda a, b: None if b == 0 else a % b,
    ops.Remainder: lambda a, b: a % b if b != 0 and _is_never_negative(a) and _is_never_negative(b) else None,
    ops.Minimum: dims.minimum,
    ops.Maximum: dims.maximum,
    ops.Equal: dims.is_equal,
    ops.Greater: lambda a, b: dims.is_less(b, a),
    ops.GreaterEqual: lambda a, b: _negated(dims.is_less(a, b)),
    ops.Select: lambda condition, a, b: a if condition else b,
}
_REARRANGING = (ops.Reshape, ops.Transpose, ops.Slice, ops.Reverse, ops.Concat, ops.Tile, ops.Broadcast, ops.Pad)


def _objects(items: Sequence[Any], shape: Sequence[int]) -> Array:
    array = np.empty(len(items), object)
    array[:] = items
    return array.reshape(shape)


def elements(value: Value) -> Array | None:
    """Returns the elements of a small integer or bool value as an array of dimensions, if they are known."""
    if sizes := value.made_by(ops.Dims):
        return _objects(sizes.values, sizes.shape)
    if value.const is None or value.dtype.kind not in "iub" or value.const.size > MOST_ELEMENTS:
        return None
    return _objects(value.const.array().reshape(-1).tolist(), value.const.shape)


def fold(op: Op, operands: Sequence[Value], result: TensorType) -> list[Any] | None:
    """Returns the result's elements in row-major order, if they follow from those of the operands."""
    if result.dtype.is_float or not result.is_static or dims.fixed(result.size) > MOST_ELEMENTS:
        return None
    arrays: list[Any] = [elements(operand) for operand in operands]
    if any(array is None for array in arrays) or (op.fields and op.symbols()):
        return None
    folded = _apply(op, arrays, operands, result)
    if folded is None:
        return None
    items = list(folded.reshape(-1)) if isinstance(folded, np.ndarray) else [folded]
    if any(item is None for item in items):
        return None
    return [item if isinstance(item, Expr) else int(item) for item in items]


def _apply(op: Op, arrays: list[Array], operands: Sequence[Value], result: TensorType) -> Any:
    if function := _ELEMENTWISE.get(type(op)):
        return np.frompyfunc(function, len(arrays), 1)(*arrays)
    if isinstance(op, _REARRANGING):
        return op.evaluate(*arrays)
    if isinstance(op, ops.Gather) and operands[1].const is not None and not op.batch_dims:
        indices, size = operands[1].array(), arrays[0].shape[op.axis]
        return arrays[0].take(indices, op.axis) if ((indices >= -size) & (indices < size)).all() else None
    if isinstance(op, ops.Cast) and result.dtype.kind == "i" and result.dtype.bits >= 32:
        low, high = result.dtype.range
        return arrays[0] if all(isinstance(x, Expr) or low <= x <= high for x in arrays[0].flat) else None
    if isinstance(op, ops.ReduceProd | ops.ReduceSum):
        return op.evaluate(arrays[0])
    return None
