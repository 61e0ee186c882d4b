"""Stores a tied weight once. Its other views are computed at run time, where the target lets their users take that."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Graph, Node, Tensor, Value
from irbridge.ir.tensors import FileTensor, ViewTensor
from irbridge.lowering.target import Target

_LEAST_BYTES = 1 << 12


def _storage(tensor: Tensor) -> Hashable:
    tensor = tensor.base if isinstance(tensor, ViewTensor) else tensor
    return (tensor.file, tensor.offset, tensor.dtype, tensor.size) if isinstance(tensor, FileTensor) else tensor


def _arrangement(value: Value) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """Returns how the elements are reordered from their storage, if they are."""
    tensor = value.const
    return (tensor.split, tensor.perm) if isinstance(tensor, ViewTensor) and not tensor.keeps_order else None


def identity(value: Value) -> Hashable:
    """Returns a key that is equal for constants that are the same arrangement of the same data."""
    assert value.const is not None
    return _storage(value.const), _arrangement(value), value.shape


def tie_embeddings(graph: Graph) -> None:
    """Makes the output layer's weight a view of the embedding table, where an exporter stored a transposed copy."""
    tables = {node.inputs[0].const for node in graph.nodes if isinstance(node.op, ops.Gather)}
    for node in (node for node in graph.nodes if isinstance(node.op, ops.MatMul | ops.Linear)):
        x, weight, *bias = node.inputs
        for table in (table for table in tables if table and len(table.shape) == 2 and table.nbytes >= _LEAST_BYTES):
            view = table.transpose((1, 0)) if isinstance(node.op, ops.MatMul) else table
            if (copy := weight.const) is None or (copy.dtype, copy.shape) != (view.dtype, view.shape):
                continue
            if _storage(copy) != _storage(table) and np.array_equal(copy.array(), view.array()):
                node.inputs = (x, Value.of(view, weight.name), *bias)


def share_constants(graph: Graph, target: Target) -> None:
    groups: dict[Hashable, list[Value]] = {}
    for value in graph.constants():
        if value.const is not None and value.const.size > 64:
            groups.setdefault(_storage(value.const), []).append(value)
    tied = {value: group for group in groups.values() if len(group) > 1 for value in group}
    for nested in list(graph.graphs()) if tied else ():
        users = nested.users()
        for group in {id(tied[value]): tied[value] for value in users if value in tied}.values():
            keeper = max(group, key=lambda value: _claim_to_stay(value, users.get(value, []), target))
            for value in group:
                if value is not keeper and value in users:
                    _derive(nested, value, keeper, users[value], target)


def _accept(users: list[Node], old: Value, new: Value, target: Target) -> bool:
    def with_new(node: Node) -> Node:
        operands = tuple(new if operand is old else operand for operand in node.inputs)
        return Node(node.op, operands, [result.type for result in node.outputs], node.origin)

    return all(target.objection(with_new(node)) is None for node in users)


def _claim_to_stay(value: Value, users: list[Node], target: Target) -> tuple[bool, bool, int]:
    """Ranks first a view whose users need a constant, then one in the stored order, then the likeliest filter."""
    return not _accept(users, value, Value(value.type), target), _arrangement(value) is None, value.rank


def _derive(graph: Graph, value: Value, keeper: Value, users: list[Node], target: Target) -> None:
    b, view = Builder(literal=True), keeper
    b.origin = users[0].origin
    if (arrangement := _arrangement(value)) != _arrangement(keeper):
        if arrangement is None or _arrangement(keeper) is not None:
            return
        view = b.transpose(b.reshape(keeper, arrangement[0]), arrangement[1])
    view = b.reshape(view, value.shape)
    if b.nodes and value.const is not None and value.const.nbytes < _LEAST_BYTES:
        return
    if all(target.objection(node) is None for node in b.nodes) and _accept(users, value, view, target):
        graph.nodes[:0] = b.nodes
        for node in users:
            node.inputs = tuple(view if operand is value else operand for operand in node.inputs)
