"""Folds constants. Large results stay lazy, and data that is compact in the source is expanded only on request."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from irbridge import limits, ops
from irbridge.errors import InvalidModelError, UnsupportedError
from irbridge.ir import dims
from irbridge.ir.dtypes import Array
from irbridge.ir.evaluator import evaluate_op
from irbridge.ir.graph import Value
from irbridge.ir.op import Op
from irbridge.ir.tensors import ArrayTensor, DeferredTensor, Tensor
from irbridge.ir.types import TensorType

_EAGER_ELEMENTS = 1024


def is_computable(op: Op, types: Sequence[TensorType]) -> bool:
    """Says whether the results follow from the operands alone, without any run-time size."""
    if isinstance(op, ops.Unfoldable) or not all(type.is_static for type in types):
        return False
    return not (op.fields and op.symbols())


def is_worth_folding(operands: Sequence[Tensor], types: Sequence[TensorType]) -> bool:
    produced = sum(type.dtype.byte_count(dims.fixed(type.size)) for type in types)
    return produced <= limits.MAX_FOLDED_GROWTH or produced <= sum(tensor.nbytes for tensor in operands)


def fold(op: Op, operands: Sequence[Tensor], types: Sequence[TensorType]) -> list[Tensor]:
    shapes = [dims.fixed_shape(type.shape) for type in types]
    if isinstance(op, ops.Reshape):
        return [operands[0].reshape(shapes[0])]
    if isinstance(op, ops.Transpose):
        return [operands[0].transpose(op.perm)]
    if all(x.size <= _EAGER_ELEMENTS for x in operands) and all(dims.fixed(t.size) <= _EAGER_ELEMENTS for t in types):
        arrays = compute(op, types, [tensor.array() for tensor in operands])
        return [ArrayTensor(x.reshape(shape), type.dtype) for x, shape, type in zip(arrays, shapes, types)]
    large = [index for index, tensor in enumerate(operands) if tensor.size != 1]
    if op.is_elementwise and len(large) == 1:
        return [operands[large[0]].map(types[0].dtype, partial(_compute_piece, op, types, operands, large[0]))]
    return [
        DeferredTensor(type.dtype, shape, partial(_compute_result, op, types, index), *operands)
        for index, (type, shape) in enumerate(zip(types, shapes))
    ]


def compute(op: Op, types: Sequence[TensorType], arrays: Sequence[Array]) -> list[Array]:
    try:
        return evaluate_op(op, arrays, types)
    except (IndexError, ValueError) as error:
        raise InvalidModelError(f"{op.name} cannot be computed from its constant operands: {error}") from None


def _compute_result(op: Op, types: Sequence[TensorType], index: int, *arrays: Array) -> Array:
    return compute(op, types, arrays)[index]


def _compute_piece(op: Op, types: Sequence[TensorType], operands: Sequence[Tensor], index: int, piece: Array) -> Array:
    arrays = [piece if i == index else x.array().reshape((1,) * piece.ndim) for i, x in enumerate(operands)]
    return compute(op, types, arrays)[0]


def expand(value: Value, *, most_steps: int = 256) -> Tensor | None:
    """Returns the lazy data of a value that depends only on constants, even if it is much larger than they are."""
    tensors: dict[Value, Tensor] = {}
    pending = [value]
    while pending:
        current, node = pending[-1], pending[-1].producer
        if current.const is not None:
            tensors[current] = current.const
        elif node is None or len(tensors) + len(pending) > most_steps:
            return None
        elif missing := [operand for operand in node.inputs if operand not in tensors]:
            pending += missing
            continue
        elif current not in tensors:
            types = [result.type for result in node.outputs]
            if not is_computable(node.op, types):
                return None
            operands = [tensors[operand] for operand in node.inputs]
            tensors.update(zip(node.outputs, fold(node.op, operands, types)))
            _check_growth(tensors[current], operands)
        pending.pop()
    return tensors[value]


def _check_growth(result: Tensor, operands: Sequence[Tensor]) -> None:
    if result.size > max(limits.MAX_TABLE_ELEMENTS, 64 * sum(tensor.size for tensor in operands)):
        raise UnsupportedError(f"needs a computed constant of shape {list(result.shape)}, which is beyond the limit")
