"""This pass replaces each Quantize, and the float ops that lead to it, by integer ops."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set

from irbridge import ops
from irbridge.analysis.constness import is_constant
from irbridge.build.rewrite import Rewriter, rewrite
from irbridge.ir import Graph, Model, Node, Value, dtypes
from irbridge.ir.graph import Origin
from irbridge.lowering.constant_scatters import scatter_as_slices
from irbridge.lowering.target import QuantizationConstraints
from irbridge.passes.exemptions import exempt_nodes
from irbridge.passes.quantization.core.parameters import (
    QUANTIZED_TYPES,
    QuantParams,
    qparams_of,
    unsigned_excess,
    with_sign_of,
)
from irbridge.passes.quantization.core.selection import before_dequantize
from irbridge.passes.quantization.islands import has_quantized_activations, note_islands

# Importing these registers their rules.
from irbridge.passes.quantization.to_integers import (  # noqa: F401
    averages,
    comparisons,
    elementwise,
    norms,
    products,
    quotients,
    selection,
    softmax,
    tables,
)
from irbridge.passes.quantization.to_integers.constants import parameters
from irbridge.passes.quantization.to_integers.region import Region
from irbridge.passes.quantization.to_integers.requantize import requantize
from irbridge.passes.quantization.to_integers.scaled import StaysFloat

_EXACT_RULES = (
    before_dequantize,
    selection.before_sign_change,
    tables.table_of_truth,
    comparisons.with_equal_qparams,
    comparisons.by_thresholds,
)
"""These round nothing, so they need no Quantize to follow."""


def fuse_quantization(
    model: Model, constraints: QuantizationConstraints, keep_float: Sequence[str] | None = None
) -> None:
    """Each result stays within one step. What has no integer form stays float, and is noted with the reason."""
    if not has_quantized_activations(model.graph):
        return
    reasons: dict[Node, str] = {}
    exempt = {node.origin for node in exempt_nodes(model.graph, keep_float)}
    for node, failure in _fuse(model.graph, constraints, exempt).items():
        reasons.setdefault(failure.node or node, str(failure))
    note_islands(model, reasons)


def slice_constant_scatters(graph: Graph) -> None:
    """Slices and concatenations have an integer form on every target, which scatters do not."""
    if has_quantized_activations(graph):
        rewrite(graph, lambda b, node: scatter_as_slices(b, node.op, *node.inputs), again=True, literal=True)


def too_fine_scales(graph: Graph, constraints: QuantizationConstraints) -> dict[Node, float]:
    """Finds each Quantize whose integer form needs a coarser scale, and by what factor. It uses the graph up."""
    failures = _fuse(graph, constraints, set())
    return {node: failure.excess for node, failure in failures.items() if 1 < failure.excess < math.inf}


def _fuse(graph: Graph, constraints: QuantizationConstraints, exempt: Set[Origin]) -> dict[Node, StaysFloat]:
    regions: dict[Rewriter, Region] = {}
    failures: dict[Node, StaysFloat] = {}
    biases: dict[tuple[Value, bytes], Value] = {}

    def fuse(b: Rewriter, node: Node) -> Value | None:
        if isinstance(node.op, ops.IntegerConv):
            return _with_known_bias(b, node, biases)
        if not isinstance(node.op, ops.Quantize):
            return next(filter(None, (rule(b, node) for rule in _EXACT_RULES)), None)
        if b not in regions:
            regions[b] = Region(b, constraints, exempt)
        try:
            return regions[b].attempt(node.op.to.bits, lambda: _integer_form(regions[b], node))
        except StaysFloat as failure:
            failures[node] = failure
            return None

    rewrite(graph, fuse, again=True, share=True)
    return failures


def _with_known_bias(b: Rewriter, node: Node, biases: dict[tuple[Value, bytes], Value]) -> Value | None:
    """Each Quantize of one convolution works out the bias anew. With one constant for all, the copies are merged."""
    if len(node.inputs) < 5 or (bias := node.inputs[4]).const is None:
        return None
    known = biases.setdefault((node.inputs[1], bias.const.tobytes()), bias)
    return None if known is bias else b.apply(node.op, *node.inputs[:4], known)


def _integer_form(r: Region, node: Node) -> Value:
    x, to = node.inputs[0], node.output.dtype
    if to not in QUANTIZED_TYPES:
        raise StaysFloat(f"there is no integer arithmetic on {to} activations")
    if qparams := qparams_of(node):
        return with_sign_of(r.b, r.quantized(x, qparams.signed), to)
    if is_constant(x):
        raise StaysFloat("a scale is computed at run time")
    real = r.scaled(x)
    scale, zero_point = parameters(r.b, node)
    if not scale.all():
        raise StaysFloat("a scale is 0")
    steps = real.times(1 / scale).plus(zero_point - unsigned_excess(to))
    return with_sign_of(r.b, requantize(r.b, steps, QuantParams(dtypes.integer(to.bits, signed=True), 1, 0)), to)
