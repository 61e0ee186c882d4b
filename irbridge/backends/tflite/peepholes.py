"""Merges pairs of draft operators into one that does the work of both."""

from __future__ import annotations

from collections import Counter

import numpy as np

from irbridge.backends.tflite.draft import DraftGraph, DraftOperator, Wire, reshape_operand
from irbridge.ir import dims

_FUSING = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "SUB", "MUL", "AVERAGE_POOL_2D", "MAX_POOL_2D")
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")


def merge_operators(graph: DraftGraph, *, keeps_axes: bool) -> None:
    """Leaves the reduced axes in place under `keeps_axes`. Vela 5.2 misplaces the results of a reduction without."""
    graph.remove_dead_operators()
    uses = graph.count_uses()
    graph.operators = [x for x in graph.operators if (keeps_axes and x.code == "RESHAPE") or not _is_absorbed(x, uses)]
    for operator in graph.operators:
        if operator.code == "BATCH_MATMUL":
            _read_transposed(operator)
        elif operator.code == "TRANSPOSE":
            _cancel_across_reshape(operator)
        elif operator.code == "FULLY_CONNECTED":
            _permute_weight(operator, uses)
    graph.remove_dead_operators()


def _is_absorbed(operator: DraftOperator, uses: Counter[Wire]) -> bool:
    """Lets the producer of the only operand do this operator's work too, if it can, and give its result."""
    absorb = _ABSORBERS.get(operator.code)
    if absorb is None or uses[x := operator.operand()] > 1 or x.producer is None:
        return False
    (y,) = operator.outputs
    if x.scaling != y.scaling or not absorb(operator, x.producer, uses):
        return False
    x.producer.outputs, y.producer = [y], x.producer
    return True


def _fuse_activation(activation: DraftOperator, layer: DraftOperator, uses: Counter[Wire]) -> bool:
    while layer.code == "RESHAPE":
        x = layer.operand()
        if uses[x] > 1 or x.producer is None or x.scaling != layer.outputs[0].scaling:
            return False
        layer = x.producer
    if layer.code not in _FUSING or "fused_activation_function" in layer.options:
        return False
    layer.options["fused_activation_function"] = activation.code
    return True


def _drop_reduced_axes(reshape: DraftOperator, reduction: DraftOperator, uses: Counter[Wire]) -> bool:
    if reduction.code not in _REDUCTIONS or not reduction.options["keep_dims"]:
        return False
    data = reduction.operand(1).data
    assert data is not None
    axes = data.array().tolist()
    kept = tuple(size for axis, size in enumerate(reduction.operand().shape) if axis not in axes)
    reduction.options["keep_dims"] = not kept or kept != reshape.outputs[0].shape
    return not reduction.options["keep_dims"]


def _negate_comparison(negation: DraftOperator, comparison: DraftOperator, uses: Counter[Wire]) -> bool:
    if comparison.code != "EQUAL":
        return False
    comparison.code = "NOT_EQUAL"
    return True


_ABSORBERS = {
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1"), _fuse_activation),
    "RESHAPE": _drop_reduced_axes,
    "LOGICAL_NOT": _negate_comparison,
}


def _transposed(wire: Wire) -> tuple[Wire, list[int]] | None:
    """Returns the operand and the permutation of the TRANSPOSE that makes the wire, if one does."""
    transpose = wire.made_by("TRANSPOSE")
    perm = transpose and transpose.operand(1).data
    return (transpose.operand(), perm.array().tolist()) if transpose and perm else None


def _read_transposed(product: DraftOperator) -> None:
    """BATCH_MATMUL can read its second operand with the last two axes swapped."""
    source, perm = _transposed(product.operand(1)) or (None, [])
    if source and perm == [*range(len(perm) - 2), len(perm) - 1, len(perm) - 2]:
        product.inputs[1], product.options["adj_y"] = source, True


def _merged_axes(wire: Wire) -> tuple[Wire, list[list[int]]] | None:
    """For a RESHAPE that only merges axes of a TRANSPOSE, returns that one's operand, and its axes in each new one."""
    reshape = wire.made_by("RESHAPE")
    source, perm = (reshape and _transposed(reshape.operand())) or (None, [])
    if source is None or source.scaling != wire.scaling:
        return None
    pending, groups = [axis for axis in reversed(perm) if source.shape[axis] != 1], []
    for size in wire.shape:
        group: list[int] = []
        while pending and dims.product(source.shape[axis] for axis in group) != size:
            group.append(pending.pop())
        if dims.product(source.shape[axis] for axis in group) != size:
            return None
        groups.append(group)
    return source, groups


def _reshaped(source: Wire, like: Wire, operator: DraftOperator) -> bool:
    """Makes the operator a RESHAPE of the source, if the shape of `like` can be a constant."""
    if shape := reshape_operand(like.shape):
        operator.code, operator.inputs = "RESHAPE", [source, shape]
    return shape is not None


def _cancel_across_reshape(transpose: DraftOperator) -> None:
    """Flattening an image to a sequence of pixels needs no transposes once its channels are last."""
    (result,) = transpose.outputs
    source, groups = _merged_axes(transpose.operand()) or (None, [])
    if source and (found := _transposed(result)):
        order = [axis for merged in found[1] for axis in groups[merged]]
        if order == sorted(order):
            _reshaped(source, result, transpose)


def _permute_weight(layer: DraftOperator, uses: Counter[Wire]) -> None:
    """A layer that reads a transposed and flattened image gets the columns of its weight reordered instead."""
    rows, weight = layer.operand(), layer.operand(1)
    widening = weight.made_by("DEQUANTIZE")
    stored = widening.operand() if widening else weight
    source, groups = _merged_axes(rows) or (None, [])
    if source is None or stored.data is None or max(uses[rows], uses[weight], uses[stored]) > 1:
        return
    *leading, columns = groups
    order = [*(axis for group in leading for axis in group), *sorted(columns)]
    is_by_column = stored.scaling and stored.scaling.is_per_channel and stored.scaling.axis
    if order == sorted(order) and not is_by_column and rows.producer and _reshaped(source, rows, rows.producer):
        split = stored.data.reshape(dims.fixed_shape([stored.shape[0], *(source.shape[axis] for axis in columns)]))
        stored.data = split.transpose([0, *(1 + np.argsort(columns)).tolist()]).reshape(stored.data.shape)
