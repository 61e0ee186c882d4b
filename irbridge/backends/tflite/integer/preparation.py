"""Gives a quantised model signed integers, and integer operators for its norms, before it is legalised."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from irbridge import ops
from irbridge.backends.tflite.integer.norms import has_integer_form, normalized, useful_reach, with_parameters
from irbridge.backends.tflite.integer.terms import Term
from irbridge.backends.tflite.rules import Dialect
from irbridge.backends.tflite.scalings import declared_qparams
from irbridge.build.compressed import is_compressed_constant
from irbridge.build.rewrite import Rewriter, rewrite
from irbridge.errors import quoted
from irbridge.ir import Model, Node, Origin, Port, Value, dims
from irbridge.ir.dtypes import INT8, UINT8
from irbridge.passes.boundary import adapt_inputs, adapt_output
from irbridge.passes.exemptions import exempt_nodes
from irbridge.passes.interface.images import pixels_as_quantized
from irbridge.passes.quantization.core.parameters import is_sign_change, to_signed, with_sign_of
from irbridge.passes.quantization.core.selection import before_dequantize
from irbridge.passes.quantization.to_integers.selection import before_sign_change

_NORMS = (ops.LayerNorm, ops.RmsNorm, ops.InstanceNorm)


def prepare_quantized(model: Model, dialect: Dialect, keep_float: Sequence[str] | None) -> None:
    pixels_as_quantized(model)
    if dialect.integer_ports:
        _sign_ports(model)
    rewrite(model.graph, _with_signed_codes, share=True)
    if model.graph.has(ops.Softplus):
        rewrite(model.graph, _plain_softplus, share=True)
    if model.graph.has(*_NORMS):
        exempt = {node.origin for node in exempt_nodes(model.graph, keep_float)}
        rewrite(model.graph, partial(_integer_norm, exempt), share=True)


def _sign_ports(model: Model) -> None:
    """Makes int8 of the uint8 ports that this conversion made. Those that the source had stay as they are."""
    graph = model.graph

    def signed(side: str, port: Port) -> Port:
        scale, zero_point = port.quantization or (1.0, 0)
        subject = f"{side} {quoted(port.name)}"
        model.notes = [note for note in model.notes if note[:2] != ("retyped", subject)]
        model.note("retyped", subject, f"is int8 with scale {np.float32(scale)!s} and zero point {zero_point - 128}")
        return replace(port, quantization=(scale, zero_point - 128))

    for index, (port, x) in enumerate(zip(model.inputs, model.input_values)):
        if x.dtype is UINT8 and (port.quantization or port.pixels):
            adapt_inputs(graph, {index: (x.type.with_dtype(INT8), partial(with_sign_of, dtype=UINT8))})
            model.inputs[index] = signed("input", port)
    for index, (port, y) in enumerate(zip(model.outputs, model.output_values)):
        if y.dtype is UINT8 and port.quantization:
            adapt_output(graph, index, to_signed)
            model.outputs[index] = signed("output", port)


def _with_signed_codes(b: Rewriter, node: Node) -> Value | None:
    """Changes of sign cancel in pairs, so they remain only where uint8 is asked for."""
    if isinstance(node.op, ops.Rescale) and is_sign_change(node.output) and is_sign_change(node.inputs[0]):
        return node.inputs[0].operands[0]
    qparams = declared_qparams(node)
    if qparams is None or qparams.dtype is not UINT8 or is_compressed_constant(node.output):
        return before_sign_change(b, node)
    if isinstance(node.op, ops.Quantize):
        return with_sign_of(b, qparams.signed.quantize(b, node.inputs[0]), UINT8)
    return qparams.signed.dequantize(b, to_signed(b, node.inputs[0]), node.output.dtype)


def _plain_softplus(b: Rewriter, node: Node) -> Value | None:
    """The usual form keeps the digits of tiny results with a selection, which a quantised result has no use for."""
    softplus = node.inputs[0].producer if isinstance(node.op, ops.Quantize) else None
    if softplus is None or not isinstance(softplus.op, ops.Softplus):
        return None
    x, origin, b.origin = softplus.inputs[0], b.origin, softplus.origin
    y = b.add(b.clamp(x, 0), b.log(b.add(b.exp(b.neg(b.abs(x))), 1)))
    b.origin = origin
    return b.apply(node.op, y, *node.inputs[1:])


def _integer_norm(exempt: set[Origin], b: Rewriter, node: Node) -> Value | None:
    """Replaces the Quantize of a norm of a quantised tensor, also where an activation lies between the two."""
    if not isinstance(node.op, ops.Quantize):
        return before_dequantize(b, node) if isinstance(node.op, ops.Reshape | ops.Transpose) else None
    y, qparams = node.inputs[0], declared_qparams(node)
    clamp = y.made_by(ops.Clamp)
    norm = (y.operands[0] if clamp else y).producer
    if qparams is None or norm is None or not isinstance(op := norm.op, _NORMS) or norm.origin in exempt:
        return None
    x, parameters = norm.inputs[0], [b.dense(parameter) for parameter in norm.inputs[1:]]
    source = x.producer and x.made_by(ops.Dequantize) and declared_qparams(x.producer)
    first = 2 if isinstance(op, ops.InstanceNorm) else op.axis
    if not source or not all(parameters) or dims.symbols_in(x.shape[first:]):
        return None
    if not has_integer_form(length := dims.fixed(dims.product(x.shape[first:]))):
        return None
    b.origin = norm.origin
    # Vela takes a mean over the last axis only from a tensor with no other axes than its rows.
    rows = Term.exact(b.reshape(x.operands[0], (1, dims.product(x.shape[:first]), length)), source)
    arrays = [parameter.array().reshape(-1) for parameter in parameters if parameter]
    term = normalized(b, rows, op.epsilon, useful_reach(arrays, qparams), centres=not isinstance(op, ops.RmsNorm))
    if isinstance(op, ops.InstanceNorm):
        term = term._replace(integers=b.reshape(term.integers, (*x.shape[:2], length)))
        arrays = [array[:, None] for array in arrays]
    integers = b.reshape(with_parameters(b, term, arrays, qparams), x.shape)
    return b.clamp(integers, *map(qparams.quantized_number, clamp.limits)) if clamp else integers
