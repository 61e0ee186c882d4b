"""Handles the ops whose results are chosen from among their operands: data movement, maxima and clamps.

Rounding keeps order, so these ops give the same values before quantisation as after it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Node, Op, Value
from irbridge.passes.quantization.core.parameters import (
    QuantParams,
    dequantized_from,
    is_sign_change,
)

_CHOOSING_FROM_ALL = (ops.Movement, ops.Maximum, ops.Minimum, ops.Clamp, ops.MaxPool, ops.ReduceMax, ops.ReduceMin)
_CHOOSING_FROM_FIRST = (ops.Gather, ops.GatherElements, ops.GatherND)
CHOOSING = (*_CHOOSING_FROM_ALL, *_CHOOSING_FROM_FIRST, ops.Select, ops.SliceUpdate, ops.Resize, ops.Cast)


def candidates(node: Node) -> tuple[Value, ...]:
    """Returns the operands that the results are chosen from, or none for any other kind of op."""
    op = node.op
    if not isinstance(op, CHOOSING):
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
    """Returns the numbers among the op's attributes that may appear in its result."""
    if isinstance(op, ops.Clamp):
        return [bound for bound in (op.low, op.high) if bound is not None]
    return [op.value] if isinstance(op, ops.Pad) and op.mode == "constant" else []


def choose(b: Builder, node: Node, integers: Sequence[Value], encode: Callable[[float], int]) -> Value:
    """Applies the node's op to these integers in place of its candidates."""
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


def keeps_to(qparams: QuantParams, op: Op) -> bool:
    """Tells whether the parameters represent every number that the op brings in exactly."""
    numbers = literals(op)
    if isinstance(op, ops.Clamp):
        least, most = (qparams.scale * (end - qparams.zero_point) for end in qparams.dtype.range)
        low, high = op.limits
        numbers = [max(low, least), min(high, most)]
    return all(qparams.exact_number(number) is not None for number in numbers)


def before_dequantize(b: Builder, node: Node) -> Value | None:
    """Chooses among the quantised values and dequantises afterwards, where that is exact."""
    if isinstance(node.op, ops.ArgExtreme) and dequantized_from(node.inputs[0]):
        quantized = node.inputs[0].operands[0]
        return b.apply(node.op, quantized.operands[0] if is_sign_change(quantized) else quantized)
    chosen = candidates(node)
    qparams = dequantized_from(chosen[0]) if chosen and not isinstance(node.op, ops.Cast) else None
    if qparams is None or any(dequantized_from(x) != qparams for x in chosen[1:]) or not keeps_to(qparams, node.op):
        return None
    with np.errstate(all="ignore"):
        quantized = choose(b, node, [x.operands[0] for x in chosen], qparams.quantized_number)
    return qparams.dequantize(b, quantized, node.output.dtype)
