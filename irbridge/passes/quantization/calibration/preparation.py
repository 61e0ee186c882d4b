"""Brings a graph to float32 ops that have an integer form, over plain constants."""

from __future__ import annotations

from collections.abc import Sequence, Set
from functools import partial

from irbridge import ops
from irbridge.analysis.constness import is_constant, is_zero
from irbridge.analysis.masks import guarded_softmax
from irbridge.build.compressed import is_compressed_constant
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Graph, Node, Value
from irbridge.ir.dtypes import FLOAT32
from irbridge.lowering.constant_scatters import scatter_as_slices
from irbridge.lowering.decompositions import decompose
from irbridge.lowering.decompositions.recurrent import by_steps
from irbridge.passes import layer_folding
from irbridge.passes.exemptions import exempt_nodes
from irbridge.passes.quantization.calibration.pixels import fold_normalization
from irbridge.passes.quantization.calibration.spelled_norms import as_norm
from irbridge.passes.simplification import simplify
from irbridge.passes.unrolling import LONGEST_UNROLLED

_COMPOSITES = (ops.Attention, ops.LocalResponseNorm, ops.Stft, ops.Fft2d, ops.Rfft2d)


def prepare(graph: Graph, keep_float: Sequence[str] | None, bits: int) -> None:
    kept = {node.origin for node in exempt_nodes(graph, keep_float)}
    rewrite(graph, lambda b, node: None if node.origin in kept else as_norm(b, node) or fold_normalization(b, node))
    rewrite(graph, lambda b, node: None if node.origin in kept else _plainer(b, node, bits), again=True)
    rewrite(graph, partial(_as_constant, graph))
    rewrite(graph, lambda b, node: None if node.origin in kept else _shorter(b, node))
    simplify(graph)


def finish_softmaxes(graph: Graph, exempt: Set[Node]) -> None:
    """Once its masks are bounded, a log-softmax can be decomposed, and a softmax needs no guard against NaN."""

    def rule(b: Rewriter, node: Node) -> Replacement:
        if isinstance(node.op, ops.LogSoftmax) and node not in exempt:
            return decompose(b, node.op, *node.inputs)
        weights = guarded_softmax(node)
        return weights if weights and weights.producer not in exempt else None

    rewrite(graph, rule, literal=True)


def _shorter(b: Rewriter, node: Node) -> Replacement:
    """Removes steps that cost little in floats, but would each round a tensor once more."""
    if not isinstance(node.op, ops.Add | ops.Mul):
        return None
    for x, constant in (node.inputs, node.inputs[::-1]):
        if constant.const is None or x.shape != node.output.shape or x.dtype is not FLOAT32:
            continue
        if isinstance(node.op, ops.Add):
            return x if is_zero(constant) else None
        return layer_folding.with_factor(b, x, constant, ops.Linear) if constant.size != 1 else None
    return None


def _as_constant(graph: Graph, b: Rewriter, node: Node) -> Replacement:
    """Makes plain, lazy constants of compressed weights and of what folding left compact."""
    if b.graph is not graph or len(node.outputs) != 1 or node.output.dtype is not FLOAT32:
        return None
    return b.dense(node.output) if is_compressed_constant(node.output) or is_constant(node.output) else None


def _plainer(b: Rewriter, node: Node, bits: int) -> Replacement:
    op = node.op
    if not node.inputs or node.inputs[0].dtype is not FLOAT32:
        return None
    if isinstance(op, ops.Rnn | ops.Lstm | ops.Gru):
        length = node.inputs[0].shape[0]
        fits = isinstance(length, int) and 0 < length <= LONGEST_UNROLLED
        return by_steps(b, op, *node.inputs, longest_unrolled=LONGEST_UNROLLED) if fits else None
    if isinstance(op, _COMPOSITES) or (isinstance(op, ops.Linear) and not is_constant(node.inputs[1])):
        return decompose(b, op, *node.inputs)
    if isinstance(op, ops.Div) and bits > 8 and not is_constant(node.inputs[1]) and not is_constant(node.inputs[0]):
        return b.mul(node.inputs[0], b.reciprocal(node.inputs[1]))  # Only 8-bit divisors can be looked up exactly.
    if isinstance(op, ops.Slice):
        return _from_one_part(b, op, node.inputs[0])
    if isinstance(op, ops.Exp) and (logarithm := node.inputs[0].made_by(ops.LogSoftmax)):
        return b.softmax(node.inputs[0].operands[0], logarithm.axis)
    return scatter_as_slices(b, op, *node.inputs)


def _from_one_part(b: Rewriter, op: ops.Slice, x: Value) -> Value | None:
    """Slices the one part of a concatenation that is wanted, which then needs no scale in common with the rest."""
    concat = x.made_by(ops.Concat)
    if concat is None or op.symbols() or not x.type.is_static or op.steps[concat.axis] != 1:
        return None
    axis, starts = concat.axis, list(op.starts)
    for part in x.operands:
        if starts[axis] >= 0 and starts[axis] + op.sizes[axis] <= part.shape[axis]:  # type: ignore[operator]
            return b.apply(op.replace(starts=tuple(starts)), part)
        starts[axis] -= part.shape[axis]
    return None
