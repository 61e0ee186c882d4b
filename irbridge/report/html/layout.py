"""Places boxes in layers from top to bottom, and routes the lines between them, with graphlay."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import graphlay

Point = tuple[float, float]
_GATE = {"width": 12, "height": 1}
"""From a narrower box, graphlay lets the lines of a fork leave at a slant."""
_OPTIONS = {
    "direction": "topbottom",
    "spacing": {"layer_gap": 26, "node_gap": 20, "isolated_gap": 20, "dummy_gap": 14, "stub": 10, "port_gap": 14},
    "routing": {"port_sides": "facing_only", "merge_edges": "forks"},
    "effort": "fast",
}


class Layout(NamedTuple):
    """Holds positions in pixels from the top left. A route is the corners of a line from one border to another."""

    size: Point
    centres: list[Point]
    routes: list[list[Point]]


@lru_cache(256)
def laid_out(sizes: tuple[Point, ...], entries: int, exits: int, edges: tuple[tuple[int, int], ...]) -> Layout:
    """Lays out boxes of these sizes, then so many points at the top, then so many at the bottom.

    Most modules of a network repeat, so the results are cached.
    """
    boxes: list[dict[str, object]] = [{"size": {"width": width, "height": height}} for width, height in sizes]
    boxes += [{"size": _GATE, "rank": rank} for rank in ["first"] * entries + ["last"] * exits]
    lines = [{"source": start, "target": end} for start, end in edges]
    drawing = graphlay.layout({"nodes": boxes, "edges": lines}, options=_OPTIONS)

    def point(place: dict[str, float]) -> Point:
        return round(place["x"] - drawing.bounds["min"]["x"], 1), round(place["y"] - drawing.bounds["min"]["y"], 1)

    routes = [[*map(point, edge["points"])] for edge in drawing.edges]
    return Layout(point(drawing.bounds["max"]), [point(node["center"]) for node in drawing.nodes], routes)
