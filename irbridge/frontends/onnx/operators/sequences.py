"""Reads sequences and optionals. Where their content is known while reading, they only pass tensors on."""

from __future__ import annotations

from typing import TYPE_CHECKING

from irbridge import limits
from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError, UnsupportedError
from irbridge.frontends.onnx.containers import Absent, OpenList, Present, StackedList, TensorList
from irbridge.frontends.onnx.operators.indexing import gather
from irbridge.frontends.onnx.operators.movement import split_into
from irbridge.frontends.onnx.registry import DeclaredType, element_type, reads
from irbridge.frontends.operands import as_scalar, fixed_integers
from irbridge.ir import Value, dims, dtypes
from irbridge.ir.types import replaced, require, wrap_axis

if TYPE_CHECKING:
    from irbridge.frontends.onnx.graphs import Subgraph

_LONGEST_SEQUENCE = limits.MAX_EXPANDED_NODES // 100


def _known(b: Builder, sequence: Value) -> TensorList:
    if isinstance(sequence, TensorList):
        return sequence
    if isinstance(sequence, StackedList):
        return _split(b, sequence.stack, 0, 1, drops_axis=True)
    require(sequence.dtype is dtypes.UNKNOWN, "it takes a sequence, not a tensor")
    raise UnsupportedError()


def _typed(*tensors: Value) -> None:
    if any(tensor.dtype is dtypes.UNKNOWN for tensor in tensors):
        raise UnsupportedError()


def _place(b: Builder, position: Value, length: int, last: int) -> int:
    _typed(position)
    (index,) = fixed_integers(b, as_scalar(b, position, "the position"), "the position in a sequence")
    if not -length <= index <= last:
        raise InvalidModelError(f"the position {index} lies outside a sequence of {length}")
    return index + length if index < 0 else index


@reads("SequenceEmpty")
def sequence_empty(b: Builder, *, dtype: int = 1) -> Value:
    return TensorList((), element_type(dtype))


@reads("SequenceConstruct")
def sequence_construct(b: Builder, first: Value, *rest: Value) -> Value:
    return TensorList((first, *rest), first.dtype)


@reads("SequenceInsert", takes_containers=True)
def sequence_insert(b: Builder, sequence: Value, tensor: Value, position: Value | None = None) -> Value:
    _typed(tensor)
    if isinstance(sequence, OpenList) and position is None:
        return OpenList(sequence.earlier, (*sequence.appended, tensor))
    if isinstance(sequence, StackedList) and position is None and tensor.shape == sequence.stack.shape[1:]:
        return StackedList(b.concat([sequence.stack, b.unsqueeze(tensor, 0)], 0))
    items = _known(b, sequence).items
    index = _place(b, position, len(items), len(items)) if position else len(items)
    return TensorList((*items[:index], tensor, *items[index:]), tensor.dtype)


@reads("SequenceErase", takes_containers=True)
def sequence_erase(b: Builder, sequence: Value, position: Value | None = None) -> Value:
    known = _known(b, sequence)
    index = _place(b, position or b.scalar(-1, dtypes.INT64), len(known.items), len(known.items) - 1)
    return TensorList(known.items[:index] + known.items[index + 1 :], known.element)


@reads("SequenceAt", takes_containers=True)
def sequence_at(b: Builder, sequence: Value, position: Value) -> Value:
    _typed(position)
    if isinstance(sequence, StackedList):
        return gather(b, sequence.stack, as_scalar(b, position, "the position"))
    items = _known(b, sequence).items
    if position.const is None and len({item.type for item in items}) == 1:
        return sequence_at(b, StackedList(b.stack(items, 0)), position)
    return items[_place(b, position, len(items), len(items) - 1)]


@reads("SequenceLength", takes_containers=True)
def sequence_length(b: Builder, sequence: Value) -> Value:
    length = sequence.stack.shape[0] if isinstance(sequence, StackedList) else len(_known(b, sequence).items)
    return b.dims([length], dtypes.INT64, ())


@reads("SplitToSequence")
def split_to_sequence(b: Builder, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Value:
    """A scalar `split` is the size of each part but the last. `keepdims` only applies without `split`."""
    axis = wrap_axis(axis, x.rank)
    if split and split.rank:
        require(not dims.is_less(_LONGEST_SEQUENCE, split.size), "the sequence is longer than the limit")
        return TensorList(split_into(b, x, axis, b.dims_of(split, 0)), x.dtype)
    (part,), drops_axis = fixed_integers(b, split, "'split'") or (1,), not (split or keepdims)
    require(part > 0, "the parts must have a positive size")
    if part == 1 and not isinstance(x.shape[axis], int):
        rows = b.move_axis(x, axis, 0)
        return StackedList(rows if drops_axis else b.unsqueeze(rows, axis + 1))
    return _split(b, x, axis, part, drops_axis)


def _split(b: Builder, x: Value, axis: int, part: int, drops_axis: bool) -> TensorList:
    whole = dims.fixed(x.shape[axis])
    if whole // part > _LONGEST_SEQUENCE:
        raise UnsupportedError(f"a sequence of more than {_LONGEST_SEQUENCE} tensors is not supported")
    parts = split_into(b, x, axis, [min(part, whole - start) for start in range(0, whole, part)])
    return TensorList([b.squeeze(item, axis) for item in parts] if drops_axis else parts, x.dtype)


@reads("ConcatFromSequence", takes_containers=True)
def concat_from_sequence(b: Builder, sequence: Value, *, axis: int, new_axis: int = 0) -> Value:
    if not isinstance(sequence, StackedList):
        return (b.stack if new_axis else b.concat)(_known(b, sequence).items, axis)
    (length, *shape), axis = sequence.stack.shape, wrap_axis(axis, sequence.stack.rank - (not new_axis))
    stacked = b.move_axis(sequence.stack, 0, axis)
    return stacked if new_axis else b.reshape(stacked, replaced(shape, axis, length * shape[axis]))


@reads("SequenceMap", takes_containers=True)
def sequence_map(b: Builder, sequence: Value, *others: Value, body: Subgraph) -> list[Value]:
    items = _known(b, sequence).items
    if not items:
        raise UnsupportedError("mapping an empty sequence is not supported")
    columns = [_known(b, x).items if x.dtype is dtypes.UNKNOWN else (x,) * len(items) for x in others]
    require(all(len(column) == len(items) for column in columns), "the sequences differ in length")
    rows = [body.require_tensors(b, body.build(b, *arguments)) for arguments in zip(items, *columns)]
    return [TensorList(results, results[0].dtype) for results in zip(*rows)]


@reads("Optional", takes_containers=True)
def optional(b: Builder, item: Value | None = None, *, type: DeclaredType | None = None) -> Value:
    require(item or type is not None, "it needs a value or a type")
    return Present(item) if item else Absent(type)


def _content(x: Value | None) -> Value | None:
    """Since opset 18, a plain tensor or sequence counts as an optional that holds it."""
    if isinstance(x, Present):
        return x.item
    if x is None or isinstance(x, Absent):
        return None
    if not isinstance(x, TensorList | StackedList):
        _typed(x)
    return x


@reads("OptionalHasElement", takes_containers=True)
def optional_has_element(b: Builder, x: Value | None = None) -> Value:
    return b.constant(_content(x) is not None, dtypes.BOOL)


@reads("OptionalGetElement", takes_containers=True)
def optional_get_element(b: Builder, x: Value) -> Value:
    if (item := _content(x)) is None:
        raise UnsupportedError("it takes the value of an empty optional")
    return item
