"""Keeps Vela from giving a convolution the bias of another.

Vela encodes a weight together with its scales and its bias. It reuses that for any convolution with an equal weight and
equal scales, whatever its bias.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from irbridge import ops
from irbridge.backends.tosa.legality import fixed_pads
from irbridge.backends.tosa.npu.faults.barriers import Neighbours
from irbridge.build.rewrite import Rewriter, rewrite
from irbridge.ir import Graph, Node, Value

_MOST_COLUMNS = 8


def tell_weights_apart(graph: Graph) -> None:
    """Gives each further bias a kernel of its own, by appending taps that add nothing."""
    around, alike = Neighbours(graph), defaultdict[Hashable, list[Node]](list)
    for node in graph.nodes:
        if isinstance(node.op, ops.IntegerConv) and all(x.const for x in node.inputs[1:]):
            alike[node.inputs[1].type, _fused_scales(around, node.output)].append(node)
    numbers: dict[Node, int] = {}
    for nodes in (nodes for nodes in alike.values() if len(nodes) > 1):
        biases = defaultdict[bytes, dict[bytes, int]](dict)
        for node in nodes:
            known = biases[node.inputs[1].array().tobytes()]
            numbers[node] = known.setdefault(_bias(node), len(known))

    def rule(b: Rewriter, node: Node) -> Value | None:
        return _with_idle_taps(b, node, divmod(numbers[node], _MOST_COLUMNS)) if numbers.get(node) else None

    if any(numbers.values()):
        rewrite(graph, rule, literal=True)


def _fused_scales(around: Neighbours, sums: Value) -> Hashable:
    """Returns the factors that Vela is sure to move into a convolution, or None."""
    if not around.is_private(sums) or not isinstance((user := around.users[sums][0]).op, ops.Rescale):
        return None
    if user.output.dtype.bits > 16 or not all(x.const for x in user.inputs[1:]):
        return None
    factors = np.ldexp(user.inputs[1].array().astype(np.float64), -user.inputs[2].array())
    return None if (factors == 1).all() else factors.tobytes()


def _bias(node: Node) -> bytes:
    bias = node.inputs[4].array() if len(node.inputs) > 4 else np.zeros(1)
    return bias.astype(np.int64).tobytes() if bias.any() else b""


def _with_idle_taps(b: Rewriter, node: Node, counts: tuple[int, int]) -> Value:
    """Appends rows and columns that hold the weight's zero point, and pads the input by as much."""
    assert isinstance(node.op, ops.IntegerConv)
    conv, (x, weight, *others) = node.op.conv, node.inputs
    added = (*[0] * (x.rank - 4), *counts)
    first = 0 if conv.layout is ops.Layout.DEPTHWISE_LAST else 1
    widths = [(0, 0)] * first + [(0, count) for count in added] + [(0, 0)] * (2 - first)
    larger = b.constant(np.pad(weight.array(), widths, constant_values=others[1].array().item()), weight.dtype)
    pads = tuple((start, end + n * step) for (start, end), n, step in zip(fixed_pads(conv), added, conv.dilations))
    return b.append(node.op.replace(conv=conv.replace(pads=pads)), (x, larger, *others), [node.output.type])[0]
