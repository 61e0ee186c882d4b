"""Decides the shapes that inputs and outputs may have. Core ML needs a default and bounds for every open size."""

from __future__ import annotations

from collections.abc import Mapping

from irbridge.analysis.caches import cache_lengths
from irbridge.errors import Placeholder, Remedy, quoted
from irbridge.formats.coreml.description import Flexibility
from irbridge.ir import Dim, Expr, Model, Shape, dims
from irbridge.ir.liveness import symbols_of

_USUAL_BOUND = 4096
_SAMPLES_BOUND = 1 << 22
"""This bounds a waveform, and allows more than four minutes at 16 kHz."""
_MOST_CHANNELS = 2


class PortShapes:
    """Either every flexible input has enumerated shapes, as many as the others and taken together, or none has."""

    def __init__(self, model: Model, ios: int) -> None:
        names = symbols_of(model.input_values)
        self._bounds = {name: _bounds(model, name) for name in names}
        self._choices = [choice for choice in model.dim_choices if names and all(name in choice for name in names)]
        self._defaults = _defaults(model, self._bounds, self._choices) if names else {}
        unlisted = [name for name in names if not any(name in choice for choice in model.dim_choices)]
        if 0 < len(unlisted) < len(names):
            detail = (
                f"Core ML does not mix enumerated shapes with ranges, so all became ranges; pass {dims.pin(unlisted)}"
            )
            model.note("range", "the inputs", detail)
        elif self._choices and ios < 18 and enumerates_several_inputs(model):
            detail = "before iOS 18 only one input has enumerated shapes, so they became ranges"
            model.note("range", "the inputs", detail)
            self._choices = []

    def of_input(self, shape: Shape) -> Flexibility:
        default = _at(shape, self._defaults)
        if not dims.symbols_in(shape):
            return Flexibility(default)
        if self._choices:
            return Flexibility(default, choices=tuple(_at(shape, choice) for choice in self._choices))
        lows, highs = (_at(shape, {name: pair[end] for name, pair in self._bounds.items()}) for end in (0, 1))
        return Flexibility(default, ranges=tuple(zip(lows, highs)))

    def of_output(self, shape: Shape) -> Flexibility:
        """An output that is neither fixed nor follows from enumerated inputs is described without a shape."""
        if not (names := dims.symbols_in(shape)):
            return Flexibility(dims.fixed_shape(shape))
        choices = self._choices if self._bounds.keys() >= set(names) else []
        shapes = tuple(dict.fromkeys(_at(shape, choice) for choice in choices))
        return Flexibility(_at(shape, self._defaults), choices=shapes) if len(shapes) > 1 else Flexibility()


def enumerates_several_inputs(model: Model) -> bool:
    is_enumerated = any(choice.keys() >= set(symbols_of(model.input_values)) for choice in model.dim_choices)
    return is_enumerated and sum(not value.type.is_static for value in model.input_values) > 1


def _at(shape: Shape, sizes: Mapping[str, Dim]) -> tuple[int, ...]:
    return tuple(min(max(dims.fixed(dims.substitute(size, sizes)), 0), dims.LARGEST_SIZE) for size in shape)


def largest_sizes(model: Model) -> dict[str, int]:
    return {name: _upper_bound(model, name) for name in symbols_of(model.input_values)}


def _upper_bound(model: Model, name: str) -> int:
    if sizes := [choice[name] for choice in model.dim_choices if name in choice]:
        return max(sizes)
    low, high = model.dim_ranges.get(name, (1, None))
    return max(_usual_bound(model, name), low, model.dim_defaults.get(name, 0)) if high is None else high


def _bounds(model: Model, name: str) -> tuple[int, int]:
    high = _upper_bound(model, name)
    if sizes := [choice[name] for choice in model.dim_choices if name in choice]:
        return min(sizes), high
    low, declared = model.dim_ranges.get(name, (0 if _is_appended_to(model, name) else 1, None))
    if declared is None:
        remedy = Remedy("dims", {name: (Placeholder("LOW"), Placeholder("HIGH"))})
        detail = f"Core ML needs bounds, so it takes {low}..{high}; pass {remedy} for others"
        model.note("range", f"dimension {quoted(name)}", detail)
    return low, high


def _is_appended_to(model: Model, name: str) -> bool:
    """Says whether the dimension is the length of a cache, which is empty at first."""
    return any(dims.symbol_name(length) == name for length in cache_lengths(model.graph))


def _usual_bound(model: Model, name: str) -> int:
    """A signal's length is the last of a float input's sizes, and the others hold only a batch and a few channels."""
    for x in model.input_values:
        is_narrow = x.rank < 3 or dims.is_less(x.shape[1], _MOST_CHANNELS + 1)
        if x.dtype.is_float and 1 <= x.rank <= 3 and dims.symbol_name(x.shape[-1]) == name and is_narrow:
            return _SAMPLES_BOUND
    return _USUAL_BOUND


def _defaults(model: Model, bounds: Mapping[str, tuple[int, int]], choices: list[dict[str, int]]) -> dict[str, int]:
    """Core ML prepares a model for its default shapes on loading, so they must leave no tensor without elements."""
    given = {name: size for name, size in model.dim_defaults.items() if name in bounds}
    if choices:
        return next((choice for choice in choices if given.items() <= choice.items()), choices[0])
    sizes = {name: min(max(given.get(name, 1), low), high) for name, (low, high) in bounds.items()}
    derived = {size: None for node in model.graph.nodes for y in node.outputs for size in y.shape if type(size) is Expr}
    for size in derived:
        names = dims.symbols_in([size])
        free = [name for name in names if name in sizes and name not in given]
        trial = dict(sizes)
        while dims.is_less(dims.substitute(size, trial), 1) and any(trial[name] < bounds[name][1] for name in free):
            trial.update((name, min(max(2 * trial[name], 1), bounds[name][1])) for name in free)
        if dims.is_less(0, dims.substitute(size, trial)):
            sizes = trial
    return sizes
