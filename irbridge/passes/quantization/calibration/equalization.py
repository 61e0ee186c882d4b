"""Stretches a tensor's weak channels to fill its range, and shrinks the weights that read them to match.

Between two layers this is known as cross-layer equalisation, and after a norm or an activation as smoothing.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from functools import partial
from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Array, Graph, Node, Value, dims
from irbridge.ir.dtypes import FLOAT32
from irbridge.ir.tensors import ArrayTensor, DeferredTensor
from irbridge.passes.quantization.calibration.layers import Layer
from irbridge.passes.quantization.calibration.placement import Placement

_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
_MOST_STRETCH = 16
_DEVIATIONS = 4
_SURE_COUNT = 256
_WORTHWHILE = 0.9
"""Equalising must lower the expected noise to this share."""


class ChannelRanges:
    def __init__(self, axis: int) -> None:
        self._axis, self.count = axis, 0
        self.low = self.high = self._sum = self._squares = np.zeros(1)

    def add(self, array: Array) -> None:
        if array.size:
            others = tuple(axis for axis in range(array.ndim) if axis != self._axis)
            self.low, self.high = np.minimum(self.low, array.min(others)), np.maximum(self.high, array.max(others))
            self._sum, self._squares = self._sum + array.sum(others), self._squares + np.square(array).sum(others)
            self.count += array.size // array.shape[self._axis]

    @property
    def mean(self) -> Array:
        return self._sum / max(self.count, 1)

    @property
    def variance(self) -> Array:
        return np.maximum(self._squares / max(self.count, 1) - np.square(self.mean), 0)

    @property
    def reach(self) -> Array:
        """Few elements say little about a channel's extremes, so it is then taken to be nearer to the widest."""
        seen = np.maximum(np.maximum(self.high, -self.low), np.abs(self.mean) + _DEVIATIONS * np.sqrt(self.variance))
        return np.maximum(seen, seen.max() * max(1 / _MOST_STRETCH, _SURE_COUNT / (_SURE_COUNT + 8 * self.count)))


class LayerGroup(NamedTuple):
    """These layers alone read the first one's result, through ops that commute with stretching a channel."""

    first: Layer | Node
    """It is a layer, or a norm with a constant gain for each channel."""
    readers: list[tuple[Layer, ChannelRanges]]


def find_groups(graph: Graph, exempt: Set[Node]) -> list[LayerGroup]:
    users = graph.users()
    layers = {
        node: layer
        for node in graph.nodes
        if node not in exempt and (layer := Layer.of(node)) and len(users[node.inputs[1]]) == 1
    }
    groups = []
    for node, layer in layers.items():
        has_own_scales = node.inputs[1].shape[layer.axes.channels] == layer.channels.count > 1
        if has_own_scales and (readers := _readers(graph, users, layers, node.output, layer.channel_axis)):
            groups.append(LayerGroup(layer, [(each, ChannelRanges(each.channel_axis)) for each in readers]))
    for node in graph.nodes:
        is_norm = isinstance(node.op, ops.LayerNorm | ops.RmsNorm) and node not in exempt and len(node.inputs) > 1
        has_gains = is_norm and all(x.const is not None and x.rank == 1 for x in node.inputs[1:])
        if has_gains and (readers := _readers(graph, users, layers, node.output, node.output.rank - 1)):
            groups.append(LayerGroup(node, [(each, ChannelRanges(each.channel_axis)) for each in readers]))
    return groups


def _readers(
    graph: Graph, users: Mapping[Value, list[Node]], layers: Mapping[Node, Layer], result: Value, axis: int
) -> list[Layer] | None:
    readers, pending = [], [(result, axis)]
    while pending:
        x, axis = pending.pop()
        if x in graph.outputs:
            return None
        for user in users.get(x, ()):
            if user in layers and layers[user].channel_axis == axis:
                readers.append(layers[user])
            elif x not in user.inputs[1:] and (after := _axis_after(user, axis)) is not None:
                pending.append((user.output, after))
            else:
                return None
    return readers


def _axis_after(node: Node, axis: int) -> int | None:
    """Returns the axis of the channels in the result, if a positive factor for each passes through the op."""
    op, x = node.op, node.inputs[0]
    if isinstance(op, ops.Transpose):
        return op.perm.index(axis)
    if isinstance(op, ops.Reshape):
        wanted = x.shape[axis], dims.product(x.shape[axis + 1 :])
        return next((a for a, n in enumerate(op.shape) if (n, dims.product(op.shape[a + 1 :])) == wanted), None)
    commutes = (
        isinstance(op, ops.LeakyRelu)
        or (isinstance(op, ops.PRelu) and node.output.shape == x.shape)
        or (isinstance(op, ops.Clamp) and op.low == 0 and op.high is None)
        or (isinstance(op, ops.Pool) and op.channel_axis == axis)
        or (isinstance(op, ops.Pad) and op.pads[axis] == (0, 0) and op.value == 0)
        or (isinstance(op, ops.Resize) and axis not in op.resized_axes(x.shape))
        or (isinstance(op, ops.ReduceMean | ops.ReduceSum | ops.ReduceMax) and axis not in op.axes)
    )
    return axis if commutes else None


def equalize(groups: list[LayerGroup], bits: int) -> None:
    """Changes weights in place, and the graph's results by rounding only."""
    for first, readers in groups:
        if found := _best_smoothing(readers, bits):
            if isinstance(first, Layer):
                _multiply(first.node, found.stretch[first.channels.outputs], first.bias() * found.stretch)
            else:
                _multiply(first, found.stretch, first.inputs[2].array() * found.stretch if first.inputs[2:] else None)
            _shrink_weights(found)


class Smoothing(NamedTuple):
    """Stretching the channels of these layers' input by these factors leaves this share of their noise."""

    layers: list[Layer]
    stretch: Array
    remaining_noise: float


def find_smoothing(placement: Placement, nodes: list[Node], ranges: Mapping[Node, ChannelRanges]) -> Smoothing | None:
    """Finds factors for the input of layers where its maker cannot absorb them, so that they need a product."""
    layers = [layer for node in nodes if (layer := Layer.of(node)) and len(placement.users[node.inputs[1]]) == 1]
    if len(layers) < len(nodes) or len({layer.channel_axis for layer in layers}) > 1:
        return None
    return _best_smoothing([(layer, ranges[layer.node]) for layer in layers], 8)


def smooth(graph: Graph, smoothing: Smoothing) -> Node:
    """Puts the product before the layers, and returns it."""
    b, first = Builder(literal=True), smoothing.layers[0]
    x = first.node.inputs[0]
    b.origin = x.producer.origin if x.producer else first.node.origin
    shape = [-1 if axis == first.channel_axis else 1 for axis in range(x.rank)]
    smoothed = b.mul(x, b.constant(smoothing.stretch.reshape(shape), FLOAT32))
    graph.nodes.insert(min(graph.nodes.index(layer.node) for layer in smoothing.layers), b.nodes[-1])
    for layer in smoothing.layers:
        layer.node.inputs = (smoothed, *layer.node.inputs[1:])
    _shrink_weights(smoothing)
    return b.nodes[-1]


def _best_smoothing(readers: list[tuple[Layer, ChannelRanges]], bits: int) -> Smoothing | None:
    reach = np.max([ranges.reach for _, ranges in readers], 0)
    if not (np.isfinite(reach).all() and reach.all()):
        return None
    stretches = [np.ones_like(reach), *((reach.max() / reach) ** strength for strength in _STRENGTHS)]
    noise = np.mean([_relative_noise(layer, ranges, stretches, bits) for layer, ranges in readers], 0)
    found = Smoothing([layer for layer, _ in readers], stretches[int(noise.argmin())], float(noise.min()))
    return found if found.remaining_noise < _WORTHWHILE else None


def _shrink_weights(smoothing: Smoothing) -> None:
    for layer in smoothing.layers:
        _multiply(layer.node, 1 / smoothing.stretch[layer.channels.inputs], None)


def _relative_noise(layer: Layer, ranges: ChannelRanges, stretches: list[Array], bits: int) -> Array:
    """Estimates the noise in the layer's result for each stretch, relative to that for the first."""
    weight, reach, noises = np.abs(layer.node.inputs[1].array()), ranges.reach, []
    others = tuple(axis for axis in range(weight.ndim) if axis != layer.axes.channels)
    for stretch in stretches:
        shrunk = weight / stretch[layer.channels.inputs].astype(np.float32)
        step = (reach * stretch).max() * (2 if ranges.low.any() else 1) / (1 << bits)
        powers = np.broadcast_to((ranges.variance * stretch**2)[layer.channels.inputs], weight.shape).sum(others)
        noises.append(step**2 * np.square(shrunk).sum() + np.square(shrunk.max(others) / 127) @ powers)
    return np.array(noises) / noises[0] if noises[0] > 0 else np.ones(len(noises))


def _multiply(node: Node, factors: Array, bias: Array | None) -> None:
    x, weight, *rest = node.inputs
    assert weight.const is not None
    scaled = DeferredTensor(FLOAT32, weight.const.shape, partial(np.multiply, factors.astype(np.float32)), weight.const)
    if rest and bias is not None:
        rest = [Value.of(ArrayTensor(bias, FLOAT32), rest[0].name)]
    node.inputs = (x, Value.of(scaled, weight.name), *rest)
