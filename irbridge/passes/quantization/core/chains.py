"""Describes chains of elementwise ops, which integer hardware computes with a single lookup table."""

from __future__ import annotations

from typing import NamedTuple

from irbridge import ops
from irbridge.build.folding import expand
from irbridge.ir import Array, Node, Value
from irbridge.ir.evaluator import evaluate_node


class ElementwiseChain(NamedTuple):
    """These nodes, in order, compute a function of the source and of single constant numbers."""

    source: Value
    nodes: tuple[Node, ...]

    def results(self, points: Array) -> Array:
        """Evaluates the function for a vector of the source's values."""
        arrays = {self.source: points.astype(self.source.dtype.numpy).reshape(-1, *[1] * (self.source.rank - 1))}
        for node in self.nodes:
            operands = [arrays[x] if x in arrays else _constant(node, x) for x in node.inputs]
            (arrays[node.output],) = evaluate_node(node, operands, {})
        return arrays[self.nodes[-1].output].reshape(-1)


def _constant(node: Node, x: Value) -> Array:
    array = (expand(x) or x).array()
    return array if isinstance(node.op, ops.Table) else array.reshape(-1)[:1].reshape((1,) * x.rank)
