"""Defines the target that writes TOSA for one Ethos-U NPU."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from irbridge import ops
from irbridge.backends.backend import Written
from irbridge.backends.tosa.backend import TosaBackend

# Importing these registers their rules.
from irbridge.backends.tosa.npu import choices, picking, rescaling, resizing, sizes, strides, transposing, windows  # noqa: F401
from irbridge.backends.tosa.npu.faults import Family
from irbridge.backends.tosa.npu.limits import FLOATS, has_floats, unstorable_tensors
from irbridge.backends.tosa.npu.stream_size import overlong_stream
from irbridge.backends.tosa.npu.units import constraints_of
from irbridge.backends.tosa.rules import Dialect
from irbridge.errors import Problem, Remedy, quoted
from irbridge.formats.destination import Destination
from irbridge.ir import Model, Node
from irbridge.ir.dtypes import BOOL
from irbridge.options import WriteOptions, npus
from irbridge.passes.interface.cuts import advised_cut
from irbridge.passes.quantization.islands import has_quantized_activations


class NpuBackend(TosaBackend):
    def __init__(self, model: Model, options: WriteOptions) -> None:
        super().__init__(model, options)
        self._unit, self._source = npus.unit_of(str(options.npu)), model.graph.clone()
        self._is_quantized = bool(options.quantize) or has_quantized_activations(model.graph)
        self.title, self.quantization = f"TOSA for an {self._unit.title}", constraints_of(self._unit, self.quantization)
        self.dialect = Dialect(is_cautious=True, unit=self._unit)

    def boundary_problems(self, model: Model) -> list[Problem]:
        unstorable = unstorable_tensors(model, self._unit.title) if self._unit.is_u55_or_u65 else []
        # No node is rejected for an output that is a float constant, or a float input as it came.
        given = (port for port, x in zip(model.outputs, model.output_values) if x.dtype.is_float and not x.producer)
        cause = f"no quantised node computes it, and {FLOATS}; leave it out of {Remedy('outputs')}"
        floats = [Problem(f"output {quoted(port.name)}", cause) for port in given]
        return (
            super().boundary_problems(model)
            + unstorable
            + floats
            + overlong_stream(model.graph, self._unit.is_u55_or_u65)
        )

    def explained(self, model: Model, problems: list[Problem]) -> list[Problem]:
        """There is no fall-back to the CPU, so the model must be cut where the NPU's part ends."""
        refused = [node for node in model.graph.walk() if self.objection(node)]
        floats = [node for node in refused if has_floats(node)]
        if floats and not self._is_quantized:
            return [
                Problem(
                    "the model",
                    f"it computes in float, and {FLOATS}; "
                    f"add {Remedy('quantize', 'int8')} and {Remedy('calibration', 'FILE')}",
                )
            ]
        if islands := [note for note in model.notes if note.kind == "float_island"]:
            refused = [node for node in refused if not _only_borders_floats(node)]
            problems = [problem for problem in problems if problem.cause != FLOATS]
            problems += [Problem(note.subject, f"{note.detail}, and {FLOATS}") for note in islands]
        cut = advised_cut(
            self._source, {node.origin for node in refused}, {BOOL} if self._unit.is_u55_or_u65 else set()
        )
        return [*problems, Problem("the NPU's part", cut)] if cut else problems

    def npu_families(self, model: Model) -> Collection[Family]:
        return [Family.U55 if self._unit.is_u55_or_u65 else Family.U85]

    def write(self, model: Model, destination: Destination) -> Written:
        for loop in (node for node in model.graph.walk() if isinstance(node.op, ops.While)):
            detail = "is a loop, for which Vela 5.2 declares too little fast memory"
            model.note("warning", str(loop.origin), f"{detail}; compile it with --memory-mode Shared_Sram")
        written = super().write(model, destination)
        return replace(written, requirements={**written.requirements, "npu": self._unit.title})


def _only_borders_floats(node: Node) -> bool:
    return isinstance(node.op, ops.BlockScaled)
