"""The shapes that each input may have. Core ML needs a default and bounds for every size that is not fixed."""

from __future__ import annotations

from collections.abc import Mapping

from irbridge.errors import quoted
from irbridge.formats.coreml.description import Flexibility
from irbridge.ir import Dim, Expr, Model, Shape, dims

_USUAL_BOUNDS = 1, 4096


def input_flexibility(model: Model, ios: int) -> list[Flexibility]:
    shapes = [value.shape for value in model.input_values]
    names = dims.symbols_in(size for shape in shapes for size in shape)
    if not names:
        return [Flexibility(dims.fixed_shape(shape)) for shape in shapes]
    choices = [choice for choice in model.dim_choices if all(name in choice for name in names)]
    bounds = {name: _bounds(model, name) for name in names}
    defaults = _defaults(model, bounds, choices)
    if choices and ios < 18 and enumerates_several_inputs(model):
        model.note("range", "the inputs", "before iOS 18 only one input has enumerated shapes, so they became ranges")
        choices = []
    lows, highs = ({name: pair[end] for name, pair in bounds.items()} for end in (0, 1))
    return [
        Flexibility(_at(shape, defaults)) if not dims.symbols_in(shape)
        else Flexibility(_at(shape, defaults), choices=tuple(_at(shape, choice) for choice in choices)) if choices
        else Flexibility(_at(shape, defaults), ranges=tuple(zip(_at(shape, lows), _at(shape, highs))))
        for shape in shapes
    ]  # fmt: skip


def enumerates_several_inputs(model: Model) -> bool:
    return bool(model.dim_choices) and sum(not value.type.is_static for value in model.input_values) > 1


def _at(shape: Shape, sizes: Mapping[str, Dim]) -> tuple[int, ...]:
    return tuple(min(max(dims.fixed(dims.substitute(size, sizes)), 0), dims.LARGEST_SIZE) for size in shape)


def _bounds(model: Model, name: str) -> tuple[int, int]:
    if sizes := [choice[name] for choice in model.dim_choices if name in choice]:
        return min(sizes), max(sizes)
    low, high = model.dim_ranges.get(name, (_USUAL_BOUNDS[0], None))
    if high is None:
        high = max(_USUAL_BOUNDS[1], low, model.dim_defaults.get(name, 0))
        detail = f"Core ML needs bounds, so it takes {low}..{high}; pass --dim {name}=LOW..HIGH for others"
        model.note("range", f"dimension {quoted(name)}", detail)
    return low, high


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
