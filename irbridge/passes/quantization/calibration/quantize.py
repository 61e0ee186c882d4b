"""This pass quantises a float model: it prepares, calibrates, chooses widths, rounds, and measures the loss."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from irbridge.analysis.reachability import upstream
from irbridge.errors import Problem, Remedy, UsageError, printable
from irbridge.ir import Graph, Model, Node, Value, dtypes
from irbridge.ir.liveness import remove_dead_nodes
from irbridge.ir.loss import OutputLoss, Quantization
from irbridge.lowering.target import Target
from irbridge.options import WriteOptions
from irbridge.passes.exemptions import exempt_nodes
from irbridge.passes.obstacles import opaque_nodes, unknown_inputs
from irbridge.passes.precision import as_float32
from irbridge.passes.quantization.calibration import equalization, findings, mixing, pixels
from irbridge.passes.quantization.calibration.correction import correct_biases
from irbridge.passes.quantization.calibration.costs import Costs
from irbridge.passes.quantization.calibration.insertion import Plan, build, coarsen_for_integers
from irbridge.passes.quantization.calibration.loss import Judge, compared_tensors, layer_losses
from irbridge.passes.quantization.calibration.masks import Masks
from irbridge.passes.quantization.calibration.observation import Calibration, Observer, Recorder
from irbridge.passes.quantization.calibration.parts import PartObserver, split_output
from irbridge.passes.quantization.calibration.placement import Placement
from irbridge.passes.quantization.calibration.preparation import finish_softmaxes, prepare
from irbridge.passes.quantization.calibration.samples import SampleSurvey
from irbridge.passes.quantization.calibration.sensitivity import Sensitivity
from irbridge.passes.quantization.calibration.sharing import Observed, SharedQuantParams
from irbridge.passes.quantization.calibration.weights import WeightRounder
from irbridge.passes.quantization.calibration.widths import NARROW, WIDE, Read, Widths, find_uses
from irbridge.passes.quantization.islands import has_quantized_activations
from irbridge.passes.retyping import types_in

_MARGINS = (1.3, 2.0, math.inf)
"""Each attempt to reach the least signal to noise widens this many times what seems to be needed."""


def quantize_model(
    model: Model, options: WriteOptions, target: Target, calibrator: Callable[[Model], Calibration]
) -> list[Problem]:
    """Quantises the activations as the options say, and the weights to int8. The loss goes to `model.quantization`."""
    if has_quantized_activations(model.graph):
        raise UsageError(
            f"{printable(model.label)} is quantised already; leave out {Remedy('quantize')} and {Remedy('calibration')}"
        )
    others = {dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT64} & types_in(model.graph)
    if problems := unknown_inputs(model) + opaque_nodes(model.graph) or as_float32(model, others):
        return problems
    _Quantizer(model, options, target, calibrator(model)).run()
    return []


class _Attempt(NamedTuple):
    plan: Plan
    graph: Graph
    losses: list[OutputLoss]
    samples: int


class _Quantizer:
    """It changes the float graph in place and keeps its nodes, so that what it has observed stays valid."""

    def __init__(self, model: Model, options: WriteOptions, target: Target, calibration: Calibration) -> None:
        self.model, self.options, self.target, self.calibration = model, options, target, calibration
        self.bits = NARROW if options.quantize == "int8" else WIDE
        prepare(model.graph, options.keep_float, self.bits)
        self.exempt = exempt_nodes(model.graph, options.keep_float)
        self.masks, self.samples = Masks(model.graph, self.exempt), SampleSurvey(model)
        self.judge = self._condition()
        self.placement = Placement(model.graph, self.exempt)
        if not self.placement.rounded:
            raise UsageError(f"{printable(model.label)} has no float layer that {Remedy('quantize')} could quantise")
        self.samples.refuse_unusable(upstream(model.graph, self.placement.rounded), self.masks.sources)
        self.observed, self.rounder = Observed(), WeightRounder()
        self._observe()
        shapes = {x: seen.shape for x, seen in self.observed.histograms.items()}
        self.costs = Costs(self.placement, shapes, target.quantization)
        normalized = pixels.normalized_pixels(model.graph)
        self.uses = find_uses(self.placement)
        self.wide: set[Read] = {read for read in self.uses if read[1] in normalized}
        self.steps: list[mixing.Step] | None = None
        self.taken: list[mixing.Step] = []

    def _condition(self) -> Judge:
        """Makes the tensors inside the graph easier to quantise, and leaves its float results as they are."""
        model, graph, reference = self.model, self.model.graph, self.model.clone()
        groups, compared = equalization.find_groups(graph, self.exempt), compared_tensors(model, graph)
        watchers = [PartObserver(each.value, self.exempt) if each.is_decisive else None for each in compared]
        observers: list[tuple[Value, Observer]] = [*self.masks.observers]
        observers += [(layer.node.inputs[0], ranges) for group in groups for layer, ranges in group.readers]
        observers += [(each.value, watcher) for each, watcher in zip(compared, watchers) if watcher]
        recorder = Recorder(model, graph, [x for x, _ in observers], self.calibration) if observers else None
        for label, sample in self.calibration.samples("Surveying the ranges"):
            self.samples.add(label, sample)
            for (_, observer), array in zip(observers, recorder(sample) if recorder else ()):
                observer.add(array)
        equalization.equalize(groups, self.bits)
        self.masks.bound()
        self.exempt |= self.masks.float_nodes
        parts = [watcher.parts() if watcher else None for watcher in watchers]
        for index, each in enumerate(parts[: len(model.outputs)]):
            if each and (producer := graph.outputs[index].producer) and producer not in self.exempt:
                self.exempt.add(split_output(graph, index, each, self.exempt))
        finish_softmaxes(graph, self.exempt)
        remove_dead_nodes(graph)
        return Judge(reference, self.calibration, parts, self.masks)

    def _observe(self) -> None:
        self.observed.observe(self.model, self.placement, self.calibration, self.masks.unseen)

    def run(self) -> None:
        model, options, outlier = self.model, self.options, self.samples.outlier(self.masks.sources)
        # Wider tensors would only hide a wrong sample.
        sensitivity = self._sensitivity() if self.bits == NARROW and outlier is None else None
        if sensitivity and sensitivity.total > mixing.GOOD_NOISE:
            self._take(mixing.cheap_steps(self._steps(sensitivity), sensitivity.total))
        cheap, attempt = len(self.taken), self._attempt()
        attempt = self._widened_to_least_snr(attempt, sensitivity) if sensitivity else attempt
        lowest = min(self._figures(attempt.losses), default=math.inf)
        if outlier and lowest < findings.least_beside_outlier(options.min_snr):
            raise findings.outlier_error(outlier)
        costliest, widened = (
            layer_losses(self.judge, attempt.plan, self.costs.work),
            findings.widened(self.taken, cheap),
        )
        found = Quantization(str(options.quantize), attempt.samples, tuple(attempt.losses), tuple(costliest), widened)
        if lowest < options.min_snr:
            raise findings.accuracy_error(model, found, self.judge, options)
        findings.note_all(model, found, self.judge, options, self.target, outlier)
        findings.note_float_layers(model, options.keep_float, self.masks.float_nodes)
        model.float_graph, model.graph, model.quantization = model.graph, attempt.graph, found

    def _widened_to_least_snr(self, attempt: _Attempt, sensitivity: Sensitivity) -> _Attempt:
        allowed = 10 ** (-self.options.min_snr / 10)
        for margin in _MARGINS:
            excess = sum(max(10 ** (-db / 10) - allowed, 0) for db in self._figures(attempt.losses))
            if excess and (more := mixing.further_steps(self._steps(sensitivity), self.taken, margin * excess)):
                self._take(more)
                attempt = self._attempt()
        return attempt

    def _figures(self, losses: list[OutputLoss]) -> list[float]:
        pairs = zip(self.judge.compared, losses)
        return [loss.snr_db for each, loss in pairs if each.is_decisive and loss.snr_db is not None]

    def _sensitivity(self) -> Sensitivity | None:
        if not (self.uses and any(each.is_decisive for each in self.judge.compared)):
            return None
        narrow = SharedQuantParams(self.placement, self.observed, Widths(self.placement))
        return Sensitivity(self.judge, self.placement, self.uses, narrow, self.costs.work)

    def _steps(self, sensitivity: Sensitivity) -> list[mixing.Step]:
        def smoothing_for(nodes: list[Node]) -> equalization.Smoothing | None:
            return equalization.find_smoothing(self.placement, nodes, self.observed.channels)

        if self.steps is None:
            self.steps = mixing.possible_steps(
                self.placement, self.uses, sensitivity.by_use(), self.costs, smoothing_for
            )
        return self.steps

    def _take(self, steps: list[mixing.Step]) -> None:
        self.taken += steps
        for step in steps:
            if step.smoothing:
                self.wide.add((equalization.smooth(self.model.graph, step.smoothing), step.use.value))
            else:  # A layer that has been smoothed reads another value by now.
                self.wide |= {(node, node.inputs[0] if step.widens_layer and node else x) for node, x in step.reads}
        if any(step.smoothing for step in steps):
            self.placement = Placement(self.model.graph, self.exempt)
            self._observe()

    def _attempt(self) -> _Attempt:
        shared = SharedQuantParams(self.placement, self.observed, Widths(self.placement, self.wide, self.bits))
        leaves_float = self.bits == NARROW and WIDE not in self.target.quantization.activation_bits
        plan = Plan(self.placement, shared, self.rounder, leaves_wide_float=leaves_float)
        coarsen_for_integers(plan, self.target.quantization)
        correct_biases(self.model, plan, self.calibration, self.costs.work)
        quantized = build(plan)
        return _Attempt(plan, quantized, *self.judge.losses(quantized))
