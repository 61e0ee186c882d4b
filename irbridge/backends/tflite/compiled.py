"""Writes a model that Vela compiled just as it was read, above all as a C array for firmware."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.backend import Backend, Written
from irbridge.formats.destination import Destination
from irbridge.formats.tflite.c_array import write_in_any_form
from irbridge.formats.tflite.records import ModelRecord
from irbridge.ir import Model


class CompiledFileWriter(Backend[None]):
    """No pass may touch the file, since its metadata places each tensor in memory by the tensor's index."""

    def __init__(self, file: ModelRecord) -> None:
        self._file = file

    def write(self, model: Model, destination: Destination) -> Written:
        write_in_any_form(self._file, destination)
        requirements = {"register": sorted(model.operators)}
        return Written(
            version="3",
            operators=model.operators,
            input_names=list(model.input_names),
            output_names=list(model.output_names),
            requirements=requirements,
        )


def writer_of_compiled(model: Model) -> CompiledFileWriter | None:
    """Returns None unless the model is the whole of a compiled file."""
    programs = (node.op.program for node in model.graph.walk() if isinstance(node.op, ops.Compiled))
    program, facts = next(programs, None), model.native.get("tflite")
    if not (program and facts):
        return None
    is_whole = [*model.input_names, *model.output_names] == [*facts.described_inputs, *facts.described_outputs]
    return CompiledFileWriter(program.content.file) if is_whole else None
