"""Writes quantised and palettised data in the standard's own operators, so that it stays as small as it was."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.backends.onnx.dialect import NEWEST
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.kernels import kernel_opsets
from irbridge.backends.onnx.rules import RULES, NodeContext, needs_opset, writes
from irbridge.formats.onnx.element_types import CODES
from irbridge.ir import ArrayTensor, Value, dims
from irbridge.ir.dtypes import FLOAT16, FLOAT32, INT32


class Granularity(NamedTuple):
    """Parameters are per tensor if there is no axis, per axis if there is no block, and else per block."""

    axis: int | None = None
    block: int | None = None


def granularity(op: ops.BlockScaled, x: Value, scale: Value) -> Granularity | None:
    """ONNX has blocks along one axis only, and then needs a scale at each index of the others."""
    varying = [axis for axis, count in enumerate(scale.shape) if count != 1]
    if not varying:
        return Granularity()
    if len(varying) == 1 and op.blocks[varying[0]] == 1:
        return Granularity(varying[0])
    coarse = [axis for axis, count in enumerate(scale.shape) if count != x.shape[axis]] or varying[:1]
    block = op.blocks[coarse[0]] or x.shape[coarse[0]]
    return Granularity(coarse[0], block) if len(coarse) == 1 and isinstance(block, int) else None


def _parameter(w: GraphWriter, parameter: Value, form: Granularity) -> Wire:
    if form.block:
        return w.wire(parameter)
    return w.reshaped(parameter, () if form.axis is None else (parameter.shape[form.axis],))


@writes(ops.Dequantize, "DequantizeLinear", typed_by=None)
def write_dequantize(w: GraphWriter, op: ops.Dequantize, x: Value, *parameters: Value) -> Wire:
    form = granularity(op, x, parameters[0])
    assert form is not None
    scale, *zero_point = (_parameter(w, parameter, form) for parameter in parameters)
    if not form.block:
        zero_point = [w.pool.zero_point_of(w.wire(x), wire) for wire in zero_point]
    return w.node("DequantizeLinear", x, scale, *zero_point, axis=form.axis, block_size=form.block)


@writes(ops.Quantize, "QuantizeLinear", typed_by=None)
def write_quantize(w: GraphWriter, op: ops.Quantize, x: Value, scale: Value, zero_point: Value | None = None) -> Wire:
    form = granularity(op, x, scale)
    assert form is not None
    if zero_point is None and (w.opset < 21 or not form.block) and scale.type.is_static:
        zero_point = Value.of(ArrayTensor(np.zeros(dims.fixed_shape(scale.shape)), op.to))
    wires = [_parameter(w, parameter, form) for parameter in (scale, zero_point) if parameter]
    dtype = None if zero_point else CODES[op.to]
    return w.node("QuantizeLinear", x, *wires, axis=form.axis, block_size=form.block, output_dtype=dtype)


@RULES.rejects(ops.Quantize, ops.Dequantize)
def unusual_quantization(
    at: NodeContext, op: ops.BlockScaled, x: Value, scale: Value, zero_point: Value | None = None
) -> str | None:
    if granularity(op, x, scale) is None:
        return "ONNX quantises in blocks along one axis only"
    if scale.dtype not in (FLOAT32, FLOAT16):
        return f"ONNX Runtime takes no {scale.dtype} scale"
    if zero_point is None or isinstance(op, ops.Quantize):
        return None
    if zero_point.dtype is not x.dtype:
        return "a zero point must have the data's type"
    must_be_zero = x.dtype is INT32 or x.dtype.is_float
    if must_be_zero and (zero_point.const is None or zero_point.array().any()):
        return f"{x.dtype} data has no zero point"
    return None


@needs_opset(ops.Quantize, ops.Dequantize)
def quantization_opset(at: NodeContext, op: ops.BlockScaled, x: Value, scale: Value, *zero_point: Value) -> int:
    if isinstance(op, ops.Quantize):
        by_type = kernel_opsets("QuantizeLinear").get(op.to, NEWEST + 1)
        by_type = by_type if zero_point or scale.type.is_static else max(by_type, 21)
    else:
        by_type = kernel_opsets("DequantizeLinear").get(at.dialect.stored(x.dtype) if x.const else x.dtype, NEWEST + 1)
    form = granularity(op, x, scale) or Granularity()
    return max(by_type, 21 if form.block else 19 if scale.dtype is FLOAT16 else 0 if form.axis is None else 13)


@writes(ops.DynamicQuantize, "DynamicQuantizeLinear", typed_by=None)
def dynamic_quantize(w: GraphWriter, op: ops.DynamicQuantize, x: Value) -> list[Wire]:
    return w.add("DynamicQuantizeLinear", [x], 3).outputs
