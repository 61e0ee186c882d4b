"""Writes matrix products and Fourier transforms."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.operators.compression import write_dequantize
from irbridge.backends.onnx.operators.default_session import reads_16_bits
from irbridge.backends.onnx.rules import RULES, Lowerer, NodeContext, writes
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import INT64
from irbridge.ir.tensors import ViewTensor
from irbridge.lowering.arithmetic import in_result_type


@writes(ops.MatMul, "MatMul")
def matmul(w: GraphWriter, op: ops.MatMul, x: Value, y: Value) -> Wire:
    return w.node("MatMul", *w.broadcasting([x, y], least_rank=2))


@RULES.rejects(ops.MatMul)
def wider_product(at: NodeContext, op: ops.MatMul, x: Value, y: Value) -> str | None:
    return None if op.result in (None, x.dtype) else "MatMul gives its operands' type"


@RULES.lowers(ops.MatMul)
def multiply_in_result_type(b: Lowerer, op: ops.MatMul, x: Value, y: Value) -> Value | None:
    return in_result_type(b, op, x, y, keeps_storage=True)


def _transposed(w: GraphWriter, weight: Value) -> Wire:
    """A quantised weight is transposed before it is dequantised, since runtimes fuse only adjacent nodes."""
    if weight.const is not None:
        return w.pool.wire(weight.const.transpose((1, 0)), weight.name)
    if weight.made_by(ops.Transpose):
        return w.wire(weight.operands[0])
    if weight not in w.transposed_weights:
        unpack, parts = weight.made_by(ops.Dequantize), weight.operands
        if unpack and all(part.const is not None for part in parts):
            moved = (Value.of(part.const.transpose((1, 0)), part.name) for part in parts if part.const)
            w.transposed_weights[weight] = write_dequantize(w, ops.Dequantize(unpack.blocks[::-1]), *moved)
        else:
            w.transposed_weights[weight] = w.node("Transpose", weight, perm=(1, 0))
    return w.transposed_weights[weight]


def _lies_transposed(weight: Value) -> bool:
    """Says whether the [K, N] form exists already, so that it costs nothing to write."""
    data = (weight.operands[0] if weight.made_by(ops.Dequantize) else weight).const
    return bool(weight.made_by(ops.Transpose)) or (isinstance(data, ViewTensor) and not data.keeps_order)


@writes(ops.Linear, "Gemm")
def linear(w: GraphWriter, op: ops.Linear, x: Value, weight: Value, bias: Value | None = None) -> Wire:
    unpack = weight.made_by(ops.Dequantize)
    is_blockwise = unpack is not None and max(unpack.blocks) > 1  # ONNX Runtime fuses these with MatMul alone.
    if unpack and not is_blockwise and reads_16_bits(x):
        # ONNX Runtime fuses any other spelling into a kernel that rounds the activations to 8 bits.
        rows = w.node("Gemm", w.reshaped(x, (dims.product(x.shape[:-1]), x.shape[-1])), weight, bias, transB=1)
        return rows if x.rank == 2 else w.node("Reshape", rows, w.sizes.vector((*x.shape[:-1], weight.shape[0])))
    if x.rank == 2 and not is_blockwise:
        if not _lies_transposed(weight):
            return w.node("Gemm", x, weight, bias, transB=1)
        if bias is not None:
            return w.node("Gemm", x, _transposed(w, weight), bias)
    product = w.node("MatMul", x, _transposed(w, weight))
    return product if bias is None else w.node("Add", product, bias)


@writes(ops.Attention, "Attention")
def attention(w: GraphWriter, op: ops.Attention, query: Value, key: Value, value: Value, *mask: Value) -> Wire:
    scores = (query.shape[2], key.shape[2])  # A mask that is short along these axes is padded, not broadcast.
    masks = [x if x.shape[2:] == scores else w.node("Expand", x, w.sizes.vector(scores)) for x in mask]
    return w.node("Attention", query, key, value, *masks, scale=float(op.scale))


@RULES.rejects(ops.Attention)
def unusual_attention(at: NodeContext, op: ops.Attention, query: Value, *others: Value) -> str | None:
    return None if query.rank == 4 and op.scale > 0 else "Attention needs one axis of heads, and a positive scale"


@writes(ops.Stft, "STFT")
def short_time_spectra(w: GraphWriter, op: ops.Stft, x: Value, window: Value) -> Wire:
    return w.node("STFT", w.over_axes("Unsqueeze", x, [2]), w.constant(op.step, INT64), window, onesided=1)
