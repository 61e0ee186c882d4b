"""Words reports for a terminal. Every line goes through `printable`, since names come from the model."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from irbridge.driver.formats import FORMATS
from irbridge.driver.summary import ModelSummary, PortSummary
from irbridge.errors import Problem, counted, group_by_cause, printable
from irbridge.ir import Note
from irbridge.report.records import Report

if TYPE_CHECKING:
    from irbridge.ir.loss import OutputLoss, Quantization
    from irbridge.report.inspection import Inspection
    from irbridge.runtimes.vela import NpuEstimate

_MOST_LINES = 12
WARNING_KINDS = ("warning", "device_risk")
_LEADING_KINDS = ("selected", "cut", "pinned", "bounded", "frozen", "quantized", "compressed", "precision")
_COSTLIEST_SHOWN = 5
_LONGEST_FORMULA = 160


def byte_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.{unit != 'B':d}f} {unit}"
        count /= 1024
    return f"{count:.2f} GiB"


def format_title(model: ModelSummary) -> str:
    return f"{FORMATS[model.format].title if model.format else 'IR'} {model.version}".strip()


def port_type(port: PortSummary) -> str:
    shape = "" if port.shape is None else f"[{', '.join(map(str, port.shape))}]"
    scaled = "" if port.scale is None else f", scale {port.scale:.9g}, zero point {port.zero_point}"
    return f"{port.dtype}{shape}{scaled}{f', {port.image} image' * bool(port.image)}"


def shortened(lines: list[str], most: int = _MOST_LINES) -> list[str]:
    return lines if len(lines) <= most else [*lines[: most - 1], f"... and {len(lines) - most + 1} more"]


def labelled(label: str, lines: Iterable[str]) -> Iterator[str]:
    for index, line in enumerate(lines):
        yield f"  {'' if index else label:<11}{printable(line)}"


def interface_lines(model: ModelSummary, most: int = _MOST_LINES) -> Iterator[str]:
    for label, ports in (("inputs", model.inputs), ("outputs", model.outputs), ("states", model.states)):
        yield from labelled(label, shortened([f"{port.name}: {port_type(port)}" for port in ports], most))


def note_lines(notes: Iterable[Note]) -> list[str]:
    return group_by_cause(Problem(note.subject, note.detail) for note in notes)


def change_lines(notes: Iterable[Note]) -> list[str]:
    """Words the changes. Those that concern the whole model come first, so that a shortened list keeps them."""
    changes = [note for note in notes if note.kind not in (*WARNING_KINDS, "hint")]
    return note_lines(sorted(changes, key=lambda note: note.kind not in _LEADING_KINDS))


def output_loss(loss: OutputLoss) -> str:
    if loss.agreement is not None:
        return f"{loss.agreement:.1%} of the elements are equal"
    words = _decibels(loss.snr_db, loss.worst_snr_db)
    if loss.parts:
        each = (f"{x.start}..{x.stop - 1} has {_decibels(x.snr_db, x.worst_snr_db)}" for x in loss.parts)
        words = f"along axis {loss.parts[0].axis}, {'; '.join(each)}"
    return words if loss.top1_agreement is None else f"{words}; top-1 agreement {loss.top1_agreement:.1%}"


def _decibels(median: float | None, worst: float | None) -> str:
    usual = "no noise" if median is None else f"{median:.1f} dB"
    return usual if worst is None else f"{usual}, worst sample {worst:.1f} dB"


def loss_title(samples: int, data: str) -> str:
    return f"median signal to noise against the float model, on {counted(samples, f'{data} sample')}"


def _loss_lines(title: str, outputs: Iterable[OutputLoss]) -> list[str]:
    return [title, *shortened([f"{loss.name}: {output_loss(loss)}" for loss in outputs])]


def quantization_lines(found: Quantization) -> Iterator[str]:
    yield from labelled("accuracy", _loss_lines(loss_title(found.samples, "calibration"), found.outputs))
    layers = found.costliest_layers[:_COSTLIEST_SHOWN]
    yield from labelled("costliest", (f"{x.node} ({x.operator or 'input'}): {x.snr_db:.1f} dB alone" for x in layers))


def npu_estimate_facts(estimate: NpuEstimate) -> tuple[str, str]:
    """Words the cycles and the memory that Vela estimates."""
    sizes = {"SRAM": estimate.sram_bytes, "flash": estimate.flash_bytes, "DRAM": estimate.dram_bytes}
    time = f"{1000 * estimate.cycles / estimate.clock_hz:.3g} ms at {estimate.clock_hz / 1e6:,.0f} MHz"
    memory = ", ".join(f"{byte_size(size)} of {name}" for name, size in sizes.items() if size)
    return f"estimates {estimate.cycles:,} cycles on an {estimate.configuration} ({time})", memory


def npu_estimate_lines(estimate: NpuEstimate) -> Iterator[str]:
    yield from labelled("Vela", npu_estimate_facts(estimate))
    layers = list(estimate.layer_cycles.items())[:_COSTLIEST_SHOWN]
    yield from labelled("slowest", (f"{node}: {count:,} cycles" for node, count in layers))


def report_text(report: Report) -> str:
    result = report.result
    content = counted(len(report.functions), "function") if report.functions else _operator_count(result)
    lines = [printable(f"wrote {result.name} ({format_title(result)}, {byte_size(result.size)}, {content})")]
    for name, own in report.functions.items():
        lines += [printable(f"function {name} (from {own.source.name}, {_operator_count(own.result)})"), _details(own)]
    return "\n".join(lines if report.functions else [*lines, _details(report)])


def _operator_count(model: ModelSummary) -> str:
    return counted(sum(model.operators.values()), "operator")


def _details(report: Report) -> str:
    lines = list(interface_lines(report.result))
    for name, needed in report.requirements.items():
        lines += labelled(name, filter(None, [needed if isinstance(needed, str) else ", ".join(needed)]))
    lines += labelled("warnings", shortened(note_lines(note for note in report.notes if note.kind in WARNING_KINDS)))
    lines += labelled("changes", shortened(change_lines(report.notes)))
    lines += labelled("hints", note_lines(note for note in report.notes if note.kind == "hint"))
    if report.quantization:
        lines += quantization_lines(report.quantization)
    if report.verification is not None:
        lines.append(str(report.verification))
    if loss := report.loss:
        lines += labelled("as written", _loss_lines(loss_title(loss.samples, loss.data), loss.outputs))
    if report.npu_verification is not None:
        lines.append(str(report.npu_verification))
    if report.npu_estimate:
        lines += npu_estimate_lines(report.npu_estimate)
    return "\n".join(lines)


def inspection_text(found: Inspection) -> str:
    model = found.model
    lines = [printable(f"{model.name} ({format_title(model)}, {byte_size(model.size)})"), *interface_lines(model, 100)]
    described = {name: ", ".join(f"{k} {v}" for k, v in facts.items()) for name, facts in found.dimensions.items()}
    lines += labelled("dimensions", (f"{name}: {facts or 'any size'}" for name, facts in described.items()))
    ranked = sorted(model.operators.items(), key=lambda item: -item[1])
    lines += labelled("operators", textwrap.wrap(", ".join(f"{name}:{count}" for name, count in ranked), 100))
    weights = (
        f"{w.dtype} {w.compression}: {byte_size(w.bytes)} in {counted(w.tensors, 'tensor')}" for w in found.weights
    )
    lines += labelled("weights", weights)
    count = found.multiply_accumulates
    work = f"{count:,}" if isinstance(count, int) else count if len(count) <= _LONGEST_FORMULA else "size-dependent"
    lines += labelled("work", [f"{work} multiply-accumulates"] if count else [])
    lines += labelled("metadata", shortened([f"{key[:60]}: {text[:120]}" for key, text in found.metadata.items()], 30))
    lines += labelled("warnings", note_lines(note for note in found.notes if note.kind in WARNING_KINDS))
    lines += labelled("as read", note_lines(note for note in found.notes if note.kind not in WARNING_KINDS))
    lines += labelled("damage", found.defects)
    if found.target:
        title = FORMATS[found.target].title
        lines.append(f"it cannot be written as {title}:" if found.problems else f"it can be written as {title}")
        lines[-1] += " once its weights are there" * bool(found.defects and not found.problems)
        lines += [f"  {line}" for line in group_by_cause(found.problems)]
    return "\n".join(lines)
