"""Ops whose results are chosen from among their operands: data movement, maxima and clamps.

Rounding keeps order, so these give the same codes before it as after it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.build.constness import is_constant
from irbridge.ir import Node, Op, Value
from irbridge.ir.dtypes import INT48
from irbridge.passes.quantization import arithmetic
from irbridge.passes.quantization.grid import (
    Grid,
    dequantized_from,
    is_sign_change,
    unsigned_excess,
    with_sign_of,
)
from irbridge.passes.quantization.region import Region, rounds, scales
from irbridge.passes.quantization.scaled import Scaled, StaysFloat, varying_axes
from irbridge.passes.quantization.tables import table_of_codes

_CHOOSING_FROM_ALL = (ops.Movement, ops.Maximum, ops.Minimum, ops.Clamp, ops.MaxPool, ops.ReduceMax, ops.ReduceMin)
_CHOOSING_FROM_FIRST = (ops.Gather, ops.GatherElements, ops.GatherND)
_CHOOSING = (*_CHOOSING_FROM_ALL, *_CHOOSING_FROM_FIRST, ops.Select, ops.SliceUpdate, ops.Resize, ops.Cast)


def candidates(node: Node) -> tuple[Value, ...]:
    """The operands that the results are chosen from; none for any other kind of op."""
    op = node.op
    if not isinstance(op, _CHOOSING):
        return ()
    if isinstance(op, ops.Cast):
        return node.inputs if op.to.is_float and op.to.bits >= 16 and node.inputs[0].dtype.is_float else ()
    if isinstance(op, ops.Resize):
        return node.inputs if op.mode == "nearest" else ()
    if isinstance(op, ops.Select):
        return node.inputs[1:]
    if isinstance(op, ops.SliceUpdate):
        return node.inputs[:2]
    return node.inputs[:1] if isinstance(op, _CHOOSING_FROM_FIRST) else node.inputs


def literals(op: Op) -> list[float]:
    """The numbers among the attributes that a result may be too."""
    if isinstance(op, ops.Clamp):
        return [bound for bound in (op.low, op.high) if bound is not None]
    return [op.value] if isinstance(op, ops.Pad) and op.mode == "constant" else []


def choose(b: Builder, node: Node, integers: Sequence[Value], encode: Callable[[float], int]) -> Value:
    """The node's op, with these in place of its candidates."""
    op = node.op
    if isinstance(op, ops.Cast):
        return integers[0]
    if isinstance(op, ops.Clamp):
        low, high = (None if bound is None else encode(bound) for bound in (op.low, op.high))
        op = ops.Clamp(low, high)
    elif isinstance(op, ops.Pad) and op.mode == "constant":
        op = op.replace(value=encode(op.value))
    replacements = dict(zip(candidates(node), integers))
    return b.apply(op, *(replacements.get(operand, operand) for operand in node.inputs))


def keeps_to(grid: Grid, op: Op) -> bool:
    """Whether the op brings in no number that the grid lacks."""
    numbers = literals(op)
    if isinstance(op, ops.Clamp):
        least, most = (grid.scale * (code - grid.zero_point) for code in grid.dtype.range)
        low, high = op.limits
        numbers = [max(low, least), min(high, most)]
    return all(grid.exact_code(number) is not None for number in numbers)


def before_dequantize(b: Builder, node: Node) -> Value | None:
    """Choose among the codes, where that is exact, and dequantise afterwards."""
    if isinstance(node.op, ops.ArgExtreme) and dequantized_from(node.inputs[0]):
        codes = node.inputs[0].operands[0]
        return b.apply(node.op, codes.operands[0] if is_sign_change(codes) else codes)
    chosen = candidates(node)
    grid = dequantized_from(chosen[0]) if chosen and not isinstance(node.op, ops.Cast) else None
    if grid is None or any(dequantized_from(x) != grid for x in chosen[1:]) or not keeps_to(grid, node.op):
        return None
    with np.errstate(all="ignore"):
        codes = choose(b, node, [x.operands[0] for x in chosen], grid.code)
    return grid.dequantize(b, codes, node.output.dtype)


def before_sign_change(b: Builder, node: Node) -> Value | None:
    """Choose among signed codes, so that unsigned ones remain only at the ends of a region."""
    chosen = candidates(node)
    if not (chosen and node.output.dtype.kind == "u" and any(map(is_sign_change, chosen))):
        return None
    signed = next(filter(is_sign_change, chosen)).operands[0].dtype
    excess, most = unsigned_excess(node.output.dtype), node.output.dtype.range[1]
    operands = [with_sign_of(b, x, signed) for x in chosen]
    codes = choose(b, node, operands, lambda number: int(min(max(number, 0), most)) - excess)
    return with_sign_of(b, codes, node.output.dtype)


@rounds(*_CHOOSING)
def _choose_codes(r: Region, node: Node, grid: Grid) -> Value | None:
    if node.op.is_elementwise and (table := table_of_codes(r, node, grid)):
        return table
    chosen = candidates(node)
    return choose(r.b, node, [r.codes(x, grid) for x in chosen], grid.code) if chosen else None


@scales(*_CHOOSING)
def _choose_scaled(r: Region, node: Node) -> Scaled | None:
    terms, numbers = [r.scaled(x) for x in candidates(node)], literals(node.op)
    if not terms or isinstance(node.op, ops.Cast):
        return terms[0] if terms else None
    if isinstance(transpose := node.op, ops.Transpose) and terms[0].data.dtype is not INT48:
        return terms[0].moved(r.b.apply(transpose, terms[0].data), lambda array: array.transpose(transpose.perm))
    if _only_moves(node) and terms[0].is_codes and not varying_axes(*terms[0].arrays):
        data = choose(r.b, node, [terms[0].data], int)
        return terms[0].moved(data, lambda array: array.reshape((1,) * data.rank))
    if (grid := terms[0].grid) and all(x.grid == grid and not x.error.any() for x in terms) and keeps_to(grid, node.op):
        return Scaled.of(choose(r.b, node, [x.data for x in terms], grid.code), grid.scale, zero_point=grid.zero_point)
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
