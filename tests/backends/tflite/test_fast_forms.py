"""The forms that are chosen for speed give the very results of the source on LiteRT."""

from itertools import product

import numpy as np
import pytest

import irbridge
from irbridge.formats.tflite.reader import read_file
from irbridge.formats.tflite.records import Blockwise, Quantization
from tests.frontends.tflite.models import Net, constant, fed, floats, integers, single
from tests.support.litert import KERNELS, interpreter, on_litert, operators_in


def same_results(net, kernels=KERNELS, **options):
    loaded = interpreter(net.content(), "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    loaded.allocate_tensors()
    for tensor in loaded.get_tensor_details()[: len(net.subgraph.tensors)]:  # XNNPACK needs the results' shapes.
        net.subgraph.tensors[tensor["index"]].shape = tensor["shape"].tolist()
    content, arrays = irbridge.export(net.content(), "tflite", **options), list(net.feeds.values())
    for each in kernels:
        np.testing.assert_array_equal(on_litert(content, arrays, each)[0], on_litert(net.content(), arrays, each)[0])
    return content


def weight(*shape, axis=0, per_channel=True, bits=8):
    """Without XNNPACK, a dynamic-range kernel is wrong for -128."""
    scales = np.linspace(0.01, 0.02, shape[axis]) if per_channel else 0.01
    limit = 1 << bits - 1
    return constant(integers(1 - limit, limit, *shape, dtype=np.int8), scales, 0, axis, type=f"INT{bits}")


def stem(kernel, stride, padding, width=24, channels=3):
    net = Net()
    x = net.add(fed(integers(-128, 128, 2, 9, width, channels, dtype=np.int8), 0.5, 7))
    if not isinstance(padding, str):
        x = net.op("PAD", x, [[0, 0], [2, 1], padding, [0, 0]], results=[("INT8", 0.5, 7)])
    filters = weight(5, 3, kernel, channels)
    bias = constant(integers(-999, 999, 5), filters.quantization.scale * 0.5)
    options = {"padding": padding if isinstance(padding, str) else "VALID", "stride_h": 2, "stride_w": stride}
    net.op("CONV_2D", x, filters, bias, results=[("INT8", 4.0, -3)], **options)
    return net


def stride_in(content):
    (layer,) = (x for x in read_file(content).subgraphs[0].operators if x.code == "CONV_2D")
    return layer.options["stride_w"]


@pytest.mark.parametrize("padding", ["SAME", "VALID", [1, 1], [3, 3], [0, 4], [2, 0]], ids=str)
def test_merging_the_pixels_of_a_stride_changes_no_result(padding):
    strides = [stride_in(same_results(stem(*each, padding))) for each in product(range(1, 9), (2, 3, 4))]
    assert strides.count(1) >= 12


@pytest.mark.parametrize(("kernel", "padding"), [(3, "SAME"), (3, [1, 1]), (7, [3, 3]), (5, "SAME"), (2, "VALID")])
def test_the_usual_first_layers_cost_one_reshape(kernel, padding):
    net = stem(kernel, 2, padding)
    assert operators_in(same_results(net)) - operators_in(net.content()) == {"RESHAPE": 1}


@pytest.mark.parametrize(("shape", "options"), [({"width": 23}, {}), ({"channels": 8}, {}), ({}, {"integer_io": True})])
def test_pixels_stay_apart_for_an_odd_width_for_many_channels_and_for_firmware(shape, options):
    assert stride_in(same_results(stem(3, 2, "SAME", **shape), **options)) == 2


def blockwise():
    net, scales = Net(), (np.abs(floats(4, 3)) + 0.1).astype(np.float16)
    nibbles = net.add(constant(integers(-8, 8, 4, 96, dtype=np.int8), type="INT4"))
    blocks = Blockwise(scales=net.add(constant(scales)), block_size=32)
    net.subgraph.tensors[nibbles].quantization = Quantization(blockwise=blocks)
    net.op("FULLY_CONNECTED", floats(3, 96), nibbles, constant(floats(4)))
    return net


ROWS, IMAGE, BIAS = floats(3, 32), floats(1, 6, 5, 4), constant(floats(8))
STRIDES = {"stride_h": 1, "stride_w": 2}
DYNAMIC_RANGE = {
    "one scale": (single("FULLY_CONNECTED", ROWS, weight(8, 32, per_channel=False), BIAS), 3),
    "asymmetric": (
        single("FULLY_CONNECTED", ROWS, weight(8, 32, per_channel=False), BIAS, asymmetric_quantize_inputs=True),
        9,
    ),
    "by channel": (single("FULLY_CONNECTED", ROWS, weight(8, 32), None, fused_activation_function="RELU"), 12),
    "int4": (single("FULLY_CONNECTED", ROWS, weight(8, 32, bits=4), BIAS), 12),
    "blocks": (blockwise(), 12),
    "convolution": (single("CONV_2D", IMAGE, weight(8, 3, 3, 4), BIAS, **STRIDES), 5),
    "depthwise": (single("DEPTHWISE_CONV_2D", IMAGE, weight(1, 3, 3, 8, axis=3), BIAS, **STRIDES), 6),
    "transposed": (single("TRANSPOSE_CONV", [1, 6, 10, 8], weight(8, 3, 3, 4), IMAGE, BIAS, **STRIDES), 3),
}


@pytest.mark.parametrize("name", DYNAMIC_RANGE)
def test_a_dynamic_range_layer_stays_one(name, tmp_path):
    net, version = DYNAMIC_RANGE[name]
    content = same_results(net, ["AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"])
    (layer,) = read_file(content).subgraphs[0].operators
    assert layer.version == version
    report = irbridge.convert(net.content(), tmp_path / "m.tflite", verify=True)
    assert "dynamic_range" not in [note.kind for note in report.notes]


@pytest.mark.parametrize("options", [{"dequantize": True}, {"integer_io": True}], ids=str)
def test_a_dynamic_range_layer_computes_in_float_on_request_and_for_firmware(options, tmp_path):
    net, codes, matrix = Net(), integers(-128, 128, 3, 32, dtype=np.int8), weight(8, 32, per_channel=False)
    rounded = net.op("QUANTIZE", real := codes * np.float32(0.03), results=[("INT8", 0.03, 0)])
    net.op("FULLY_CONNECTED", net.op("DEQUANTIZE", rounded), matrix, BIAS)
    report = irbridge.convert(net.content(), path := tmp_path / "m.tflite", **options)
    (result,) = on_litert(path.read_bytes(), [codes if "integer_io" in options else real])
    np.testing.assert_allclose(result, real @ (matrix.array.T * 0.01) + BIAS.array, atol=1e-4)
    assert "dynamic_range" in [note.kind for note in report.notes]


def test_a_float_layer_with_a_quantised_weight_does_not_round_its_input():
    net = Net()
    net.op("FULLY_CONNECTED", ROWS, net.op("DEQUANTIZE", weight(8, 32)), BIAS)
    assert "DEQUANTIZE" in operators_in(same_results(net))
