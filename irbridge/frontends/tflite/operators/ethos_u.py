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

_SCRATCH = 2


@reads(OPERATOR, stored=True)
def command_stream(call: Call) -> Sequence[Value]:
    """The NPU changes variable tensors and the scratch memory in place, so each of those is one more result."""
    reader, operator = call.reader, call.operator
    program = read_program(call.file, call.subgraph_index, operator)
    keys = [(call.subgraph_index, tensor) for tensor in operator.inputs[FIRST_PORT:]]
    variables = {key: place for key, place in zip(keys, program.inputs) if key in reader.variables}
    program = replace(program, outputs=[*program.outputs, *variables.values()])
    operands = [call.stored(at) for at in range(FIRST_PORT, len(operator.inputs))]
    expected = [place.type for place in program.inputs]
    if (memory := reader.values.get(operator.inputs[_SCRATCH])) is not None:
        operands, expected = [*operands, memory], [*expected, program.memory_type]
    fits = all(x.dtype is to.dtype and x.type.size == to.size for x, to in zip(operands, expected))
    require(fits, "its inputs must keep their sizes")
    cause = f"it is compiled for an {program.stream.accelerator}; convert the model that Vela compiled instead"
    types = (*(place.type for place in program.outputs), *[program.memory_type] * program.keeps_memory)
    op = ops.Compiled("tflite", OPERATOR, cause, types, program=ops.Payload(program))
    results, count = call.b.append(op, operands, types), len(operator.outputs)
    reader.variables.update(zip(variables, results[count:]))
    if program.keeps_memory:
        reader.values[operator.inputs[_SCRATCH]] = results[-1]
    for tensor in operator.outputs:  # If an earlier operator wrote a part of it, its name passes to the whole.
        reader.scope.values.pop(reader.names[tensor], None)
    return results[:count]
