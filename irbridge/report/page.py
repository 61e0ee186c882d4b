"""Writes a report as one page that needs no other file and no network."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable, Iterator
from importlib import resources

from irbridge._version import VERSION
from irbridge.driver.summary import ModelSummary
from irbridge.errors import Remedy, counted
from irbridge.ir import Model
from irbridge.ir.loss import OutputLoss
from irbridge.report.error_plot import error_plot
from irbridge.report.graph_view import MARKS, GraphView
from irbridge.report.markup import Markup, joined, json_block, table, tag
from irbridge.report.records import Report
from irbridge.report.text import byte_size, format_title, loss_title, note_lines, output_loss, port_type
from irbridge.verify.results import Verification, divergence_lines


def page(report: Report, source: Model, lowered: Model) -> str:
    style, script = (
        Markup((resources.files(__package__) / name).read_text("utf-8")) for name in ("page.css", "page.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    title = f"{report.source.name} \N{RIGHTWARDS ARROW} {report.result.name}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        Markup('<meta name="viewport" content="width=device-width">'),
        tag("title", title),
        tag("style", style),
    )
    footer = tag("footer", f"irbridge {VERSION}")
    body = tag("body", tag("h1", title), *_sections(report, source, lowered), footer, tag("script", script))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _sections(report: Report, source: Model, lowered: Model) -> Iterator[Markup]:
    checked, sides = report.verification, (report.source, report.result)
    if checked is None:
        yield tag(
            "p", f"Converted, but not verified: pass {Remedy('verify', True)} to compare the two.", class_="verdict"
        )
    else:
        text = "Verified: the outputs agree." if checked.ok else "The outputs differ, so the result was not written."
        yield tag("p", text, class_=f"verdict {'good' if checked.ok else 'bad'}")
    yield tag("div", *map(_model, ("Before", "After"), sides), class_="sides")
    needs = [f"{key}: {v if isinstance(v, str) else ', '.join(v)}" for key, v in report.requirements.items() if v]
    yield tag("h2", "What changed")
    yield tag("ul", *(tag("li", line) for line in note_lines(report.notes) or ["Nothing but the format."]))
    if needs:
        yield joined([tag("h2", "What a runtime needs"), tag("ul", *(tag("li", line) for line in needs))])
    if report.quantization or report.loss:
        yield from _accuracy(report)
    if checked is not None:
        yield from _verification(checked)
    yield from _graph(report, source, lowered)
    yield tag("h2", "Operators")
    yield tag("div", *map(_operators, ("Before", "After"), sides), class_="sides")


def _graph(report: Report, source: Model, lowered: Model) -> Iterator[Markup]:
    checked = report.verification
    errors = {layer.node: layer.error for layer in checked.layers} if checked is not None else {}
    data = GraphView(source, lowered, report.notes, errors, _culprit(checked)).data()
    search = tag("input", id="search", type="search", placeholder="Find a node; Enter for the next", aria_label="Find")
    marks = (tag("button", MARKS[mark], class_=f"mark {mark}", data_mark=mark) for mark in data["marks"])
    yield tag("h2", "Graph")
    yield tag("div", search, tag("span", id="found"), *marks, tag("button", "Close all", id="close"), id="tools")
    hint = tag("p", "These are the source's nodes. Click a group to open or close it, and a node for its facts.")
    yield tag("div", tag("div", id="graph"), tag("aside", hint, id="facts"), id="viewer")
    yield json_block(data, id="graph-data")


def _accuracy(report: Report) -> Iterator[Markup]:
    def losses(title: str, outputs: Iterable[OutputLoss]) -> Markup:
        return joined([tag("p", title), table(("Output", "Result"), ((x.name, output_loss(x)) for x in outputs))])

    yield tag("h2", "Accuracy")
    if found := report.quantization:
        yield losses(f"The quantised graph: {loss_title(found.samples, 'calibration')}.", found.outputs)
        yield tag("p", "The layers that cost most, by the worst output when each alone is quantised.")
        rows = ((x.node, x.operator or "input", f"{x.snr_db:.1f} dB") for x in found.costliest_layers)
        yield table(("Node", "Operator", "Signal to noise"), rows)
    if loss := report.loss:
        yield losses(f"The written model: {loss_title(loss.samples, loss.data)}.", loss.outputs)


def _culprit(checked: Verification | None) -> str | None:
    return checked.first_divergence.node if checked is not None and checked.first_divergence else None


def _model(heading: str, model: ModelSummary) -> Markup:
    sides = ("input", model.inputs), ("output", model.outputs), ("state", model.states)
    ports = table(("", "Name", "Type"), ((side, port.name, port_type(port)) for side, each in sides for port in each))
    facts = f"{format_title(model)}, {byte_size(model.size)}, {counted(sum(model.operators.values()), 'operator')}"
    return tag("section", tag("h2", heading), tag("p", facts), ports)


def _operators(heading: str, model: ModelSummary) -> Markup:
    most = max(model.operators.values(), default=1)
    ranked = sorted(model.operators.items(), key=lambda item: -item[1])
    rows = (
        (name, count, tag("div", class_="bar", style=f"width:{160 * count // most + 1}px")) for name, count in ranked
    )
    return tag("section", table((heading, "Count", ""), rows))


def _verification(checked: Verification) -> Iterator[Markup]:
    def number(figure: float | None, form: str) -> str:
        return "" if figure is None else format(figure, form)

    yield tag("h2", "Verification")
    yield tag("p", "; ".join(f"{model} ran on {runtime}" for model, runtime in zip(checked.models, checked.runtimes)))
    rows = (
        (each.name, number(each.max_error, ".3g"), number(each.cosine, ".6f"), each.tolerance, each.problem or "ok")
        for each in checked.outputs
    )
    yield table(("Output", "Largest error", "Cosine", "Tolerance", "Verdict"), rows)
    yield tag("ul", *(tag("li", line) for line in (*divergence_lines(checked.first_divergence), *checked.warnings)))
    if checked.layers:
        yield tag("h3", "Relative error by layer")
        yield tag("p", "Both models on irbridge's evaluator. Click a point to find its node.")
        yield error_plot(checked.layers, checked.tolerance, _culprit(checked))
