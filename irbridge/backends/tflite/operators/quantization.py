"""Writes the quantising and dequantising of activations and weights, and the operators on quantised tensors."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.backends.stored_data import converted
from irbridge.backends.tflite.draft import Scaling, Wire
from irbridge.backends.tflite.graph_writer import GraphWriter
from irbridge.backends.tflite.rules import RULES, NodeContext
from irbridge.backends.tflite.scalings import QuantizedOp, changes_sign, declared_qparams, scaling_of
from irbridge.ir import Node, Value
from irbridge.ir.dtypes import FLOAT32, INT4, INT8, INT16


def weight_scaling(node: Node) -> Scaling | None:
    """Returns the scaling of a Dequantize of constants, if it has one pair in all or one for each index of an axis."""
    assert isinstance(node.op, ops.Dequantize)
    data, scale, *zero_point = node.inputs
    if not data.dtype.is_integer or any(x.const is None for x in node.inputs) or data.size == 0:
        return None
    axes = [axis for axis, count in enumerate(scale.shape) if count != 1]
    if len(axes) > 1 or any(scale.shape[axis] != data.shape[axis] for axis in axes):
        return None
    scales = scale.array().astype(np.float64).ravel()
    zero_points = zero_point[0].array().astype(np.float64).ravel() if zero_point else np.zeros(scales.size)
    low, high = data.dtype.range
    are_in_range = (zero_points == np.clip(np.rint(zero_points), low, high)).all()
    if not (are_in_range and (scales >= np.finfo(np.float32).tiny).all() and np.isfinite(scales).all()):
        return None
    return Scaling(tuple(scales.tolist()), tuple(zero_points.astype(int).tolist()), axes[0] if axes else 0)


def _is_stored_weight(node: Node) -> bool:
    return node.inputs[0].dtype.bits <= 8 and weight_scaling(node) is not None


@RULES.rejects(ops.Quantize, ops.Dequantize)
def _parameters(at: NodeContext, op: ops.BlockScaled, x: Value, *parameters: Value) -> str | None:
    if declared_qparams(at.node) or (isinstance(op, ops.Dequantize) and _is_stored_weight(at.node)):
        return None
    return "TFLite has no such quantisation"


@RULES.writes({ops.Quantize: "QUANTIZE"})
def quantize(w: GraphWriter, op: ops.Quantize, x: Value, *parameters: Value) -> Wire:
    qparams = declared_qparams(w.node)
    assert qparams is not None
    return w.add("QUANTIZE", [x], op.to, x.shape, scaling_of(qparams))


@RULES.writes({ops.Dequantize: "DEQUANTIZE"})
def dequantize(w: GraphWriter, op: ops.Dequantize, x: Value, *parameters: Value) -> Wire:
    """A weight is stored as a signed type, which XNNPACK widens once, when it loads the model."""
    if x.const is not None and x.dtype.bits <= 8 and (scaling := weight_scaling(w.node)):
        dtype = INT4 if x.dtype.bits <= 4 else INT8
        offset = min(dtype.range[1] - x.dtype.range[1], 0)
        data, scaling = converted(x.const, dtype, offset), scaling.shifted(offset)
        integers = Wire(dtype=dtype, shape=x.shape, name=x.name, data=data, scaling=scaling)
    else:
        qparams = declared_qparams(w.node)
        assert qparams is not None
        integers = w.with_scaling(w.get(x), scaling_of(qparams))
    return w.add("DEQUANTIZE", [integers], FLOAT32, x.shape)


@RULES.rejects(ops.Rescale)
def _other_rescaling(at: NodeContext, op: ops.Rescale, x: Value, *factors: Value) -> str | None:
    return None if changes_sign(at.node) else "QUANTIZE rounds in another way"


@RULES.writes({ops.Rescale: "QUANTIZE"})
def change_sign(w: GraphWriter, op: ops.Rescale, x: Value, *factors: Value) -> Wire:
    wire = w.get(x)
    wire = wire if wire.scaling else w.with_scaling(wire, Scaling((1.0,), (128 * (x.dtype.kind == "u"),)))
    assert wire.scaling is not None
    return w.add("QUANTIZE", [wire], op.to, x.shape, wire.scaling.shifted(128 if op.to.kind == "u" else -128))


@RULES.writes({QuantizedOp: "QUANTIZE"})
def quantized_op(w: GraphWriter, op: QuantizedOp, *operands: Value) -> Wire:
    """Writes the float op's own operator, over quantised tensors."""
    node, declared = w.node, []
    for x, scaling in zip(operands, op.scalings):
        is_packed = x.dtype is INT4 and x.const is not None
        wire = Wire(dtype=INT4, shape=x.shape, name=x.name, data=x.const) if is_packed else w.get(x)
        declared.append(w.standing_for(w.with_scaling(wire, scaling)))
    if isinstance(op.op, ops.Identity):
        return w.add("QUANTIZE", declared, op.qparams.dtype, node.output.shape, scaling_of(op.qparams))
    result = w.write_node(Node(op.op, tuple(declared), [node.output.type], node.origin), scaling_of(op.qparams))
    assert isinstance(result, Wire) and result.producer is not None
    if op.qparams.dtype is INT16 and isinstance(op.op, ops.Add | ops.Sub):
        result.producer.options["pot_scale_int16"] = False  # By default, the scales must be powers of two.
    return result
