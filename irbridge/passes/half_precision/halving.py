"""This pass measures, plans, and then puts each node that fits float16 between casts, most of which cancel."""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from irbridge import ops
from irbridge.build.compressed import is_compressed_constant
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.errors import Remedy
from irbridge.ir import Graph, Model, Node, Op, Tensor, Value
from irbridge.ir.dtypes import FLOAT16, FLOAT32
from irbridge.lowering.target import Target
from irbridge.passes.half_precision import masks
from irbridge.passes.half_precision.measuring import Measurements
from irbridge.passes.half_precision.planning import (
    LARGEST,
    NEEDS_SAMPLES,
    SMALLEST_NORMAL,
    Halved,
    Planner,
    has_floats,
    is_weighted,
)
from irbridge.passes.quantization.calibration.observation import Calibration
from irbridge.passes.retyping import ConstantCaster

_LARGEST_STEP = 14
"""Two to this power, and its reciprocal, are normal float16 numbers."""
_LARGEST_TO_SQUARE = 64
"""The square of four times this overflows."""


def halve_precision(model: Model, target: Target, exempt: Set[Node], samples: Calibration, are_drawn: bool) -> None:
    graph = model.graph
    if target.computes_in_half:
        rewrite(graph, _dense_bias, literal=True)
    masked = masks.masked_tensors(graph)
    measured = Measurements(model, samples, masked, are_drawn)
    if not _can_raise_masks(graph, masked, measured):
        masked = set()
        measured = Measurements(model, samples, masked, are_drawn)
    planner = Planner(graph, measured, masked, are_drawn=are_drawn, halves_quantization=target.computes_in_half)
    planner.wide.update((node, f"{Remedy('keep_float')} asks for that") for node in exempt if has_floats(node))
    planner.plan(len(model.states))
    _report(model, planner, measured.count, are_drawn)
    rewrite(graph, _Halving(planner, masked, exempt, target.computes_in_half).replace, share=True)


def _dense_bias(b: Rewriter, node: Node) -> Value | None:
    """The scale of an int32 bias is too small for float16, but the bias itself is not."""
    is_bias = isinstance(node.op, ops.Dequantize) and node.inputs[0].dtype.bits == 32 and node.output.rank == 1
    return b.dense(node.output) if is_bias and is_compressed_constant(node.output) else None


def _can_raise_masks(graph: Graph, masked: Set[Value], measured: Measurements) -> bool:
    """The scores must be small next to the raised masks, and a mask may only be multiplied by zeros and ones."""
    for node in graph.walk():
        if not masked.isdisjoint(node.outputs):
            for x in node.inputs:
                found = measured.interval(x) if x.dtype is FLOAT32 else None
                is_factor = isinstance(node.op, ops.Mul) and x not in masked
                if found and is_factor and not set(found) <= {0, 1}:
                    return False
                if found and found.magnitude > masks.LARGEST_SCORE:
                    return False
    return True


def _report(model: Model, planner: Planner, count: int, are_drawn: bool) -> None:
    for node in model.graph.walk():
        if (reason := planner.wide.get(node)) and not (node.op.moves_data or isinstance(node.op, ops.Cast)):
            way_out = f"; pass {Remedy('calibration')}" if are_drawn and reason in NEEDS_SAMPLES else ""
            model.note("kept_wide", str(node.origin), f"kept in float32, since {reason}{way_out}")
    detail = f"were measured on {count} {'drawn' if are_drawn else 'given'} sample{'s' * (count != 1)}"
    if shifts := [most for each in planner.halved.values() if (most := max(each.shifts, default=0))]:
        detail += f"; {len(shifts)} nodes run on values that are scaled down, by up to 2^{max(shifts)}"
    way_out = f"; pass {Remedy('calibration')} to use your own" * are_drawn
    model.note("precision", "the ranges for float16", detail + way_out)


class _Halving:
    def __init__(self, planner: Planner, masked: Set[Value], exempt: Set[Node], guards_squares: bool) -> None:
        self._planner, self._masked, self._exempt = planner, masked, exempt
        norms = [node for node in planner.halved if isinstance(node.op, ops.LayerNorm | ops.InstanceNorm)]
        # Some runtimes square in float16 although their format asks for float32, so a scaled norm is always guarded.
        guarded = (n for n in norms if guards_squares or planner.halved[n].shifts[0])
        self._large_norms = {n for n in guarded if planner.peak(n.inputs[0]) > _LARGEST_TO_SQUARE}
        self._caster = ConstantCaster()
        self._constants: dict[Tensor, Value] = {}
        self._halves: dict[Value, tuple[Value, int]] = {}
        """This maps a float32 result to its float16 form, and the shift of that."""

    def replace(self, b: Rewriter, node: Node) -> Replacement:
        if (plan := self._planner.halved.get(node)) is None:
            return self._with_half_weight(b, node)
        operands = [self._operand(b, node, x, shift) for x, shift in zip(node.inputs, plan.shifts)]
        if node in self._large_norms:
            restored = min(plan.shifts[0], _LARGEST_STEP)
            operands[0] = _with_small_rows(b, operands[0], getattr(node.op, "axis", 2), restored)
            plan = Halved((plan.shifts[0] - restored,))
        results = []
        for half, old in zip(b.emit(self._halved_op(node, plan), *operands), node.outputs):
            if old.dtype is not FLOAT32:
                results.append(half)
                continue
            left = 0 if old in b.graph.outputs and self._planner.fits(old) else plan.result_shift
            results.append(b.mul(b.cast(_rescaled(b, half, plan.result_shift - left), FLOAT32), 2.0**left))
            self._halves[results[-1]] = half, plan.result_shift
        return results

    def _operand(self, b: Rewriter, node: Node, x: Value, shift: int) -> Value:
        if x.dtype is not FLOAT32:
            return x
        if x.const is not None:
            if x in self._masked:
                return b.constant(x.const.map(FLOAT16, _raised), name=x.name)
            if node in self._planner.guards and 0 < self._planner.peak(x) / 2**shift < SMALLEST_NORMAL:
                return b.full(x.shape, SMALLEST_NORMAL, FLOAT16)
            return b.constant(x.const.map(FLOAT16, lambda a: np.ldexp(a, -shift))) if shift else self._constant(x)
        if x in self._halves:
            half, present = b.current(self._halves[x][0]), self._halves[x][1]
        else:
            present = 0 if x.producer is None and self._planner.fits(x) else shift
            half = b.cast(b.mul(x, 2.0**-present), FLOAT16)
            half = b.clamp(half, masks.FLOOR) if x in self._masked and x.producer is None else half
        return _rescaled(b, half, present - shift)

    def _constant(self, x: Value) -> Value:
        assert x.const is not None
        return self._constants.setdefault(x.const, Value.of(self._caster.cast(x.const, FLOAT16), x.name))

    def _halved_op(self, node: Node, plan: Halved) -> Op:
        op = node.op
        if getattr(op, "accumulator", None) is FLOAT32:
            op = op.replace(accumulator=None)
        op, factor = (
            op.map_dtypes(lambda dtype: FLOAT16 if dtype is FLOAT32 else dtype),
            2.0 ** -max(plan.shifts, default=0),
        )

        def fitted(number: float | None) -> float | None:
            if not number or abs(number) == np.inf:
                return number
            least = masks.FLOOR if node.output in self._masked else -LARGEST
            number = min(max(number * factor, least), LARGEST)
            return max(number, SMALLEST_NORMAL) if node in self._planner.guards else number

        if isinstance(op, ops.Clamp):
            return op.replace(low=fitted(op.low), high=fitted(op.high))
        if isinstance(op, ops.Pad):
            return op.replace(value=fitted(op.value))
        return op.replace(epsilon=vars(op)["epsilon"] * factor**2) if op.is_norm and factor != 1 else op

    def _with_half_weight(self, b: Rewriter, node: Node) -> Replacement:
        """A layer that computes in float32 still stores its weight in float16."""
        if node not in self._planner.wide or node in self._exempt or not is_weighted(node.op):
            return None
        x, weight, *others = node.inputs
        if weight.const is None or not SMALLEST_NORMAL * 16 < self._planner.peak(weight) <= LARGEST:
            return None
        return b.emit(node.op, x, b.cast(self._constant(weight), FLOAT32, keeps_storage=True), *others)


def _rescaled(b: Rewriter, half: Value, exponent: int) -> Value:
    while step := min(max(exponent, -_LARGEST_STEP), _LARGEST_STEP):
        half, exponent = b.mul(half, 2.0**step), exponent - step
    return half


def _with_small_rows(b: Rewriter, x: Value, first_axis: int, shift: int) -> Value:
    """Undoes the shift of a norm's operand, but brings each row that would then exceed 16 to that size instead.

    A norm does not mind the size of a row, unless it is near that of its epsilon.
    """
    largest = b.reduce(ops.ReduceMax, b.abs(x), range(first_axis, x.rank))
    return b.div(x, b.maximum(b.mul(largest, 1 / 16), 2.0**-shift))


def _raised(mask: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(mask), np.maximum(mask, masks.FLOOR), mask)
