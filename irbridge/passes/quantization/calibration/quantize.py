"""The pass that quantises a float model: it prepares, calibrates, rounds, and measures the loss."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from irbridge import ops
from irbridge.analysis.masks import find_sums_before_softmax
from irbridge.analysis.reachability import downstream
from irbridge.errors import Problem, Remedy, UsageError, counted, printable, quoted
from irbridge.ir import Model, Value, dtypes
from irbridge.ir.loss import Quantization
from irbridge.passes.exemptions import exempt_nodes
from irbridge.passes.obstacles import opaque_nodes, unknown_inputs
from irbridge.passes.precision import as_float32
from irbridge.passes.quantization.calibration import equalization, loss, masks
from irbridge.passes.quantization.calibration.correction import correct_biases
from irbridge.passes.quantization.calibration.insertion import Plan, build
from irbridge.passes.quantization.calibration.joins import warn_of_lost_parts
from irbridge.passes.quantization.calibration.observation import Calibration, Recorder
from irbridge.passes.quantization.calibration.placement import Placement
from irbridge.passes.quantization.calibration.preparation import LONGEST_UNROLLED, prepare
from irbridge.passes.quantization.calibration.sharing import SharedQuantParams, observe
from irbridge.passes.quantization.islands import has_quantized_activations
from irbridge.passes.retyping import types_in

_FEW_SAMPLES, _POOR_SNR = 8, 10
_UNPAIRED = "which one changed row can cause; to measure the loss, end before the selection with"


def quantize_model(
    model: Model, activations: str, keep_float: Sequence[str] | None, calibrator: Callable[[Model], Calibration]
) -> list[Problem]:
    """Activations get the type of that name, and weights int8. What it costs goes to `model.quantization`."""
    if has_quantized_activations(model.graph):
        raise UsageError(
            f"{printable(model.label)} is quantised already; leave out {Remedy('quantize')} and {Remedy('calibration')}"
        )
    others = {dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT64} & types_in(model.graph)
    if problems := unknown_inputs(model) + opaque_nodes(model.graph) or as_float32(model, others):
        return problems
    dtype, calibration = dtypes.INT8 if activations == "int8" else dtypes.INT16, calibrator(model)
    prepare(model.graph, keep_float, dtype.bits)
    reference = model.clone()
    _condition(model, keep_float, dtype.bits, calibration)
    placement = Placement(model.graph, exempt_nodes(model.graph, keep_float))
    if not placement.rounded:
        raise UsageError(f"{printable(model.label)} has no float layer that {Remedy('quantize')} could quantise")
    observed = observe(model, placement, calibration)
    plan = Plan(placement, SharedQuantParams(placement, observed, dtype), dtype)
    warn_of_lost_parts(model, placement, observed, plan.shared)
    products = correct_biases(model, plan, calibration)
    quantized = build(plan)
    outputs, count = loss.output_losses(reference, quantized, calibration)
    costliest = loss.layer_losses(model, plan, products, calibration)
    _note_float_layers(model, keep_float)
    model.graph, model.quantization = quantized, Quantization(activations, count, tuple(outputs), tuple(costliest))
    _warn_of_doubtful_results(model, model.quantization)
    return []


def _condition(model: Model, keep_float: Sequence[str] | None, bits: int, calibration: Calibration) -> None:
    """Makes the tensors inside the graph easier to quantise, and leaves its float results as they are."""
    graph, exempt = model.graph, exempt_nodes(model.graph, keep_float)
    groups, sums = equalization.find_groups(graph, exempt), find_sums_before_softmax(graph, exempt)
    extents = {x: masks.Extent() for node in sums for x in node.inputs}
    records: list[tuple[Value, masks.Extent | equalization.ChannelRanges]] = [*extents.items()]
    records += [(layer.node.inputs[0], ranges) for group in groups for layer, ranges in group.readers]
    if not records:
        return
    recorder = Recorder(model, graph, [x for x, _ in records], calibration)
    for _, sample in calibration.samples("Surveying the ranges"):
        for (_, record), array in zip(records, recorder(sample)):
            record.add(array)
    equalization.equalize(groups, bits)
    masks.bound_masks(graph, sums, extents)


def _note_float_layers(model: Model, keep_float: Sequence[str] | None) -> None:
    exempt = exempt_nodes(model.graph, keep_float)
    for node in model.graph.nodes:
        if node in exempt:
            model.note("kept_float", str(node.origin), f"stays float, as {Remedy('keep_float')} asks")
        elif isinstance(node.op, ops.Recurrent):
            detail = f"stays float, since only a fixed number of up to {LONGEST_UNROLLED} steps is unrolled"
            model.note(
                "warning", str(node.origin), f"{detail}; pin the length with {Remedy('dims')} or {Remedy('shapes')}"
            )
        elif any(x.dtype.is_float for graph in node.op.graphs for inner in graph.walk() for x in inner.outputs):
            model.note("warning", str(node.origin), "stays float, since branches and loops are not quantised")


def _warn_of_doubtful_results(model: Model, found: Quantization) -> None:
    if found.samples < _FEW_SAMPLES:
        detail = f"has only {counted(found.samples, 'sample')}, so other inputs may lose much more than is reported"
        model.note("warning", str(Remedy("calibration")), f"{detail}; give 32 or more")
    remedy = f"{Remedy('quantize', 'int16')} or " * (found.activations == "int8") + str(Remedy("keep_float"))
    graph = model.graph
    rankings = (n for n in graph.nodes if isinstance(n.op, ops.DataDependent | ops.TopK) and n.op.is_discontinuous)
    chosen = downstream(graph, (y for node in rankings for y in node.outputs))
    for output, x in zip(found.outputs, model.output_values):
        if output.snr_db is not None and output.snr_db < _POOR_SNR:
            verdict = (
                f"{_UNPAIRED} {Remedy('outputs')}" if x in chosen else f"so it is probably of no use; try {remedy}"
            )
            detail = f"has under {_POOR_SNR} dB of signal to noise, {verdict}"
            model.note("warning", f"output {quoted(output.name)}", detail)
