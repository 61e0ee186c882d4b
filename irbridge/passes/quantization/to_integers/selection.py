"""Gives integer forms to the ops that choose among their operands: data movement, maxima and clamps."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.analysis.constness import is_constant
from irbridge.build.builder import Builder
from irbridge.ir import Node, Value
from irbridge.ir.dtypes import INT48
from irbridge.passes.quantization.core.parameters import (
    QuantParams,
    is_sign_change,
    unsigned_excess,
    with_sign_of,
)
from irbridge.passes.quantization.core.selection import CHOOSING, candidates, choose, keeps_to, literals
from irbridge.passes.quantization.to_integers import arithmetic
from irbridge.passes.quantization.to_integers.region import Region, rounds, scales
from irbridge.passes.quantization.to_integers.scaled import Scaled, StaysFloat, varying_axes
from irbridge.passes.quantization.to_integers.tables import quantized_table


def before_sign_change(b: Builder, node: Node) -> Value | None:
    """Chooses among signed values, so that unsigned ones remain only at the ends of a region."""
    chosen = candidates(node)
    if not (chosen and node.output.dtype.kind == "u" and any(map(is_sign_change, chosen))):
        return None
    signed = next(filter(is_sign_change, chosen)).operands[0].dtype
    excess, most = unsigned_excess(node.output.dtype), node.output.dtype.range[1]
    operands = [with_sign_of(b, x, signed) for x in chosen]
    quantized = choose(b, node, operands, lambda number: int(min(max(number, 0), most)) - excess)
    return with_sign_of(b, quantized, node.output.dtype)


@rounds(*CHOOSING)
def _choose_quantized(r: Region, node: Node, qparams: QuantParams) -> Value | None:
    if node.op.is_elementwise and (table := quantized_table(r, node, qparams)):
        return table
    chosen = candidates(node)
    return choose(r.b, node, [r.quantized(x, qparams) for x in chosen], qparams.quantized_number) if chosen else None


@scales(*CHOOSING)
def _choose_scaled(r: Region, node: Node) -> Scaled | None:
    terms, numbers = [r.scaled(x) for x in candidates(node)], literals(node.op)
    if not terms or isinstance(node.op, ops.Cast):
        return terms[0] if terms else None
    if isinstance(transpose := node.op, ops.Transpose) and terms[0].data.dtype is not INT48:
        return terms[0].moved(r.b.apply(transpose, terms[0].data), lambda array: array.transpose(transpose.perm))
    if _only_moves(node) and terms[0].is_quantized and not varying_axes(*terms[0].arrays):
        data = choose(r.b, node, [terms[0].data], int)
        return terms[0].moved(data, lambda array: array.reshape((1,) * data.rank))
    if (
        (qparams := terms[0].qparams)
        and all(x.qparams == qparams and not x.error.any() for x in terms)
        and keeps_to(qparams, node.op)
    ):
        return Scaled.of(
            choose(r.b, node, [x.data for x in terms], qparams.quantized_number),
            qparams.scale,
            zero_point=qparams.zero_point,
        )
    return _choose_aligned(r.b, node, terms, numbers)


def _only_moves(node: Node) -> bool:
    return node.op.moves_data and len(candidates(node)) == 1 and not literals(node.op) and not is_constant(node.output)


def _choose_aligned(b: Builder, node: Node, terms: list[Scaled], numbers: list[float]) -> Scaled:
    if isinstance(node.op, ops.Clamp):
        # A bound that no value reaches must not coarsen the unit.
        extent, (low, high) = float((terms[0].reach + np.abs(terms[0].offset)).max()), node.op.limits
        numbers = [max(low, -extent), min(high, extent)]
    if not np.isfinite(numbers).all():
        raise StaysFloat("a constant is not finite")
    largest = max(map(abs, numbers), default=0)
    terms = arithmetic.aligned(b, terms, cover=largest)
    unit, peak = terms[0].scale.item(), max(x.peak.max() for x in terms)
    peak = max(peak, np.ceil(largest / unit))
    data = choose(b, node, [x.data for x in terms], lambda number: int(np.clip(np.rint(number / unit), -peak, peak)))
    return Scaled.of(data, unit, peak).with_error(max(x.error.max() for x in terms) + bool(numbers) * unit / 2)
