"""Words what the quantiser found: its notes for the report, and its refusals."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set

from irbridge import ops
from irbridge.errors import AccuracyError, Remedy, UsageError, counted, printable, quoted
from irbridge.ir import Model, Node
from irbridge.ir.loss import OutputLoss, Quantization, Widening
from irbridge.lowering.target import Target
from irbridge.options import WriteOptions
from irbridge.passes.exemptions import exempt_nodes
from irbridge.passes.quantization.calibration.loss import Judge
from irbridge.passes.quantization.calibration.mixing import Step
from irbridge.passes.quantization.calibration.noise import decibels
from irbridge.passes.unrolling import LONGEST_UNROLLED

_TRUSTED_BESIDE_OUTLIER = 25
"""With this many decibels the result is right, even though one sample has stretched the ranges."""
_FEW_SAMPLES, _NAMED_LAYERS = 8, 5


def widened(steps: Sequence[Step], cheap: int) -> tuple[Widening, ...]:
    """The first `cheap` of the steps were taken unasked, and the others to reach the least signal to noise."""
    found = []
    for index, step in enumerate(steps):
        x = step.use.value
        found.append(
            Widening(
                tensor=x.name,
                node=x.producer.origin.name if x.producer else "",
                readers=tuple(dict.fromkeys(node.origin.name for node, _ in step.reads if node)),
                smoothed=step.smoothing is not None,
                reason="gain" if index < cheap else "min_snr",
                snr_db=decibels(step.noise),
                cost=round(step.cost, 5),
            )
        )
    return tuple(sorted(found, key=lambda each: math.inf if each.snr_db is None else each.snr_db))


def least_beside_outlier(min_snr: float) -> float:
    """Returns the decibels that must remain. A user who lowers `min_snr` below its default accepts the loss."""
    return min_snr if min_snr < WriteOptions().min_snr else max(min_snr, _TRUSTED_BESIDE_OUTLIER)


def outlier_error(outlier: str) -> UsageError:
    return UsageError(
        f"{outlier}; ranges that hold this sample ruin the others, so normalise it as they are, or leave it out"
    )


def _subject(judge: Judge, index: int, loss: OutputLoss) -> str:
    return f"output {quoted(loss.name)}" if index < len(judge.model.outputs) else f"the tensor {printable(loss.name)}"


def accuracy_error(model: Model, found: Quantization, judge: Judge, options: WriteOptions) -> AccuracyError:
    least = Remedy("min_snr", options.min_snr)
    lines = [f"{printable(model.label)} loses too much when quantised, so nothing was written"]
    for index, (each, loss) in enumerate(zip(judge.compared, found.outputs)):
        if each.is_decisive and loss.snr_db is not None and loss.snr_db < options.min_snr:
            even = ", even with 16 bits wherever they can be used" * bool(found.widened)
            lines.append(f"{_subject(judge, index, loss)} has {loss.snr_db:.1f} dB{even}, and {least} asks for more")
    layers = found.costliest_layers[:_NAMED_LAYERS]
    lines += [f"{quoted(x.node)} ({printable(x.operator) or 'input'}) alone leaves {x.snr_db:.1f} dB" for x in layers]
    culprits = [x.node for x in layers if x.operator and x.snr_db < options.min_snr + 6]
    # Only with int16 does a divisor get 16 bits.
    divides = any(isinstance(node.op, ops.Div) and node.inputs[1].const is None for node in model.graph.nodes)
    ways = [f"leave layers float with {Remedy('keep_float', culprits or None)}"] * (not options.npu)
    ways += [f"pass {Remedy('quantize', 'int16')}"] * (found.activations == "int8" and divides)
    lines.append(f"{', '.join([*ways, 'check the samples'])}, or accept the loss with a lower {Remedy('min_snr')}")
    error = AccuracyError("\n  ".join(lines))
    error.quantization = found
    return error


def note_all(
    model: Model, found: Quantization, judge: Judge, options: WriteOptions, target: Target, outlier: str | None
) -> None:
    form = "has 16 bits" if 16 in target.quantization.activation_bits else "stays float"
    for each in found.widened:
        why = "which gains much and costs little" if each.reason == "gain" else f"to reach {Remedy('min_snr')}"
        detail = f"{form} until its channels are evened out, {why}" if each.smoothed else f"{form}, {why}"
        subject = f"the result of node {quoted(each.node)}" if each.node else f"input {quoted(each.tensor)}"
        model.note("widened", subject, detail, filter(None, [each.node]))
    if found.samples < _FEW_SAMPLES:
        detail = f"has only {counted(found.samples, 'sample')}, so other inputs may lose much more than is reported"
        model.note("warning", str(Remedy("calibration")), f"{detail}; give 32 or more")
    if outlier:
        model.note("warning", str(Remedy("calibration")), f"{outlier}; the others would be more accurate without it")
    for index, (compared, loss) in enumerate(zip(judge.compared, found.outputs)):
        if not compared.is_decisive and loss.snr_db is not None and loss.snr_db < options.min_snr:
            detail = "follows a ranking, where one changed row lowers the figure; the scores before that are held to"
            model.note("warning", _subject(judge, index, loss), f"{detail} {Remedy('min_snr')} instead")


def note_float_layers(model: Model, keep_float: Sequence[str] | None, masking: Set[Node]) -> None:
    exempt = exempt_nodes(model.graph, keep_float)
    for node in model.graph.nodes:
        if node in exempt:
            model.note("kept_float", str(node.origin), f"stays float, as {Remedy('keep_float')} asks")
        elif node in masking:
            model.note(
                "kept_float", str(node.origin), "stays float, since it brings a mask's huge numbers to an output"
            )
        elif isinstance(node.op, ops.Recurrent):
            detail = f"stays float, since only a fixed number of up to {LONGEST_UNROLLED} steps is unrolled"
            model.note(
                "warning", str(node.origin), f"{detail}; pin the length with {Remedy('dims')} or {Remedy('shapes')}"
            )
        elif any(x.dtype.is_float for graph in node.op.graphs for inner in graph.walk() for x in inner.outputs):
            model.note(
                "warning",
                str(node.origin),
                "stays float, since it is a branch, or a loop that cannot be unrolled",
            )
