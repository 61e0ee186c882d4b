"""Estimates the time that quantised nodes take, and what reading 16 bits adds to it.

The unit is a cycle, and the figures follow Vela's estimates for a transformer on an Ethos-U85 with 256 multipliers.
Only their ratios matter, so they serve every target.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from irbridge import ops
from irbridge.ir import Node, Value, dims
from irbridge.lowering.target import QuantizationConstraints
from irbridge.passes.quantization.calibration.placement import Placement
from irbridge.passes.quantization.calibration.widths import Read, passed_on, sources_of

_PER_CALL = 50_000
"""Starting a run takes time too, beside which the work of a tiny model hardly counts."""
_PER_PRODUCT, _PER_WEIGHT = 1 / 200, 0.27
"""A layer takes the longer of the times for its multiplications and for loading its weights."""
_PER_ELEMENT = {"table": (0.2, 9), "softmax": (12, 18), "norm": (20, 21), "other": (0.5, 0.8)}
"""Each kind of op takes this long for an element of 8 bits, and for one of 16."""
_OF_WIDE_RESULT, _OF_WIDE_TABLE_RESULT, _OF_RESCALING = 0.4, 1.5, 1
"""These are added for each element that is written with 16 bits, and that gets a factor for its channel."""
_OF_WIDE_PORT = 0.04
"""An application expects 8-bit inputs and outputs, so widening one counts as this share of the time."""
_PRODUCTS = ops.Convolution, ops.Linear, ops.MatMul


class Costs:
    def __init__(
        self, placement: Placement, shapes: Mapping[Value, tuple[int, ...]], constraints: QuantizationConstraints
    ) -> None:
        """`shapes` has the sizes that the quantised values had in a sample."""
        self._placement, self._shapes, self._constraints = placement, shapes, constraints
        weights = sum(dims.fixed(x.size) for node in placement.nodes for x in _weights(node))
        products, elements = sum(map(self._products, placement.nodes)), sum(map(self._size, placement.rounded))
        self.total = _PER_CALL + sum(map(self._narrow_time, placement.nodes))
        self.work = products + 60 * elements + 10 * weights + 1e5 * len(placement.nodes)
        """One run on the CPU takes about as long as this many multiplications."""

    def of_widening(self, reads: Sequence[Read]) -> float:
        """Returns what it adds for these reads to have 16 bits, as a share of the whole."""
        readers = {node for node, _ in reads if node}
        cost = sum(map(self._of_wide_operands, readers)) + sum(self._of_wide_result(x) for x in {x for _, x in reads})
        graph, sources = self._placement.graph, {each for _, x in reads for each in sources_of(self._placement, x)}
        is_port = not sources.isdisjoint(graph.inputs) or any(not node and self._is_output(x) for node, x in reads)
        return cost / self.total + _OF_WIDE_PORT * is_port

    def _is_output(self, x: Value) -> bool:
        """The parts of an output, and what is cast to one, count too."""
        floats = (user for user in self._placement.users.get(x, ()) if user not in self._placement.nodes)
        return any(y in self._placement.graph.outputs for y in (x, *(user.outputs[0] for user in floats)))

    def of_smoothing(self, x: Value) -> float:
        """Smoothing computes the tensor with 16 bits, and makes one more pass to rescale its channels."""
        return (self._of_wide_result(x) + _OF_RESCALING * self._size(x)) / self.total

    def _of_wide_operands(self, node: Node) -> float:
        if isinstance(node.op, _PRODUCTS):
            return _PER_PRODUCT * self._products(node) * (3 if isinstance(node.op, ops.MatMul) else 1)
        narrow, wide = self._times(node)
        return wide - narrow

    def _of_wide_result(self, x: Value) -> float:
        cost = 0.0
        for source in sources_of(self._placement, x):
            cost += _OF_WIDE_RESULT * self._size(source)
            node = source.producer
            if node is None or node not in self._placement.nodes:
                continue
            if isinstance(node.op, self._constraints.products_keep_width):
                cost += 3 * self._of_wide_operands(node)
            elif isinstance(node.op, ops.Indexing) and node.inputs[0].const is not None:
                cost += _PER_WEIGHT * node.inputs[0].const.size  # The table doubles in size.
            elif source in self._placement.chains and not passed_on(self._placement, node):
                cost += _OF_WIDE_TABLE_RESULT * self._size(source)
            elif isinstance(node.op, ops.Softmax):
                cost += self._of_wide_operands(node) / 2
        return cost

    def _size(self, x: Value) -> int:
        return math.prod(self._shapes.get(x, (0,)))

    def _products(self, node: Node) -> int:
        if not isinstance(node.op, _PRODUCTS):
            return 0
        x, y = node.inputs[:2]
        if isinstance(node.op, ops.MatMul):
            left, right = (self._shapes.get(each, each.shape) for each in (x, y))
            depth = next((size for size in (left[-1], right[-2]) if isinstance(size, int)), 1)
            return self._size(node.output) * depth
        axis = node.op.channel_axis if isinstance(node.op, ops.Convolution) else -1
        source = x if isinstance(node.op, ops.ConvTranspose) else node.output
        places = self._size(source) // max(self._shapes.get(source, (1,) * source.rank)[axis], 1)
        return places * (y.size if isinstance(y.size, int) else self._size(y))

    def _narrow_time(self, node: Node) -> float:
        if isinstance(node.op, _PRODUCTS):
            weights = sum(dims.fixed(x.size) for x in _weights(node))
            return max(_PER_PRODUCT * self._products(node), _PER_WEIGHT * weights)
        return self._times(node)[0] if node.outputs[0] in self._placement.rounded else 0  # A chain counts once.

    def _times(self, node: Node) -> tuple[float, float]:
        if passed_on(self._placement, node):
            return 0, 0
        kind = "softmax" if isinstance(node.op, ops.Softmax) else "norm" if node.op.is_norm else "other"
        narrow, wide = _PER_ELEMENT["table" if node.outputs[0] in self._placement.chains else kind]
        size = max(map(self._size, (*node.outputs, *node.inputs)))
        return size * narrow, size * wide


def _weights(node: Node) -> list[Value]:
    return [x for x in node.inputs[:2] if x.const is not None] if isinstance(node.op, _PRODUCTS) else []
