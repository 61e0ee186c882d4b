"""Rewrites quantised graphs so that ONNX Runtime's default session computes what they say.

Its optimiser replaces QDQ patterns with integer kernels, and not every such kernel is exact. Each rewrite here
keeps the graph's values, and picks the spelling that leads to an exact kernel.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from irbridge import ops
from irbridge.analysis.movement import look_through
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.formats.onnx.saturation import may_saturate
from irbridge.ir import Array, Graph, Node, Value
from irbridge.ir.dtypes import INT8, INT32, UINT8
from irbridge.lowering.decompositions import decompose

_BYTES = (INT8, UINT8)


def moved_to_unsigned(array: Array) -> Array:
    return array.astype(np.int16) + 128


def suit_default_session(graph: Graph) -> None:
    if graph.has(ops.Dequantize):
        rewrite(graph, _separate_large_bias, literal=True)
        rewrite(graph, partial(_scale_weight_by_arithmetic, {}), literal=True)
        _use_unsigned_bytes(graph)


def _separate_large_bias(b: Rewriter, node: Node) -> Replacement:
    """ONNX Runtime rounds a float bias to int32 steps of the products, and does not check that they fit."""
    if not isinstance(node.op, ops.Convolution | ops.Linear) or len(node.inputs) < 3:
        return None
    x, weight, bias = node.inputs
    x = look_through(x, ops.Movement)
    if bias.const is None or not (x.made_by(ops.Dequantize) and weight.made_by(ops.Dequantize)):
        return None
    if any(each.operands[1].const is None for each in (x, weight)) or x.operands[1].size != 1:
        return None
    steps = np.abs(x.operands[1].array().item() * weight.operands[1].array().astype(np.float64).reshape(-1))
    if steps.size not in (1, bias.size) or (np.abs(bias.array().reshape(-1)) < steps * INT32.range[1]).all():
        return None
    axis = node.op.channel_axis if isinstance(node.op, ops.Convolution) else node.output.rank - 1
    shape = [-1 if other == axis else 1 for other in range(node.output.rank)]
    return b.add(b.apply(node.op, *node.inputs[:2]), b.reshape(bias, shape))


def _scale_weight_by_arithmetic(made: dict[tuple[Graph, Value], Replacement], b: Rewriter, node: Node) -> Replacement:
    """Spells the 8-bit weight of a float product as Cast and Mul, which runtimes fold when they load the file.

    ONNX Runtime fuses DequantizeLinear and MatMul into a kernel that rounds the activations to 8 bits as well.
    Next to the error of 4-bit weights that is negligible, but here it would be most of the loss.
    """
    if not isinstance(node.op, ops.Linear | ops.MatMul):
        return None
    x, weight, *bias = node.inputs
    unpack = weight.made_by(ops.Dequantize)
    if not unpack or any(part.const is None for part in weight.operands) or weight.operands[0].dtype not in _BYTES:
        return None
    if weight.rank != 2 or look_through(x, ops.Movement).made_by(ops.Dequantize):
        return None
    if (b.graph, weight) not in made:
        made[b.graph, weight] = decompose(b, unpack, *weight.operands)
    scaled = made[b.graph, weight]
    return b.apply(node.op, x, scaled, *bias) if isinstance(scaled, Value) else None


def _use_unsigned_bytes(graph: Graph) -> None:
    """Stores int8 activations, and the weights that they are multiplied by, as uint8 with a zero point 128 higher.

    On x86, ONNX Runtime fuses only uint8 activations, and without VNNI it saturates their products with int8 weights.
    Inputs and outputs keep their types.
    """
    if any(_is_quantized_activation(y) for node in graph.walk() for y in node.outputs):
        rewrite(graph, _Unsigned().rule, literal=True)


def _is_quantized_activation(x: Value) -> bool:
    return bool(x.made_by(ops.Dequantize)) and x.operands[0].const is None and x.operands[0].dtype in _BYTES


def _has_constant_parameters(node: Node) -> bool:
    is_plain = all(x.const is not None for x in node.inputs[1:])
    return is_plain and all(zero_point.dtype is INT8 for zero_point in node.inputs[2:])


class _Unsigned:
    def __init__(self) -> None:
        self._twins: dict[tuple[Graph, Value], Value] = {}
        """This holds the uint8 form of each int8 tensor, and of each dequantised int8 weight, that has one by now."""

    def rule(self, b: Rewriter, node: Node) -> Replacement:
        op = node.op
        if isinstance(op, ops.Quantize) and op.to is INT8 and _has_constant_parameters(node):
            return self._quantize(b, op, *node.inputs)
        if isinstance(op, ops.Dequantize) and node.inputs[0].dtype is INT8 and _has_constant_parameters(node):
            return self._dequantize(b, op, *node.inputs) if node.inputs[0].const is None else None
        operands = [self._constant(b, x) if self._wants_unsigned(node, x) else x for x in node.inputs]
        return None if operands == list(node.inputs) else b.append(op, operands, [y.type for y in node.outputs])

    def _quantize(self, b: Rewriter, op: ops.Quantize, x: Value, *signed: Value) -> Value:
        """The int8 form is made from the uint8 one, and is dropped again unless an output or another op needs it."""
        parameters = _unsigned_parameters(b, *signed)
        unsigned = b.apply(op.replace(to=UINT8), x, *parameters)
        result = b.apply(op, b.apply(ops.Dequantize(op.blocks), unsigned, *parameters), *signed)
        self._twins[b.graph, result] = unsigned
        return result

    def _dequantize(self, b: Rewriter, op: ops.Dequantize, x: Value, *signed: Value) -> Value:
        parameters = _unsigned_parameters(b, *signed)
        if (b.graph, x) not in self._twins:
            self._twins[b.graph, x] = b.apply(ops.Quantize(op.blocks, UINT8), b.apply(op, x, *signed), *parameters)
        return b.apply(op, self._twins[b.graph, x], *parameters)

    def _wants_unsigned(self, node: Node, x: Value) -> bool:
        """Says whether an integer kernel would read the operand as an int8 constant. Weights of 7 bits are safe."""
        if not (x.producer and x.made_by(ops.Dequantize) and _has_constant_parameters(x.producer)):
            return False
        if x.operands[0].const is None or x.operands[0].dtype is not INT8:
            return False
        if isinstance(node.op, ops.Convolution | ops.Linear | ops.MatMul) and x is node.inputs[1]:
            return _is_quantized_activation(look_through(node.inputs[0], ops.Movement)) and may_saturate(x.operands[0])
        return x.operands[1].size == 1

    def _constant(self, b: Rewriter, x: Value) -> Value:
        if (b.graph, x) not in self._twins:
            data, *signed = x.operands
            assert data.const is not None and x.producer is not None
            unsigned = b.constant(data.const.map(UINT8, moved_to_unsigned), name=data.name)
            self._twins[b.graph, x] = b.apply(x.producer.op, unsigned, *_unsigned_parameters(b, *signed))
        return self._twins[b.graph, x]


def reads_16_bits(x: Value) -> bool:
    x = look_through(x, ops.Movement)
    return bool(x.made_by(ops.Dequantize)) and x.operands[0].dtype.bits == 16


def _unsigned_parameters(b: Rewriter, scale: Value, zero_point: Value | None = None) -> tuple[Value, Value]:
    signed = np.zeros(scale.array().shape, np.int8) if zero_point is None else zero_point.array()
    return scale, b.constant(moved_to_unsigned(signed), UINT8)
