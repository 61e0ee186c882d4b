"""The report's two pictures, as inline SVG."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from irbridge.ir import Model, Origin, Value
from irbridge.report.markup import Markup, tag
from irbridge.verify.results import LayerError

_ROW, _LANE, _MOST_LANES, _MOST_ROWS = 22, 12, 32, 20_000
_SMALLEST_ERROR = 1e-9


def error_plot(layers: Sequence[LayerError], culprit: str | None) -> Markup:
    """Relative error against position in the graph, on a logarithmic scale."""
    left, width, height = 56, 900, 220
    powers = [math.log10(max(layer.error, _SMALLEST_ERROR)) for layer in layers]
    low = math.floor(min(powers))
    high = max(math.ceil(max(powers)), low + 1)

    def level(power: float) -> float:
        return round(10 + (high - power) / (high - low) * height, 1)

    parts = []
    for power in range(low, high + 1):
        parts.append(tag("line", x1=left, x2=left + width, y1=level(power), y2=level(power), class_="grid"))
        parts.append(tag("text", f"1e{power}", x=left - 8, y=level(power) + 4, text_anchor="end"))
    points = [(round(left + 6 + i * (width - 12) / max(len(layers) - 1, 1), 1), level(p)) for i, p in enumerate(powers)]
    parts.append(tag("polyline", points=" ".join(f"{x},{y}" for x, y in points)))
    for layer, (x, y) in zip(layers, points):
        kind, radius = ("culprit", 6) if layer.node == culprit else ("", 2.5)
        parts.append(tag("circle", tag("title", f"{layer.node}: {layer.error:.2g}"), cx=x, cy=y, r=radius, class_=kind))
    parts.append(tag("text", "nodes of the source, in the order in which they run", x=left, y=height + 32))
    return tag("svg", *parts, viewBox=f"0 0 {left + width + 4} {height + 40}", class_="plot", role="img")


class _Row(NamedTuple):
    """A source node or a port, and the earlier rows that feed it."""

    name: str
    operator: str
    type: str
    sources: list[int]


def _rows(model: Model) -> list[_Row]:
    graph = model.graph
    rows = [_Row(name, "input", str(value.type), []) for name, value in zip(model.input_names, graph.inputs)]
    place: dict[Value, int] = {value: index for index, value in enumerate(graph.inputs)}
    previous: Origin | None = None
    for node in graph.nodes:
        if node.origin != previous:
            rows.append(_Row(node.origin.name, node.origin.operator or node.op.name, "", []))
        previous, index = node.origin, len(rows) - 1
        rows[index].sources.extend(place[x] for x in node.inputs if x in place and place[x] != index)
        rows[index] = rows[index]._replace(type=str(node.output.type) if node.outputs else "")
        place.update(dict.fromkeys(node.outputs, index))
    for name, value in zip(model.output_names, graph.outputs):
        rows.append(_Row(name, "output", str(value.type), [place[value]] if value in place else []))
    return rows


def _lanes(rows: Sequence[_Row]) -> list[int]:
    """As in a version history: a node holds a lane until its last user, and takes the leftmost free one."""
    last_use = {source: index for index, row in enumerate(rows) for source in row.sources}
    lanes: list[int] = []
    free = list(range(len(rows)))
    for index, row in enumerate(rows):
        for source in set(row.sources):
            if last_use[source] == index:
                heapq.heappush(free, lanes[source])
        lanes.append(heapq.heappop(free) if index in last_use else free[0])
    return [lane % _MOST_LANES for lane in lanes]


def graph_picture(source: Model, lowered: Model, errors: Mapping[str, float], culprit: str | None) -> Markup:
    """One row for each source node, so that a large graph scrolls and can be searched, and never shrinks."""
    all_rows = _rows(source)
    rows = all_rows[:_MOST_ROWS]
    became: dict[str, Counter[str]] = {}
    for node in lowered.graph.walk():
        became.setdefault(node.origin.name, Counter())[node.op.name] += 1
    points = [(10 + lane * _LANE, index * _ROW + _ROW // 2) for index, lane in enumerate(_lanes(rows))]
    edges, labels = [], []
    for row, (x, y) in zip(rows, points):
        for from_x, from_y in (points[source] for source in dict.fromkeys(row.sources)):
            edges.append(f"M{from_x} {from_y}V{y - _ROW + 6}C{from_x} {y - 4} {x} {y - 12} {x} {y}")
        is_port = row.operator in ("input", "output")
        made = ", ".join(f"{n} {op}" if n > 1 else op for op, n in became.get(row.name, Counter()).items())
        error = f"{errors[row.name]:.1e}" if row.name in errors and not is_port else ""
        cells = row.operator, row.name, row.type, "" if is_port else made or "merged", error
        kind = "port" if is_port else "culprit" if row.name == culprit else ""
        labels.append(tag("div", *(tag("span", cell, title=cell) for cell in cells), class_=f"row {kind}"))
    width = max((x for x, _ in points), default=0) + 14
    dots = "".join(f"M{x} {y}h0" for x, y in points)
    lines = tag("path", d="".join(edges), class_="edges"), tag("path", d=dots, class_="dots")
    picture = tag("svg", *lines, width=width, height=len(rows) * _ROW), tag("div", *labels, class_="rows")
    rest = [tag("p", f"{len(all_rows) - len(rows)} more nodes are not drawn.")] * (len(rows) < len(all_rows))
    return tag("div", tag("div", *picture, id="graph"), *rest)
