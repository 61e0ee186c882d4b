"""Replaces each Quantize, and the float ops that lead to it, by quantised operators.

TFLite rounds the result of every operator, so a value that the model does not quantise needs a scale too. That scale
covers the value's range, and the errors that it adds are followed to the Quantize. Eight bits are tried first, and
then sixteen or a table. A form is taken only if the result stays within a step. Otherwise the ops stay float.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set

import numpy as np

from irbridge import ops
from irbridge.analysis.reachability import reached
from irbridge.backends.tflite.integer import arithmetic, layers, reductions, softmax  # noqa: F401  (for their rules)
from irbridge.backends.tflite.integer.region import Region
from irbridge.backends.tflite.integer.terms import extent
from irbridge.backends.tflite.rules import Dialect
from irbridge.backends.tflite.scalings import declared_qparams
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.errors import counted
from irbridge.formats.tflite.accuracy import ALLOWED_STEPS
from irbridge.ir import Model, Node, Origin, Value
from irbridge.ir.dtypes import INT32, UINT8
from irbridge.lowering.decompositions import decompose
from irbridge.passes.exemptions import exempt_nodes
from irbridge.passes.quantization.core import selection
from irbridge.passes.quantization.core.parameters import QuantParams, with_sign_of
from irbridge.passes.quantization.islands import note_islands
from irbridge.passes.quantization.to_integers import comparisons, tables
from irbridge.passes.quantization.to_integers.scaled import StaysFloat

_UNBOUNDED = (ops.Exp, ops.Log, ops.Pow, ops.Div, ops.Reciprocal, ops.Rsqrt)
_EXACT_RULES = (
    selection.before_dequantize,
    tables.table_of_truth,
    comparisons.with_equal_qparams,
    comparisons.by_thresholds,
)


def fuse_quantized(model: Model, dialect: Dialect, keep_float: Sequence[str] | None) -> None:
    exempt = {node.origin for node in exempt_nodes(model.graph, keep_float)}
    reasons: dict[Node, str] = {}
    rerounded: set[Origin] = set()

    def fuse(b: Rewriter, node: Node) -> Value | None:
        if not isinstance(node.op, ops.Quantize):
            return next(filter(None, (rule(b, node) for rule in _EXACT_RULES)), None)
        if (qparams := declared_qparams(node)) is None or qparams.dtype.kind == "u":
            return None
        try:
            return _first_accurate_form(b, node.inputs[0], qparams, dialect, exempt, rerounded)
        except StaysFloat as failure:
            reasons.setdefault(failure.node or node, str(failure))
            return None

    with np.errstate(all="ignore"):
        rewrite(model.graph, fuse, share=True)
    note_islands(model, reasons)
    if model.graph.has(*_UNBOUNDED):
        rewrite(model.graph, _bounded_before_quantize)
    if dialect.integer_ports:
        rewrite(model.graph, _widened_for_micro)
    if rerounded:
        detail = "were rounded again, by at most one of their steps, since TFLite's weights have no zero point"
        subject = f"the widest channels of {counted(len(rerounded), 'layer')}"
        model.note("requantized", subject, detail, sorted(origin.name for origin in rerounded))


def _bounded_before_quantize(b: Rewriter, node: Node) -> Replacement:
    """QUANTIZE casts to 32 bits before it saturates, so a huge or infinite number may change its sign."""
    if not (isinstance(node.op, ops.Quantize) and (qparams := declared_qparams(node))):
        return None
    x, *parameters = node.inputs
    may_be_huge = any(map(_is_unbounded, reached([x], _operands_that_reach)))
    return b.apply(node.op, b.clamp(x, *extent(qparams)), *parameters) if may_be_huge else None


def _is_unbounded(x: Value) -> bool:
    return isinstance(x.op, _UNBOUNDED) and not (x.made_by(ops.Div) and x.operands[1].const is not None)


def _operands_that_reach(x: Value) -> list[Value]:
    """A huge number passes through every float op, except those whose results have a range of their own."""
    return [operand for operand in x.operands if operand.dtype.is_float] if x.op and not x.op.result_range else []


def _widened_for_micro(b: Rewriter, node: Node) -> Replacement:
    """TFLite Micro's DEQUANTIZE silently takes the first channel's scale for all, so a float layer must not use it."""
    is_per_channel = isinstance(node.op, ops.Dequantize) and node.inputs[1].size != 1
    return decompose(b, node.op, *node.inputs) if is_per_channel else None


def _first_accurate_form(
    b: Rewriter, x: Value, qparams: QuantParams, dialect: Dialect, exempt: Set[Origin], rerounded: set[Origin]
) -> Value:
    def computed(bits: int) -> Value:
        region = Region(b, dialect, exempt, bits)
        found = region.term(x, qparams)
        if not found.estimate.error <= (ALLOWED_STEPS[qparams.dtype.bits] + 0.5) * qparams.scale:
            raise StaysFloat("TFLite's integer operators would lose more than a step")
        rerounded.update(region.rerounded)
        return found.integers

    forms: list[Callable[[], Value]] = [lambda: computed(8), lambda: computed(16)]
    # A table is exact, but it takes a GATHER, which an NPU either lacks or runs element by element.
    forms.insert(2 if dialect.npu else 1, lambda: _looked_up(b, x, qparams, dialect, exempt))
    failures, origin = [], b.origin
    for form in forms:
        try:
            return form()
        except StaysFloat as failure:
            failures.append(failure)
            b.nodes.clear()
            b.origin = origin
    raise failures[1 if dialect.npu else 2]


def _looked_up(b: Rewriter, x: Value, qparams: QuantParams, dialect: Dialect, exempt: Set[Origin]) -> Value:
    chain = x.producer and tables.find_chain(x.producer)
    if not chain or chain.source.dtype.bits != 8 or any(node.origin in exempt for node in chain.nodes):
        raise StaysFloat("it is no function of one 8-bit tensor")
    entries = b.constant(qparams.quantized(tables.tabulated(chain)), qparams.dtype)
    if dialect.is_u85:  # It casts uint8, which TFLite Micro does not, and so needs no sum.
        return b.gather(entries, b.cast(with_sign_of(b, chain.source, UINT8), INT32), 0)
    return b.gather(entries, b.sub(b.cast(chain.source, INT32), chain.source.dtype.range[0]), 0)
