"""Writes a report as one page that needs no other file and no network."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from irbridge._version import VERSION
from irbridge.driver.formats import FORMATS
from irbridge.driver.summary import ModelSummary
from irbridge.errors import counted, group_by_cause
from irbridge.ir import Note
from irbridge.ir.loss import OutputLoss
from irbridge.report.html.counts import result_counts, source_counts
from irbridge.report.html.explorer import Explorer
from irbridge.report.html.markup import Markup, bullets, joined, table, tag
from irbridge.report.html.verdict import comparison_verdict, is_uncompared, verdict
from irbridge.report.inspection import Inspection
from irbridge.report.layers import LayerRecorder
from irbridge.report.records import Report
from irbridge.report.text import (
    WARNING_KINDS,
    byte_size,
    change_lines,
    format_title,
    loss_title,
    note_lines,
    npu_estimate_facts,
    output_loss,
    port_type,
)
from irbridge.verify.results import Verification, divergence_lines

_SCRIPTS = ("model", "geometry", "viewport", "graph", "panel", "search", "plot", "table", "start")
"""These are joined in this order, and each may use what those before it define."""
_SIGNAL_TO_NOISE = (
    "Signal to noise compares the size of an output with the size of its error, in decibels. "
    "At 20 dB the error is a tenth of the output, and at 40 dB a hundredth."
)
_COMPARISON_TERMS = (
    "The largest error is the greatest difference in any one element. The cosine is 1 where the two outputs, taken as "
    "vectors, point the same way, and 0 where they are unrelated. The tolerance is the difference that is allowed."
)


def conversion_page(report: Report, recorder: LayerRecorder) -> str:
    explorer = Explorer.of_conversion(report, recorder)
    title = f"{report.source.name} \N{RIGHTWARDS ARROW} {report.result.name}"
    return _document(title, _conversion_sections(report, explorer))


def inspection_page(found: Inspection, recorder: LayerRecorder) -> str:
    explorer = Explorer.of_inspection(found, recorder)
    return _document(found.model.name, _inspection_sections(found, explorer))


def _document(title: str, sections: Iterable[Markup]) -> str:
    files = resources.files(__package__)
    script = Markup("\n".join((files / "scripts" / f"{name}.js").read_text("utf-8") for name in _SCRIPTS))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", title),
        tag("style", Markup((files / "page.css").read_text("utf-8"))),
    )
    footer = tag("footer", f"irbridge {VERSION}")
    body = tag("body", tag("h1", title), *sections, footer, tag("script", script, type="module"))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _conversion_sections(report: Report, explorer: Explorer) -> Iterator[Markup]:
    checks = [each for each in (report.verification, report.npu_verification) if each is not None]
    warnings = [*_lines_of(report.notes, *WARNING_KINDS), *(line for each in checks for line in each.warnings)]
    changes = change_lines(report.notes)
    needs = [
        f"{_words(key)}: {v if isinstance(v, str) else ', '.join(v)}" for key, v in report.requirements.items() if v
    ]
    yield verdict(report, len(warnings), explorer.link_to)
    yield _listing("Warnings", warnings)
    yield tag("div", _model("Before", report.source, report.notes), _model("After", report.result), class_="sides")
    yield _listing("What changed", changes or ["Nothing but the format."])
    yield _listing("Hints", _lines_of(report.notes, "hint"))
    yield _listing("What a runtime needs", needs)
    if report.npu_estimate:
        yield joined(
            [
                tag("h2", "On the NPU"),
                tag("p", "Vela {}. It needs {}.".format(*npu_estimate_facts(report.npu_estimate))),
            ]
        )
    if report.quantization or report.loss:
        yield from _accuracy(report, explorer)
    for heading, checked in (
        ("Verification", report.verification),
        ("Verification on the NPU", report.npu_verification),
    ):
        if checked is not None:
            yield from _verification(heading, checked)
    yield from [tag("p", _COMPARISON_TERMS, class_="hint")] * bool(checks)
    yield explorer.markup()
    yield tag("h2", "Operators")
    yield tag(
        "p", source_counts(report.source, explorer.nodes), " ", result_counts(report.result, report.layers), id="counts"
    )
    yield tag("div", _operators("Before", report.source), _operators("After", report.result), class_="sides")


def _inspection_sections(found: Inspection, explorer: Explorer) -> Iterator[Markup]:
    if found.target:
        text = f"It {'cannot' if found.problems else 'can'} be written as {FORMATS[found.target].title}."
        causes = bullets(group_by_cause(found.problems))
        yield tag("div", tag("p", tag("b", text)), causes, id="verdict", class_="bad" if found.problems else "good")
    yield _listing("Damage", found.defects)
    yield _listing("Warnings", _lines_of(found.notes, *WARNING_KINDS))
    yield _model("Inputs and outputs", found.model, found.notes)
    yield _listing("As it was read", note_lines(note for note in found.notes if note.kind not in WARNING_KINDS))
    yield explorer.markup()
    yield tag("h2", "Operators")
    yield tag("p", source_counts(found.model, explorer.nodes), id="counts")
    yield _operators("Operator", found.model)
    yield _listing("Metadata", [f"{key[:60]}: {text[:300]}" for key, text in found.metadata.items()])


def _words(key: str) -> str:
    return "NPU" if key == "npu" else key.replace("_", " ").capitalize()


def _lines_of(notes: Iterable[Note], *kinds: str) -> list[str]:
    return note_lines(note for note in notes if note.kind in kinds)


def _listing(heading: str, lines: Sequence[str]) -> Markup:
    section = tag("section", tag("h2", heading), bullets(lines), id=heading.lower().replace(" ", "-"))
    return section if lines else Markup()


def _model(heading: str, model: ModelSummary, notes: Sequence[Note] = ()) -> Markup:
    sides = ("input", model.inputs), ("output", model.outputs), ("state", model.states)
    rows = ((side, port.name, port_type(port)) for side, each in sides for port in each)
    count, size = counted(sum(model.operators.values()), "operator"), byte_size(model.size)
    if any(note.kind == "cut" for note in notes):
        facts = f"{format_title(model)}, {count} in the part that was cut out" + f" of a file of {size}" * bool(
            model.size
        )
    else:
        facts = ", ".join([format_title(model), *[size] * bool(model.size), count])
    return tag("section", tag("h2", heading), tag("p", facts), table(("", "Name", "Type"), rows, wrapping=(1, 2)))


def _operators(heading: str, model: ModelSummary) -> Markup:
    most = max(model.operators.values(), default=1)
    ranked = sorted(model.operators.items(), key=lambda item: -item[1])
    rows = (
        (name, f"{count:,}", tag("div", class_="bar", style=f"width:{100 * count // most + 1}px"))
        for name, count in ranked
    )
    return table((heading, "Count", ""), rows, wrapping=(0,))


def _accuracy(report: Report, explorer: Explorer) -> Iterator[Markup]:
    def losses(title: str, outputs: Iterable[OutputLoss]) -> Markup:
        rows = ((each.name, output_loss(each)) for each in outputs)
        return joined([tag("p", title), table(("Output", "Result"), rows, wrapping=(0, 1))])

    yield tag("h2", "Accuracy")
    yield tag("p", _SIGNAL_TO_NOISE, class_="hint")
    if loss := report.loss:
        yield losses(f"The written model: {loss_title(loss.samples, loss.data)}.", loss.outputs)
    if found := report.quantization:
        yield losses(f"The quantised graph: {loss_title(found.samples, 'calibration')}.", found.outputs)
    if found and found.costliest_layers:
        yield tag(
            "p", "These layers cost most. Each figure is that of the worst output when only this one is quantised."
        )
        rows = ((explorer.link_to(x.node), x.operator or "input", f"{x.snr_db:.1f} dB") for x in found.costliest_layers)
        yield table(("Node", "Operator", "Signal to noise"), rows, wrapping=(0,))


def _verification(heading: str, checked: Verification) -> Iterator[Markup]:
    def number(figure: float | None, form: str) -> str:
        return "" if figure is None else format(figure, form)

    rows = (
        (x.name, "", "", "", "not compared")
        if is_uncompared(x)
        else (x.name, number(x.max_error, ".3g"), number(x.cosine, ".6f"), x.tolerance, x.problem or "agrees")
        for x in checked.outputs
    )
    yield tag("h2", heading)
    yield tag("p", comparison_verdict(checked))
    yield table(("Output", "Largest error", "Cosine", "Tolerance", "Verdict"), rows, wrapping=(0, 4))
    yield bullets([line[0].upper() + line[1:] for line in divergence_lines(checked.first_divergence)])
