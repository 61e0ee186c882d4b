"""Lowers powers, sums and means."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tosa import level
from irbridge.backends.tosa.operator_choice import GuardedPow
from irbridge.backends.tosa.rules import RULES, Lowerer
from irbridge.ir import Value
from irbridge.ir.dtypes import FLOAT16, FLOAT32
from irbridge.lowering.retype import compute_in
from irbridge.lowering.windows import plane_average


@RULES.lowers(ops.Pow)
def _power(b: Lowerer, op: ops.Pow, x: Value, y: Value) -> Value | None:
    from irbridge.lowering.decompositions.powers import power_of_positive_base, simple_power

    if not x.dtype.is_float or x.dtype.bits < 16:
        return None
    if result := simple_power(b, op, x, y):
        return result
    # A fractional power is seldom exact, and exp(y * log(x)) takes fewer operators than guarding POW does.
    if (exponent := y.scalar()) is not None and exponent % 1:
        return None
    return power_of_positive_base(b, x, y, GuardedPow())


@RULES.lowers(ops.ReduceSum)
def _half_sum(b: Lowerer, op: ops.ReduceSum, *operands: Value) -> list[Value] | None:
    return compute_in(b, b.node, {FLOAT16: FLOAT32}) if b.node.output.dtype is FLOAT16 else None


@RULES.lowers(ops.ReduceMean)
def _mean_of_image(b: Lowerer, op: ops.ReduceMean, x: Value) -> Value | None:
    """Writes one AVG_POOL2D instead of two sums and a product."""
    pool = plane_average(x, op.axes) if x.dtype.bits >= 16 else None
    return b.apply(pool, x) if pool and max(pool.kernel) <= level.MAX_KERNEL else None
