"""Reads the operator in which Vela packs the part of a model that runs on an Ethos-U NPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from irbridge import ops
from irbridge.formats.tflite.ethos_u import FIRST_PORT, OPERATOR, read_program
from irbridge.frontends.tflite.call import Call
from irbridge.frontends.tflite.registry import reads
from irbridge.ir import Value
from irbridge.ir.types import require


@reads(OPERATOR, stored=True)
def command_stream(call: Call) -> Sequence[Value]:
    """The NPU changes a variable tensor in place, so each of those is one more result."""
    program = read_program(call.file, call.subgraph_index, call.operator)
    keys = [(call.subgraph_index, tensor) for tensor in call.operator.inputs[FIRST_PORT:]]
    variables = {key: place for key, place in zip(keys, program.inputs) if key in call.reader.variables}
    program = replace(program, outputs=[*program.outputs, *variables.values()])
    operands = [call.stored(at) for at in range(FIRST_PORT, len(call.operator.inputs))]
    require(
        all(x.type == place.type for x, place in zip(operands, program.inputs)), "its inputs must keep their shapes"
    )
    cause = f"it is compiled for an {program.stream.accelerator}; convert the model that Vela compiled instead"
    types = tuple(place.type for place in program.outputs)
    results = call.b.append(
        ops.Compiled("tflite", OPERATOR, cause, types, program=ops.Payload(program)), operands, types
    )
    count = len(call.operator.outputs)
    call.reader.variables.update(zip(variables, results[count:]))
    return results[:count]
