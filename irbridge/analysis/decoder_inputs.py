"""Finds what a decoder's graph does with an input, which shows whether it holds positions or a mask."""

from __future__ import annotations

from collections.abc import Iterable

from irbridge import ops
from irbridge.analysis.reachability import downstream
from irbridge.ir import Graph, Node, Value, dims
from irbridge.ir.dtypes import BOOL

_PRODUCTS = (ops.MatMul, ops.Linear, ops.IntegerMatMul, ops.Convolution)


def only_moves(node: Node) -> bool:
    return node.op.moves_data or isinstance(node.op, ops.Cast)


def _counters(graph: Graph) -> list[Value]:
    return [node.output for node in graph.nodes if isinstance(node.op, ops.Iota | ops.CumSum)]


def counts_positions(graph: Graph) -> bool:
    """Tells whether the graph makes position terms from its own lengths, so that it needs no input for them."""
    counted = downstream(graph, _counters(graph), lambda node: node.output.dtype is not BOOL)
    for node in graph.nodes:
        if isinstance(op := node.op, ops.Slice) and node.inputs[0].const is not None and dims.symbols_in(op.starts):
            counted.add(node.output)
    return any(value.dtype.is_float for value in counted)


def bounds_attention(graph: Graph, x: Value) -> bool:
    """Tells whether a causal mask is made from this input, as `index of the key <= x` or its negation."""
    own = downstream(graph, [x], only_moves)
    indices = downstream(graph, [value for value in _counters(graph) if value.made_by(ops.Iota)], only_moves)
    pairs = [node.inputs for node in graph.nodes if isinstance(node.op, ops.GreaterEqual)]
    pairs += [node.inputs[::-1] for node in graph.nodes if isinstance(node.op, ops.Greater)]
    return any(limit in own and index in indices and dims.symbols_in(index.shape) for limit, index in pairs)


def rotates_keys(graph: Graph, x: Value, appended: Iterable[Value]) -> bool:
    """Tells whether two factors made from this input alone, a sine and a cosine, multiply a cache's new part."""
    others = downstream(graph, (other for other in graph.inputs if other is not x))
    factors = downstream(graph, [x]) - others
    products = [
        node.output
        for node in graph.nodes
        if isinstance(node.op, ops.Mul) and not factors.isdisjoint(node.inputs) and node.output in others
    ]
    keys, count = set(appended), 0
    for product in products:
        count += not keys.isdisjoint(downstream(graph, [product], lambda node: not isinstance(node.op, _PRODUCTS)))
        if count == 2:
            return True
    return False


def masks_attention(graph: Graph, x: Value) -> bool:
    """Tells whether this input reaches the scores of an attention without meeting weights, or gives only a length."""
    reached = downstream(graph, [x], lambda node: not isinstance(node.op, _PRODUCTS))
    return len(reached) == 1 or any(
        value.made_by(ops.Softmax) or value.made_by(ops.Attention) or value.made_by(ops.Exp) for value in reached
    )
