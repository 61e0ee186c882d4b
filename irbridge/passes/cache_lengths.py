"""Which open sizes are the lengths of caches."""

from __future__ import annotations

from irbridge import ops
from irbridge.ir import Dim, Model, dims


def cache_lengths(model: Model) -> dict[Dim, Dim]:
    """For the open lengths of inputs that are appended to, the length after that."""
    graph, lengths = model.graph, {}
    given = {size for value in graph.inputs for size in value.shape[1:] if dims.symbol_name(size)}
    for node in graph.walk():
        if isinstance(op := node.op, ops.Concat) and len(node.inputs) == 2 and node.output.rank > 2:
            past = node.inputs[0].operands[0] if node.inputs[0].made_by(ops.Cast) else node.inputs[0]
            if past.producer is None and past.shape[op.axis] in given:
                lengths[past.shape[op.axis]] = node.output.shape[op.axis]
    return lengths
