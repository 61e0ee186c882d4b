"""Bias correction: each layer takes back the mean of the errors that reach it, and of those that its weight makes."""

from __future__ import annotations

import numpy as np

from irbridge.ir import Array, Model, dims
from irbridge.passes.quantization.calibration.insertion import Plan, build_probe
from irbridge.passes.quantization.calibration.observation import Calibration, Recorder
from irbridge.passes.quantization.calibration.weights import corrected_bias

_MOST_SAMPLES = 256
_HALF_TRUSTED = 16
"""The mean of a few rounding errors is mostly chance. A mean of this many is given half its weight."""


class _Means:
    """Averages each element of a tensor and of its quantised twin, over the samples that have the first's shape."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.count = 0

    def add(self, *pair: Array) -> None:
        self.arrays = self.arrays or [np.zeros(pair[0].shape, np.float32) for _ in pair]
        if all(array.shape == self.arrays[0].shape and np.isfinite(array).all() for array in pair):
            self.count += 1
            for mean, array in zip(self.arrays, pair):
                mean += (array - mean) / self.count


def correct_biases(model: Model, plan: Plan, calibration: Calibration) -> int:
    """Corrects the plan's biases, and returns roughly how many multiplications the layers take in one run."""
    if not plan.layers:
        return 0
    graph, twins = build_probe(plan)
    recorder, means = Recorder(model, graph, [*twins, *twins.values()], calibration), {x: _Means() for x in twins}
    for _, sample in calibration.samples("Correcting the biases", _MOST_SAMPLES):
        arrays = recorder(sample)
        for each, *pair in zip(means.values(), arrays, arrays[len(twins) :]):
            each.add(*pair)
    products = 0
    for node, (layer, weight, _) in plan.layers.items():
        mean, rounded_mean = means[node.inputs[0]].arrays
        places = mean.size // mean.shape[layer.channel_axis]
        trust = (seen := places * means[node.inputs[0]].count) / (seen + _HALF_TRUSTED)
        rounded_mean = mean + np.float32(trust) * (rounded_mean - mean)
        plan.layers[node] = layer, weight, corrected_bias(layer, weight, mean, rounded_mean)
        products += dims.fixed(weight.source.size) * places
    return products
