"""Runs a graph with NumPy, as the reference for what it means."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from irbridge.errors import IRBridgeError, UsageError
from irbridge.ir import dims
from irbridge.ir.dims import Expr
from irbridge.ir.dtypes import Array
from irbridge.ir.graph import Graph, Node, Value
from irbridge.ir.op import Op
from irbridge.ir.types import TensorType

Observer = Callable[[Node, Sequence[Array], Sequence[Array]], Sequence[Array] | None]
"""A callback that gets each node with its operands and results, and may return other results."""


def evaluate_op(op: Op, operands: Sequence[Array], types: Sequence[TensorType]) -> list[Array]:
    """Evaluates one op. Narrow floats are computed in float32 and rounded once, as most hardware does."""
    if not (op.moves_data or op.sees_storage):
        operands = [x.astype(np.float32) if x.itemsize < 4 and x.dtype.kind not in "biu" else x for x in operands]
    with np.errstate(all="ignore"):
        results = op.evaluate(*operands)
        results = results if isinstance(results, tuple) else (results,)
        return [np.asarray(x).astype(type.dtype.numpy, copy=False) for x, type in zip(results, types, strict=True)]


def bind_sizes(values: Sequence[Value], arrays: Sequence[Array], sizes: dict[str, int]) -> None:
    """Records in `sizes` the size that the arrays have wherever a dimension is a single symbol."""
    for value, array in zip(values, arrays):
        for dim, size in zip(value.shape, array.shape):
            if isinstance(dim, Expr) and (name := dims.symbol_name(dim)):
                sizes[name] = size


def evaluate_node(
    node: Node, operands: Sequence[Array], sizes: dict[str, int], nested: Observer | None = None
) -> list[Array]:
    """Runs one node. `sizes` holds the values of the symbols, and gains those that the node defines."""
    op: Any = node.op
    if op.graphs:
        results = list(
            op.run(
                lambda graph, arrays: evaluate(graph, arrays, sizes=sizes, observe=nested, observes_nested=True),
                *operands,
            )
        )
    else:
        concrete = op.map_dims(lambda dim: dims.substitute(dim, sizes)) if sizes and op.fields else op
        results = evaluate_op(concrete, operands, [value.type for value in node.outputs])
    if op.defines:
        bind_sizes(node.outputs, results, sizes)
        sizes.update(op.bound_sizes(*results) if hasattr(op, "bound_sizes") else {})
    return results


def evaluate(
    graph: Graph,
    inputs: Sequence[Array],
    *,
    sizes: Mapping[str, int] | None = None,
    observe: Observer | None = None,
    observes_nested: bool = False,
) -> list[Array]:
    """Computes the graph's outputs. Weights are read when needed, and results are freed after their last use."""
    sizes = dict(sizes or {})
    bind_sizes(graph.inputs, inputs, sizes)
    arrays = dict(zip(graph.inputs, inputs, strict=True))
    last_user: dict[Value, Node | None] = {value: node for node in graph.nodes for value in node.inputs}
    last_user.update(dict.fromkeys(graph.outputs))

    def fetch(value: Value) -> Array:
        return arrays[value] if value.const is None else value.const.array()

    for node in graph.nodes:
        operands = [fetch(value) for value in node.inputs]
        try:
            results: Sequence[Array] = evaluate_node(node, operands, sizes, observe if observes_nested else None)
        except IRBridgeError as error:
            raise type(error)(f"{node.origin}: {error}") from None
        except (IndexError, ValueError) as error:
            raise UsageError(f"{node.origin} cannot run on this data: {error}") from error
        results = (observe and observe(node, operands, results)) or results
        arrays.update((value, array) for value, array in zip(node.outputs, results) if value in last_user)
        for value in node.inputs:
            if last_user[value] is node:
                arrays.pop(value, None)
    return [fetch(value) for value in graph.outputs]
