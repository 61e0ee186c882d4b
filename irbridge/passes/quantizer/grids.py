"""A grid for each rounded value. Values share one where that spares a rescaling and costs little."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import DType, Graph, Model, Node, Value
from irbridge.ir.dtypes import BOOL, FLOAT32
from irbridge.passes.quantization.grid import Grid
from irbridge.passes.quantization.selection import candidates
from irbridge.passes.quantizer.distribution import Distribution
from irbridge.passes.quantizer.masks import MASKED, negligible_distance
from irbridge.passes.quantizer.observation import Calibration, Watch
from irbridge.passes.quantizer.placement import Curve, Placement, chosen_from
from irbridge.passes.quantizer.ranges import Choice, Reading, choose_grid

_SHARING_COST = 1.1
"""The most by which sharing a grid may multiply the noise of the values on it."""


class Observed(NamedTuple):
    distributions: dict[Value, Distribution]
    before_softmax: dict[Node, Distribution]
    """Of the input, without what lies so far below its row's maximum that it has no effect."""


def observe(model: Model, placement: Placement, calibration: Calibration) -> Observed:
    graph, b = model.graph, Builder()
    found = Observed(
        {x: Distribution() for x in placement.rounded},
        {node: Distribution() for node in placement.nodes if isinstance(node.op, ops.Softmax)},
    )
    records = found.distributions | {_effective_input(b, node): seen for node, seen in found.before_softmax.items()}
    watch = Watch(model, Graph(graph.inputs, graph.nodes + b.nodes, graph.outputs), list(records), calibration)
    for _, sample in calibration.samples("Calibrating"):
        for array, seen in zip(watch(sample), records.values()):
            seen.add(array)
    return found


def _effective_input(b: Builder, softmax: Node) -> Value:
    assert isinstance(softmax.op, ops.Softmax)
    (x,), axis = softmax.inputs, softmax.op.axis
    greatest = b.reduce(ops.ReduceMax, x, [axis])
    return b.select(b.less(greatest, MASKED), 0, b.maximum(x, b.sub(greatest, negligible_distance(x.shape[axis]))))


class Grids:
    """A forest of values. Each has its parent's grid, stretched by a factor; a root has the readings of all."""

    def __init__(self, placement: Placement, observed: Observed, dtype: DType) -> None:
        self._placement, self._observed, self._dtype = placement, observed, dtype
        self._parents: dict[Value, tuple[Value, float]] = {}
        self._readings: dict[Value, dict[object, Reading]] = {x: {} for x in placement.rounded}
        self._choices: dict[Value, Choice] = {}
        self._joins: list[tuple[Node, Value]] = []
        self._compared: list[Node] = []
        for node in placement.nodes:
            self._connect(node)
        for x in placement.rounded:
            if x in placement.graph.outputs or any(user not in placement.nodes for user in placement.users[x]):
                self._read(x, x, Reading.of(observed.distributions[x]))
        self.makers = {x: self._root(x)[0] for x in placement.rounded}
        """For each value, the earliest one on its grid that it is a selection of."""
        for node, x in reversed(self._joins):
            self._join_if_cheap(node, x)
        for node in self._compared:
            self._join(*node.inputs)

    def __getitem__(self, x: Value) -> Grid:
        root, factor = self._root(x)
        grid = self._choice(root).grid
        return grid._replace(scale=float(np.float32(grid.scale * factor)))

    def noise(self, x: Value) -> float:
        return self._choice(self._root(x)[0]).noise

    def _choice(self, root: Value) -> Choice:
        if root not in self._choices:
            self._choices[root] = choose_grid(list(self._readings[root].values()), self._dtype)
        return self._choices[root]

    def _root(self, x: Value) -> tuple[Value, float]:
        total = 1.0
        while x in self._parents:
            x, factor = self._parents[x]
            total *= factor
        return x, total

    def _read(self, x: Value, key: object, reading: Reading) -> None:
        root, factor = self._root(x)
        self._readings[root][key] = reading.divided(factor)

    def _connect(self, node: Node) -> None:
        placement, seen = self._placement, self._observed.distributions
        if curve := placement.curves.get(node.output):
            self._connect_curve(node.output, curve)
            return
        if node.output.dtype is BOOL and all(x in seen for x in node.inputs):
            self._compared.append(node)
        chosen = chosen_from(node) if node.output in placement.rounded else ()
        varying = [x for x in dict.fromkeys(chosen) if x in seen]
        for x in (x for x in node.inputs if x in seen and x not in varying):
            softened = self._observed.before_softmax.get(node)
            self._read(x, node if softened else x, Reading.of(softened or seen[x]))
        if len(varying) == 1 and len(chosen) == 1:
            self._parents[node.output] = varying[0], 1.0
            if not candidates(node):  # Interpolation narrows the range, but a clipped operand still shows in it.
                self._read(varying[0], varying[0], Reading.of(seen[varying[0]]))
            return
        for x in varying:
            self._read(x, (node, x), Reading.of(seen[x]))
            self._joins.append((node, x))
        if isinstance(node.op, ops.Indexing) and node.inputs[0].const is not None and chosen:
            # Other rows of the table will be looked up than the samples did.
            self._read(node.output, node, reading_of_constant(node.inputs[0]))

    def _connect_curve(self, result: Value, curve: Curve) -> None:
        placement, seen = self._placement, self._observed.distributions
        if all(placement.continues_curve(user, result) for user in placement.users.get(result, [])) and (
            result not in placement.rounded
        ):
            return
        if result in placement.rounded and (factor := curve.factor):
            self._parents[result] = curve.source, factor
        elif result.dtype is FLOAT32:
            self._read(curve.source, curve, Reading.of(seen[curve.source], curve.results))
        else:
            self._read(curve.source, curve.source, Reading.of(seen[curve.source]))

    def _join(self, x: Value, y: Value) -> None:
        """Only codes of one grid can be compared exactly."""
        (own, own_factor), (other, other_factor) = self._root(x), self._root(y)
        if own is not other:
            self._parents[own] = other, other_factor / own_factor
            self._readings[other] |= {
                k: each.divided(other_factor / own_factor) for k, each in self._readings[own].items()
            }
            self._choices.pop(other, None)

    def _join_if_cheap(self, node: Node, x: Value) -> None:
        """On the grid of the result that is selected from it, an operand is rounded once instead of twice."""
        (own, own_factor), (other, other_factor) = self._root(x), self._root(node.output)
        if own is other:
            self._readings[own].pop((node, x))
            self._choices.pop(own, None)
            return
        factor = other_factor / own_factor
        rest = {key: each.divided(factor) for key, each in self._readings[own].items() if key != (node, x)}
        both = {**self._readings[other], **rest}
        apart = self._choice(own).noise + self._choice(other).noise
        together = choose_grid(list(both.values()), self._dtype)
        if not rest or together.noise <= _SHARING_COST * apart:
            self._parents[own] = other, factor
            self._readings[other], self._choices[other] = both, together


def reading_of_constant(constant: Value) -> Reading:
    seen = Distribution()
    for _ in range(2):  # Two equal samples say that no other will reach further.
        seen.add(constant.array())
    return Reading.of(seen)
