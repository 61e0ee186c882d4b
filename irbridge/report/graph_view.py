"""Turns the graph into data for the page's script: each group's layout, and each node's facts."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from irbridge.errors import counted, printable, quoted
from irbridge.ir import Model, Note, Origin
from irbridge.report.layout import Point, laid_out
from irbridge.report.outline import Group, Leaf, outline
from irbridge.report.text import byte_size

MARKS = {"divergence": "first divergence", "float_island": "float island", "device_risk": "device risk"}

# As page.css sets the text of a box.
_CHARACTER, _LINE, _PADDING = 7.3, 15, 10
_LONGEST_LINE, _LONGEST_LABEL = 34, 200
_WIDEST_FAN, _MOST_LISTED = 6, 8
_GATE = 6.0, 6.0
"""This is the size of the dots where a group's inputs enter and its results leave."""


class GraphView:
    def __init__(
        self, source: Model, lowered: Model, notes: Sequence[Note], errors: Mapping[str, float], culprit: str | None
    ) -> None:
        self._root, self._errors, self._culprit = outline(source), errors, culprit
        self._became: dict[str, Counter[str]] = {}
        for node in lowered.graph.walk():
            self._became.setdefault(node.origin.name, Counter())[node.op.name] += 1
        self._notes: dict[str, dict[Note, None]] = {}
        shared = ((str(Origin(name)), note) for name, note in lowered.noted_nodes)
        for subject, note in (*((note.subject, note) for note in notes), *shared):
            self._notes.setdefault(subject, {})[note] = None
        self._users: dict[Leaf, list[Leaf]] = {}
        for leaf in self._root.leaves():
            for source_leaf in leaf.sources:
                self._users.setdefault(source_leaf, []).append(leaf)

    def data(self) -> dict[str, Any]:
        return self._group(self._root)

    def _group(self, group: Group) -> dict[str, Any]:
        children = [self._group(each) if isinstance(each, Group) else self._leaf(each) for each in group.children]
        edges = self._edges(group)
        gates = sorted({end for edge in edges for end in edge if end >= len(children)})
        places = {end: place for place, end in enumerate((*range(len(children)), *gates))}
        sizes = (*(child["size"] for child in children), *(_GATE for _ in gates))
        layout = laid_out(sizes, tuple((places[start], places[end]) for start, end in edges))
        count = sum(child.get("count", 1) for child in children)
        marks = [mark for mark in MARKS if any(mark in child["marks"] for child in children)]
        return _box(group.label, f"{counted(count, 'node')}", marks) | {
            "count": count,
            "children": [child | {"at": centre} for child, centre in zip(children, layout.centres)],
            "gates": layout.centres[len(children) :],
            "edges": [
                {"ends": [places[end] for end in edge], "route": route} for edge, route in zip(edges, layout.routes)
            ],
            "extent": layout.size,
        }

    def _edges(self, group: Group) -> list[tuple[int, int]]:
        """Lists the edges between a group's children by position. The next two positions are its entry and exit."""
        places = {
            leaf: place
            for place, child in enumerate(group.children)
            for leaf in (child.leaves() if isinstance(child, Group) else [child])
        }
        entry, exit = len(group.children), len(group.children) + 1
        inward = ((places.get(source, entry), place) for leaf, place in places.items() for source in leaf.sources)
        outward = (
            (place, exit) for leaf, place in places.items() if not places.keys() >= set(self._users.get(leaf, ()))
        )
        return _without_fans([(start, end) for start, end in dict.fromkeys((*inward, *outward)) if start != end])

    def _leaf(self, leaf: Leaf) -> dict[str, Any]:
        notes = self._notes.get(f"{leaf.operator} {quoted(leaf.name)}" if leaf.is_port else str(Origin(leaf.name)), {})
        kinds = {note.kind for note in notes} | (
            {"divergence"} if leaf.name == self._culprit and not leaf.is_port else set()
        )
        facts = [("Name", leaf.name), ("Operator", leaf.operator), ("Result", leaf.result)]
        facts += [("Input from", source.name) for source in dict.fromkeys(leaf.sources)][:_MOST_LISTED]
        facts += [("Used by", counted(len(set(self._users[leaf])), "node"))] if leaf in self._users else []
        facts += [
            ("Weight", f"{x.name} {x.type}, {byte_size(x.const.nbytes)}".strip()) for x in leaf.weights if x.const
        ]
        if not leaf.is_port:
            became = self._became.get(leaf.name, Counter()).items()
            facts.append(
                ("Became", ", ".join(f"{n} {op}" if n > 1 else op for op, n in became) or "part of a neighbour")
            )
            facts += [("Relative error", f"{self._errors[leaf.name]:.2g}")] if leaf.name in self._errors else []
        facts += [(MARKS.get(note.kind, note.kind).capitalize(), note.detail) for note in notes]
        weight = f"{leaf.weights[0].type}" if leaf.weights else ""
        title, subtitle = (leaf.name, leaf.result) if leaf.is_port else (leaf.operator, weight)
        return _box(title, subtitle, [mark for mark in MARKS if mark in kinds]) | {
            "name": printable(leaf.name),
            "port": leaf.is_port,
            "facts": [(label, printable(text)) for label, text in facts],
        }


def _without_fans(edges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Keeps the lines from a box that feeds many, as a mask does, only to the first and to those with no other."""
    fed = Counter(start for start, _ in edges)
    reached, first = {end for start, end in edges if fed[start] <= _WIDEST_FAN}, dict(reversed(edges))
    return [
        (start, end) for start, end in edges if fed[start] <= _WIDEST_FAN or end == first[start] or end not in reached
    ]


def _box(title: str, subtitle: str, marks: list[str]) -> dict[str, Any]:
    """A box is as large as its text, so that none is cut off."""
    lines = [textwrap.wrap(printable(text[:_LONGEST_LABEL]), _LONGEST_LINE) for text in (title, subtitle)]
    # Letters beyond ASCII may be twice as wide.
    widest = max((sum(1 if c.isascii() else 2 for c in line) for part in lines for line in part), default=0)
    size: Point = round((widest + 2) * _CHARACTER + 2 * _PADDING), max(sum(map(len, lines)), 1) * _LINE + _PADDING
    return {"title": lines[0], "subtitle": lines[1], "size": size, "marks": marks}
