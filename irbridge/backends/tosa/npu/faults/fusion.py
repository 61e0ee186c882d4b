"""Finds the operators that Vela would fuse with a neighbour, although the fused operation computes something else.

Most of these are decided by `FuseRescale` in its `graphir_optimiser.cpp`.
"""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction

from irbridge import ops
from irbridge.analysis.movement import look_through
from irbridge.backends.tosa.npu.faults.barriers import Barrier, Family, Fault, Neighbours
from irbridge.ir import Node, Value
from irbridge.ir.dtypes import INT16, INT32, INT48

ACTIVATIONS = (ops.Clamp, ops.Table)
_PERMUTATIONS = (ops.Transpose, ops.Reverse)
_SATURATING = (ops.Rescale, ops.AvgPool, ops.QuantizedNegate, ops.Cast)
_SELECTING = (ops.MaxPool, ops.ReduceMax, ops.ReduceMin, ops.RationalResize, ops.Select)
_LONGEST_CHAIN = 4
_FIXED_FACTORS = {8: 1 << 19, 16: 1 << 14}
"""An Ethos-U55 can add two terms of which one has any factor, if the other has this one for its number of bits."""


def _factor(rescaled: Value) -> Fraction | None:
    """Returns the factor of the rescale that makes a value, if it has only one."""
    if not rescaled.made_by(ops.Rescale) or any(x.const is None or x.size != 1 for x in rescaled.operands[1:]):
        return None
    multiplier, shift = (x.array().item() for x in rescaled.operands[1:])
    return Fraction(multiplier, 1 << shift)


def _is_whole(factor: Fraction | None) -> bool:
    return factor is not None and factor.denominator == 1 and factor <= INT16.range[1]


def is_fused_sum(first: Value, second: Value) -> bool:
    """Says whether an Ethos-U55's addition applies the rescales that make these two terms itself, and correctly."""
    one, other = _factor(first), _factor(second)
    if one is None or other is None or (dtype := first.operands[0].dtype) is not second.operands[0].dtype:
        return False
    fixed = _FIXED_FACTORS.get(dtype.bits)
    return fixed is not None and (_is_whole(one) if one == other else max(one, other) == fixed)


def _unequal_whole_factors(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Vela accepts two whole factors for an addition, but then programs the larger as the hardware's fixed factor."""
    if not isinstance(node.op, ops.Add | ops.Sub):
        return
    terms = [look_through(x, where=lambda n: around.vanishes(n) or isinstance(n.op, ops.Slice)) for x in node.inputs]
    are_whole = all(_is_whole(_factor(x)) and x.operands[0].dtype.bits <= 16 for x in terms)
    if are_whole and _factor(terms[0]) != _factor(terms[1]) and not is_fused_sum(*terms):
        yield Barrier(node, 0)


def _narrow_rescale(around: Neighbours, node: Node) -> tuple[ops.Rescale, Value] | None:
    """Returns a rescale of 8 or 16 bits that Vela may move into its producer, and that producer's result."""
    if not isinstance(node.op, ops.Rescale) or node.op.input_zp or node.inputs[0].dtype.bits > 16:
        return None
    return node.op, around.source(node.inputs[0])


def _skipped_saturation(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Moved into its producer, a rescale works on results that have not been saturated or wrapped to their type."""
    if (found := _narrow_rescale(around, node)) is None or _is_identity(node):
        return
    x, maker = found[1], around.maker(found[1])
    if isinstance(maker, _SATURATING) and not getattr(maker, "output_zp", 0):
        are_both_scaled = x.made_by(ops.Rescale) and _factor(x) != 1 and _factor(node.output) != 1
        yield from () if are_both_scaled else [Barrier(node, 0)]


def _is_identity(rescale: Node) -> bool:
    assert isinstance(rescale.op, ops.Rescale)
    return _factor(rescale.output) == 1 and not rescale.op.output_zp


def _clipped_widening(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Moved into a pool or a selection, a widening rescale has its result clipped to the range of its operand."""
    if (found := _narrow_rescale(around, node)) and isinstance(around.maker(found[1]), _SELECTING):
        rescale, x = found
        is_moved = x.made_by(ops.MaxPool) or x.made_by(ops.Select) or _factor(node.output) == 1
        if is_moved and rescale.to.bits > x.dtype.bits and not _is_identity(node):
            yield Barrier(node, 0)


def _rescaled_minimum(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """An Ethos-U55 finds a minimum as the maximum of the complements, and Vela rescales that maximum."""
    if (found := _narrow_rescale(around, node)) and found[1].made_by(ops.ReduceMin):
        yield Barrier(node, 0)


def _scales_of_a_product(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Moved into a matrix product, a rescale uses the first channel's multiplier for all."""
    is_per_channel = isinstance(node.op, ops.Rescale) and node.op.axis is not None and node.inputs[0].dtype is INT32
    if is_per_channel and isinstance(around.unscaled_maker(node), ops.IntegerMatMul):
        yield Barrier(node, 0)


def _shortened_multiplier(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """After a rescale of 48 bits by 1, Vela moves the next one into the product too, where only 16 bits of it fit."""
    if isinstance(node.op, ops.Rescale) and _factor(x := around.source(node.inputs[0])) == 1:
        yield from [Barrier(node, 0)] if x.operands[0].dtype is INT48 else ()


def _double_rounding_of_a_resize(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Moved into a resize, a rescale rounds only once."""
    rounds_twice = isinstance(node.op, ops.Rescale) and node.op.rounding == "double"
    if rounds_twice and isinstance(around.unscaled_maker(node), ops.RationalResize):
        yield Barrier(node, 0)


def _reversed_product(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Vela crashes when it fuses a reversal into a matrix product."""
    if isinstance(node.op, ops.Reverse):
        x = look_through(node.inputs[0], where=lambda n: around.vanishes(n) or isinstance(n.op, ACTIVATIONS))
        if x.producer and isinstance(around.unscaled_maker(x.producer), ops.IntegerMatMul):
            yield Barrier(node, 0, is_copy=True)


def _activations_around_a_permutation(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """An operation has one activation. Vela fuses a second into it if a transpose or a reversal lies between them."""
    if isinstance(node.op, ACTIVATIONS) and isinstance(around.maker(x := node.inputs[0]), _PERMUTATIONS):
        before = look_through(x, where=lambda n: around.vanishes(n) or isinstance(n.op, _PERMUTATIONS))
        if isinstance(before.op, ACTIVATIONS):
            yield Barrier(node, 0, is_copy=True)


def _chained_tables(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """An Ethos-U85 runs a chain of elementwise operations as one, and has room for only one 16-bit table."""
    if _is_wide_table(node) and _follows_wide_table(around, node.inputs[0], _LONGEST_CHAIN):
        yield Barrier(node, 0, is_copy=True)


def _is_wide_table(node: Node) -> bool:
    return isinstance(node.op, ops.Table) and node.inputs[0].dtype is INT16


def _follows_wide_table(around: Neighbours, x: Value, reach: int) -> bool:
    """Rescales and clamps do not count towards the reach, since they become part of a neighbouring operation."""
    if (node := around.source(x).producer) is None or reach == 0:
        return False
    is_fused = isinstance(node.op, ops.Rescale | ops.Cast | ops.Clamp)
    earlier = node.inputs if is_fused or node.op.is_elementwise else ()
    return _is_wide_table(node) or any(_follows_wide_table(around, y, reach - (not is_fused)) for y in earlier)


def _folded_pad(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """A pad with zeros becomes the next convolution's own padding, and that loses its input's zero point."""
    if isinstance(node.op, ops.IntegerConv) and node.inputs[2].scalar() != 0:
        pad = around.maker(node.inputs[0])
        if isinstance(pad, ops.Pad) and pad.value == 0:
            yield Barrier(node, 0)


FAULTS = (
    Fault(_unequal_whole_factors, Family.U55),
    Fault(_skipped_saturation),
    Fault(_clipped_widening, Family.U85),
    Fault(_rescaled_minimum, Family.U55),
    Fault(_scales_of_a_product, Family.U85),
    Fault(_shortened_multiplier, Family.U85),
    Fault(_double_rounding_of_a_resize, Family.U85),
    Fault(_reversed_product, Family.U85),
    Fault(_activations_around_a_permutation, Family.U85),
    Fault(_chained_tables, Family.U85),
    Fault(_folded_pad),
)
