"""Writes a legal model as a TOSA file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from irbridge.backends.backend import Written
from irbridge.backends.tosa.blocks import BlockWriter, FileContents
from irbridge.formats import boundary_record
from irbridge.formats.destination import Destination
from irbridge.formats.tosa import locations
from irbridge.formats.tosa.records import Block, Region, blocks_in
from irbridge.formats.tosa.signatures import PROFILES, requirements
from irbridge.ir import Model
from irbridge.ir.dtypes import INT8

_CONSTANT_OPERANDS = {"RESCALE": slice(1, 3), "TABLE": slice(1, 2)}
"""The IR lets these operands be computed, which TOSA allows only with an extension."""


def write_model(model: Model, destination: Destination) -> Written:
    regions = _regions(model)
    with destination.single() as file:
        if destination.text_form == "json":
            from irbridge.formats.tosa.json_writer import write_json

            write_json(regions, file)
        else:
            from irbridge.formats.tosa.binary_writer import write_binary

            if destination.text_form == "mlir":
                from irbridge.formats.tosa.mlir import write_text

                write_text(lambda binary: write_binary(regions, binary), file)
            else:
                write_binary(regions, file)
    blocks, main = list(blocks_in(regions)), regions[0].blocks[0]
    written = [each for block in blocks for each in block.operators if each.op not in ("CONST", "CONST_SHAPE")]
    # An operator without a location has its source node's name as that of its first result.
    origins = Counter((locations.decode(x.location)[0] or next(iter(x.outputs), ""), x.op) for x in written)
    return Written(
        version="1.0.0",
        operators=Counter(x.op for x in written),
        input_names=main.inputs,
        output_names=main.outputs,
        requirements=_requirements(blocks),
        origins=origins,
    )


def _regions(model: Model) -> list[Region]:
    contents, graph = FileContents(), model.graph
    writer = BlockWriter(contents)
    writer.write_ports(
        [(port.name, value) for port, value in zip(model.inputs, graph.inputs)],
        [(port.name, value) for port, value in zip(model.outputs, graph.outputs)],
    )
    variables = [writer.read_variable(*pair) for pair in zip(model.states, model.state_values)]
    writer.write_nodes(graph.nodes)
    writer.write_outputs(graph.outputs)
    for name, value in zip(variables, graph.outputs[len(model.outputs) :]):
        writer.write_variable(name, value)
    _attach_record(model, writer, variables)
    return contents.regions


def _attach_record(model: Model, writer: BlockWriter, variables: Sequence[str]) -> None:
    main = writer.block
    states = {name: {"name": state.name} for name, state in zip(variables, model.states) if name != state.name}
    record = boundary_record.encode(model, main.inputs, main.outputs, metadata=model.metadata, states=states)
    if record:
        if not main.operators:  # Only an operator has room for the record.
            writer.number(0, INT8)
        first = main.operators[0]
        main.operators[0] = first._replace(location=locations.encode(locations.decode(first.location)[0], record))


def _requirements(blocks: Sequence[Block]) -> dict[str, str | list[str]]:
    needs: set[str] = set()
    for block in blocks:
        for operator in block.operators:
            needs |= requirements(operator, block.tensors) or frozenset()
            if span := _CONSTANT_OPERANDS.get(operator.op):
                needs.update("dynamic" for name in operator.inputs[span] if block.tensors[name].data is None)
    # Where any profile would do, the integer one is the smaller.
    profiles = [profile for profile in PROFILES if profile in needs]
    profiles = profiles or ["pro_fp" if needs & {"bf16", "fp8e4m3", "fp8e5m2", "fft"} else "pro_int"]
    return {"level": "8K", "profiles": profiles, "extensions": sorted(needs.difference(PROFILES))}
