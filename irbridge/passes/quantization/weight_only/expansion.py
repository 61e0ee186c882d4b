"""Expands compressed weights to dense floats. They stay lazy, so each exists only while it is being written."""

from __future__ import annotations

from irbridge import ops
from irbridge.analysis.movement import look_through
from irbridge.build.compressed import is_compressed_constant
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Model, Node, Tensor, Value
from irbridge.ir.types import replaced


def expand_compressed(model: Model) -> None:
    """Activations that the model quantises stay quantised, so results change by rounding only."""
    before = _weights(model)
    rewrite(model.graph, _with_float_weights, again=True)
    after = _weights(model)
    if dense := after - before:
        old, new = (sum(tensor.nbytes for tensor in weights) / 1e6 for weights in (before, after))
        count = sum(tensor.size > 1 for tensor in dense)
        model.note("dequantized", "weights", f"{count} became dense; all constants grow from {old:.3g} to {new:.3g} MB")


def _weights(model: Model) -> set[Tensor]:
    return {value.const for value in model.graph.constants() if value.const is not None}


def _with_float_weights(b: Rewriter, node: Node) -> Replacement:
    if len(node.outputs) != 1:
        return None
    if is_compressed_constant(node.output):
        return b.dense(node.output)
    if isinstance(node.op, ops.Dequantize):
        return _rows_of_dense_table(b, node)
    if isinstance(node.op, ops.Mul):
        return _float_product(b, *node.inputs) or _float_product(b, *node.inputs[::-1])
    return None


def _rows_of_dense_table(b: Rewriter, node: Node) -> Value | None:
    """Expands an embedding, whose rows are gathered from the integers and then dequantised."""
    assert isinstance(node.op, ops.Dequantize)
    rows = node.inputs[0]
    gather = rows.made_by(ops.Gather)
    if gather is None or gather.batch_dims or rows.operands[0].const is None:
        return None
    table, indices = rows.operands
    parameters = []
    for part in node.inputs[1:]:
        if part.const is not None and part.size == 1:
            parameters.append(b.reshape(part, (1,) * table.rank))
        elif part.made_by(ops.Gather) == gather and part.operands[1] is indices and part.operands[0].const is not None:
            parameters.append(part.operands[0])
        else:
            return None
    if parameters[0].shape != parameters[-1].shape:
        return None
    along = 0 if parameters[0].shape[gather.axis] == 1 else 1
    blocks = (*node.op.blocks[: gather.axis], along, *node.op.blocks[gather.axis + indices.rank :])
    dense = b.dense(b.apply(ops.Dequantize(blocks), table, *parameters))
    return dense and b.apply(gather, dense, indices)


def _float_product(b: Rewriter, sums: Value, scales: Value) -> Value | None:
    """Turns dynamic quantisation's cast(integer product) * (input's scale * weight's scale) into a float product."""
    if not (sums.made_by(ops.Cast) and sums.dtype.is_float and (factors := _factors(scales))):
        return None
    product = sums.operands[0].producer
    if product is None or not isinstance(product.op, ops.IntegerConv | ops.IntegerMatMul) or len(product.inputs) > 4:
        return None
    (x, weight, x_zero_point, zero_point), (input_scale, scale) = product.inputs, factors
    if weight.const is None or zero_point.const is None or x_zero_point.size != 1:
        return None
    conv = product.op.conv if isinstance(product.op, ops.IntegerConv) else None
    axis, weight_axis = (conv.channel_axis, 0) if conv else (sums.rank - 1, weight.rank - 1)
    is_plain = conv is None or (isinstance(conv, ops.Conv) and conv.layout is not ops.Layout.DEPTHWISE_LAST)
    if not is_plain or scales.size != scales.shape[axis] or scales.size not in (1, sums.shape[axis]):
        return None

    def along_outputs(vector: Value) -> Value:
        return b.reshape(vector, replaced((1,) * weight.rank, weight_axis, -1))

    zero_point = along_outputs(zero_point) if zero_point.rank == 1 else zero_point
    dense = b.dense(b.mul(b.sub(b.cast(weight, sums.dtype), b.cast(zero_point, sums.dtype)), along_outputs(scale)))
    centred = b.sub(b.cast(x, sums.dtype), b.cast(b.reshape(x_zero_point, ()), sums.dtype))
    return dense and b.apply(conv or ops.MatMul(), b.mul(centred, b.reshape(input_scale, ())), dense)


def _factors(scales: Value) -> tuple[Value, Value] | None:
    """Splits the scales into one number that is found at run time, and a constant."""
    scales = look_through(scales, ops.Reshape)
    pairs = (scales.operands, scales.operands[::-1]) if scales.made_by(ops.Mul) else ()
    return next(((number, constant) for number, constant in pairs if number.size == 1 and constant.const), None)
