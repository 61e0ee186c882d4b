"""Builds the part of a page that can be explored: the plot, the graph with its panel, and the table of layers.

The markup here is a frame. The script fills it from the data that is embedded beside it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from irbridge.errors import counted, printable, quoted
from irbridge.ir import Note, Origin
from irbridge.report.html.boxes import Boxes
from irbridge.report.html.counts import listed
from irbridge.report.html.markup import Markup, joined, json_block, tag
from irbridge.report.inspection import Inspection
from irbridge.report.layers import LayerRecorder
from irbridge.report.records import Layer, LayerComparison, Report
from irbridge.report.source_nodes import SourceNode
from irbridge.report.text import byte_size
from irbridge.verify.results import divergence_lines

_MARKS = {
    "divergence": "first divergence",
    "unsupported": "cannot be written",
    "warning": "warning",
    "float_island": "float island",
    "device_risk": "device risk",
    "widened": "widened",
    "kept_wide": "kept wide",
    "kept_float": "kept float",
}
"""Notes of these kinds colour their nodes, and each kind gets a button that steps through them."""
_RELATIVE_ERROR = (
    "A layer's relative error is the root-mean-square difference in its result, divided by that result's standard "
    "deviation. It includes the errors of the layers before it. A node whose result has no counterpart has no point."
)
_CONTROLS = (
    "Drag or scroll to move, and pinch or hold Ctrl and scroll to zoom. The arrow keys, +, - and 0 do the same. "
    "Click a group to open or close it, and a node for its facts. In the search, Enter goes to the next match."
)


class Explorer:
    """`layers` is empty for a model that was not converted. `notes` pairs each note with a subject that it concerns."""

    def __init__(
        self,
        recorder: LayerRecorder,
        notes: Iterable[tuple[str, Note]],
        layers: Sequence[Layer] = (),
        comparison: LayerComparison | None = None,
    ) -> None:
        self.nodes, self._recorder, self._comparison = recorder.nodes, recorder, comparison
        self._layers = {layer.node: layer for layer in layers}
        self._measured_parts = {x.part_of: x.node for x in layers if x.error is not None}
        self._numbers = {node: number for number, node in enumerate(recorder.nodes)}
        self._by_name = {node.name: node for node in sorted(recorder.nodes, key=lambda node: not node.is_port)}
        self._notes: dict[str, dict[Note, None]] = {}
        for subject, note in notes:
            self._notes.setdefault(subject, {})[note] = None

    @classmethod
    def of_conversion(cls, report: Report, recorder: LayerRecorder) -> Explorer:
        notes = list(report.notes)
        for checked in (report.verification, report.npu_verification):
            if checked is not None and (found := checked.first_divergence):
                lines = divergence_lines(found)
                notes.append(Note("divergence", str(Origin(found.node)), lines[len(lines) > 1]))
        shared = ((str(Origin(name)), note) for name, note in recorder.noted_nodes)
        return cls(recorder, [*((x.subject, x) for x in notes), *shared], report.layers, report.layer_comparison)

    @classmethod
    def of_inspection(cls, found: Inspection, recorder: LayerRecorder) -> Explorer:
        notes = [*found.notes, *(Note("unsupported", *problem) for problem in found.problems)]
        return cls(recorder, ((note.subject, note) for note in notes))

    def link_to(self, name: str) -> Markup:
        """Returns a link that selects the node of this name, or the plain name if the graph has no such node."""
        node = self._by_name.get(name)
        return joined([name]) if node is None else tag("button", name, class_="link", data_node=self._numbers[node])

    def markup(self) -> Markup:
        marks = {node: self._marks(node) for node in self.nodes}
        data = {
            "nodes": [self._node_data(node) for node in marks],
            "root": Boxes(marks).of_group(self._recorder.root),
            "tolerance": self._comparison and self._comparison.tolerance,
        }
        used = {mark for each in marks.values() for mark in each}
        hint = tag("p", "Select a node in the graph, the plot or the table to see its facts.", class_="hint")
        graph = tag("div", tag("div", id="stage"), id="graph", tabindex=0, role="group", aria_label="Graph")
        viewer = tag("div", graph, tag("aside", hint, id="panel", tabindex=-1), id="viewer")
        explorer = tag("div", _tools(used), viewer, id="explorer")
        parts = [*self._plot("divergence" in used), explorer, tag("p", _CONTROLS, class_="hint"), *self._table()]
        return tag("section", tag("h2", "Layers"), *parts, json_block(data, id="model-data"))

    def _notes_on(self, node: SourceNode) -> Iterable[Note]:
        return self._notes.get(f"{node.operator} {quoted(node.name)}" if node.is_port else str(Origin(node.name)), ())

    def _marks(self, node: SourceNode) -> list[str]:
        kinds = {note.kind for note in self._notes_on(node)}
        return [mark for mark in _MARKS if mark in kinds]

    def _node_data(self, node: SourceNode) -> dict[str, Any]:
        layer = None if node.is_port else self._layers.get(node.name)
        fields: dict[str, Any] = {"weight": node.weight_bytes or None, "work": node.multiply_accumulates or None}
        fields["weightText"] = byte_size(node.weight_bytes) if node.weight_bytes else None
        if layer:
            fields |= {"error": layer.error, "cycles": layer.cycles}
            fields["errorText"] = None if layer.error is None else f"{layer.error:.2g}"
            if layer.part_of is None:
                fields["became"] = listed(layer.became, len(layer.became)) or "no operator of its own"
            else:
                fields["host"] = self._numbers[self._by_name[layer.part_of]]
        facts = [
            ("Became", fields.get("became")),
            ("Relative error", fields.get("errorText") or (layer and self._comparison and self._why_no_error(layer))),
            ("Weights", fields["weightText"]),
            ("Multiply-accumulates", fields["work"] and f"{fields['work']:,}"),
            ("Cycles", layer and layer.cycles and f"{layer.cycles:,}"),
            *((_MARKS.get(x.kind, x.kind.replace("_", " ")).capitalize(), x.detail) for x in self._notes_on(node)),
        ]
        return {key: item for key, item in fields.items() if item is not None} | {
            "name": printable(node.name),
            "operator": printable(node.operator),
            "result": printable(node.result),
            "port": node.is_port,
            "facts": _texts(facts),
            "attributes": _texts(node.attributes),
            "quantization": _texts(() if node.is_port else self._recorder.quantization.get(node.name, ())),
            "operands": [
                {
                    "name": printable(x.name),
                    "type": printable(x.type),
                    "sources": [self._numbers[source] for source in x.sources],
                    "details": [*map(printable, x.details)],
                }
                for x in node.operands
            ],
        }

    def _why_no_error(self, layer: Layer) -> str:
        if (part := self._measured_parts.get(layer.node)) is not None:
            return f"measured after {part}, which is part of it"
        return "none, since its result has no counterpart"

    def _plot(self, has_divergence: bool) -> Iterator[Markup]:
        count = sum(layer.error is not None for layer in self._layers.values())
        if not (self._comparison and count):
            return
        entries = {"within": f"{counted(count, 'layer')}, in the order in which they run"}
        if (tolerance := self._comparison.tolerance) is not None:
            entries = {"within": "within the tolerance", "over": "beyond it"}
            entries |= {"divergence": _MARKS["divergence"]} if has_divergence else {}
            entries |= {"limit": f"the outputs' tolerance, {tolerance:.2g}" if tolerance else "outputs must be equal"}
        yield tag("p", f"The plot shows the relative error of {self._comparison.description}.")
        yield tag("p", _RELATIVE_ERROR, class_="hint")
        plot = tag("div", id="plot", role="group", aria_label="Relative error by layer")
        yield tag("div", tag("div", id="plot-axis"), plot, id="plot-frame")
        yield tag("ul", *(tag("li", text, class_=kind) for kind, text in entries.items()), id="legend")

    def _table(self) -> Iterator[Markup]:
        layers, nodes = self._layers.values(), self.nodes
        numbers = [
            ("error", "Relative error", any(layer.error is not None for layer in layers)),
            ("weight", "Weights", True),
            ("work", "Multiply-accumulates", any(node.multiply_accumulates for node in nodes)),
            ("cycles", "Cycles", any(layer.cycles for layer in layers)),
        ]
        headings = [
            tag("th", tag("button", text), data_key=key) for key, text in (("name", "Node"), ("operator", "Operator"))
        ]
        headings += [
            tag("th", tag("button", text), data_key=key, data_numeric="", class_="number")
            for key, text, is_known in numbers
            if is_known
        ]
        headings += [tag("th", tag("button", "Became"), data_key="became")] * bool(layers)
        yield tag("div", tag("table", tag("thead", tag("tr", *headings)), tag("tbody"), id="layers"), id="layer-frame")
        pages = tag("button", "Previous", id="previous-page"), tag("button", "Next", id="next-page")
        yield tag("div", *pages, tag("span", id="page-range"), id="pages", class_="tools")


def _tools(marks: set[str]) -> Markup:
    prompt = "Find nodes and groups"
    return tag(
        "div",
        tag("input", id="search", type="search", placeholder=prompt, aria_label=prompt),
        tag("span", id="found", role="status"),
        *(tag("button", text, class_=mark, data_mark=mark) for mark, text in _MARKS.items() if mark in marks),
        tag("button", "Open all", id="open-all"),
        tag("button", "Close all", id="close-all"),
        tag("button", "\N{MINUS SIGN}", id="zoom-out", aria_label="Zoom out"),
        tag("button", "+", id="zoom-in", aria_label="Zoom in"),
        tag("button", "Fit", id="fit"),
        class_="tools",
    )


def _texts(pairs: Iterable[tuple[str, Any]]) -> list[tuple[str, str]]:
    return [(printable(label), printable(text)) for label, text in pairs if text]
