"""Merges pairs of draft operators into one that does the work of both."""

from __future__ import annotations

from collections import Counter

from irbridge.backends.tflite.draft import DraftGraph, DraftOperator, Wire

_FUSING = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "SUB", "MUL", "AVERAGE_POOL_2D", "MAX_POOL_2D")
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")


def merge_operators(graph: DraftGraph) -> None:
    graph.remove_dead_operators()
    uses = graph.count_uses()
    graph.operators = [operator for operator in graph.operators if not _is_absorbed(operator, uses)]
    for operator in graph.operators:
        if operator.code == "BATCH_MATMUL":
            _read_transposed(operator)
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


def _read_transposed(product: DraftOperator) -> None:
    """BATCH_MATMUL can read its second operand with the last two axes swapped."""
    transpose = product.operand(1).made_by("TRANSPOSE")
    if transpose and (perm := transpose.operand(1).data):
        rank = perm.size
        if perm.array().tolist() == [*range(rank - 2), rank - 1, rank - 2]:
            product.inputs[1], product.options["adj_y"] = transpose.operand(), True
