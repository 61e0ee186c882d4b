"""Keeps the residual sum of a dynamically quantised model from being fused with the layer norm after it.

Where shapes are fixed, ONNX Runtime fuses Add and LayerNormalization. On a GPU that gains, but the fused CPU kernel
takes about twice as long as the two (measured with 1.32). Dynamic quantisation is for CPUs, so there Sum is written.
"""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.rules import writes
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Graph, Node, TensorType, Value
from irbridge.ir.dtypes import FLOAT32


class ResidualSum(ops.Unfoldable):
    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        return x


@writes(ResidualSum, "Sum", typed_by=None)
def residual_sum(w: GraphWriter, op: ResidualSum, x: Value, y: Value) -> Wire:
    return w.node("Sum", x, y)


def keep_residuals_apart(graph: Graph) -> None:
    if not graph.has(ops.DynamicQuantize):
        return
    normalised = {node.inputs[0] for node in graph.walk() if type(node.op) is ops.LayerNorm}

    def rule(b: Rewriter, node: Node) -> Replacement:
        if type(node.op) is not ops.Add or node.output not in normalised or node.output.dtype is not FLOAT32:
            return None
        return b.apply(ResidualSum(), *node.inputs) if node.inputs[0].shape == node.inputs[1].shape else None

    rewrite(graph, rule)
