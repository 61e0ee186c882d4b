"""The pass plans each 8-bit result, chooses scales that suit all plans, and then rewrites the graph."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from irbridge import ops
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.errors import Remedy
from irbridge.ir import Model, Node, Op, Value
from irbridge.ir.dtypes import FLOAT32, INT8
from irbridge.lowering.by_op import ByOp
from irbridge.lowering.target import Target
from irbridge.passes.quantization.core.parameters import is_unit_rescale
from irbridge.passes.quantization.from_integers.qdq import SCALE_SLACK, QdqBuilder, ScaleRatios, is_quantized
from irbridge.passes.quantization.from_integers.terms import Term, rescaled

_MOST_ERROR = 0.5
"""Two numbers that are less than a step apart are still at most a step apart when rounded."""
_SUBJECT = "integer arithmetic"
_OPTION = Remedy("requantize", True)


class _Plan(NamedTuple):
    build: Callable[[QdqBuilder], Value]
    zero_point: int = 0
    rounds: bool = True


class _Planner:
    def __init__(self) -> None:
        self.scales = ScaleRatios()
        self.plans: dict[Value, _Plan] = {}
        self.result: Value

    def plan(self, node: Node) -> None:
        if len(node.outputs) == 1:
            self.result = node.output
            if plan := _plans.first(self, node.op, node.inputs):
                self.plans[node.output] = plan

    def quantizing(self, real: Callable[[QdqBuilder, float], Value], zero_point: int, *, rounds: bool = True) -> _Plan:
        """Plans to quantise real values that are built for whatever scale the result gets."""
        result = self.result

        def build(qdq: QdqBuilder) -> Value:
            scale = qdq.scales.of(result)
            return qdq.quantized(real(qdq, scale), scale, zero_point, result)

        return _Plan(build, zero_point, rounds)


_plans = ByOp()


def requantize_model(model: Model, target: Target) -> None:
    if target.integer_arithmetic:
        model.note("warning", str(_OPTION), f"changes nothing, since {target.title} computes in integers itself")
        return
    planner = _Planner()
    for node in model.graph.walk():
        planner.plan(node)
    builders: dict[Rewriter, QdqBuilder] = {}

    def rule(b: Rewriter, node: Node) -> Replacement:
        plan = planner.plans.get(node.outputs[0]) if node.outputs else None
        return plan and plan.build(builders.setdefault(b, QdqBuilder(b, planner.scales)))

    rewrite(model.graph, rule, share=True)
    count = sum(plan.rounds for plan in planner.plans.values())
    if not count:
        model.note("warning", str(_OPTION), "changes nothing, since no 8-bit result has a quantised operator")
        return
    model.note("requantized", _SUBJECT, f"became {count} quantised operators, each within one step of the exact result")
    for node in model.graph.walk():
        if isinstance(node.op, ops.Rescale) and node.op.to.bits <= 16:
            model.note(
                "kept_integer", str(node.origin), "stays exact integer arithmetic: no quantised operator suits it"
            )


def suggest_requantizing(model: Model) -> None:
    def would_gain(node: Node) -> bool:
        if isinstance(node.op, ops.Rescale):
            return not is_quantized(node.inputs[0]) and _term_of(node.op, node.inputs) is not None
        return isinstance(node.op, ops.AvgPool) and is_quantized(node.output)

    if any(map(would_gain, model.graph.walk())):
        detail = f"is exact but slow; {_OPTION} writes quantised operators instead, each within one step"
        model.note("hint", _SUBJECT, detail)


def _term_of(op: ops.Rescale, operands: tuple[Value, ...]) -> Term | None:
    term = rescaled(op, operands) if op.to.bits == 8 else None
    return term if term and term.error <= _MOST_ERROR else None


@_plans(ops.Rescale)
def _rescale(planner: _Planner, op: ops.Rescale, x: Value, *parameters: Value) -> _Plan | None:
    narrows = is_unit_rescale(planner.result) and is_quantized(planner.result) and x.dtype.bits > 8
    if narrows and not op.input_zp and _is_rounded_float(x):
        return _from_floats(planner, x.operands[0], op.output_zp)
    if (term := _term_of(op, (x, *parameters))) is None:
        return None
    for tied, ratio in term.ties:
        planner.scales.tie(tied, ratio, planner.result)
    return planner.quantizing(term.build, op.output_zp)


def _is_rounded_float(x: Value) -> bool:
    return (
        x.made_by(ops.Cast) == ops.Cast(x.dtype, "nearest") and x.operands[0].dtype is FLOAT32 and x.dtype.kind == "i"
    )


def _factor_apart(x: Value) -> tuple[Value, float]:
    for real, factor in (x.operands, x.operands[::-1]) if x.made_by(ops.Mul) else ():
        if factor.size == 1 and 0 < (number := factor.scalar() or 0) < math.inf:
            return real, number
    return x, 1


def _from_floats(planner: _Planner, steps: Value, zero_point: int) -> _Plan:
    real, factor = _factor_apart(steps)
    planner.scales.tie(planner.result, 1 / factor, None)

    def build(qdq: QdqBuilder, unit: float) -> Value:
        x = qdq.b.current(real)
        return x if math.isclose(factor * unit, 1, rel_tol=SCALE_SLACK) else qdq.b.mul(x, factor * unit)

    return planner.quantizing(build, zero_point)


@_plans(ops.Cast)
def _rounded_floats(planner: _Planner, op: ops.Cast, x: Value) -> _Plan | None:
    return _from_floats(planner, x, 0) if op.to is INT8 and _is_rounded_float(planner.result) else None


@_plans(ops.Mul)
def _to_floats(planner: _Planner, op: ops.Mul, *operands: Value) -> _Plan | None:
    centred, scale = _factor_apart(planner.result)
    wide, *offset = centred.operands if centred.made_by(ops.Sub) else (centred,)
    if (
        wide.made_by(ops.Cast) != ops.Cast(FLOAT32)
        or (x := wide.operands[0]) not in planner.plans
        or not is_quantized(x)
    ):
        return None
    zero_point = offset[0].scalar() if offset else 0
    if zero_point not in range(x.dtype.range[0], x.dtype.range[1] + 1) or x.shape != planner.result.shape:
        return None
    planner.scales.tie(x, scale, None)
    return _Plan(lambda qdq: qdq.real(x, scale, int(zero_point or 0)), rounds=False)


@_plans(ops.AvgPool)
def _pool(planner: _Planner, op: ops.AvgPool, x: Value) -> _Plan | None:
    if not is_quantized(x):
        return None
    planner.scales.tie(x, 1, planner.result)
    pool = op.replace(input_zp=0, output_zp=0, accumulator=None)
    return planner.quantizing(lambda qdq, unit: qdq.b.apply(pool, qdq.real(x, unit, op.input_zp)), op.output_zp)


@_plans(ops.Table)
def _table(planner: _Planner, op: ops.Table, x: Value, table: Value) -> _Plan | None:
    """A table of no known function stays a lookup, which is exact."""
    from irbridge.passes.quantization.from_integers.tables import activation_of

    if x.dtype is not INT8 or table.const is None:
        return None
    known, result = planner.plans.get(x), planner.result
    found = activation_of(table.array(), known.zero_point if known else None)
    if found is None:
        return None
    planner.scales.tie(x, found.input_scale, None)
    planner.scales.tie(result, found.output_scale, None)

    def build(qdq: QdqBuilder) -> Value:
        real = qdq.b.apply(found.op, qdq.real(x, found.input_scale, found.input_zp))
        return qdq.quantized(real, found.output_scale, found.output_zp, result)

    return _Plan(build, found.output_zp)


@_plans(
    ops.Movement, ops.MaxPool, ops.Clamp, ops.Maximum, ops.Minimum, ops.ReduceMax, ops.ReduceMin, ops.RationalResize
)
def _choice(planner: _Planner, op: Op, *operands: Value) -> _Plan | None:
    """An op that only selects elements runs between a Dequantize and a Quantize that undo each other."""
    result, known = planner.result, next(filter(None, map(planner.plans.get, operands)), None)
    if known is None or not is_quantized(result):
        return None
    zero_point = known.zero_point
    for x in operands:
        planner.scales.tie(x, 1, result)
    if isinstance(op, ops.Reshape):
        return _Plan(lambda qdq: qdq.reshaped(operands[0], zero_point, result), zero_point, rounds=False)

    def real(qdq: QdqBuilder, unit: float) -> Value:
        chooser = op
        if isinstance(op, ops.Clamp):
            low, high = (None if bound is None else (bound - zero_point) * unit for bound in (op.low, op.high))
            chooser = ops.Clamp(low, high)
        elif isinstance(op, ops.Pad):
            chooser = op.replace(value=(op.value - zero_point) * unit)
        return qdq.b.apply(chooser, *(qdq.real(x, unit, zero_point) for x in operands))

    return planner.quantizing(real, zero_point, rounds=False)
