"""Separates the neighbouring operators that Vela 5.2 merges wrongly, by an operator that changes no value.

Vela drops a reshape by giving one tensor the other's shape. In place of the copy that a slice or a concatenation is,
it lets the operator beside it read or write a region of the larger tensor, which some later rewrites forget.
A barrier costs about as much as the copy that Vela meant to save.
"""

from __future__ import annotations

from irbridge.backends.tflite.draft import DraftGraph, DraftOperator, Wire
from irbridge.backends.tflite.npu.placement import LARGEST_PADDED_STRIDE, reason_for_cpu
from irbridge.ir import dims
from irbridge.ir.dtypes import INT8, UINT8
from irbridge.options.npus import Unit

_SLICES = ("SLICE", "STRIDED_SLICE")
_JOINS = ("CONCATENATION", "PAD", "PADV2", "MIRROR_PAD")
_TRANSPOSING = ("TRANSPOSE", "SUM", "BATCH_MATMUL")
_BY_STORED_SHAPES = ("SUM", "REDUCE_MIN", "SELECT_V2", "MIRROR_PAD")
"""Vela rebuilds these from the shapes of their tensors, which a reshape of the result would change."""
_WINDOWS = ("CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D")
_PERMUTATIONS = ("TRANSPOSE", "REVERSE_V2")
_CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1", "MAXIMUM", "MINIMUM")
_TABLES = ("ELU", "EXP", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOG", "LOGISTIC", "PRELU", "RSQRT", "TANH")
_ACTIVATIONS = (*_CLAMPS, *_TABLES)
_REDUCTIONS = ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "ARG_MAX")
_REWRITTEN = (*_REDUCTIONS, "BATCH_MATMUL", "TRANSPOSE_CONV", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
"""Vela builds each of these from several operations, or in another shape."""
_WIDEST_DILATION = 2


def insert_barriers(graph: DraftGraph, unit: Unit) -> None:
    """A barrier is a concatenation of one tensor, which Vela compiles as a copy and merges with nothing."""
    uses, outputs = graph.count_uses(), set(graph.outputs)

    def barrier(reader: DraftOperator, x: Wire) -> list[DraftOperator]:
        is_needed = x.data is None and not reason_for_cpu(reader, unit) and is_at_risk(reader, x)
        return [DraftOperator.making(x, "CONCATENATION", [x], reader.origin)] if is_needed else []

    def is_at_risk(reader: DraftOperator, x: Wire) -> bool:
        if reader.code == "RESHAPE":
            return uses[x] > 1 or x.made_by(*_BY_STORED_SHAPES) is not None
        if reader.code in _TRANSPOSING and x in outputs:  # Only the transposed tensor would be written.
            return True
        if (maker := _maker(x)) is None or reason_for_cpu(maker, unit):
            return False
        if _is_clipped_when_fused(reader) or _reverses_a_batch(maker):
            return True
        if not unit.is_u55_or_u65 and _is_second_activation(reader, maker):
            return True
        is_merged = _is_activated_transpose if unit.is_u55_or_u65 else _is_chained_unary
        if _reduces_a_column(reader, maker) or (reader.code in _JOINS and is_merged(maker)):
            return True
        return _loses_regions(reader) if maker.code in _SLICES else reader.code in _JOINS and _loses_regions(maker)

    graph.convert_operands(barrier)


def _is_clipped_when_fused(operator: DraftOperator) -> bool:
    """Merged into the operator before it, a QUANTIZE to another type keeps to the range of its 8-bit operand."""
    if operator.code != "QUANTIZE" or not (x := operator.operand()).scaling or x.dtype is operator.outputs[0].dtype:
        return False
    return x.dtype in (INT8, UINT8) and x.scaling.zero_points == (0,)


def _reverses_a_batch(operator: DraftOperator) -> bool:
    """Reversed channels are stored in padded blocks. For a batch, Vela forgets that when it reshapes the result."""
    return operator.code == "REVERSE_V2" and dims.product(operator.operand().shape[:-3]) != 1


def _is_second_activation(reader: DraftOperator, maker: DraftOperator) -> bool:
    """An operation has one activation. Vela fuses a second into it if a transpose or a reversal lies between them."""
    if reader.code not in _ACTIVATIONS or maker.code not in _PERMUTATIONS:
        return False
    while maker.code in _PERMUTATIONS and (before := _maker(maker.operand())):
        maker = before
    return maker.code in _ACTIVATIONS or "fused_activation_function" in maker.options


def _reduces_a_column(reader: DraftOperator, maker: DraftOperator) -> bool:
    """Vela reduces channels as a column. If they were made as one, it pads each row of a tensor sized for channels."""
    while maker.code in _CLAMPS and (before := _maker(maker.operand())):
        maker = before
    is_column = maker.code == "SUM" or maker.outputs[0].shape[-1:] == (1,)
    return reader.code in _REDUCTIONS and is_column and reader.operand().shape[-1:] != (1,)


def _is_activated_transpose(operator: DraftOperator) -> bool:
    """An Ethos-U55 transposes in several operations. With an activation fused into them, they lose their region."""
    before = _maker(operator.operand()) if operator.code in _ACTIVATIONS else None
    return before is not None and before.code == "TRANSPOSE"


def _is_chained_unary(operator: DraftOperator) -> bool:
    """On an Ethos-U85, an operation with one operand loses its result's region when chained to the one before it.

    An 8-bit LEAKY_RELU is a table, and so no such operation.
    """
    return operator.code == "ABS" or (operator.code == "LEAKY_RELU" and operator.operand().dtype is not INT8)


def _maker(x: Wire) -> DraftOperator | None:
    while reshape := x.made_by("RESHAPE"):
        x = reshape.operand()
    return x.producer


def _loses_regions(operator: DraftOperator) -> bool:
    if operator.code == "PAD":
        return True
    if operator.code not in _WINDOWS:
        return operator.code in _REWRITTEN
    options = operator.options
    return bool(
        operator.operand().shape[0] != 1
        or max(options["stride_h"], options["stride_w"]) > LARGEST_PADDED_STRIDE
        or max(options.get("dilation_h_factor", 1), options.get("dilation_w_factor", 1)) > _WIDEST_DILATION
        or options.get("depth_multiplier", 1) > 1
    )
