"""Measures what quantisation costs: at each output, and by the layer that causes it."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from irbridge import ops, progress
from irbridge.analysis.masks import MASKED
from irbridge.analysis.movement import look_through
from irbridge.analysis.reachability import downstream, upstream
from irbridge.build.builder import Builder
from irbridge.errors import UsageError, quoted
from irbridge.ir import Array, Graph, Model, Node, TensorType, Value
from irbridge.ir.dtypes import BOOL
from irbridge.ir.graph import Origin
from irbridge.ir.loss import LayerLoss, OutputLoss, Parts
from irbridge.passes.quantization.calibration.insertion import Plan, build
from irbridge.passes.quantization.calibration.masks import Masks
from irbridge.passes.quantization.calibration.noise import Noise, decibels
from irbridge.passes.quantization.calibration.observation import Calibration, Recorder

_MOST_SAMPLES, _KEPT_BYTES = 128, 64 << 20
_WORK_FOR_LAYERS = 5e10
"""Finding the costliest layers takes a run for each layer and sample, and may use this many multiplications."""
_FEWEST_LAYERS, _MOST_LAYERS, _MOST_SAMPLES_PER_LAYER, _LISTED_LAYERS = 12, 64, 8, 10


@dataclass(frozen=True, kw_only=True)
class Compared:
    """A tensor on which the quantised model is compared with the float one."""

    name: str
    value: Value
    is_decisive: bool
    """Its signal to noise says how good the model is. That is not so for integers, nor for rows after a ranking."""


def compared_tensors(model: Model, graph: Graph) -> list[Compared]:
    """Lists the outputs, and then the scores from which the outputs that are not decisive are chosen."""
    outputs = graph.outputs[: len(model.outputs)]
    chosen = downstream(graph, (y for node in graph.nodes if _ranks(node) for y in node.outputs))
    found = [
        Compared(name=port.name, value=y, is_decisive=y.dtype.is_float and y not in chosen)
        for port, y in zip(model.outputs, outputs)
    ]
    undecided = [each.value for each in found if not each.is_decisive]
    needed, flags = upstream(graph, undecided), {look_through(y, ops.Movement, ops.Cast) for y in undecided}
    for node in (node for node in graph.nodes if not needed.isdisjoint(node.outputs)):
        if _ranks(node) or isinstance(node.op, ops.ArgExtreme) or (node.op.is_comparison and node.output in flags):
            varying = [x for x in node.inputs if x.dtype.is_float and x not in chosen and x.size != 1]
            found += [Compared(name=f"before {node.origin.name}", value=x, is_decisive=True) for x in varying]
    return found


def _ranks(node: Node) -> bool:
    return isinstance(node.op, ops.DataDependent | ops.TopK) and node.op.is_discontinuous


@dataclass(frozen=True, kw_only=True)
class Reference:
    """Holds one sample, with the states before it and what the float model makes of it."""

    label: str
    sample: list[Array]
    states: list[Array]
    wanted: list[Array]
    counts: list[Array | None]
    """This marks the elements of each compared tensor that are neither masked nor in a padded row."""


class Judge:
    """Compares quantised graphs with the float one, as that was before anything was changed for the quantiser."""

    def __init__(self, model: Model, calibration: Calibration, parts: Sequence[Parts | None], masks: Masks) -> None:
        self.model, self.calibration, self._parts, self._has_masks = model, calibration, parts, masks.reach_outputs
        graph, b = model.graph, Builder()
        self.compared = compared_tensors(model, graph)
        self._kept: dict[str, Reference] = {}
        values = [each.value for each in self.compared]
        scores = None if masks.padded_scores is None else graph.nodes[masks.padded_scores].outputs[0]
        if scores and scores.rank > 2 and scores.shape[-1] == scores.shape[-2]:
            values.append(b.reduce(ops.ReduceMax, scores, range(1, scores.rank - 1), keep=False))
        self._recorder = Recorder(model, Graph(graph.inputs, graph.nodes + b.nodes, graph.outputs), values, calibration)

    def references(self, activity: str, most: int) -> Iterator[Reference]:
        self._recorder.states = self.calibration.initial_states()
        for label, sample in self.calibration.samples(activity, most):
            yield self._kept.get(label) or self._reference(label, sample)

    def _reference(self, label: str, sample: list[Array]) -> Reference:
        states, results = self._recorder.states, self._recorder(sample)
        wanted, keys = results[: len(self.compared)], results[len(self.compared) :]
        found = Reference(
            label=label,
            sample=sample,
            states=states,
            wanted=wanted,
            counts=[self._counts(array, *keys) for array in wanted],
        )
        for each, array, counts in zip(self.compared, wanted, found.counts):
            if array.dtype.kind == "f" and (np.isnan(array) & (True if counts is None else counts)).any():
                raise UsageError(f"{label}: the float model gives NaN for it in output {quoted(each.name)}")
        if not states and len(self._kept) * sum(array.nbytes for array in (*sample, *wanted)) < _KEPT_BYTES:
            self._kept[label] = found
        return found

    def _counts(self, array: Array, keys: Array | None = None) -> Array | None:
        """A row is padding if no query of any head may attend to its position."""
        counts = ~(array < MASKED) if self._has_masks and array.dtype.kind == "f" else None
        if keys is None or array.ndim < 3 or array.shape[1] != keys.shape[1] or len(keys) % len(array):
            return counts
        rows = (keys.reshape(len(array), -1, keys.shape[1]) >= MASKED).any(1)
        return rows.reshape(*rows.shape, *[1] * (array.ndim - 2)) & (True if counts is None else counts)

    def noises(self) -> list[Noise]:
        roles = [port.role for port in self.model.outputs] + [None] * len(self.compared)
        ends = zip(self.compared, self._parts, roles)
        return [Noise(parts, is_classifier=bool(role) or _is_classifier(each.value)) for each, parts, role in ends]

    def recorder_for(self, graph: Graph) -> Recorder:
        values = [each.value for each in compared_tensors(self.model, graph)]
        return Recorder(self.model, graph, values, self.calibration)

    def losses(self, quantized: Graph) -> tuple[list[OutputLoss], int]:
        """Returns the loss of each compared tensor, and the number of samples that it was measured on."""
        recorder, noises, count = self.recorder_for(quantized), self.noises(), 0
        for each in self.references("Measuring the loss", _MOST_SAMPLES):
            for noise, got, wanted, counts in zip(noises, recorder(each.sample), each.wanted, each.counts):
                noise.add(got, wanted, each.label, counts)
            count += 1
        return [noise.loss(each.name, each.value.dtype.is_float) for each, noise in zip(self.compared, noises)], count


def _is_classifier(y: Value) -> bool:
    """A classifier ends in a layer or a softmax, and gives one row of scores for each sample."""
    node = look_through(y, ops.Reshape, ops.Cast).producer
    is_rows = y.rank > 0 and isinstance(y.shape[-1], int) and y.shape[-1] > 1 and y.rank <= 2
    return is_rows and node is not None and isinstance(node.op, ops.Linear | ops.Conv | ops.Softmax | ops.LogSoftmax)


class Switchboard:
    """Runs a graph in which inputs switch roundings on, and measures the noise that those cause by themselves."""

    def __init__(self, judge: Judge, graph: Graph, switches: Sequence[Hashable], references: list[Reference]) -> None:
        self._judge, self._switches, self._references = judge, switches, references
        self._recorder = judge.recorder_for(graph)

    def shares(self, on: Collection[Hashable]) -> list[float]:
        """Returns the noise of each decisive tensor, as a share of its signal."""
        noises, settings = self._judge.noises(), [np.array(each in on) for each in self._switches]
        for each in self._references:
            self._recorder.states = each.states
            for noise, got, wanted, counts in zip(
                noises, self._recorder(each.sample, settings), each.wanted, each.counts
            ):
                noise.add(got, wanted, counts=counts)
        progress.advance(1)
        return [noise.share for noise, each in zip(noises, self._judge.compared) if each.is_decisive]


def layer_losses(judge: Judge, plan: Plan, work: float) -> list[LayerLoss]:
    """The layers with the most noise of their own are quantised one at a time, and judged at the outputs."""
    runs = int(_WORK_FOR_LAYERS / max(work, 1))
    ranked = sorted(plan.noise, key=lambda layer: -plan.noise[layer])
    switches = _Switches(ranked[: min(max(runs // 2, _FEWEST_LAYERS), _MOST_LAYERS)])
    graph = build(plan, switches)
    if not (any(each.is_decisive for each in judge.compared) and (layers := list(switches.inputs))):
        return []
    count = min(max(runs // len(layers), 1), _MOST_SAMPLES_PER_LAYER)
    board = Switchboard(judge, graph, layers, list(judge.references("Running the float model", count)))
    progress.begin("Ranking the layers", len(layers))
    worst = sorted(((max(board.shares([layer])), layer) for layer in layers), reverse=True)
    return [LayerLoss(*layer, db) for share, layer in worst[:_LISTED_LAYERS] if (db := decibels(share)) is not None]


class _Switches:
    """An input for each of these layers says whether it is quantised. All other layers are not."""

    def __init__(self, layers: Sequence[Origin]) -> None:
        self._layers = set(layers)
        self.inputs: dict[Origin, Value] = {}

    def __call__(self, b: Builder, layer: Origin, plain: Value, rounded: Value) -> Value:
        if layer not in self._layers:
            return plain
        if layer not in self.inputs:
            self.inputs[layer] = b.input(TensorType(BOOL, ()))
        return b.select(self.inputs[layer], rounded, plain)
