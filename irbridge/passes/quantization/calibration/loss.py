"""Measures what quantisation costs: at each output, and by the layer that causes it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from irbridge.build.builder import Builder
from irbridge.errors import UsageError, quoted
from irbridge.ir import Array, Graph, Model, TensorType, Value, dims
from irbridge.ir.dtypes import BOOL
from irbridge.ir.graph import Origin
from irbridge.ir.loss import LayerLoss, OutputLoss
from irbridge.passes.quantization.calibration.insertion import Plan, build
from irbridge.passes.quantization.calibration.observation import Calibration, Recorder

_MOST_SAMPLES = 128
_PRODUCTS_FOR_LAYERS = 1e11
"""Finding the costliest layers takes a run for each layer and sample, and may use this many products."""
_COST_OF_SWITCHING = 100
"""Switching a weight takes about as long as multiplying by it this often."""
_FEWEST_LAYERS, _MOST_LAYERS, _MOST_SAMPLES_PER_LAYER, _LISTED_LAYERS = 12, 64, 8, 10


class Noise:
    """Sums the signal and the error of one output over samples."""

    def __init__(self) -> None:
        self.signal = self.error = 0.0
        self.equal = self.count = 0

    def add(self, got: Array, wanted: Array) -> None:
        self.count += wanted.size
        if got.shape != wanted.shape:  # The size depends on the data, so nothing can be paired.
            got = np.zeros_like(wanted)
        got, wanted = (x.astype(np.float64)[np.isfinite(wanted)] for x in (got, wanted))
        self.signal += float(np.square(wanted).sum())
        self.error += float(np.square(np.nan_to_num(got, nan=0, posinf=0, neginf=0) - wanted).sum())
        self.equal += int((got == wanted).sum())

    @property
    def share(self) -> float:
        return self.error / self.signal if self.signal else 0.0

    def loss(self, name: str, is_float: bool) -> OutputLoss:
        return (
            OutputLoss(name, decibels(self.share), None)
            if is_float
            else OutputLoss(name, None, self.equal / max(self.count, 1))
        )


def decibels(share: float) -> float | None:
    return round(10 * math.log10(1 / share), 2) if share else None


def output_losses(model: Model, quantized: Graph, calibration: Calibration) -> tuple[list[OutputLoss], int]:
    """Returns the loss of each output, and the number of samples that it was measured on."""
    count = len(model.outputs)
    exact, rounded = (Recorder(model, graph, graph.outputs[:count], calibration) for graph in (model.graph, quantized))
    noises, done = [Noise() for _ in model.outputs], 0
    for label, sample in calibration.samples("Measuring the loss", _MOST_SAMPLES):
        for port, noise, got, wanted in zip(model.outputs, noises, rounded(sample), exact(sample)):
            if wanted.dtype.kind == "f" and np.isnan(wanted).any():
                raise UsageError(f"{label}: the float model gives NaN for it in output {quoted(port.name)}")
            noise.add(got, wanted)
        done += 1
    ends = zip(model.outputs, model.output_values, noises)
    return [noise.loss(port.name, x.dtype.is_float) for port, x, noise in ends], done


def layer_losses(model: Model, plan: Plan, products: int, calibration: Calibration) -> list[LayerLoss]:
    """The layers with the most noise of their own are quantised one at a time, and judged at the outputs."""
    weights = sum(dims.fixed(x.size) for x in model.graph.constants())
    runs = int(_PRODUCTS_FOR_LAYERS / max(products + _COST_OF_SWITCHING * weights, 1))
    ranked = sorted(plan.noise, key=lambda layer: -plan.noise[layer])
    suspects = ranked[: min(max(runs // 2, _FEWEST_LAYERS), _MOST_LAYERS)]
    switches = _Switches(suspects)
    graph = build(plan, switches)
    floats = [x for x in graph.outputs[: len(model.outputs)] if x.dtype.is_float]
    if not (floats and (layers := list(switches.inputs))):
        return []
    recorder, noises = (
        Recorder(model, graph, floats, calibration),
        {layer: [Noise() for _ in floats] for layer in layers},
    )
    for _, sample in calibration.samples(
        "Ranking the layers", min(max(runs // len(layers), 1), _MOST_SAMPLES_PER_LAYER)
    ):
        states = recorder.states
        wanted = recorder(sample, [np.array(False)] * len(layers))
        next_states = recorder.states
        for layer in layers:
            recorder.states = states
            for noise, *pair in zip(
                noises[layer], recorder(sample, [np.array(each is layer) for each in layers]), wanted
            ):
                noise.add(*pair)
        recorder.states = next_states
    worst = sorted(((max(noise.share for noise in noises[layer]), layer) for layer in layers), reverse=True)
    return [
        LayerLoss(*layer, found) for share, layer in worst[:_LISTED_LAYERS] if (found := decibels(share)) is not None
    ]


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
