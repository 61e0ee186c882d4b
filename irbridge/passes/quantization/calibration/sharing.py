"""Chooses each activation's quantisation parameters. Tensors share them where that spares a rescaling."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import replace

import numpy as np

from irbridge import ops
from irbridge.analysis.masks import MASKED, negligible_distance
from irbridge.build.builder import Builder
from irbridge.ir import DType, Graph, Model, Node, Value, dtypes
from irbridge.ir.dtypes import BOOL, FLOAT32
from irbridge.passes.quantization.calibration.equalization import ChannelRanges
from irbridge.passes.quantization.calibration.histogram import HistogramObserver
from irbridge.passes.quantization.calibration.layers import Layer
from irbridge.passes.quantization.calibration.observation import Calibration, Observer, Recorder
from irbridge.passes.quantization.calibration.pixels import pixel_values
from irbridge.passes.quantization.calibration.placement import Placement, chosen_from, scale_factor
from irbridge.passes.quantization.calibration.ranges import Choice, ErrorModel, choose_qparams
from irbridge.passes.quantization.calibration.widths import NARROW, WIDE, Widths
from irbridge.passes.quantization.core.chains import ElementwiseChain
from irbridge.passes.quantization.core.parameters import QuantParams
from irbridge.passes.quantization.core.selection import candidates

_SHARING_COST = 1.1
"""Sharing parameters may multiply the noise of the tensors by at most this."""


Form = tuple[Value, int]
"""A tensor may exist with 16 bits and with 8. This names one of the two."""


class Observed:
    """Holds the observers of the quantised tensors."""

    def __init__(self) -> None:
        self.histograms: dict[Value, HistogramObserver] = {}
        self.before_softmax: dict[Node, HistogramObserver] = {}
        """These observe a softmax's input, without what lies so far below its row's maximum that it has no effect."""
        self.channels: dict[Node, ChannelRanges] = {}
        """These observe each layer's input by channel."""

    def observe(
        self, model: Model, placement: Placement, calibration: Calibration, masked: Mapping[Value, float]
    ) -> None:
        """Observes what has not been observed yet. `masked` has the number that some tensors hold where masked."""
        graph, b = model.graph, Builder()
        fresh = {x: HistogramObserver() for x in placement.rounded if x not in self.histograms}
        observers: list[tuple[Value, Observer]] = [*fresh.items()]
        by_input: dict[tuple[Value, int], ChannelRanges] = {}
        for node in placement.nodes:
            if isinstance(node.op, ops.Softmax) and node not in self.before_softmax:
                observers.append((_effective_input(b, node), self.before_softmax.setdefault(node, HistogramObserver())))
            elif (layer := Layer.of(node)) and node not in self.channels:
                key = node.inputs[0], layer.channel_axis
                self.channels[node] = by_input.setdefault(key, ChannelRanges(layer.channel_axis))
        observers += [(x, ranges) for (x, _), ranges in by_input.items()]
        values = list(dict.fromkeys(x for x, _ in observers))
        recorder = Recorder(model, Graph(graph.inputs, graph.nodes + b.nodes, graph.outputs), values, calibration)
        for _, sample in calibration.samples("Calibrating"):
            arrays = dict(zip(values, recorder(sample)))
            for x, observer in observers:
                observer.add(arrays[x])
        self.histograms |= fresh
        self._add_unseen(fresh, masked, pixel_values(graph))

    def _add_unseen(
        self, fresh: Mapping[Value, HistogramObserver], masked: Mapping[Value, float], pixels: Set[Value]
    ) -> None:
        """Adds what is known to occur though no sample held it: a mask's number, and every value of a pixel."""
        for x, seen in fresh.items():
            if x in pixels:
                seen.add(np.tile(np.arange(256), 8))
            elif x in masked and max(map(abs, seen.limits)) < abs(masked[x]) / 2:
                unseen = np.full(min(seen.count // 8 + 1, 1 << 16), masked[x])
                softmaxes = (each for node, each in self.before_softmax.items() if node.inputs[0] is x)
                for observer in (seen, *softmaxes):
                    observer.add(unseen)


def _effective_input(b: Builder, softmax: Node) -> Value:
    assert isinstance(softmax.op, ops.Softmax)
    (x,), axis = softmax.inputs, softmax.op.axis
    greatest = b.reduce(ops.ReduceMax, x, [axis])
    return b.select(b.less(greatest, MASKED), 0, b.maximum(x, b.sub(greatest, negligible_distance(x.shape[axis]))))


class SharedQuantParams:
    """Groups the tensors that share one scale and zero point, up to a constant factor.

    Each group is a tree, whose root holds the error models of all its members.
    """

    def __init__(self, placement: Placement, observed: Observed, widths: Widths) -> None:
        self._placement, self._observed, self.widths = placement, observed, widths
        self._parents: dict[Form, tuple[Form, float]] = {}
        self._error_models: dict[Form, dict[object, ErrorModel]] = defaultdict(dict)
        self._choices: dict[Form, Choice] = {}
        self._joins: list[tuple[Node, Value]] = []
        self._compared: list[Node] = []
        for node in placement.nodes:
            self._connect(node)
        for x in placement.rounded:
            leaves = x in placement.graph.outputs or any(user not in placement.nodes for user in placement.users[x])
            if leaves:
                seen = observed.histograms[x]  # Rare extremes, such as detections, may be all that the reader is after.
                self._add_error_model(self._read(None, x), (x, None), replace(ErrorModel.of(seen), kept=seen.limits))
        for x in reversed(placement.rounded):
            if len(widths.forms(x)) > 1:  # The narrow form is made from the wide one, which must therefore hold it.
                for key, error_model in self._error_models[x, NARROW].items():
                    self._add_error_model((x, WIDE), (key, NARROW), error_model)
        self.makers = {(x, bits): self._root((x, bits))[0] for x in placement.rounded for bits in widths.forms(x)}
        """This maps each form to the earliest one that it is selected from and shares its parameters with."""
        for node, x in reversed(self._joins):
            self._join_if_cheap(node, x)
        for node in self._compared:
            self._join(*(self._read(node, x) for x in node.inputs))

    def of(self, x: Value, bits: int) -> QuantParams:
        root, factor = self._root((x, bits))
        qparams = self._choice(root).qparams
        return qparams._replace(scale=float(np.float32(qparams.scale * factor)))

    def noise(self, x: Value, bits: int) -> float:
        return self._choice(self._root((x, bits))[0]).noise

    def coarsen(self, factors: Mapping[Form, float]) -> None:
        """Multiplies the scales of these forms, and of all that share them."""
        by_root: dict[Form, float] = {}
        for form, factor in factors.items():
            root = self._root(form)[0]
            by_root[root] = max(by_root.get(root, 1), factor)
        for root, factor in by_root.items():
            qparams, noise = self._choice(root)
            self._choices[root] = Choice(qparams._replace(scale=qparams.scale * factor), noise * factor**2)

    def _read(self, reader: Node | None, x: Value) -> Form:
        return x, self.widths.read(reader, x)

    def _result(self, x: Value) -> Form:
        return x, self.widths.of(x)

    def _choice(self, root: Form) -> Choice:
        if root not in self._choices:
            self._choices[root] = choose_qparams(list(self._error_models[root].values()), _dtype(root))
        return self._choices[root]

    def _root(self, form: Form) -> tuple[Form, float]:
        total = 1.0
        while form in self._parents:
            form, factor = self._parents[form]
            total *= factor
        return form, total

    def _add_error_model(self, form: Form, key: object, error_model: ErrorModel) -> None:
        root, factor = self._root(form)
        self._error_models[root][key] = error_model.divided(factor)

    def _connect(self, node: Node) -> None:
        placement, seen = self._placement, self._observed.histograms
        if chain := placement.chains.get(node.output):
            self._connect_chain(node.output, chain)
            return
        if node.output.dtype is BOOL and all(x in placement.rounded for x in node.inputs):
            self._compared.append(node)
        chosen = chosen_from(node) if node.output in placement.rounded else ()
        varying = [x for x in dict.fromkeys(chosen) if x in placement.rounded]
        for x in (x for x in node.inputs if x in placement.rounded and x not in varying):
            softened = self._observed.before_softmax.get(node)
            self._add_error_model(self._read(node, x), node if softened else x, ErrorModel.of(softened or seen[x]))
        if len(varying) == 1 and len(chosen) == 1:
            self._parents[self._result(node.output)] = self._read(node, varying[0]), 1.0
            if not candidates(node):  # Interpolation narrows the range, but a clipped operand still shows in it.
                self._add_error_model(self._read(node, varying[0]), varying[0], ErrorModel.of(seen[varying[0]]))
            return
        for x in varying:
            self._add_error_model(self._read(node, x), (node, x), ErrorModel.of(seen[x]))
            self._joins.append((node, x))
        if isinstance(node.op, ops.Indexing) and node.inputs[0].const is not None and chosen:
            # Other rows of the table will be looked up than the samples did.
            self._add_error_model(self._result(node.output), node, error_model_of_constant(node.inputs[0]))

    def _connect_chain(self, result: Value, chain: ElementwiseChain) -> None:
        placement, seen = self._placement, self._observed.histograms
        is_inside = all(placement.continues_chain(user, result) for user in placement.users.get(result, []))
        if is_inside and result not in placement.rounded:
            return
        source = self._read(chain.nodes[0], chain.source)
        if result in placement.rounded and (factor := scale_factor(chain)) and source[1] == self.widths.of(result):
            self._parents[self._result(result)] = source, factor
        elif result.dtype is FLOAT32:
            self._add_error_model(source, chain, ErrorModel.of(seen[chain.source], chain.results))
        else:
            self._add_error_model(source, chain.source, ErrorModel.of(seen[chain.source]))

    def _join(self, x: Form, y: Form) -> None:
        """Merges two groups, since only values with equal parameters can be compared exactly."""
        (own, own_factor), (other, other_factor) = self._root(x), self._root(y)
        if own != other:
            self._parents[own] = other, other_factor / own_factor
            self._error_models[other] |= {
                k: each.divided(other_factor / own_factor) for k, each in self._error_models[own].items()
            }
            self._choices.pop(other, None)

    def _join_if_cheap(self, node: Node, x: Value) -> None:
        """An operand with the parameters of the result that is selected from it is rounded once, not twice."""
        (own, own_factor), (other, other_factor) = (
            self._root(self._read(node, x)),
            self._root(self._result(node.output)),
        )
        if own == other:
            self._error_models[own].pop((node, x))
            self._choices.pop(own, None)
            return
        factor = other_factor / own_factor
        rest = {key: each.divided(factor) for key, each in self._error_models[own].items() if key != (node, x)}
        both = {**self._error_models[other], **rest}
        apart = self._choice(own).noise + self._choice(other).noise
        together = choose_qparams(list(both.values()), _dtype(other))
        if not rest or together.noise <= _SHARING_COST * apart:
            self._parents[own] = other, factor
            self._error_models[other], self._choices[other] = both, together


def _dtype(form: Form) -> DType:
    return dtypes.integer(form[1], signed=True)


def error_model_of_constant(constant: Value) -> ErrorModel:
    seen = HistogramObserver()
    for _ in range(2):  # Two equal samples say that no other will reach further.
        seen.add(constant.array())
    return ErrorModel.of(seen)
