"""Makes every node one that the target can write, by the target's own rules first and generic decompositions next."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.compressed import is_compressed_constant
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.errors import Problem, UnsupportedError
from irbridge.ir import Graph, Node
from irbridge.lowering.target import Target


class Legalizer:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._refusals: dict[Node, str] = {}
        self._spares_weights = False

    def run(self, graph: Graph, *, spare_weights: bool = False, literal: bool = False) -> bool:
        """A node that nothing lowers stays, since lowering its users may yet make it dead. `problems` lists the rest.

        With `spare_weights`, compressed constants stay too, so that later transposes can still pass through them.
        """
        self._spares_weights = spare_weights
        return rewrite(graph, self._lower, again=True, literal=literal)

    def _lower(self, b: Rewriter, node: Node) -> Replacement:
        if self.target.objection(node) is None or isinstance(node.op, ops.Opaque):
            return None
        if self._spares_weights and node.outputs and is_compressed_constant(node.output):
            return None
        try:
            if (results := self.target.lower(b, node)) is not None:
                return results
            from irbridge.lowering.decompositions import decompose

            if (results := decompose(b, node.op, *node.inputs)) is not None:
                return results
        except UnsupportedError as error:
            self._refusals[node] = str(error)
            b.nodes.clear()
        return self._as_constants(b, node)

    def _as_constants(self, b: Rewriter, node: Node) -> Replacement:
        try:
            constants = [dense for value in node.outputs if (dense := b.dense(value))]
        except UnsupportedError as error:
            self._refusals[node] = str(error)
            return None
        return constants if constants and len(constants) == len(node.outputs) else None

    def problems(self, graph: Graph) -> list[Problem]:
        found, consequences = [], []
        for node in graph.walk():
            if (objection := self.target.objection(node)) is None:
                continue
            if isinstance(node.op, ops.Opaque):
                cause = node.op.cause
                if not cause:
                    consequences.append(Problem(str(node.origin), "an operand's type is not known"))
                    continue
            else:
                cause = self._refusals.get(node, objection)
            found.append(Problem(str(node.origin), cause))
        return found or consequences
