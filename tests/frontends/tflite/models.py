"""Makes small TFLite files, and compares what irbridge reads from them with LiteRT's reference kernels."""

import io
from dataclasses import dataclass

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

import irbridge
from irbridge.formats.tflite.records import (
    ABSENT,
    DTYPES,
    TYPE_NAMES,
    ModelRecord,
    Operator,
    Quantization,
    Subgraph,
    TensorRecord,
)
from irbridge.formats.tflite.writer import write_file
from irbridge.ir import dtypes
from irbridge.ir.tensors import ArrayTensor
from irbridge.ir.validator import validate
from tests.support.onnx_runtime import run_onnx


def floats(*shape, scale=1.0, seed=0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(np.float32)


def integers(low, high, *shape, dtype=np.int32, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def quantization(scale, zero_point=0, axis=0):
    scale = np.atleast_1d(np.float32(scale))
    return Quantization(scale=scale, zero_point=np.resize(np.int64(zero_point), len(scale)), axis=axis)


@dataclass
class Operand:
    """`kind` is "input", "constant" or "variable"."""

    array: np.ndarray
    kind: str
    quantization: Quantization | None = None
    type: str | None = None


def fed(array, *parameters):
    return Operand(np.asarray(array), "input", quantization(*parameters) if parameters else None)


def constant(array, *parameters, type=None):
    return Operand(np.asarray(array), "constant", quantization(*parameters) if parameters else None, type)


def variable(array, *parameters):
    return Operand(array, "variable", quantization(*parameters) if parameters else None)


class Net:
    """One subgraph. The results have no declared shape, since a runtime computes it."""

    def __init__(self):
        self.subgraph, self.feeds = Subgraph(inputs=[]), {}

    def tensor(self, type, shape=(), name=None, **fields):
        name = f"t{len(self.subgraph.tensors)}" if name is None else name
        self.subgraph.tensors.append(TensorRecord(name=name, type=type, shape=shape, **fields))
        return len(self.subgraph.tensors) - 1

    def add(self, operand, **fields):
        """An int is a tensor's index, an array is an input, and a list is a constant of int32."""
        if operand is None or type(operand) is int:
            return ABSENT if operand is None else operand
        if not isinstance(operand, Operand):
            operand = (
                fed(operand)
                if isinstance(operand, np.ndarray)
                else constant(np.int32(operand) if isinstance(operand, list) else operand)
            )
        array, kind = operand.array, operand.kind
        name = operand.type or TYPE_NAMES[dtypes.of_array(array)]
        data = ArrayTensor(array, DTYPES[name]) if kind == "constant" else None
        index = self.tensor(
            name, array.shape, data=data, quantization=operand.quantization, is_variable=kind == "variable", **fields
        )
        if kind == "input":
            self.subgraph.inputs.append(index)
            self.feeds[self.subgraph.tensors[index].name] = array
        return index

    def op(self, code, *operands, results=("FLOAT32",), intermediates=(), custom=None, version=1, **options):
        """A result is the name of a type, or that name with a scale and a zero point."""

        def declared(result):
            return (
                self.tensor(result)
                if isinstance(result, str)
                else self.tensor(result[0], quantization=quantization(*result[1:]))
            )

        inputs, outputs = [self.add(x) for x in operands], [declared(result) for result in results]
        operator = Operator(code=code, inputs=inputs, outputs=outputs, options=options, version=version)
        operator.intermediates = [declared(each) for each in intermediates]
        if custom is not None:
            operator.code, operator.custom_code = "CUSTOM", code
            operator.custom_options = custom if isinstance(custom, bytes) else bytes(flexbuffers.Dumps(custom))
        self.subgraph.operators.append(operator)
        self.subgraph.outputs = outputs or self.subgraph.outputs
        return outputs[0] if len(outputs) == 1 else outputs

    def gives(self, *outputs):
        self.subgraph.outputs = outputs
        return self

    def record(self, *others, **fields):
        return ModelRecord(subgraphs=[net.subgraph for net in (self, *others)], **fields)

    def content(self, *others, **fields):
        return encoded(self.record(*others, **fields))


def encoded(record, **options):
    write_file(record, file := io.BytesIO(), **options)
    return file.getvalue()


def single(code, *operands, **options):
    net = Net()
    net.op(code, *operands, **options)
    return net


def on_litert(content, feeds, calls=1, kernels="BUILTIN_REF"):
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType[kernels])
    for port, array in zip(interpreter.get_input_details(), feeds.values()):
        interpreter.resize_tensor_input(port["index"], array.shape)
    interpreter.allocate_tensors()
    for _ in range(calls):
        for port, array in zip(interpreter.get_input_details(), feeds.values()):
            interpreter.set_tensor(port["index"], array)
        interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def on_onnx_runtime(path, feeds):
    return list(run_onnx(path, feeds).values())


def on_irbridge(source, feeds, calls=1):
    model, state = irbridge.load(source), {}
    validate(model.graph)
    return [list(irbridge.run(model, feeds, state=state).values()) for _ in range(calls)][-1]


def assert_close(got, want, steps=0, tolerance=1e-5):
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in want]
    for x, y in zip(got, want):
        if y.dtype.kind == "f":
            np.testing.assert_allclose(
                x, y, rtol=tolerance, atol=tolerance * np.abs(y[np.abs(y) < 1e30]).max(initial=1)
            )
        else:
            np.testing.assert_allclose(x.astype(np.int64), y.astype(np.int64), rtol=0, atol=steps)


def assert_reads_as_litert(net, *others, calls=1, kernels="BUILTIN_REF", **closeness):
    content = net.content(*others)
    assert_close(on_irbridge(content, net.feeds, calls), on_litert(content, net.feeds, calls, kernels), **closeness)
