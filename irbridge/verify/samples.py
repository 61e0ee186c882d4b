"""Chooses the sizes at which two models are compared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from irbridge.driver.drawn_samples import SLIDING, filling_windows, usual_sizes, with_masks_over_caches
from irbridge.ir import Dim, Model, dims
from irbridge.verify.ports import inputs_of


def choose_sizes(a: Model, b: Model, places: Sequence[int]) -> dict[str, int]:
    """Picks a size for each of A's open dimensions: the one that B fixes, or else one that both allow."""
    return usual_sizes(a, b, _aligned_sizes(a, b, places))


def _aligned_sizes(a: Model, b: Model, places: Sequence[int]) -> list[tuple[Dim, Dim]]:
    pairs = [(inputs_of(a)[place].original_shape, each.original_shape) for place, each in zip(places, inputs_of(b))]
    return [(x, y) for first, second in pairs for x, y in zip(first[::-1], second[::-1])]


def ends_of_ranges(a: Model, b: Model, places: Sequence[int], sizes: Mapping[str, int]) -> list[dict[str, int]]:
    """Returns the sizes with all ranges at their lower ends, with each at its upper end, and each enumerated set."""
    aligned, lows, highs, choices = _aligned_sizes(a, b, places), dict[str, int](), dict[str, int](), []
    pinned = {name for own, other in aligned if (name := dims.symbol_name(own)) and isinstance(other, int)}
    for side, model in enumerate((a, b)):
        names = {dims.symbol_name(pair[side]): own for pair in aligned if (own := dims.symbol_name(pair[0]))}
        for symbol, (low, high) in model.dim_ranges.items():
            if (name := names.get(symbol)) and name not in pinned:
                lows[name] = max(low, lows.get(name, 0))
                highs |= {} if high is None else {name: min(high, highs.get(name, high))}
        choices += [{names[k]: n for k, n in choice.items() if k in names} for choice in model.dim_choices]
    windows = [node.outputs[0].shape for node in a.graph.walk() if isinstance(node.op, SLIDING)]
    lows = {name: low and filling_windows(name, low, windows) for name, low in lows.items()}
    changes = choices or [lows, *({name: high} for name, high in highs.items())]
    ends = (with_masks_over_caches(a, {**sizes, **change}, pinned) for change in changes)
    return list({tuple(end.items()): end for end in ends if end != sizes}.values())
