"""Finds the parts of an output that differ in scale, such as a detector's boxes and scores, and computes them apart."""

from __future__ import annotations

from collections.abc import Set
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Array, Graph, Node, Value, dims
from irbridge.ir.loss import Parts
from irbridge.passes.quantization.calibration.layers import Layer

_SCALE_RATIO, _RATIO_WITHIN_LAYER = 10, 32
"""A part that is this many times smaller than the rest gets its own scale. A layer's channels vary more by chance."""
_MOST_PARTS, _DEEPEST = 8, 24
_HUGE = 1e7
"""Larger numbers are masks, which belong to no part."""


class _Source(NamedTuple):
    """Index i along this axis of the value gives index i + offset of a result."""

    value: Value
    axis: int
    offset: int = 0


def _sources(node: Node, axis: int) -> list[_Source] | None:
    """Maps an axis of the node's result to its operands, if a run of indices can be computed from runs of those."""
    op = node.op
    if len(node.outputs) != 1 or not node.inputs:
        return None
    x, shape = node.inputs[0], node.output.shape
    if isinstance(op, ops.Concat) and all(isinstance(part.shape[axis], int) for part in node.inputs):
        sizes = (dims.fixed(part.shape[axis]) * (op.axis == axis) for part in node.inputs)
        return [_Source(part, axis, offset) for part, offset in zip(node.inputs, accumulate(sizes, initial=0))]
    if isinstance(op, ops.Transpose):
        return [_Source(x, op.perm[axis])]
    if isinstance(op, ops.Reshape):
        wanted = shape[axis], dims.product(shape[axis + 1 :])
        return [_Source(x, a) for a, n in enumerate(x.shape) if (n, dims.product(x.shape[a + 1 :])) == wanted][
            :1
        ] or None
    if isinstance(op, ops.Slice) and op.steps[axis] == 1 and isinstance(x.shape[axis], int):
        return [_Source(x, axis, -start)] if isinstance(start := op.starts[axis], int) else None
    if op.is_elementwise and all(each.shape[axis] in (1, shape[axis]) for each in node.inputs):
        return [_Source(each, axis) for each in node.inputs if each.shape[axis] == shape[axis]]
    return None


def _divisible_layer(node: Node, axis: int) -> Layer | None:
    layer = Layer.of(node)
    is_plain = isinstance(node.op, ops.Linear) or (isinstance(node.op, ops.Conv) and node.op.groups == 1)
    has_rows = layer and is_plain and layer.channel_axis == axis and layer.axes.channels == 0
    return layer if has_rows else None


class _Structure:
    """Says where along an axis the graph lets the scale change, and which indices hold probabilities."""

    def __init__(self, exempt: Set[Node]) -> None:
        self._exempt = exempt
        self._known: dict[tuple[Value, int, bool], tuple[set[int], set[int]]] = {}

    def of(self, x: Value, axis: int, is_linear: bool = True, depth: int = 0) -> tuple[set[int], set[int]]:
        if (key := (x, axis, is_linear)) not in self._known:
            self._known[key] = self._found(x, axis, is_linear, depth)
        return self._known[key]

    def _found(self, x: Value, axis: int, is_linear: bool, depth: int) -> tuple[set[int], set[int]]:
        node, size = x.producer, dims.fixed(x.shape[axis])
        if x.const is not None:
            largest = np.abs(np.moveaxis(x.array(), axis, 0)).reshape(size, -1).max(1, initial=0).astype(np.float64)
            jumps = (largest[1:] > 2 * largest[:-1]) | (largest[:-1] > 2 * largest[1:])
            return set((np.flatnonzero(jumps) + 1).tolist()), set()
        if node is None or node in self._exempt or depth > _DEEPEST:
            return set(), set()
        if node.op.result_range == (0, 1):
            return set(), set(range(size))
        if _divisible_layer(node, axis):  # Any of its rows may hold a factor that was folded into the weight.
            return set(range(1, size) if is_linear else ()), set()
        keeps_values = node.op.moves_data or isinstance(node.op, ops.Cast)
        is_linear &= keeps_values or isinstance(node.op, ops.Add | ops.Sub | ops.Mul | ops.Div)
        cuts, probabilities = set[int](), set[int]()
        for source in _sources(node, axis) or ():
            inner = self.of(source.value, source.axis, is_linear, depth + 1)
            cuts |= {source.offset + cut for cut in (0, *inner[0])}
            probabilities |= {source.offset + index for index in inner[1] if keeps_values}
        return {cut for cut in cuts if 0 < cut < size}, {index for index in probabilities if 0 <= index < size}


class PartObserver:
    """Observes how large a tensor gets at each index of the axes along which its scale may change."""

    def __init__(self, x: Value, exempt: Set[Node]) -> None:
        structure = _Structure(exempt)
        axes = [axis for axis, size in enumerate(x.shape) if isinstance(size, int) and size > 1]
        self._structure = {axis: found for axis in axes if (found := structure.of(x, axis))[0]}
        self._reaches = {axis: np.zeros(dims.fixed(x.shape[axis])) for axis in self._structure}

    def __bool__(self) -> bool:
        return bool(self._structure)

    def add(self, array: Array) -> None:
        sizes = np.abs(array, dtype=np.float32)
        sizes[~(sizes < _HUGE)] = 0
        for axis, reach in self._reaches.items():
            np.maximum(reach, sizes.max(tuple(set(range(array.ndim)) - {axis}), initial=0), out=reach)

    def parts(self) -> Parts | None:
        found = []
        for axis, (cuts, probabilities) in reversed(self._structure.items()):
            reach = self._reaches[axis].copy()
            reach[list(probabilities)] = 1  # A class that no sample holds is not small for that reason.
            segments = [(start, reach[start:stop].max()) for start, stop in pairwise([0, *sorted(cuts), len(reach)])]
            ratio = _RATIO_WITHIN_LAYER if len(segments) == len(reach) else _SCALE_RATIO
            if 1 < len(starts := _starts_of_parts(segments, ratio)) <= _MOST_PARTS:
                found.append(Parts(axis, (*starts, len(reach))))
        return min(found, key=lambda parts: len(parts.bounds), default=None)


def _starts_of_parts(segments: list[tuple[int, float]], ratio: float) -> list[int]:
    """Takes the start and the reach of each segment. Runs of small ones become parts, and are then divided again."""
    limit, starts = max(reach for _, reach in segments) / ratio, []
    for is_small, run in groupby(segments, lambda segment: 0 < segment[1] < limit):
        members = list(run)
        starts += _starts_of_parts(members, ratio) if is_small else [members[0][0]]
    return starts


def split_output(graph: Graph, index: int, parts: Parts, exempt: Set[Node]) -> Node:
    """Computes each part by nodes of its own, back to where the scales are alike. Returns the node that joins them."""
    b, old = Builder(), graph.outputs[index]
    cutter = _Cutter(b, _Structure(exempt))
    pieces = [cutter.piece(old, parts.axis, start, stop) for start, stop in pairwise(parts.bounds)]
    assert old.producer is not None
    b.origin = old.producer.origin
    (joined,) = b.append(ops.Concat(parts.axis), pieces, [old.type])
    joined.name, graph.outputs[index] = old.name, joined
    graph.nodes += b.nodes
    return b.nodes[-1]


class _Cutter:
    def __init__(self, b: Builder, structure: _Structure) -> None:
        self._b, self._structure = b, structure
        self._pieces: dict[tuple[Value, int, int, int], Value] = {}

    def piece(self, x: Value, axis: int, start: int, stop: int) -> Value:
        if (start, stop) == (0, x.shape[axis]):
            return x
        if (key := (x, axis, start, stop)) not in self._pieces:
            self._pieces[key] = self._computed(*key)
        return self._pieces[key]

    def _computed(self, x: Value, axis: int, start: int, stop: int) -> Value:
        b, node = self._b, x.producer
        b.origin = node.origin if node else b.origin
        if node is None or self._structure.of(x, axis)[0].isdisjoint({start, stop}):
            return b.slice(x, axis, start, stop - start)
        if _divisible_layer(node, axis):
            return b.apply(node.op, node.inputs[0], *(self._rows(each, start, stop) for each in node.inputs[1:]))
        pieces = []
        for value, inner, offset in _sources(node, axis) or ():
            first, last = max(start - offset, 0), min(stop - offset, dims.fixed(value.shape[inner]))
            pieces += [(value, self.piece(value, inner, first, last))] if first < last else []
        op, size, b.origin = node.op, stop - start, node.origin
        if isinstance(op, ops.Concat):
            return b.concat([piece for _, piece in pieces], op.axis)
        if isinstance(op, ops.Reshape):
            op = ops.Reshape((*op.shape[:axis], size, *op.shape[axis + 1 :]))
        elif isinstance(op, ops.Slice):
            starts, sizes = ((*each[:axis], new, *each[axis + 1 :]) for each, new in ((op.starts, 0), (op.sizes, size)))
            op = ops.Slice(starts, sizes, op.steps)
        return b.apply(op, *(dict(pieces).get(each, each) for each in node.inputs))

    def _rows(self, parameter: Value, start: int, stop: int) -> Value:
        return parameter if parameter.shape[0] == 1 else self._b.slice(parameter, 0, start, stop - start)
