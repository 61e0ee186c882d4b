"""Lowers Rescale to RESCALE: channels last, next to the product that it scales, with zero points that it takes."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tosa.accumulators import channel_before, is_moved_accumulator
from irbridge.backends.tosa.element_types import HOLDERS, SIGNED
from irbridge.backends.tosa.legality import takes_zero_point
from irbridge.backends.tosa.lowering.unsigned import middle, recentred, with_zero_points
from irbridge.backends.tosa.rules import RULES, Lowerer
from irbridge.ir import Value
from irbridge.ir.dtypes import INT8, INT16, INT32, UINT8


@RULES.lowers(ops.Rescale)
def _before_movement(b: Lowerer, op: ops.Rescale, *operands: Value) -> Value | None:
    x, *factors = operands
    if not is_moved_accumulator(x, op.axis):
        return None
    assert x.producer is not None
    movement = x.producer.op
    if isinstance(movement, ops.Concat) and movement.axis == op.axis:
        sizes = [part.shape[op.axis] for part in x.operands]
        shares = zip(x.operands, *(b.split(factor, 0, sizes) for factor in factors))
        return b.apply(movement, *(b.apply(op, *operands) for operands in shares))
    earlier = op if op.axis is None else op.replace(axis=channel_before(x, op.axis))
    return b.apply(movement, *(b.apply(earlier, part, *factors) for part in x.operands))


@RULES.lowers(ops.Rescale)
def _channels_last(b: Lowerer, op: ops.Rescale, x: Value, *factors: Value) -> Value | None:
    if op.axis is None or op.axis == x.rank - 1:
        return None
    return b.move_axis(b.apply(op.replace(axis=x.rank - 1), b.move_axis(x, op.axis, -1), *factors), -1, op.axis)


@RULES.lowers(ops.Rescale)
def _plainer_types(b: Lowerer, op: ops.Rescale, x: Value, *factors: Value) -> Value | None:
    if x.dtype.bits < 32 and (x.dtype in HOLDERS or not takes_zero_point(x.dtype, op.input_zp)):
        return b.apply(op.replace(input_zp=0), b.sub(b.cast(x, INT32), op.input_zp), *factors)
    if x.dtype is INT32 and op.input_zp:
        return b.apply(op.replace(input_zp=0), b.sub(x, op.input_zp), *factors)
    if op.to.bits <= 32 and (op.to in HOLDERS or not takes_zero_point(op.to, op.output_zp)):
        wide = b.add(b.apply(op.replace(to=INT32, output_zp=0), x, *factors), op.output_zp)
        return b.cast(b.clamp(wide, *op.to.range), op.to)
    if x.dtype in SIGNED and x.dtype.bits < 32:
        return b.apply(op.replace(input_zp=op.input_zp - middle(x.dtype)), recentred(b, x), *factors)
    if op.to in SIGNED and op.to.bits < 32:
        return recentred(b, b.apply(op.replace(to=SIGNED[op.to], output_zp=op.output_zp - middle(op.to)), x, *factors))
    return None


@RULES.lowers(ops.Quantize)
def _quantize(b: Lowerer, op: ops.Quantize, x: Value, scale: Value, *zero_point: Value) -> Value | None:
    """CAST rounds and RESCALE adds the zero point, which spares the many operators of rounding a float."""
    if op.to not in (INT8, UINT8) or not zero_point or not (offset := zero_point[0].scalar()):
        return None
    return with_zero_points(b, b.apply(op.replace(to=INT16), x, scale), op.to, 0, int(offset))
