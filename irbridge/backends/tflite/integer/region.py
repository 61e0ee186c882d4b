"""Works backwards from a Quantize to the Dequantizes, and builds the quantised operators for what lies between."""

from __future__ import annotations

from collections.abc import Sequence, Set

from irbridge import ops
from irbridge.analysis.constness import is_constant
from irbridge.backends.tflite.integer.terms import (
    Estimate,
    Term,
    clipped,
    constant_term,
    extent,
    qparams_over,
    quantized_op,
    requantized,
    widened,
)
from irbridge.backends.tflite.rules import Dialect
from irbridge.backends.tflite.scalings import declared_qparams
from irbridge.build.builder import Builder
from irbridge.ir import Node, Op, Origin, Value
from irbridge.lowering.by_op import ByOp
from irbridge.passes.quantization.core.parameters import QuantParams, to_signed
from irbridge.passes.quantization.core.selection import candidates, choose, keeps_to, literals
from irbridge.passes.quantization.to_integers.scaled import StaysFloat

computes = ByOp()
"""Holds rules `(request, op, *operands) -> Term | None`. A result may have other parameters than were wanted."""
_DEEPEST = 48


class Region:
    """Builds one Quantize. Values that the model does not quantise get at least `bits` bits."""

    def __init__(self, b: Builder, dialect: Dialect, exempt: Set[Origin], bits: int) -> None:
        self.b, self.dialect, self._exempt, self.bits = b, dialect, exempt, bits
        self.rerounded: set[Origin] = set()
        """Holds the layers whose weights had to be rounded again."""
        self._terms: dict[tuple[Value, QuantParams | None], Term] = {}
        self._depth = 0

    def term(self, x: Value, qparams: QuantParams | None = None) -> Term:
        """Returns the value quantised with these parameters. Without them, it gets those that suit it."""
        if (x, qparams) not in self._terms:
            origin, self._depth = self.b.origin, self._depth + 1
            self.b.origin = x.producer.origin if x.producer and not x.made_by(ops.Dequantize) else origin
            try:
                found = self._term(x, qparams)
                self._terms[x, qparams] = requantized(self.b, found, qparams) if qparams else found
            except StaysFloat as failure:
                failure.node = failure.node or x.producer
                raise
            finally:
                self.b.origin, self._depth = origin, self._depth - 1
        return self._terms[x, qparams]

    def _term(self, x: Value, qparams: QuantParams | None) -> Term:
        node = x.producer
        if node and isinstance(node.op, ops.Dequantize) and (own := declared_qparams(node)):
            return Term.exact(to_signed(self.b, node.inputs[0]), own.signed)
        if is_constant(x) and (dense := self.b.dense(x)) and dense.const is not None and x.size != 0:
            if qparams is None:
                return constant_term(self.b, dense.const, self.bits, x.name)
            return Term.exact(self.b.constant(dense.const.map(qparams.dtype, qparams.quantized), name=x.name), qparams)
        if node is None or isinstance(node.op, ops.Dequantize):
            raise StaysFloat("an operand is not quantised to 8 or 16 bits with one scale")
        if node.origin in self._exempt:
            raise StaysFloat("it is one of the nodes to keep float")
        if self._depth > _DEEPEST:
            raise StaysFloat(f"more than {_DEEPEST} operations follow each other with no quantisation between them")
        if candidates(node):
            return self._chosen(node, qparams)
        found: Term | None = computes.first(Request(self, node, qparams), node.op, node.inputs)
        if found is None:
            raise StaysFloat(f"TFLite has no quantised {node.origin.operator or node.op.name}")
        return found

    def _chosen(self, node: Node, qparams: QuantParams | None) -> Term:
        """Rounding keeps order, so an op that selects among its operands can select among their integers."""
        op, sources = node.op, candidates(node)
        terms = [self.term(x, qparams) for x in sources]
        ends = [end for x in terms for end in x.estimate.ends]
        if isinstance(op, ops.Clamp):
            low, high = clipped((min(ends), max(ends)), op.limits)
        else:
            low, high = min(ends + literals(op)), max(ends + literals(op))
        if qparams is None:
            qparams = terms[0].qparams
            least, most = extent(qparams)
            if any(x.qparams != qparams for x in terms) or not (keeps_to(qparams, op) and least <= low <= high <= most):
                qparams = qparams_over(low, high, max(self.bits, *(x.bits for x in terms)))
                terms = [self.term(x, qparams) for x in sources]
        integers = choose(self.b, node, [x.integers for x in terms], qparams.quantized_number)
        error = max(0 if keeps_to(qparams, op) else qparams.scale / 2, *(x.estimate.error for x in terms))
        return Term(integers, qparams, Estimate((low, high), error))


class Request:
    """A rule gets this context: one node, and the parameters that are wanted for its result, if any are."""

    def __init__(self, region: Region, node: Node, wanted: QuantParams | None) -> None:
        self.region, self.node, self.wanted, self.b = region, node, wanted, region.b

    def terms(self, *operands: Value) -> list[Term]:
        """Returns the operands in one width, which is also that of the result, since a kernel has only one."""
        r = self.region
        found = {x: r.term(x) for x in operands if x.const is None}
        bits = max(r.bits, self.wanted.dtype.bits if self.wanted else 8, *(x.bits for x in found.values()))
        return [
            widened(self.b, found[x], bits) if x.const is None else constant_term(self.b, x.const, bits, x.name)
            for x in operands
        ]

    def qparams(self, estimate: Estimate, bits: int) -> QuantParams:
        """Returns the result's parameters: those wanted, or their range in more bits, or the estimate's range."""
        if self.wanted is None:
            return qparams_over(*estimate.ends, bits)
        return self.wanted if self.wanted.dtype.bits == bits else qparams_over(*extent(self.wanted), bits)

    def apply(self, op: Op, operands: Sequence[Term], estimate: Estimate, qparams: QuantParams | None = None) -> Term:
        qparams = qparams or self.qparams(estimate, operands[0].bits)
        return Term(quantized_op(self.b, op, operands, qparams), qparams, estimate.rounded(qparams))

    def instead(self, formula: Value) -> Term:
        """Returns the term of other float ops that compute the same."""
        return self.region.term(formula, self.wanted)
