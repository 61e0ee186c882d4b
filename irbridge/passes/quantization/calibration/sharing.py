"""Chooses each activation's quantisation parameters. Tensors share them where that spares a rescaling."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.analysis.masks import MASKED, negligible_distance
from irbridge.build.builder import Builder
from irbridge.ir import DType, Graph, Model, Node, Value
from irbridge.ir.dtypes import BOOL, FLOAT32
from irbridge.passes.quantization.calibration.histogram import HistogramObserver
from irbridge.passes.quantization.calibration.observation import Calibration, Recorder
from irbridge.passes.quantization.calibration.placement import Placement, chosen_from, scale_factor
from irbridge.passes.quantization.calibration.ranges import Choice, ErrorModel, choose_qparams
from irbridge.passes.quantization.core.chains import ElementwiseChain
from irbridge.passes.quantization.core.parameters import QuantParams
from irbridge.passes.quantization.core.selection import candidates

_SHARING_COST = 1.1
"""Sharing parameters may multiply the noise of the tensors by at most this."""


class Observed(NamedTuple):
    histograms: dict[Value, HistogramObserver]
    before_softmax: dict[Node, HistogramObserver]
    """These observe a softmax's input, without what lies so far below its row's maximum that it has no effect."""


def observe(model: Model, placement: Placement, calibration: Calibration) -> Observed:
    graph, b = model.graph, Builder()
    found = Observed(
        {x: HistogramObserver() for x in placement.rounded},
        {node: HistogramObserver() for node in placement.nodes if isinstance(node.op, ops.Softmax)},
    )
    records = found.histograms | {_effective_input(b, node): seen for node, seen in found.before_softmax.items()}
    recorder = Recorder(model, Graph(graph.inputs, graph.nodes + b.nodes, graph.outputs), list(records), calibration)
    for _, sample in calibration.samples("Calibrating"):
        for array, seen in zip(recorder(sample), records.values()):
            seen.add(array)
    return found


def _effective_input(b: Builder, softmax: Node) -> Value:
    assert isinstance(softmax.op, ops.Softmax)
    (x,), axis = softmax.inputs, softmax.op.axis
    greatest = b.reduce(ops.ReduceMax, x, [axis])
    return b.select(b.less(greatest, MASKED), 0, b.maximum(x, b.sub(greatest, negligible_distance(x.shape[axis]))))


class SharedQuantParams:
    """Groups the tensors that share one scale and zero point, up to a constant factor.

    Each group is a tree, whose root holds the error models of all its members.
    """

    def __init__(self, placement: Placement, observed: Observed, dtype: DType) -> None:
        self._placement, self._observed, self._dtype = placement, observed, dtype
        self._parents: dict[Value, tuple[Value, float]] = {}
        self._error_models: dict[Value, dict[object, ErrorModel]] = {x: {} for x in placement.rounded}
        self._choices: dict[Value, Choice] = {}
        self._joins: list[tuple[Node, Value]] = []
        self._compared: list[Node] = []
        for node in placement.nodes:
            self._connect(node)
        for x in placement.rounded:
            if x in placement.graph.outputs or any(user not in placement.nodes for user in placement.users[x]):
                self._add_error_model(x, x, ErrorModel.of(observed.histograms[x]))
        self.makers = {x: self._root(x)[0] for x in placement.rounded}
        """This maps each tensor to the earliest one that it is selected from and shares its parameters with."""
        for node, x in reversed(self._joins):
            self._join_if_cheap(node, x)
        for node in self._compared:
            self._join(*node.inputs)

    def __getitem__(self, x: Value) -> QuantParams:
        root, factor = self._root(x)
        qparams = self._choice(root).qparams
        return qparams._replace(scale=float(np.float32(qparams.scale * factor)))

    def noise(self, x: Value) -> float:
        return self._choice(self._root(x)[0]).noise

    def _choice(self, root: Value) -> Choice:
        if root not in self._choices:
            self._choices[root] = choose_qparams(list(self._error_models[root].values()), self._dtype)
        return self._choices[root]

    def _root(self, x: Value) -> tuple[Value, float]:
        total = 1.0
        while x in self._parents:
            x, factor = self._parents[x]
            total *= factor
        return x, total

    def _add_error_model(self, x: Value, key: object, error_model: ErrorModel) -> None:
        root, factor = self._root(x)
        self._error_models[root][key] = error_model.divided(factor)

    def _connect(self, node: Node) -> None:
        placement, seen = self._placement, self._observed.histograms
        if chain := placement.chains.get(node.output):
            self._connect_chain(node.output, chain)
            return
        if node.output.dtype is BOOL and all(x in seen for x in node.inputs):
            self._compared.append(node)
        chosen = chosen_from(node) if node.output in placement.rounded else ()
        varying = [x for x in dict.fromkeys(chosen) if x in seen]
        for x in (x for x in node.inputs if x in seen and x not in varying):
            softened = self._observed.before_softmax.get(node)
            self._add_error_model(x, node if softened else x, ErrorModel.of(softened or seen[x]))
        if len(varying) == 1 and len(chosen) == 1:
            self._parents[node.output] = varying[0], 1.0
            if not candidates(node):  # Interpolation narrows the range, but a clipped operand still shows in it.
                self._add_error_model(varying[0], varying[0], ErrorModel.of(seen[varying[0]]))
            return
        for x in varying:
            self._add_error_model(x, (node, x), ErrorModel.of(seen[x]))
            self._joins.append((node, x))
        if isinstance(node.op, ops.Indexing) and node.inputs[0].const is not None and chosen:
            # Other rows of the table will be looked up than the samples did.
            self._add_error_model(node.output, node, error_model_of_constant(node.inputs[0]))

    def _connect_chain(self, result: Value, chain: ElementwiseChain) -> None:
        placement, seen = self._placement, self._observed.histograms
        if all(placement.continues_chain(user, result) for user in placement.users.get(result, [])) and (
            result not in placement.rounded
        ):
            return
        if result in placement.rounded and (factor := scale_factor(chain)):
            self._parents[result] = chain.source, factor
        elif result.dtype is FLOAT32:
            self._add_error_model(chain.source, chain, ErrorModel.of(seen[chain.source], chain.results))
        else:
            self._add_error_model(chain.source, chain.source, ErrorModel.of(seen[chain.source]))

    def _join(self, x: Value, y: Value) -> None:
        """Merges two groups, since only values with equal parameters can be compared exactly."""
        (own, own_factor), (other, other_factor) = self._root(x), self._root(y)
        if own is not other:
            self._parents[own] = other, other_factor / own_factor
            self._error_models[other] |= {
                k: each.divided(other_factor / own_factor) for k, each in self._error_models[own].items()
            }
            self._choices.pop(other, None)

    def _join_if_cheap(self, node: Node, x: Value) -> None:
        """An operand with the parameters of the result that is selected from it is rounded once, not twice."""
        (own, own_factor), (other, other_factor) = self._root(x), self._root(node.output)
        if own is other:
            self._error_models[own].pop((node, x))
            self._choices.pop(own, None)
            return
        factor = other_factor / own_factor
        rest = {key: each.divided(factor) for key, each in self._error_models[own].items() if key != (node, x)}
        both = {**self._error_models[other], **rest}
        apart = self._choice(own).noise + self._choice(other).noise
        together = choose_qparams(list(both.values()), self._dtype)
        if not rest or together.noise <= _SHARING_COST * apart:
            self._parents[own] = other, factor
            self._error_models[other], self._choices[other] = both, together


def error_model_of_constant(constant: Value) -> ErrorModel:
    seen = HistogramObserver()
    for _ in range(2):  # Two equal samples say that no other will reach further.
        seen.add(constant.array())
    return ErrorModel.of(seen)
