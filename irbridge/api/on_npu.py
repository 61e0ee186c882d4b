"""Verifies a conversion down to the NPU: Vela compiles the result, and the executor runs its command stream."""

from __future__ import annotations

import tempfile
from bisect import bisect_left
from dataclasses import replace
from pathlib import Path

from irbridge.driver.reading import read_whole_model
from irbridge.driver.writing import Output, write_model
from irbridge.errors import IRBridgeError
from irbridge.ir import Graph, Model, Port
from irbridge.ir.liveness import remove_dead_nodes
from irbridge.ir.open_files import OpenFiles
from irbridge.options import ReadOptions, VerifyOptions, WriteOptions, npus
from irbridge.report import Report
from irbridge.runtimes import vela
from irbridge.runtimes.ethos_u import EXECUTOR
from irbridge.runtimes.vela import NpuEstimate
from irbridge.verify.compiled import options_for
from irbridge.verify.results import Divergence, OutputComparison, Verification
from irbridge.verify.sessions import EVALUATOR, Side
from irbridge.verify.verifier import verify_models


def verify_on_npu(
    report: Report, source: Model, written: Side, output: Output, npu: str, options: VerifyOptions
) -> None:
    """Adds its findings to the report. `written` is the result, as it was read back from a scratch folder."""
    assert report.verification is not None
    if not vela.is_installed():
        warning = "Vela is not installed, so nothing was compiled for the NPU; install irbridge[vela]"
        report.verification = replace(report.verification, warnings=(*report.verification.warnings, warning))
        return
    configuration, options = npus.configuration_of(npu), options_for(source, written.model, options)
    options = options.replace(rtol=None, atol=None)  # A tolerance for the source is none for the compiler.
    found, report.npu_estimate = _compiled_and_compared(source, written, configuration, options)
    if not found and written.model.format == "tosa" and not written.model.states:
        found = replace(found, first_divergence=_first_wrong_node(written, output, configuration, options))
    report.npu_verification = found


def _compiled_and_compared(
    source: Model, written: Side, configuration: str, options: VerifyOptions
) -> tuple[Verification, NpuEstimate]:
    model = written.model
    with tempfile.TemporaryDirectory(dir=written.source.parent) as folder, OpenFiles():
        path = vela.compile_file(written.source, configuration, Path(folder))
        # A TOSA operator records its source node, whereas a TFLite tensor is only named after it.
        estimate = vela.read_estimate(Path(folder), configuration, model if model.format == "tosa" else source)
        try:
            # TOSA's result has already been held to Arm's reference model, and the evaluator is quicker.
            expected = Side(model) if model.format == "tosa" else written
            return verify_models(expected, Side(read_whole_model(path, ReadOptions())), options), estimate
        except IRBridgeError as error:
            cause = " ".join(str(error).split())
            outputs = tuple(OutputComparison(name=port.name, ok=False, problem=cause) for port in model.outputs)
            models, runtimes = (model.label, path.name), (EVALUATOR, EXECUTOR)
            return Verification(models=models, runtimes=runtimes, outputs=outputs), estimate


def _first_wrong_node(written: Side, output: Output, configuration: str, options: VerifyOptions) -> Divergence:
    """Compiles ever longer beginnings of the graph, by bisection, since a command stream keeps no inner tensor."""
    nodes, path = written.model.graph.nodes, written.source.with_name("beginning.tosa")
    ends = [at + 1 for at, node in enumerate(nodes) if all(y.dtype.bits in (8, 16, 32) for y in node.outputs)]

    def is_wrong(end: int) -> bool:
        try:
            with OpenFiles():
                write_model(_beginning(written.model, end), output._replace(path=path), WriteOptions())
                part = Side(read_whole_model(path, ReadOptions()), path)
                return not _compiled_and_compared(part.model, part, configuration, options)[0]
        except IRBridgeError:
            return False

    found = bisect_left(ends[:-1], True, key=is_wrong)
    name, operator = nodes[ends[found] - 1 if ends else -1].origin
    return Divergence(node=name, operator=operator, kind="compiled", error=1.0)


def _beginning(model: Model, end: int) -> Model:
    """Returns a model of the first nodes, whose outputs are all the results that the rest would need."""
    graph = model.graph.clone()
    needed = {*graph.outputs, *(x for node in graph.nodes[end:] for x in node.inputs)}
    outputs = [y for node in graph.nodes[:end] for y in node.outputs if y in needed and y.dtype.bits in (8, 16, 32)]
    part = model.with_graph(Graph(graph.inputs, graph.nodes[:end], outputs))
    remove_dead_nodes(part.graph)
    part.outputs = [Port(f"result_{at}") for at in range(len(outputs))]
    return part
