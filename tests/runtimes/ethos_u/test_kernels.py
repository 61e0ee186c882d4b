"""Vela means to give the bits of TFLite's reference kernels, so the executor must give them too."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from irbridge.formats.tflite.ethos_u import read_program
from irbridge.formats.tflite.reader import read_file
from irbridge.formats.tflite.records import Quantization
from irbridge.runtimes.ethos_u.executor import Executor
from tests.runtimes.ethos_u.layers import Layers
from tests.support.vela import compiled

CONFIGURATIONS = [
    *(f"ethos-u55-{macs}" for macs in (32, 64, 128, 256)),
    *(f"ethos-u65-{macs}" for macs in (256, 512)),
    *(f"ethos-u85-{macs}" for macs in (128, 256, 512, 1024, 2048)),
]


def on_reference_kernels(path, feeds):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    for port, array in zip(interpreter.get_input_details(), feeds):
        interpreter.set_tensor(port["index"], array)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def on_executor(path, feeds):
    """The whole model must have become one command stream."""
    model = read_file(path.read_bytes())
    (graph,) = model.subgraphs
    (operator,) = graph.operators
    assert operator.name == "ethos-u"
    by_index = dict(zip(graph.inputs, feeds))
    return Executor(read_program(model, 0, operator)).run([by_index[index] for index in operator.inputs[4:]])[0]


def assert_same_bits(build, dtype, configuration, folder, *flags):
    b = Layers(dtype)
    source = b.save(build(b), folder / "m.tflite")
    want = on_reference_kernels(source, b.feeds)
    assert len(np.unique(want)) > 1
    np.testing.assert_array_equal(on_executor(compiled(source, configuration, *flags), b.feeds), want, strict=True)


def convolutions(b):
    """These cover both orders of weights, subkernels, strides, dilation, and blocks of channels with a remainder."""
    x = b.conv(b.input(1, 21, 23, 3), 19, (3, 3), stride=(2, 1), fused_activation_function="RELU6")
    x = b.conv(b.conv(x, None, (3, 3)), 70, (1, 1))
    x = b.conv(b.conv(x, None, (5, 3), stride=2), 5, (2, 3), dilation=2)
    x = b.conv(b.conv(x, 37, (9, 10), stride=(1, 3)), None, (5, 9), dilation=2)
    return b.conv(b.conv(x, 150, (1, 1)), 140, (2, 2), padding="VALID")


def unusual_weights(b):
    """Few values or many zeros make Vela choose palettes, runs of zeros, and an Ethos-U85's fast and sparse formats."""
    x, shape = b.input(1, 2, 3, 160), (160, 1, 1, 160)
    dense = b.numbers(shape, "INT8").clip(-127)
    rare, two_of_four = b.random.random(shape) < 0.03, np.arange(160) % 4 // 2
    for values in (dense % 3 - 1, dense % 13 * 9 - 50, dense * rare, dense * two_of_four, dense // 16 * two_of_four):
        x = b.conv(x, 160, (1, 1), values=values)
    return b.conv(x, 24, (3, 3), values=b.numbers((24, 3, 3, 160), "INT8").clip(-127) * two_of_four)


@pytest.mark.parametrize("configuration", CONFIGURATIONS)
@pytest.mark.parametrize("dtype", ["INT8", "INT16"])
@pytest.mark.parametrize("build", [convolutions, unusual_weights])
def test_weights_on_every_configuration(build, dtype, configuration, tmp_path):
    assert_same_bits(build, dtype, configuration, tmp_path)


def image(b, **how):
    return b.input(1, 9, 10, 19, **how)


def unary(code, span=12, **options):
    return lambda b: b.elementwise(code, b.input(1, 20, 20, 19), span=span, options=options)


def bounded(code, lowest):
    """These operators have a fixed output range, from `lowest` to 1."""

    def build(b):
        zero_point = {"INT8": -128, "UINT8": 0}.get(b.dtype, 0) + (128 if lowest and b.dtype != "INT16" else 0)
        scale = 1 / 32768 if b.dtype == "INT16" else (1 - lowest) / 256
        how = {"options": {"beta": 1.0}} if code == "SOFTMAX" else {}
        fixed = Quantization.per_tensor(scale, zero_point)
        return b.elementwise(code, b.input(1, 30, 30, 19, span=26), span=None, quantization=fixed, **how)

    return build


def binary(code, shape=(1, 9, 10, 19), *, swapped=False, **options):
    def build(b):
        operands = image(b), b.input(*shape, span=5)
        return b.elementwise(code, *operands[:: -1 if swapped else 1], options=options)

    return build


def on_one_scale(code):
    return lambda b: b.elementwise(code, x := image(b), image(b, like=x), like=x)


def moved(code, shape, *parameters, **options):
    return lambda b: b.op(code, [x := image(b), *map(b.constant, parameters)], b.tensor(shape, like=x), **options)


def dense(b):
    """LiteRT rounds a fully connected layer once where Vela rounds twice, except with 16 bits."""
    x = b.input(3, 300)
    return b.op("FULLY_CONNECTED", [x, *b.parameters(x, (21, 300), per_channel=False)], b.tensor((3, 21), 8))


def transposed_convolution(b):
    x, shape = image(b), (1, 18, 20, 7)
    weight, bias = b.parameters(x, (7, 3, 3, 19))
    operands = [b.constant(shape), weight, x, bias]
    return b.op("TRANSPOSE_CONV", operands, b.tensor(shape, 8), padding="SAME", stride_w=2, stride_h=2)


def joined(b):
    x = image(b)
    return b.op("CONCATENATION", [x, b.input(1, 9, 10, 5, like=x)], b.tensor((1, 9, 10, 24), like=x), axis=3)


def argmax(b):
    return b.op("ARG_MAX", [image(b), b.constant(3)], b.tensor((1, 9, 10), dtype="INT32"), output_type="INT32")


def chain(b):
    x = b.conv(image(b), 19, (3, 3))
    return b.elementwise("SUB", b.elementwise("MUL", b.elementwise("ADD", x, image(b)), image(b), span=30), image(b))


def compared(b):
    return b.elementwise("GREATER", image(b), image(b, span=5), span=None, dtype="BOOL")


def selected(b):
    x, y = image(b), b.input(1, 9, 10, 19, span=None, dtype="BOOL", values=b.random.random((1, 9, 10, 19)) < 0.5)
    return b.elementwise("SELECT_V2", y, x, image(b, like=x), like=x)


def gathered(b):
    x, indices = b.input(9, 19), b.input(12, span=None, dtype="INT32", values=b.random.integers(0, 9, 12, np.int32))
    return b.op("GATHER", [x, indices], b.tensor((12, 19), like=x))


def quotient(b):
    x, y = (b.input(500, span=None, dtype="INT32", values=b.numbers(500, "INT32") >> bits | 1) for bits in (1, 20))
    return b.elementwise("DIV", x, y, span=None, dtype="INT32")


BOTH, NARROW, WIDE = ("INT8", "INT16"), ("INT8",), ("INT16",)
ALL = (*BOTH, "UINT8")
ON_EVERY_NPU = {
    "convolution": (("UINT8",), convolutions),
    "long strides": (BOTH, lambda b: b.conv(b.input(1, 12, 12, 4), 8, (4, 4), stride=4, padding="VALID")),
    "transposed convolution": (BOTH, transposed_convolution),
    "fully connected": (WIDE, dense),
    "max pool": (ALL, lambda b: b.pool("MAX_POOL_2D", image(b), (3, 2), 2)),
    "padded average": (ALL, lambda b: b.pool("AVERAGE_POOL_2D", image(b), (4, 3))),
    "average": (ALL, lambda b: b.pool("AVERAGE_POOL_2D", image(b), (2, 3), 2, "VALID")),
    "large average": (BOTH, lambda b: b.pool("AVERAGE_POOL_2D", image(b), (8, 9), 1, "VALID")),
    "mean": (BOTH, lambda b: b.op("MEAN", [image(b), b.constant([1, 2])], b.tensor((1, 19), 2))),
    "add": (ALL, binary("ADD", fused_activation_function="RELU")),
    "add on one scale": (BOTH, lambda b: b.elementwise("ADD", x := image(b), image(b, like=x))),
    "subtract from a row": (BOTH, binary("SUB", (1, 1, 10, 1), swapped=True)),
    "subtract a number": (BOTH, lambda b: b.elementwise("SUB", image(b), b.constant([-70], b.dtype, span=20))),
    "multiply": (ALL, binary("MUL", (1, 9, 1, 19))),
    "squared difference": (NARROW, binary("SQUARED_DIFFERENCE")),
    "minimum": (BOTH, on_one_scale("MINIMUM")),
    "maximum": (BOTH, on_one_scale("MAXIMUM")),
    "absolute": (BOTH, unary("ABS")),
    "leaky": (NARROW, unary("LEAKY_RELU", alpha=0.2)),
    "leaky on one scale": (WIDE, lambda b: b.elementwise("LEAKY_RELU", x := image(b), like=x, options={"alpha": 0.2})),
    "hard swish": (NARROW, unary("HARD_SWISH")),
    "exponential": (BOTH, unary("EXP", 60)),
    "requantize": (BOTH, unary("QUANTIZE", 7)),
    "sigmoid": (BOTH, bounded("LOGISTIC", 0)),
    "tanh": (BOTH, bounded("TANH", -1)),
    "softmax": (BOTH, bounded("SOFTMAX", 0)),
    "argmax": (NARROW, argmax),
    "pad": (BOTH, moved("PAD", (1, 12, 11, 21), [[0, 0], [1, 2], [0, 1], [2, 0]])),
    "slice": (BOTH, moved("SLICE", (1, 5, 6, 7), [0, 2, 3, 4], [1, 5, 6, 7])),
    "concatenate": (BOTH, joined),
    "transpose": (BOTH, moved("TRANSPOSE", (1, 19, 9, 10), [0, 3, 1, 2])),
    "mirror": (BOTH, moved("MIRROR_PAD", (1, 13, 13, 19), [[0, 0], [2, 2], [3, 0], [0, 0]], mode="REFLECT")),
    "nearest": (BOTH, moved("RESIZE_NEAREST_NEIGHBOR", (1, 36, 40, 19), [36, 40])),
    "bilinear": (NARROW, moved("RESIZE_BILINEAR", (1, 18, 20, 19), [18, 20])),
    "centred bilinear": (NARROW, moved("RESIZE_BILINEAR", (1, 18, 20, 19), [18, 20], half_pixel_centers=True)),
    "chain": (BOTH, chain),
}
ON_U85 = {
    "padded long strides": (BOTH, lambda b: b.conv(b.input(1, 13, 14, 4), 8, (5, 5), stride=4)),
    "max pool with long strides": (BOTH, lambda b: b.pool("MAX_POOL_2D", b.input(1, 13, 14, 4), (5, 5), 4)),
    "product": (BOTH, lambda b: b.op("BATCH_MATMUL", [b.input(2, 5, 24), b.input(2, 24, 7)], b.tensor((2, 5, 7), 200))),
    "least": (BOTH, moved("REDUCE_MIN", (1, 10, 19), [1])),
    "sum": (NARROW, moved("SUM", (1, 9, 10), [3])),
    "reverse": (BOTH, moved("REVERSE_V2", (1, 9, 10, 19), [3])),
    "swap": (BOTH, moved("TRANSPOSE", (1, 10, 19, 9), [0, 2, 3, 1])),
    "nearest by any factor": (BOTH, moved("RESIZE_NEAREST_NEIGHBOR", (1, 20, 7, 19), [20, 7], half_pixel_centers=True)),
    "compare": (NARROW, compared),
    "select": (NARROW, selected),
    "gather": (BOTH, gathered),
    "divide": (NARROW, quotient),
}
CASES = [
    pytest.param(build, dtype, configuration, id=f"{name}-{dtype}-{configuration}")
    for layers, configurations in ((ON_EVERY_NPU, ["ethos-u55-128", "ethos-u85-256"]), (ON_U85, ["ethos-u85-256"]))
    for name, (dtypes, build) in layers.items()
    for dtype in dtypes
    for configuration in configurations
]


@pytest.mark.parametrize(("build", "dtype", "configuration"), CASES)
def test_each_operator(build, dtype, configuration, tmp_path):
    assert_same_bits(build, dtype, configuration, tmp_path)


def tall_network(b):
    x = b.conv(b.input(1, 60, 30, 3), 32, (3, 3))
    x = b.elementwise("HARD_SWISH", b.conv(b.conv(x, None, (5, 5)), 48, (1, 1)))
    return b.conv(b.pool("MAX_POOL_2D", x, (3, 3), 2), 8, (3, 3))


@pytest.mark.parametrize("configuration", ["ethos-u55-32", "ethos-u65-512", "ethos-u85-512"])
@pytest.mark.parametrize(
    "flags",
    [
        "--optimise Size",
        "--config Arm/vela.ini --system-config Ethos_U65_High_End --memory-mode Sram_Only",
        "--config Arm/vela.ini --system-config Ethos_U55_High_End_Embedded --memory-mode Shared_Sram",
        "--cop-format COP2",
        "--cop-format COP2 --separate-io-regions",
    ],
)
def test_rolling_buffers_memory_modes_and_containers(flags, configuration, tmp_path):
    assert_same_bits(tall_network, "INT8", configuration, tmp_path, *flags.split())
