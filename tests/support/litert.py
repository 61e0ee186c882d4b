"""Runs TFLite files on LiteRT and on TFLite Micro, with inputs and outputs by position."""

from collections import Counter

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import irbridge
from irbridge.formats.tflite.reader import read_file
from tests.support.float_networks import as_codes

KERNELS = ("AUTO", "BUILTIN_REF")
"""An application gets the first, which is XNNPACK where that applies. The second has the reference arithmetic."""


def interpreter(content, kernels="AUTO"):
    return Interpreter(model_content=content, num_threads=1, experimental_op_resolver_type=OpResolverType[kernels])


def invoke(loaded, arrays):
    ports = loaded.get_input_details()
    for port, array in zip(ports, arrays, strict=True):
        if tuple(port["shape"]) != array.shape:
            loaded.resize_tensor_input(port["index"], array.shape, strict=True)
    loaded.allocate_tensors()
    for port, array in zip(ports, arrays):
        loaded.set_tensor(port["index"], array)
    loaded.invoke()
    return [loaded.get_tensor(port["index"]) for port in loaded.get_output_details()]


def on_litert(content, arrays, kernels="AUTO"):
    return invoke(interpreter(content, kernels), arrays)


def on_micro(content, arrays):
    runtime = pytest.importorskip("tflite_micro", reason="TFLite Micro has no wheel for this system").runtime
    loaded = runtime.Interpreter.from_bytes(content, arena_size=1 << 22)
    for place, array in enumerate(arrays):
        loaded.set_input(array, place)
    loaded.invoke()
    return [loaded.get_output(place) for place in range(len(read_file(content).subgraphs[0].outputs))]


def as_application(run, content, report, feeds):
    """Runs from and to real numbers, by the scales in the report."""
    arrays = [as_codes(port, feeds[port.name]).astype(port.dtype) for port in report.result.inputs]
    ends = zip(report.result.outputs, run(content, arrays))
    return [y if port.scale is None else port.scale * (y.astype(np.float64) - port.zero_point) for port, y in ends]


def operators_in(content):
    return Counter(operator.name for subgraph in read_file(content).subgraphs for operator in subgraph.operators)


def on_npu(content, arrays):
    """Runs a file that Vela compiled, on the executor."""
    ports = irbridge.inspect(content).model.inputs
    return list(irbridge.run(content, {port.name: x for port, x in zip(ports, arrays)}).values())
