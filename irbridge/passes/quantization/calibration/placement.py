"""Decides which nodes work on quantised values, and which values are rounded."""

from __future__ import annotations

import math
from collections.abc import Set

from irbridge import ops
from irbridge.analysis.rounding import index_arithmetic
from irbridge.ir import Graph, Node, Value
from irbridge.ir.dtypes import BOOL, FLOAT32
from irbridge.passes.quantization.core.chains import ElementwiseChain
from irbridge.passes.quantization.core.selection import candidates

_ARITHMETIC = (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.PRelu, ops.Equal, ops.Greater, ops.GreaterEqual)
_LAYERS = (
    *(ops.Convolution, ops.Linear, ops.MatMul, ops.AvgPool, ops.Resize, ops.ReduceSum, ops.ReduceMean),
    *(ops.Softmax, ops.LayerNorm, ops.RmsNorm, ops.InstanceNorm, ops.BatchNorm, ops.ArgExtreme),
)


def scale_factor(chain: ElementwiseChain) -> float | None:
    """Returns the factor by which the chain's result can reuse the source's scale, if it only clamps or multiplies."""
    (node, *others), number = chain.nodes, chain.nodes[0].inputs[-1].scalar()
    if others or isinstance(node.op, ops.Clamp):
        return None if others else 1.0
    if isinstance(node.op, ops.Mul):
        number = number or node.inputs[0].scalar()
    elif isinstance(node.op, ops.Div) and number:
        number = 1 / number
    else:
        return None
    return float(number) if number and 0 < number < math.inf else None


def chosen_from(node: Node) -> tuple[Value, ...]:
    """Returns the operands whose parameters suit the result, which is selected or interpolated from them."""
    return node.inputs if isinstance(node.op, ops.Resize) and node.op.mode == "linear" else candidates(node)


class Placement:
    def __init__(self, graph: Graph, exempt: Set[Node]) -> None:
        self.graph, self.users = graph, graph.users()
        self.nodes: dict[Node, None] = {}
        """These nodes work on quantised values. They are in the graph's order."""
        self.chains: dict[Value, ElementwiseChain] = {}
        """This maps each result of an elementwise chain to that chain."""
        self.exempt = set(exempt)
        """These nodes stay float: the given ones, and every node that only selects from their results."""
        self._places = {node: place for place, node in enumerate(graph.nodes)}
        counting = set(
            index_arithmetic(graph, lambda node: node.op.is_elementwise or node.op.moves_data, is_activation)
        )
        for node in graph.nodes:
            sources = [x.producer for x in chosen_from(node) if x.const is None]
            if sources and all(source in self.exempt for source in sources):
                self.exempt.add(node)
            if node not in self.exempt and node not in counting:
                self._consider(node)
        ends = (x for node in self.nodes for x in (*node.inputs, *node.outputs) if is_activation(x))
        self.rounded = dict.fromkeys(filter(self._is_rounded, ends))
        """These values are quantised. They are in the graph's order."""

    def _consider(self, node: Node) -> None:
        if chain := self._chain_through(node):
            self.chains[node.output] = chain
        elif not _has_integer_form(node):
            return
        self.nodes[node] = None

    def _chain_through(self, node: Node) -> ElementwiseChain | None:
        varying = [x for x in node.inputs if x.const is None or x.size != 1]
        if not node.op.is_elementwise or node.output.dtype not in (FLOAT32, BOOL):
            return None
        chains = [self.chains.get(x) or ElementwiseChain(x, ()) for x in varying]
        if len({chain.source for chain in chains}) != 1 or not is_activation(chains[0].source):
            return None
        earlier = sorted({each for chain in chains for each in chain.nodes}, key=self._places.__getitem__)
        return ElementwiseChain(chains[0].source, (*earlier, node))

    def continues_chain(self, user: Node, x: Value) -> bool:
        """Tells whether the user takes this value unrounded, since one table computes both."""
        return x in self.chains and user.output in self.chains

    def _is_rounded(self, x: Value) -> bool:
        users = self.users.get(x, [])
        if x in self.graph.outputs or x.producer not in self.nodes or not all(user in self.nodes for user in users):
            return True
        if x in self.chains and all(self.continues_chain(user, x) for user in users):
            return False
        return not (self._is_square(x) and all(isinstance(user.op, ops.ReduceSum | ops.ReduceMean) for user in users))

    def _is_square(self, x: Value) -> bool:
        """Squares need twice the bits, so they are summed as they are."""
        if x not in self.chains or len(self.chains[x].nodes) > 1:
            return False
        first, last = x.operands[0], x.operands[-1]
        return bool((x.made_by(ops.Mul) and first is last) or (x.made_by(ops.Pow) and last.scalar() == 2))


def _has_integer_form(node: Node) -> bool:
    is_known = isinstance(node.op, _ARITHMETIC + _LAYERS) or (candidates(node) and not isinstance(node.op, ops.Cast))
    return bool(is_known) and any(map(is_activation, (*node.inputs, *node.outputs)))


def is_activation(x: Value) -> bool:
    return x.dtype is FLOAT32 and x.const is None
