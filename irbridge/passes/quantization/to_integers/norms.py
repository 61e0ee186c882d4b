"""Computes layer, RMS and instance norms in integers.

Each row is first shifted to fill 30 bits, so one of small spread loses nothing.
"""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Node, Value, dims
from irbridge.passes.quantization.to_integers import arithmetic
from irbridge.passes.quantization.to_integers.constants import real_values
from irbridge.passes.quantization.to_integers.region import Region, scales
from irbridge.passes.quantization.to_integers.scaled import Scaled, StaysFloat
from irbridge.passes.quantization.to_integers.wide_range import headroom_for, reciprocal_root, shifted_sum

_MOST_HEADROOM = {8: 18, 16: 12}


def fits_16_bits(node: Node) -> bool:
    """It is False for a norm over so many elements that it has an integer form only with 8 bits."""
    if not isinstance(node.op, ops.LayerNorm | ops.RmsNorm | ops.InstanceNorm):
        return True
    axis = 2 if isinstance(node.op, ops.InstanceNorm) else node.op.axis
    return not dims.is_less(1 << _MOST_HEADROOM[16], dims.product(node.output.shape[axis:]))


@scales(ops.LayerNorm, ops.RmsNorm, ops.InstanceNorm)
def _norm(r: Region, node: Node) -> Scaled:
    op, b, x = node.op, r.b, r.operand(node.inputs[0], "its input")
    assert isinstance(op, ops.LayerNorm | ops.RmsNorm | ops.InstanceNorm)
    if x.qparams is None:
        raise StaysFloat("its input has more than one scale")
    axis, rank = 2 if isinstance(op, ops.InstanceNorm) else op.axis, x.data.rank
    length = dims.fixed(dims.product(x.data.shape[axis:]))
    headroom = headroom_for(length, _MOST_HEADROOM[max(r.bits, x.data.dtype.bits)])
    centred = not isinstance(op, ops.RmsNorm)
    rows, largest = _deviations(b, b.flatten(x.data, axis), x.zero_point, centred=centred)
    unit = x.qparams.scale / (length if centred else 1)
    if not 0 <= op.epsilon < (2**29 * unit) ** 2:
        raise StaysFloat("its epsilon is out of proportion to its input's scale")
    data, scale = _over_root_mean_square(b, rows, largest, math.sqrt(op.epsilon) / unit, headroom, r.bits)
    normal = Scaled.of(b.reshape(data, x.data.shape), scale, 1.01 * math.sqrt(length) / scale).with_error(2 * scale)
    shape = (1, -1, *[1] * (rank - 2)) if isinstance(op, ops.InstanceNorm) else (*[1] * axis, *x.data.shape[axis:])
    parameters = [real_values(b, part, "a parameter").reshape(dims.fixed_shape(shape)) for part in node.inputs[1:]]
    normal = normal.times(parameters[0]) if parameters else normal
    return normal.plus(parameters[1]) if len(parameters) > 1 else normal


def _deviations(b: Builder, quantized: Value, zero_point: int, *, centred: bool) -> tuple[Value, Value]:
    """Returns each element's distance from zero, and the largest size among those of each row.

    With `centred` it is from the row's mean, and times the row's length, which keeps it whole.
    The extremes are found before widening, since an NPU may be unable to reduce int32 to its maximum.
    """
    parts = quantized, b.reduce(ops.ReduceMax, quantized, [1]), b.reduce(ops.ReduceMin, quantized, [1])
    rows, most, least = (arithmetic.as_int32(b, Scaled.of(part, 1, zero_point=zero_point)).data for part in parts)
    if centred:
        total = b.sum(rows, [1])
        rows, most, least = (b.sub(b.apply(ops.FixedMul(), x, quantized.shape[1]), total) for x in (rows, most, least))
    return rows, b.maximum(most, b.sub(0, least))


def _over_root_mean_square(
    b: Builder, rows: Value, largest: Value, floor: float, headroom: int, bits: int
) -> tuple[Value, float]:
    """Computes rows / sqrt(mean(rows**2) + floor**2), as integers and their scale."""
    length, least = dims.fixed(rows.shape[1]), max(math.ceil(floor), 1)
    largest = b.maximum(largest, least)
    spare, most_spare = b.sub(b.apply(ops.CountLeadingZeros(), largest), 2), 30 - least.bit_length()
    rows = b.apply(ops.ShiftLeft(), rows, spare)
    squares = shifted_sum(b, b.apply(ops.FixedMul(30), rows, rows), 1, headroom, exactly=2 * headroom + bits > 24)
    floor_squared = round((floor * 2**most_spare) ** 2 * length / 2 ** (headroom + 30))
    twice_unused = b.minimum(b.apply(ops.ShiftLeft(), b.sub(most_spare, spare), 1), 31)
    total = b.maximum(b.add(squares, b.apply(ops.ShiftRight(), floor_squared, twice_unused)), 1 << 25 - headroom)
    half, most_half = (
        b.apply(ops.ShiftRight(), b.sub(b.apply(ops.CountLeadingZeros(), total), 1), 1),
        (headroom + 5) // 2,
    )
    root = reciprocal_root(b, b.apply(ops.ShiftLeft(), total, b.add(half, half)))
    data = b.apply(ops.FixedMul(30), rows, b.apply(ops.ShiftRight(round=True), root, b.sub(most_half, half)))
    return data, math.sqrt(length) * 2 ** (1 + most_half - (headroom + 61) / 2)
