"""Writes pools, which have channels last and two spatial axes."""

from __future__ import annotations

import math

from irbridge import ops
from irbridge.analysis.movement import look_through
from irbridge.backends.tflite.draft import Wire
from irbridge.backends.tflite.graph_writer import GraphWriter
from irbridge.backends.tflite.operators.windows import padding_of, stride_options
from irbridge.backends.tflite.rules import RULES, Lowerer, NodeContext
from irbridge.ir import Value, dims
from irbridge.lowering.windows import padded_input, relayout
from irbridge.ops.windows import Layout
from irbridge.passes.quantization.core.parameters import dequantized_from


def _padding(op: ops.Pool, x: Value) -> str | None:
    """An average with SAME does not count the padding."""
    padding = padding_of(op, x.shape[1:3], op.kernel)
    return None if padding == "SAME" and isinstance(op, ops.AvgPool) and op.count_pads else padding


@RULES.rejects(ops.Pool)
def _pool_form(at: NodeContext, op: ops.Pool, x: Value) -> str | None:
    if not op.channels_last or x.rank != 4 or max(op.dilations) > 1:
        return "TFLite pools over two axes, with channels last and no dilation"
    return None if _padding(op, x) else "TFLite has no such padding"


@RULES.writes({ops.MaxPool: "MAX_POOL_2D", ops.AvgPool: "AVERAGE_POOL_2D"})
def pool(w: GraphWriter, op: ops.Pool, x: Value) -> Wire:
    window = dict(zip(("filter_height", "filter_width"), op.kernel), **stride_options(op))
    return w.result(RULES.operator(op), x, padding=_padding(op, x), **window)


@RULES.lowers(ops.Pool)
def _plainer_pool(b: Lowerer, op: ops.Pool, x: Value) -> Value | None:
    from irbridge.lowering.decompositions.precision import lowest

    is_average = isinstance(op, ops.AvgPool)
    if x.rank > 4 or max(op.dilations) > 1 or (is_average and not x.dtype.is_float):
        return None
    if not op.channels_last:
        return relayout(b, b.node, Layout.CHANNELS_LAST)
    if x.rank == 3 or _padding(op, x) or vars(op).get("ignore_nan"):
        return None
    if not isinstance(op, ops.AvgPool):
        is_zero_neutral = _is_never_negative(x) and all(map(_holds_data, op.kernel, op.pads))
        return b.apply(op.without_pads(), padded_input(b, op, x, 0 if is_zero_neutral else lowest(x.dtype)))
    if op.count_pads or op.symbols() or dims.symbols_in(x.shape[1:3]):
        return None
    return zero_padded_average(b, op, x)


def zero_padded_average(b: Lowerer, op: ops.AvgPool, x: Value) -> Value:
    """Averages over explicit zeros too, and then makes up for those that should not have counted."""
    factors = math.prod(op.kernel) / op.counts(dims.fixed_shape(x.shape[1:3]))
    return b.mul(b.apply(op.without_pads(), padded_input(b, op, x)), b.constant(factors, x.dtype))


def _holds_data(kernel: int, pads: tuple[dims.Dim, dims.Dim]) -> bool:
    """Says whether no window lies wholly in the padding."""
    return all(dims.is_less(amount, kernel) for amount in pads)


def _is_never_negative(x: Value) -> bool:
    """Zeros then serve as padding. XNNPACK and Vela take those, but no other value."""
    x = look_through(x, ops.Transpose, ops.Reshape)
    if qparams := dequantized_from(x):
        return bool(qparams.zero_point == qparams.dtype.range[0])
    return bool((clamp := x.made_by(ops.Clamp)) and clamp.limits[0] >= 0)
