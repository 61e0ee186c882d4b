"""Mutants of our own graphs may be read or refused, but raise nothing else."""

from copy import copy
from dataclasses import replace

import numpy as np

from irbridge.formats.tflite.records import Quantization
from irbridge.formats.tflite.schema import OPTION_TABLES, SCHEMA
from irbridge.frontends import tflite
from irbridge.frontends.source import Source
from irbridge.ir.tensors import ArrayTensor
from irbridge.ir.validator import validate
from irbridge.options import ReadOptions
from tests.frontends.tflite import cases, test_control_flow, test_custom_operators, test_files, test_operators
from tests.frontends.tflite.models import encoded
from tests.support.mutation import fuzz

NUMBERS = [-(2**31), -3, -1, 0, 1, 2, 3, 5, 64, 2**31 - 1]


def seeds():
    custom, flow = test_custom_operators, test_control_flow
    rare = [
        flow.branching(True),
        flow.looping(),
        flow.composite(),
        [flow.replacing_a_row()],
        [test_operators.sparse_net()],
    ]
    rare += [[net] for net in (custom.transposed_convolution(), custom.unpooling(), custom.cropping())]
    several = [first.record(*others) for first, *others in rare] + [test_files.described(), test_files.two_functions()]
    return [net.record() for net in cases.ALL.values()] + several * 5


def read(data):
    validate(tflite.read(Source(format="tflite", label="mutant", content=data), ReadOptions()).graph)


def changed_tensor(record, rng):
    shape = [rng.choice([0, 1, 2, 3]) if rng.random() < 0.3 else size for size in record.shape]
    shape = rng.choice([shape, shape, shape[1:], [*shape, 2]])
    changes = [
        {"shape": shape, "data": record.data and ArrayTensor(np.resize(record.data.array(), shape), record.data.dtype)},
        {"shape_signature": [rng.choice([-1, size]) for size in record.shape]},
        {"type": rng.choice(SCHEMA.enums["TensorType"])},
        {
            "quantization": rng.choice(
                [None, Quantization.per_tensor(rng.choice([0, 0.5, np.inf]), rng.choice(NUMBERS))]
            )
        },
        {"is_variable": not record.is_variable},
    ]
    if record.data:
        numbers = np.reshape(rng.choices(NUMBERS, k=record.data.size), record.data.shape)
        with np.errstate(over="ignore"):
            changes += [{"data": ArrayTensor(numbers, record.data.dtype)}] * 2
    return replace(record, **rng.choice(changes))


def changed_operator(operator, tensors, rng):
    inputs = [rng.randrange(-1, tensors) if rng.random() < 0.3 else index for index in operator.inputs]
    changes = [{"inputs": inputs}, {"inputs": inputs[:-1]}, {"outputs": rng.choice([[], [*operator.outputs] * 2])}]
    changes.append({"code": rng.choice(SCHEMA.enums["BuiltinOperator"]), "options": {}})
    for field in SCHEMA.tables.get(OPTION_TABLES.get(operator.code), {}).values():
        if field.kind in ("int", "float", "bool") and not field.is_vector:
            changes.append(
                {
                    "options": {
                        **operator.options,
                        field.name: rng.choice(NUMBERS[3:5] if field.kind == "bool" else NUMBERS),
                    }
                }
            )
    return replace(operator, **rng.choice(changes))


def changed_record(seed, rng):
    """Changes fields and not bytes, so that the mutant gets past the decoder and reaches the rules."""
    record = replace(seed, subgraphs=[copy(subgraph) for subgraph in seed.subgraphs])
    subgraph = rng.choice(record.subgraphs)
    tensors, operators = subgraph.tensors, subgraph.operators = list(subgraph.tensors), list(subgraph.operators)
    for _ in range(rng.choice([1, 1, 2])):
        if rng.random() < 0.6:
            at = rng.randrange(len(tensors))
            tensors[at] = changed_tensor(tensors[at], rng)
        else:
            at = rng.randrange(len(operators))
            operators[at] = changed_operator(operators[at], len(tensors), rng)
    return encoded(record)


def test_mutants_of_the_bytes_are_read_or_refused():
    assert fuzz(read, [encoded(seed) for seed in seeds()], count=1500)[1] == {}


def test_mutants_of_the_fields_are_read_or_refused():
    assert fuzz(read, seeds(), count=1500, mutator=changed_record)[1] == {}
