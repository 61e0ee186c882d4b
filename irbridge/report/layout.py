"""Boxes and the lines between them, placed in layers by Graphviz's `dot`."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import pygraphviz

Point = tuple[float, float]
_POINTS_PER_INCH = 72


class Layout(NamedTuple):
    """In pixels from the top left."""

    size: Point
    centres: list[Point]
    curves: list[list[Point]]
    """For each edge, the points of a cubic spline, and then the tip of its arrow."""


@lru_cache(256)
def laid_out(sizes: tuple[Point, ...], edges: tuple[tuple[int, int], ...]) -> Layout:
    """Graphviz sees only numbers, and no text of the model. Most modules repeat, and are laid out once."""
    graph = pygraphviz.AGraph(directed=True, strict=True, nodesep=0.25, ranksep=0.3)
    graph.node_attr.update(label="", shape="box", fixedsize="true")
    graph.edge_attr.update(arrowsize=0.5)
    for index, (width, height) in enumerate(sizes):
        graph.add_node(index, width=width / _POINTS_PER_INCH, height=height / _POINTS_PER_INCH)
    graph.add_edges_from(edges)
    graph.layout("dot")
    *_, width, height = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.removeprefix("e,").split(","))
        return round(x, 1), round(height - y, 1)

    centres = [point(graph.get_node(index).attr["pos"]) for index in range(len(sizes))]
    routes = ([*map(point, graph.get_edge(*edge).attr["pos"].split())] for edge in edges)
    return Layout((width, height), centres, [[*spline, tip] for tip, *spline in routes])
