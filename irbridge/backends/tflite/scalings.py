"""Finds the scale and zero point with which each integer tensor of a graph is declared.

In the IR they are operands of Quantize and Dequantize. In TFLite they belong to the tensor, and an operator that only
picks among elements must have the same on all of its tensors.
"""

from __future__ import annotations

from collections.abc import Mapping

from irbridge import ops
from irbridge.backends.tflite.draft import Scaling
from irbridge.ir import Array, Graph, Node, Op, TensorType, Value
from irbridge.ir.dtypes import FLOAT32, INT8, INT16, UINT8
from irbridge.passes.quantization.core.parameters import QuantParams, is_sign_change, qparams_of


class QuantizedOp(Op):
    """Applies a float op to what integers stand for, and quantises the result, as TFLite's kernels do.

    `scalings` has an entry for each operand. The op is Identity where only the scale or the type changes.
    """

    depends_on_type = True
    op: Op
    scalings: tuple[Scaling, ...]
    qparams: QuantParams

    @property
    def foldable(self) -> bool:
        return False

    def infer(self, *operands: TensorType) -> TensorType:
        (result,) = self.op.result_types([x.with_dtype(FLOAT32) for x in operands])
        return result.with_dtype(self.qparams.dtype)

    def evaluate(self, *operands: Array) -> Array:
        reals = (scaling.dequantized(x) for scaling, x in zip(self.scalings, operands))
        return self.qparams.quantized(self.op.evaluate(*reals))

    def permuted(self, perm: tuple[int, ...]) -> Op | None:
        return (moved := self.op.permuted(perm)) and self.replace(op=moved)


def scaling_of(qparams: QuantParams) -> Scaling:
    return Scaling((qparams.scale,), (qparams.zero_point,))


def declared_qparams(node: Node) -> QuantParams | None:
    """Returns the parameters of a Quantize or Dequantize, if a TFLite tensor can have them. int16 is symmetric."""
    qparams = qparams_of(node)
    return (
        qparams
        if qparams and (qparams.dtype in (INT8, UINT8) or (qparams.dtype is INT16 and not qparams.zero_point))
        else None
    )


def changes_sign(node: Node) -> bool:
    """Says whether the node turns uint8 values into the int8 values that stand for the same numbers, or back."""
    return isinstance(node.op, ops.Rescale) and node.op.to.bits == 8 and is_sign_change(node.output)


def picked_operands(node: Node) -> tuple[Value, ...]:
    """Returns the operands whose 8-bit or 16-bit elements the node passes on unchanged."""
    op = node.op
    if not (op.picks and node.outputs and node.output.dtype in (INT8, UINT8, INT16)) or op.depends_on_type:
        return ()
    if isinstance(op, ops.Select):
        return node.inputs[1:]
    if isinstance(op, ops.SliceUpdate):
        return node.inputs[:2]
    return node.inputs[:1] if isinstance(op, ops.Indexing) else node.inputs


def scalings_of_readers(graph: Graph, of_outputs: Mapping[Value, Scaling]) -> dict[Value, Scaling]:
    """Maps integer values to the scaling with which they are read later, for those that come without one."""
    found = dict(of_outputs)
    for node in reversed(graph.nodes):
        if isinstance(node.op, QuantizedOp):
            found.update(zip(node.inputs, node.op.scalings))
        elif isinstance(node.op, ops.Dequantize) and (qparams := declared_qparams(node)):
            found[node.inputs[0]] = scaling_of(qparams)
        elif changes_sign(node) and node.output in found:
            found[node.inputs[0]] = found[node.output].shifted(-128 if node.output.dtype is UINT8 else 128)
        elif node.outputs and node.output in found:
            found.update(dict.fromkeys(picked_operands(node), found[node.output]))
    return found
