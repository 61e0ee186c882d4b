"""Turns the outline into nested boxes for the page's script, each group with a layout of its children.

A line that crosses a group's border does so at a gate, of which there is one for each node whose result crosses. So
the script can join the lines inside an open group to those around it.
"""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from irbridge.errors import counted, printable
from irbridge.report.html.layout import Point, laid_out
from irbridge.report.outline import Group
from irbridge.report.source_nodes import SourceNode

# These follow the font that page.css gives a box.
_CHARACTER, _LINE, _PADDING = 7.3, 15, 10
_LONGEST_LINE, _LONGEST_LABEL = 34, 200


class Boxes:
    """`marks` has the marks of every node, in the order of the script's list of nodes."""

    def __init__(self, marks: Mapping[SourceNode, Sequence[str]]) -> None:
        self._marks = marks
        self._numbers = {node: number for number, node in enumerate(marks)}

    def of_group(self, group: Group) -> dict[str, Any]:
        children = [self.of_group(each) if isinstance(each, Group) else self._of_node(each) for each in group.children]
        places = {
            node: place
            for place, child in enumerate(group.children)
            for node in (child.nodes() if isinstance(child, Group) else [child])
        }
        entries = list(dict.fromkeys(source for node in places for source in node.sources if source not in places))
        exits = [node for node in places if any(user not in places for user in node.users)]
        gates = {node: place for place, node in enumerate((*entries, *exits), len(children))}
        lines = [(places.get(x, gates.get(x, 0)), place, x) for node, place in places.items() for x in node.sources]
        edges: dict[tuple[int, int], dict[int, None]] = {}
        for start, end, source in (*lines, *((places[node], gates[node], node) for node in exits)):
            if start != end:
                edges.setdefault((start, end), {})[self._numbers[source]] = None
        layout = laid_out(tuple(child["size"] for child in children), len(entries), len(exits), tuple(edges))
        count = sum(not node.is_port for node in places)
        marks = list(dict.fromkeys(mark for child in children for mark in child["marks"]))
        return _box(group.label, counted(count or len(places), "node" if count else "port"), marks) | {
            "label": printable(group.label),
            "count": count,
            "extent": layout.size,
            "children": [child | {"at": centre} for child, centre in zip(children, layout.centres)],
            "gates": [{"source": self._numbers[node], "at": layout.centres[place]} for node, place in gates.items()],
            "edges": [
                {"ends": ends, "sources": list(sources), "route": route}
                for (ends, sources), route in zip(edges.items(), layout.routes)
            ],
        }

    def _of_node(self, node: SourceNode) -> dict[str, Any]:
        title = node.name if node.is_port else node.operator
        return _box(title, node.result, self._marks[node]) | {"node": self._numbers[node]}


def _box(title: str, subtitle: str, marks: Sequence[str]) -> dict[str, Any]:
    """A box is as large as its text, so that none is cut off."""
    lines = [textwrap.wrap(printable(text[:_LONGEST_LABEL]), _LONGEST_LINE) for text in (title, subtitle)]
    # Letters beyond ASCII may be twice as wide.
    widest = max((sum(1 if c.isascii() else 2 for c in line) for part in lines for line in part), default=0)
    size: Point = round((widest + 2) * _CHARACTER + 2 * _PADDING), max(sum(map(len, lines)), 1) * _LINE + _PADDING
    return {"title": lines[0], "subtitle": lines[1], "size": size, "marks": marks}
