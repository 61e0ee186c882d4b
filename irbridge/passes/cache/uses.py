"""What a decoder's graph does with an input, which is the evidence for whether it holds positions or a mask."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from irbridge import ops
from irbridge.ir import Graph, Node, Value, dims
from irbridge.ir.dtypes import BOOL

_PRODUCTS = (ops.MatMul, ops.Linear, ops.IntegerMatMul, ops.Convolution)


def _reached(graph: Graph, starts: Iterable[Value], follows: Callable[[Node], object]) -> set[Value]:
    """Returns the starting values, and all that is computed from them by nodes that `follows` accepts."""
    found = set(starts)
    for node in graph.nodes:
        if not found.isdisjoint(node.inputs) and follows(node):
            found.update(node.outputs)
    return found


def _only_moves(node: Node) -> bool:
    return node.op.moves_data or isinstance(node.op, ops.Cast)


def _counters(graph: Graph) -> list[Value]:
    return [node.output for node in graph.nodes if isinstance(node.op, ops.Iota | ops.CumSum)]


def counts_positions(graph: Graph) -> bool:
    """Whether the graph makes position terms from its own lengths, so that it needs no input for them."""
    counted = _reached(graph, _counters(graph), lambda node: node.output.dtype is not BOOL)
    for node in graph.nodes:
        if isinstance(op := node.op, ops.Slice) and node.inputs[0].const is not None and dims.symbols_in(op.starts):
            counted.add(node.output)
    return any(value.dtype.is_float for value in counted)


def bounds_attention(graph: Graph, x: Value) -> bool:
    """Whether a causal mask is made from this input, as `index of the key <= x` or its negation."""
    own = _reached(graph, [x], _only_moves)
    indices = _reached(graph, [value for value in _counters(graph) if value.made_by(ops.Iota)], _only_moves)
    pairs = [node.inputs for node in graph.nodes if isinstance(node.op, ops.GreaterEqual)]
    pairs += [node.inputs[::-1] for node in graph.nodes if isinstance(node.op, ops.Greater)]
    return any(limit in own and index in indices and dims.symbols_in(index.shape) for limit, index in pairs)


def rotates_keys(graph: Graph, x: Value, appended: Iterable[Value]) -> bool:
    """Whether two factors made from this input alone, a sine and a cosine, multiply what is appended to a cache."""
    others = _reached(graph, (other for other in graph.inputs if other is not x), lambda _: True)
    factors = _reached(graph, [x], lambda _: True) - others
    products = [
        node.output
        for node in graph.nodes
        if isinstance(node.op, ops.Mul) and not factors.isdisjoint(node.inputs) and node.output in others
    ]
    keys, count = set(appended), 0
    for product in products:
        count += not keys.isdisjoint(_reached(graph, [product], lambda node: not isinstance(node.op, _PRODUCTS)))
        if count == 2:
            return True
    return False


def masks_attention(graph: Graph, x: Value) -> bool:
    """Whether this input reaches the scores of an attention without passing through weights, or gives only a length."""
    reached = _reached(graph, [x], lambda node: not isinstance(node.op, _PRODUCTS))
    return len(reached) == 1 or any(
        value.made_by(ops.Softmax) or value.made_by(ops.Attention) or value.made_by(ops.Exp) for value in reached
    )
