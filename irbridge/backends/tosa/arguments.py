"""Gives each legal node its operands and attributes. An op with no rule here has its own operands and no attribute."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from irbridge import ops
from irbridge.backends.tosa.element_types import SIGNED
from irbridge.backends.tosa.operator_choice import OPERATORS, accumulator, convolution_name, convolution_of
from irbridge.backends.tosa.rules import RULES
from irbridge.ir import Dim, DType, Node, Op, Value, dims
from irbridge.ir.dtypes import INT8, INT32
from irbridge.lowering.by_op import Function

if TYPE_CHECKING:
    from irbridge.backends.tosa.blocks import BlockWriter

Arguments = tuple[list[str], dict[str, Any]]
"""These are the operands after the node's own, and the attributes. Constants among them are declared in the block."""

RULES.writes(OPERATORS)(lambda w, op, *operands: ([], {}))


def _writes(*kinds: type[Op]) -> Callable[[Function], Function]:
    return RULES.writes({kind: operator for kind, operator in OPERATORS.items() if issubclass(kind, kinds)})


def operator_of(w: BlockWriter, node: Node) -> tuple[str, list[str], dict[str, Any]]:
    """Returns the operator's name, operands and attributes."""
    if conv := convolution_of(node.op):
        return convolution_name(conv), _convolution_operands(w, node), _convolution_attributes(conv, node)
    operands = [w.name_of(value) for value in node.inputs]
    extra, attributes = RULES.write(w, node)
    return RULES.operator(node.op), operands + extra, attributes


def _flat(pads: Sequence[tuple[Dim, Dim]]) -> tuple[int, ...]:
    return tuple([dims.fixed(pad) for pair in pads for pad in pair])


def _nan_mode(op: Any) -> dict[str, Any]:
    return {"nan_mode": "IGNORE" if op.ignore_nan else "PROPAGATE"}


def _convolution_operands(w: BlockWriter, node: Node) -> list[str]:
    (x, weight, *rest), y = node.inputs, node.output
    names = [w.name_of(x), w.name_of(weight)]
    if isinstance(node.op, ops.IntegerConv):
        # Vela wants a bias for each channel.
        bias = w.name_of(rest[2]) if rest[2:] else w.number(0, y.dtype, dims.fixed(y.shape[-1]))
        return [*names, bias, w.name_of(rest[0]), w.name_of(rest[1])]
    bias = w.name_of(rest[0]) if rest else w.number(0, y.dtype)
    return [*names, bias, w.number(0, x.dtype), w.number(0, weight.dtype)]


def _convolution_attributes(conv: ops.Convolution, node: Node) -> dict[str, Any]:
    common = {"local_bound": conv.local_bound, "acc_type": accumulator(conv, node.inputs[0].dtype, node.output.dtype)}
    if isinstance(conv, ops.ConvTranspose):
        return {"out_pad": tuple(-pad for pad in _flat(conv.pads)), "stride": conv.strides, **common}
    return {"pad": _flat(conv.pads), "stride": conv.strides, "dilation": conv.dilations, **common}


@_writes(ops.MaxPool, ops.AvgPool)
def _pool(w: BlockWriter, op: ops.MaxPool | ops.AvgPool, *operands: Value) -> Arguments:
    window, dtype = {"kernel": op.kernel, "stride": op.strides, "pad": _flat(op.pads)}, w.node.output.dtype
    if isinstance(op, ops.MaxPool):
        return [], window | _nan_mode(op)
    zero_points = [w.number(op.input_zp, dtype), w.number(op.output_zp, dtype)]
    return zero_points, {**window, "acc_type": accumulator(op, dtype, dtype)}


@_writes(ops.MatMul)
def _matmul(w: BlockWriter, op: ops.MatMul, *operands: Value) -> Arguments:
    return [w.number(0, operands[0].dtype)] * 2, {}


@_writes(ops.Mul, ops.FixedMul)
def _mul(w: BlockWriter, op: ops.Mul | ops.FixedMul, *operands: Value) -> Arguments:
    return [w.number(op.shift if isinstance(op, ops.FixedMul) else 0, INT8)], {}


@_writes(ops.Neg, ops.QuantizedNegate)
def _negate(w: BlockWriter, op: ops.Neg | ops.QuantizedNegate, *operands: Value) -> Arguments:
    zero_points = (op.input_zp, op.output_zp) if isinstance(op, ops.QuantizedNegate) else (0, 0)
    return [w.number(zero_point, w.node.output.dtype) for zero_point in zero_points], {}


@_writes(ops.Maximum, ops.Minimum)
def _extreme(w: BlockWriter, op: ops.Maximum | ops.Minimum, *operands: Value) -> Arguments:
    return [], _nan_mode(op)


@_writes(ops.ShiftRight)
def _shift(w: BlockWriter, op: ops.ShiftRight, *operands: Value) -> Arguments:
    return [], {"round": op.round}


def _bound(number: float, dtype: DType) -> bytes:
    if dtype.is_integer:
        number = int(min(max(number, dtype.range[0]), dtype.range[1]))
    with np.errstate(over="ignore"):
        return np.array(number).astype(dtype.numpy).tobytes().ljust(8, b"\0")


@_writes(ops.Clamp)
def _clamp(w: BlockWriter, op: ops.Clamp, *operands: Value) -> Arguments:
    low, high = (_bound(limit, w.node.output.dtype) for limit in op.limits)
    return [], {"min_val": low, "max_val": high, **_nan_mode(op)}


@_writes(ops.Reduce)
def _reduce(w: BlockWriter, op: ops.Reduce, *operands: Value) -> Arguments:
    return [], {"axis": op.axes[0], **(_nan_mode(op) if "ignore_nan" in op.fields else {})}


@_writes(ops.ArgMax, ops.Concat, ops.Reverse)
def _along_axis(w: BlockWriter, op: ops.ArgMax | ops.Concat | ops.Reverse, *operands: Value) -> Arguments:
    return [], {"axis": op.axis, **(_nan_mode(op) if "ignore_nan" in op.fields else {})}


@_writes(ops.Reshape)
def _reshape(w: BlockWriter, op: ops.Reshape, *operands: Value) -> Arguments:
    return [w.shape(op.shape)], {}


@_writes(ops.Transpose)
def _transpose(w: BlockWriter, op: ops.Transpose, *operands: Value) -> Arguments:
    return [], {"perms": op.perm}


@_writes(ops.Slice)
def _slice(w: BlockWriter, op: ops.Slice, *operands: Value) -> Arguments:
    return [w.shape(op.starts), w.shape(op.sizes)], {}


@_writes(ops.Pad)
def _pad(w: BlockWriter, op: ops.Pad, *operands: Value) -> Arguments:
    return [w.shape(_flat(op.pads)), w.number(op.value, w.node.output.dtype)], {}


@_writes(ops.Tile, ops.Broadcast)
def _tile(w: BlockWriter, op: ops.Tile | ops.Broadcast, *operands: Value) -> Arguments:
    return [w.shape(tuple(whole // part for whole, part in zip(w.node.output.shape, operands[0].shape)))], {}


@_writes(ops.RationalResize)
def _resize(w: BlockWriter, op: ops.RationalResize, *operands: Value) -> Arguments:
    scale = _flat(list(zip(op.numerators, op.denominators)))
    shapes = [w.shape(scale), w.shape(op.offsets), w.shape(op.borders)]
    return shapes, {"mode": "BILINEAR" if op.bilinear else "NEAREST"}


@_writes(ops.Rescale)
def _rescale(w: BlockWriter, op: ops.Rescale, x: Value, multiplier: Value, _: Value) -> Arguments:
    return [w.number(op.input_zp, x.dtype), w.number(op.output_zp, op.to)], {
        "scale32": multiplier.dtype is INT32,
        "rounding_mode": f"{op.rounding.upper()}_ROUND",
        "per_channel": op.axis is not None,
        "input_unsigned": x.dtype in SIGNED,
        "output_unsigned": op.to in SIGNED,
    }


@_writes(ops.Fft2d, ops.Rfft2d)
def _fourier(w: BlockWriter, op: ops.Fft2d | ops.Rfft2d, *operands: Value) -> Arguments:
    return [], {name: getattr(op, name) for name in op.fields}


@_writes(ops.If)
def _branch(w: BlockWriter, op: ops.If, *operands: Value) -> Arguments:
    then, otherwise = w.region("then", op.then, operands[1:]), w.region("else", op.otherwise, operands[1:])
    return [], {"then_graph": then, "else_graph": otherwise}


@_writes(ops.While)
def _loop(w: BlockWriter, op: ops.While, *operands: Value) -> Arguments:
    return [], {"cond_graph": w.region("cond", op.condition), "body_graph": w.region("body", op.body)}


@_writes(ops.Opaque)
def _custom(w: BlockWriter, op: ops.Opaque, *operands: Value) -> Arguments:
    assert op.payload is not None
    return [], op.payload.content
