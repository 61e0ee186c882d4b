"""Reads what Arm's Vela compiler stores for an Ethos-U NPU: a command stream, its constants and its tensors' places."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile

import numpy as np

from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.tflite.records import ABSENT, DTYPES, ModelRecord, Operator, TensorRecord
from irbridge.formats.tflite.schema import ALIGNMENT
from irbridge.ir import Array, TensorType
from irbridge.ir.dtypes import INT16
from irbridge.ir.tensors import Tensor

OPERATOR = "ethos-u"
CONSTANTS_REGION, SCRATCH_REGION, FAST_REGION, INPUT_REGION, OUTPUT_REGION = range(5)
"""The numbers by which a command stream refers to the blocks of memory that the driver hands to the NPU."""

OFFSETS = "OfflineMemoryAllocation"
"""This metadata holds int32: a version, a subgraph, a count, and each tensor's offset in the runtime's arena."""
FIRST_PORT = 4
"""The operator's first inputs are the driver payload, the constants, the scratch memory and the fast scratch memory."""

_FAMILIES = {0: "U55", 1: "U65", 2: "U85"}
_MACS = {"U55": (32, 64, 128, 256), "U65": (256, 512), "U85": (128, 256, 512, 1024, 2048)}
_CONFIGURATION, _COMMAND_STREAM, _NO_OPERATION = 1, 2, 5
_SEPARATE_PORT_REGIONS = 2


@dataclass(kw_only=True, frozen=True)
class Accelerator:
    """One configuration of an NPU, such as an Ethos-U55 with 128 multiply-accumulate units."""

    family: str
    macs: int
    weight_streams: int
    """An Ethos-U65 reads one stream of weights for each core, and an Ethos-U85 one for each of its decoders."""
    shared_ram_bytes: int
    """The size of each core's internal memory, whose end holds the lookup tables. An Ethos-U85 does not state it."""

    @property
    def is_u85(self) -> bool:
        return self.family == "U85"

    def __str__(self) -> str:
        return f"Ethos-{self.family}-{self.macs}"


@dataclass(kw_only=True, frozen=True, eq=False)
class CommandStream:
    accelerator: Accelerator
    words: Array
    has_port_regions: bool = False
    """The inputs and the outputs have a region each, instead of lying in the scratch region."""


@dataclass(kw_only=True, frozen=True)
class Placement:
    """Says where a tensor lies. Its elements are dense, in row-major order."""

    region: int
    offset: int
    type: TensorType
    is_partial: bool = False
    """A later operator writes the rest. Vela splits a concatenation so, where a part comes by way of the CPU."""


@dataclass(kw_only=True, frozen=True, eq=False)
class Program:
    """Holds all that the driver needs for one run of the NPU."""

    stream: CommandStream
    constants: Tensor | None
    region_sizes: Mapping[int, int]
    """Gives the bytes of each region that the NPU may write."""
    inputs: Sequence[Placement]
    outputs: Sequence[Placement]
    file: ModelRecord | None = None
    """The whole file that holds the program."""
    keeps_memory: bool = False
    """A later program may read what this one leaves in the scratch memory, without listing it among its inputs."""

    @property
    def memory_type(self) -> TensorType:
        """The scratch memory passes from one program to the next as a tensor, with -1 for each unwritten byte."""
        return TensorType(INT16, (self.region_sizes.get(SCRATCH_REGION, 0),))


def with_fixed_sizes(model: ModelRecord) -> ModelRecord:
    """Drops the flexible sizes that a compiled file inherits from its source, since a command stream has none."""
    if any(operator.name == OPERATOR for subgraph in model.subgraphs for operator in subgraph.operators):
        for subgraph in model.subgraphs:
            for tensor in subgraph.tensors:
                tensor.shape_signature = ()
    return model


def arena_variables(model: ModelRecord) -> set[str]:
    """Returns the names of the tensors that stand for resource variables, each as "NUMBER:NAME".

    For an Ethos-U85, Vela drops the operators that read and assign them, and gives each a lasting place in the arena.
    An `ethos-u` operator reads one as an input that nothing makes, and assigns to it by an output of the same name.
    """
    names = set()
    for subgraph in model.subgraphs:
        read = {index for x in subgraph.operators if x.name == OPERATOR for index in x.inputs[FIRST_PORT:]}
        made = {ABSENT, *subgraph.inputs, *(index for x in subgraph.operators for index in x.outputs)} if read else ()
        unmade = (subgraph.tensors[index] for index in read.difference(made))
        names |= {x.name for x in unmade if x.data is None and not x.is_variable and re.match(r"\d+:", x.name)}
    return names


def read_program(model: ModelRecord, subgraph: int, operator: Operator) -> Program:
    """Collects what an `ethos-u` operator runs. Its tensors lie in the scratch memory, where the metadata puts them."""
    tensors = model.subgraphs[subgraph].tensors
    if len(operator.inputs) < FIRST_PORT or ABSENT in operator.inputs or not tensors[operator.inputs[0]].data:
        raise InvalidModelError(f"it needs {FIRST_PORT} inputs before its own, of which the first is a constant")
    payload, constants, scratch, fast = (tensors[index] for index in operator.inputs[:FIRST_PORT])
    assert payload.data is not None
    stream, offsets = read_driver_payload(payload.data.array().tobytes()), _offsets(model, subgraph)
    sizes = {SCRATCH_REGION: _byte_count(scratch), FAST_REGION: _byte_count(fast)}

    def placed(index: int, own_region: int) -> Placement:
        if index >= len(offsets) or offsets[index] < 0:
            raise InvalidModelError(f"the metadata {OFFSETS} gives no place for {quoted(tensors[index].name)}")
        if not stream.has_port_regions:
            offset = offsets[index] - max(offsets[operator.inputs[2]], 0)
            return Placement(region=SCRATCH_REGION, offset=offset, type=_type(tensors[index]))
        sizes[own_region] = max(sizes.get(own_region, 0), offsets[index] + _byte_count(tensors[index]) + ALIGNMENT)
        return Placement(region=own_region, offset=offsets[index], type=_type(tensors[index]))

    inputs = [placed(index, INPUT_REGION) for index in operator.inputs[FIRST_PORT:]]
    later = list(dropwhile(lambda other: other is not operator, model.subgraphs[subgraph].operators))[1:]
    written_later = {index for other in later for index in other.outputs}
    outputs = [replace(placed(index, OUTPUT_REGION), is_partial=index in written_later) for index in operator.outputs]
    return Program(
        stream=stream,
        constants=constants.data,
        region_sizes=sizes,
        inputs=inputs,
        outputs=outputs,
        file=model,
        keeps_memory=any(other.name == OPERATOR for other in later),
    )


def _type(tensor: TensorRecord) -> TensorType:
    if tensor.type not in DTYPES or DTYPES[tensor.type].bits not in (1, 8, 16, 32, 64):
        raise UnsupportedError(f"the tensor {quoted(tensor.name)} has the type {tensor.type}, which no NPU takes")
    return TensorType(DTYPES[tensor.type], tuple(tensor.shape))


def _byte_count(tensor: TensorRecord) -> int:
    return math.prod(tensor.shape) * _type(tensor).dtype.numpy.itemsize


def _offsets(model: ModelRecord, subgraph: int) -> list[int]:
    """The entries of all subgraphs follow one another."""
    data = model.metadata[OFFSETS].array().tobytes() if OFFSETS in model.metadata else b""
    first = 3 + sum(len(each.tensors) for each in model.subgraphs[:subgraph])
    return np.frombuffer(data, "<i4", len(data) // 4)[first:].tolist()


def read_driver_payload(payload: bytes) -> CommandStream:
    """Finds the NPU's configuration and the command stream in either version of the driver's container."""
    reader = {b"COP1": _first_version, b"COP2": _second_version}.get(payload[:4])
    if reader is None or len(payload) % 4:
        raise InvalidModelError("its first input is no Ethos-U driver payload, which starts with COP1 or COP2")
    try:
        return reader(np.frombuffer(payload, "<u4"))
    except IndexError:
        raise InvalidModelError("its driver payload ends before the command stream does") from None


def _first_version(words: Array) -> CommandStream:
    position, accelerator = 1, None
    while (action := (word := int(words[position])) & 0xFF) != _COMMAND_STREAM:
        if action == _CONFIGURATION:
            accelerator = _accelerator(int(words[position + 1]))
            position += 2
        elif action != _NO_OPERATION:
            raise UnsupportedError(f"its driver payload has the unknown action {action}")
        position += 1
    if accelerator is None:
        raise InvalidModelError("its driver payload does not say which NPU it is for")
    length = (word >> 8 & 0xFF) << 16 | word >> 16
    return CommandStream(accelerator=accelerator, words=_span(words, position + 1, position + 1 + length))


def _second_version(words: Array) -> CommandStream:
    """After a header of four words comes one entry: its kind, its length, the length of its metadata, and those."""
    if words[4] != 1 or words[7].tobytes() != b"VEUM":
        raise UnsupportedError("its driver payload does not start with a command stream from Vela")
    return CommandStream(
        accelerator=_accelerator(int(words[10])),
        words=_span(words, 7 + int(words[6]) // 4, 6 + int(words[5]) // 4),
        has_port_regions=bool(words[12] & _SEPARATE_PORT_REGIONS),
    )


def _span(words: Array, start: int, end: int) -> Array:
    if end > len(words):
        raise IndexError
    return words[start:end]


def _accelerator(configuration: int) -> Accelerator:
    family, macs = _FAMILIES.get(configuration >> 28), 1 << (configuration & 0xF)
    if family is None or macs not in _MACS[family]:
        raise UnsupportedError(f"it is compiled for an NPU with the unknown configuration {configuration:#010x}")
    if family == "U85":
        return Accelerator(family=family, macs=macs, weight_streams=1 << (configuration >> 12 & 3), shared_ram_bytes=0)
    cores = -(-macs // 256)
    kibibytes = (configuration >> 8 & 0xFF) // cores
    return Accelerator(family=family, macs=macs, weight_streams=cores, shared_ram_bytes=kibibytes << 10)
