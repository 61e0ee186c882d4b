"""Plots the error of each layer against the tolerance, as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from irbridge.report.markup import Markup, tag
from irbridge.verify.results import LayerError

_LEFT, _TOP, _WIDTH, _HEIGHT, _EXACT_GAP = 56, 12, 1000, 200, 26
_SMALLEST_ERROR, _LARGEST_ERROR, _FEWEST_DECADES = 1e-12, 1e3, 4


def error_plot(layers: Sequence[LayerError], tolerance: float, culprit: str | None) -> Markup:
    """The scale is logarithmic, and spans the errors and the tolerance. Equal results have a row of their own."""
    powers = [_power(error) for error in (tolerance, *(layer.error for layer in layers)) if error > 0] or [0.0]
    high = math.floor(max(powers)) + 1
    low = min(math.ceil(min(powers)) - 1, high - _FEWEST_DECADES)

    def level(error: float) -> float:
        share = (high - _power(error)) / (high - low) if error > 0 else 1 + _EXACT_GAP / _HEIGHT
        return round(_TOP + share * _HEIGHT, 1)

    rows = [(10.0**power, f"1e{power}") for power in range(low, high + 1, 1 + (high - low) // 9)]
    parts = [part for error, label in (*rows, (0.0, "exact")) for part in _rule(level(error), label, "grid")]
    step = (_WIDTH - 12) / max(len(layers) - 1, 1)
    for index, layer in enumerate(layers):
        kind = "culprit" if layer.node == culprit else "over" if layer.error > tolerance > 0 else ""
        place = {
            "cx": round(_LEFT + 6 + index * step, 1),
            "cy": level(layer.error),
            "r": 6 if kind == "culprit" else 2.5,
        }
        parts.append(
            tag("circle", tag("title", f"{layer.node}: {layer.error:.2g}"), class_=kind, data_node=layer.node, **place)
        )
    parts += _rule(level(tolerance), "", "limit")
    caption = f"tolerance at the outputs, {tolerance:.2g}" if tolerance else "the outputs must be exact"
    parts.append(tag("text", caption, x=_LEFT + 4, y=level(tolerance) - 5, class_="limit"))
    bottom = _TOP + _HEIGHT + _EXACT_GAP + 24
    parts.append(tag("text", "nodes of the source, in the order in which they run", x=_LEFT, y=bottom))
    return tag("svg", *parts, viewBox=f"0 0 {_LEFT + _WIDTH + 4} {bottom + 6}", id="plot", role="img")


def _power(error: float) -> float:
    return math.log10(min(max(error, _SMALLEST_ERROR), _LARGEST_ERROR))


def _rule(y: float, label: str, kind: str) -> Iterator[Markup]:
    yield tag("line", x1=_LEFT, x2=_LEFT + _WIDTH, y1=y, y2=y, class_=kind)
    if label:
        yield tag("text", label, x=_LEFT - 8, y=y + 4, text_anchor="end")
