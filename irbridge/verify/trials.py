"""Provides the inputs on which two models are compared: the user's samples, or seeded ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from irbridge.analysis.workload import multiply_accumulates
from irbridge.driver import drawn_samples
from irbridge.driver.pictures import holds_pictures
from irbridge.driver.ranges import beyond_declared_sizes
from irbridge.driver.reading import errors_about
from irbridge.driver.running import fitted, input_arrays
from irbridge.driver.samples import read_samples
from irbridge.errors import IRBridgeError, UnsupportedError, UsageError, quoted
from irbridge.ir import Array, Model, dims, dtypes
from irbridge.options import VerifyOptions
from irbridge.passes.obstacles import unknown_inputs
from irbridge.verify import ports, samples

_CHEAP_WORK = 10**9
"""A number of multiply-accumulates, with an element of any result counted as ten."""
_OTHER_SPREADS = (4, 16, 0.25, 100)


class Trial(NamedTuple):
    label: str
    inputs: tuple[list[Array], list[Array]]
    is_tentative: bool = False
    """Nothing says that the first model can run on it. If it cannot, the trial is left out."""


class Trials:
    def __init__(self, a: Model, b: Model, options: VerifyOptions) -> None:
        for model in (a, b):
            if problems := unknown_inputs(model):
                raise UnsupportedError.listing(f"{model.label} cannot be verified", problems)
        self._a, self._b, self._options = a, b, options
        self._places = ports.pair_inputs(a, b, options.port_map)
        self.warnings: list[str] = []

    def usual(self) -> Iterator[Trial]:
        if self._options.data is not None:
            yield from self._given()
            return
        sizes = samples.choose_sizes(self._a, self._b, self._places)
        work = _work(self._a, sizes)
        for index in range(3 if work <= _CHEAP_WORK else 2):
            yield self._seeded(f"seeded sample {index}", sizes, index)._replace(is_tentative=index > 0)
        for end in samples.ends_of_ranges(self._a, self._b, self._places, sizes):
            if _work(self._a, end) <= max(_CHEAP_WORK, work):
                changed = ", ".join(f"{name}={size}" for name, size in end.items() if sizes[name] != size)
                yield from self._if_possible(f"the seeded sample with {changed}", end, 0)

    def others(self) -> Iterator[Trial]:
        """Yields floats of other sizes and signs, for outputs that the usual trials leave without a finite value."""
        if self._options.data is None and any(value.dtype.is_float for value in self._a.input_values):
            sizes = samples.choose_sizes(self._a, self._b, self._places)
            for index, spread in enumerate(_OTHER_SPREADS):
                yield from self._if_possible(f"the seeded sample {spread} times as large", sizes, index, spread)
                yield from self._if_possible(f"the positive seeded sample times {spread}", sizes, index, spread, True)

    def _given(self) -> Iterator[Trial]:
        data, own, other = self._options.data, ports.inputs_of(self._a), ports.inputs_of(self._b)
        takes_pictures = len(own) == len(other) == 1 and other[0].port.image and not own[0].port.image
        if takes_pictures and holds_pictures(data):  # Only the second model says what pixels mean.
            for label, sample in read_samples(self._b, data).labelled():
                array = own[0].from_original(other[0].to_original(*sample.values()))
                yield self._trial(label, input_arrays(self._a, {own[0].port.name: array}), None)
            return
        for label, sample in read_samples(self._a, data).labelled():
            yield self._trial(label, list(sample.values()), None)

    def _if_possible(
        self, label: str, sizes: Mapping[str, int], index: int, spread: float = 1, positive: bool = False
    ) -> list[Trial]:
        try:
            return [self._seeded(label, sizes, index, spread, positive)._replace(is_tentative=True)]
        except IRBridgeError:
            return []

    def _seeded(
        self, label: str, sizes: Mapping[str, int], index: int, spread: float = 1, positive: bool = False
    ) -> Trial:
        seed = self._options.seed + index
        with errors_about(self._a.label, "make its inputs"):
            arrays = drawn_samples.sample_inputs(self._a, sizes, seed)
        for place, (port, value) in enumerate(zip(self._a.inputs, self._a.input_values)):
            if value.dtype.is_float and not port.image and spread != 1:
                arrays[place] = ((np.abs(arrays[place]) if positive else arrays[place]) * spread).astype(
                    value.dtype.numpy
                )
        return self._trial(label, self._within_quantised_ranges(arrays, seed), seed)

    def _within_quantised_ranges(self, arrays: list[Array], seed: int) -> list[Array]:
        """An input that only one model quantises is drawn from well within the range that it was calibrated for."""
        own, rng = ports.inputs_of(self._a), np.random.default_rng(seed)
        for index, place in enumerate(self._places):
            sides = (self._a, place), (self._b, index)
            ranges = [bounds for side in sides if (bounds := drawn_samples.quantised_range(*side))]
            if len(ranges) == 1 and not any(model.inputs[at].image for model, at in sides):
                drawn = drawn_samples.within(rng, *ranges[0], own[place].to_original(arrays[place]).shape, deviations=8)
                arrays[place] = own[place].from_original(drawn).astype(arrays[place].dtype)
        return arrays

    def _trial(self, label: str, first: list[Array], seed: int | None) -> Trial:
        own, second, sizes = ports.inputs_of(self._a), [], dict[str, int]()
        with errors_about(self._b.label, "make its inputs"):
            for place, each in zip(self._places, ports.inputs_of(self._b)):
                first[place] = ports.as_pixels_allow(
                    own[place], each, first[place], None if seed is None else seed + place
                )
                data = self._narrowed(each, ports.carried(own[place], each, first[place]))
                second.append(fitted(data, each.type, f"input {quoted(each.port.name)}", sizes))
        for model, arrays in ((self._a, first), (self._b, second)):
            if cause := beyond_declared_sizes(model, arrays):
                raise UsageError(f"{model.label}: {cause}, so its runtime would refuse {label}")
        return Trial(label, (first, second))

    def _narrowed(self, each: ports.TypedPort, data: Array) -> Array:
        """Integers that do not fit wrap around, as they would in an app that casts them."""
        dtype = each.type.dtype
        if not (each.port.original_dtype and dtype.is_integer and data.dtype.kind in "iu"):
            return data
        if dtypes.held_exactly(data, dtype) is None:
            self.warnings.append(ports.too_narrow("input", each, self._b))
        return data.astype(dtype.numpy)


def _work(model: Model, sizes: Mapping[str, int]) -> int:
    """Estimates the work of one run. Sizes that depend on the data count as 1."""
    total = 0
    for node in model.graph.walk():
        for amount in (multiply_accumulates(node), *(10 * value.size for value in node.outputs)):
            known = dict.fromkeys(dims.symbols_in([amount]), 1) | dict(sizes)
            total += abs(dims.fixed(dims.substitute(amount, known)))
    return total
