"""Bias correction: each layer takes back the mean of the errors that reach it, and of those that its weight makes."""

from __future__ import annotations

import numpy as np

from irbridge.ir import Array, Model
from irbridge.passes.quantization.calibration.insertion import Plan, build_probe
from irbridge.passes.quantization.calibration.observation import Calibration, Recorder
from irbridge.passes.quantization.calibration.weights import corrected_bias

_FEWEST_SAMPLES, _MOST_SAMPLES, _WORK = 8, 256, 5e10
"""Between these counts, as many samples are used as take this many multiplications."""
_HALF_TRUSTED = 16
"""The mean of a few rounding errors is mostly chance. A mean of this many is given half its weight."""


class _Means:
    """Averages each element of a tensor and of its quantised twin, over the samples that have the first's shape."""

    def __init__(self, channel_axis: int) -> None:
        self._channel_axis, self.has_zero_rows = channel_axis, False
        self.arrays: list[Array] = []
        self.count = 0

    def add(self, *pair: Array) -> None:
        self.has_zero_rows = self.has_zero_rows or not pair[0].any(self._channel_axis).all()
        self.arrays = self.arrays or [np.zeros(pair[0].shape, np.float32) for _ in pair]
        if all(array.shape == self.arrays[0].shape and np.isfinite(array).all() for array in pair):
            self.count += 1
            for mean, array in zip(self.arrays, pair):
                mean += (array - mean) / self.count


def correct_biases(model: Model, plan: Plan, calibration: Calibration, work: float) -> None:
    """One run of the model takes about `work` multiplications."""
    if not plan.layers:
        return
    graph, twins = build_probe(plan)
    recorder = Recorder(model, graph, [*twins, *twins.values()], calibration)
    means = {node.inputs[0]: _Means(layer.channel_axis) for node, (layer, _, _) in plan.layers.items()}
    for _, sample in calibration.samples(
        "Correcting the biases", min(max(int(_WORK / work), _FEWEST_SAMPLES), _MOST_SAMPLES)
    ):
        arrays = recorder(sample)
        for each, *pair in zip(means.values(), arrays, arrays[len(twins) :]):
            each.add(*pair)
    for node, (layer, weight, _) in plan.layers.items():
        if means[node.inputs[0]].has_zero_rows and not layer.bias().any():
            continue  # Rows of zeros must stay zero, since a norm would make a signal out of the smallest bias.
        mean, rounded_mean = means[node.inputs[0]].arrays
        places = mean.size // mean.shape[layer.channel_axis]
        trust = (seen := places * means[node.inputs[0]].count) / (seen + _HALF_TRUSTED)
        rounded_mean = mean + np.float32(trust) * (rounded_mean - mean)
        plan.layers[node] = layer, weight, corrected_bias(layer, weight, mean, rounded_mean)
