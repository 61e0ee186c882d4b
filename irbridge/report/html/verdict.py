"""Words the banner at the top of a page. It is green only if every output was compared, with no loss and no warning."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from irbridge.errors import Remedy, counted, quoted
from irbridge.ir.loss import OutputLoss
from irbridge.report.html.markup import Markup, joined, tag
from irbridge.report.records import Report
from irbridge.report.text import output_loss
from irbridge.verify.results import Divergence, OutputComparison, Verification

_LOSSY_KINDS = ("quantized", "compressed", "requantized")
_ROUNDING_DB = 70
"""Outputs with at least this signal to noise differ by no more than float32 arithmetic explains."""


def is_uncompared(output: OutputComparison) -> bool:
    """Says whether an output passed only because it was empty, or had no finite value, on every sample."""
    return output.ok and output.cosine is None


def comparison_verdict(checked: Verification) -> str:
    first, second = (f"{model} (run on {runtime})" for model, runtime in zip(checked.models, checked.runtimes))
    return f"{first} was compared with {second}, on {counted(checked.samples, 'sample')}."


def verdict(report: Report, warnings: int, link_to: Callable[[str], Markup]) -> Markup:
    checks = [each for each in (report.verification, report.npu_verification) if each is not None]
    uncompared = [x.name for checked in checks[:1] for x in checked.outputs if is_uncompared(x)]
    losses = list(_losses(report))
    if not all(checks):
        tone, headline = "bad", "The outputs differ, so the result was not written."
    elif not checks:
        tone, headline = "caution" if losses or warnings else "", "Converted, but not verified."
    elif uncompared:
        tone, headline = "caution", "Not fully verified."
    elif losses:
        tone, headline = "caution", "Converted with a loss of accuracy."
    else:
        tone, headline = "caution" if warnings else "good", "Verified: the outputs agree."
    lines: list[str] = [*(_culprit(x.first_divergence, link_to) for x in checks if x.first_divergence), *losses]
    lines += [f"Output {quoted(name)} was not compared, since no sample gave it a value." for name in uncompared]
    lines += [comparison_verdict(x) + f" They {'agree' if x else 'differ'}." * (not uncompared) for x in checks]
    lines += [] if checks else [f"Pass {Remedy('verify', True)} to compare the result with its source."]
    count = f"There {'is' if warnings == 1 else 'are'} {counted(warnings, 'warning')} below."
    opening = tag("p", tag("b", headline), f" {count}" * bool(warnings))
    return tag("div", opening, *(tag("p", line) for line in lines), id="verdict", class_=tone)


def _culprit(found: Divergence, link_to: Callable[[str], Markup]) -> Markup:
    lead = "No one node is at fault. The error builds up, and shows from " if found.kind == "drift" else ""
    return joined([lead or "The first node that differs is ", link_to(found.node), "."])


def _losses(report: Report) -> Iterator[str]:
    checked = report.verification
    if checked is not None and not checked.ok:
        return
    if measured := [each for each in (report.loss, report.quantization) if each]:
        # After the outputs, the quantiser lists the tensors on which integer outputs depend.
        yield from _worst_outputs([x for each in measured for x in each.outputs[: len(report.source.outputs)]])
    elif any(note.kind in _LOSSY_KINDS for note in report.notes) and checked is None:
        yield "The conversion is lossy, and its effect on the outputs was not measured."
    elif checked is not None:
        ratios = [(x.snr_db, x.name) for x in checked.outputs if x.snr_db is not None and x.snr_db < _ROUNDING_DB]
        for ratio, name in sorted(ratios)[:1]:
            yield f"Against the source, the worst output, {quoted(name)}, has a signal to noise of {ratio:.1f} dB."


def _worst_outputs(outputs: Sequence[OutputLoss]) -> Iterator[str]:
    for worst in sorted((x for x in outputs if x.snr_db is not None), key=lambda x: x.snr_db or 0)[:1]:
        figures = f"has this signal to noise: {output_loss(worst)}"
        yield f"Against the float model, the worst output, {quoted(worst.name)}, {figures}."
    for share, name in sorted((x.agreement, x.name) for x in outputs if x.agreement is not None)[:1]:
        yield f"In output {quoted(name)}, {share:.1%} of the elements equal those of the float model."
