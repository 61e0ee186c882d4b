"""Each operator computes what LiteRT's reference kernel does."""

import numpy as np
import pytest

import irbridge
from irbridge.formats.tflite.records import Blockwise, Quantization, SparseAxis, Sparsity
from tests.frontends.tflite import cases
from tests.frontends.tflite.cases import MATRIX, stored
from tests.frontends.tflite.models import (
    Net,
    assert_close,
    assert_reads_as_litert,
    constant,
    fed,
    floats,
    integers,
    on_irbridge,
    on_litert,
    on_onnx_runtime,
    single,
)


@pytest.mark.parametrize("name", cases.EXACT)
def test_floats_and_plain_integers(name):
    """The reference kernels lack some operators, and their local response drops the last channel of each window."""
    is_optimised_only = any(word in name for word in ("STABLEHLO", "DILATE", "PostProcess", "LOCAL_RESPONSE"))
    assert_reads_as_litert(
        cases.EXACT[name], kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES" if is_optimised_only else "BUILTIN_REF"
    )


@pytest.mark.parametrize("name", cases.QUANTIZED)
def test_quantised_results_are_within_a_step(name):
    assert_reads_as_litert(cases.QUANTIZED[name], steps=1)


def ignoring_scales():
    """Yields operators whose kernels work on the stored integers, with another scale on each tensor."""
    for type, dtype, zero_point in (("INT8", np.int8, 5), ("INT16", np.int16, 0)):
        x = fed(integers(-100, 100, 3, 3, dtype=dtype), 0.05, zero_point)
        y = fed(integers(1, 100, 3, 3, dtype=dtype), 0.11, -zero_point)
        operands = {"NEG": [x], "MATRIX_DIAG": [x], "SELECT_V2": [floats(3, 3) > 0, x, y]}
        operands |= {"DYNAMIC_UPDATE_SLICE": [x, y, [0, 0]]}
        operands |= {code: [x, y] for code in ("MAXIMUM", "MINIMUM", "FLOOR_DIV", "FLOOR_MOD")}
        operands |= {"CONCATENATION": [x, y]} if type == "INT16" else {"SCATTER_ND": [[[0], [4], [2]], x, [5, 3]]}
        for code, given in operands.items():
            yield pytest.param(single(code, *given, results=[(type, 0.08, zero_point * 2)]), id=f"{code} {type}")
    yield from (pytest.param(single(code, x, y, results=["BOOL"]), id=code) for code in ("LESS", "GREATER_EQUAL"))


@pytest.mark.parametrize("net", list(ignoring_scales()))
def test_scales_count_only_where_the_kernel_reads_them(net, tmp_path):
    assert_reads_as_litert(net)
    irbridge.convert(net.content(), path := tmp_path / "m.tflite")
    assert_close(on_litert(path.read_bytes(), net.feeds), on_litert(net.content(), net.feeds))


def test_padding_or_clipping_in_another_scale_is_refused():
    x, results = fed(stored(np.int8, 1, 4, 4, 2), 0.05, 5), [("INT8", 0.05, 20)]
    window = {"stride_h": 1, "stride_w": 1, "filter_height": 2, "filter_width": 2}
    for net in (
        single("PAD", x, [[0, 0], [1, 1], [0, 0], [0, 0]], results=results),
        single("AVERAGE_POOL_2D", x, results=results, fused_activation_function="RELU6", **window),
    ):
        with pytest.raises(irbridge.UnsupportedError, match="changes the scale or zero point"):
            irbridge.export(net.content(), "onnx")


def test_signed_weights_with_a_zero_point_are_refused():
    x, weight = fed(stored(np.int8, 1, 3, 3, 2), 0.02), constant(stored(np.int8, 1, 2, 2, 2), 0.01, 7)
    net = single("DEPTHWISE_CONV_2D", x, weight, None, stride_h=1, stride_w=1, results=[("INT8", 0.05, 0)])
    with pytest.raises(irbridge.UnsupportedError, match="zero point"):
        irbridge.export(net.content(), "onnx")


@pytest.mark.parametrize(
    ("begin", "length", "step", "want"), [(1, 3, 2, [1, 3]), (-2, 2, 1, [3, 4]), (3, -3, -1, [3, 2, 1])]
)
@pytest.mark.parametrize("given", [constant, fed])
def test_a_slice_by_offset_has_a_fixed_size(begin, length, step, want, given, tmp_path):
    net = single(
        "STRIDED_SLICE", np.arange(5, dtype=np.float32), given(np.int32([begin])), [length], [step], offset=True
    )
    assert irbridge.load(net.content()).outputs[0].shape == (len(want),)
    irbridge.convert(net.content(), tmp_path / "m.onnx")
    assert on_onnx_runtime(tmp_path / "m.onnx", net.feeds)[0].tolist() == want
    assert on_litert(net.content(), net.feeds)[0].tolist() == want


@pytest.mark.parametrize("name", cases.RECURRENT)
def test_a_recurrent_layer_remembers_the_calls_before(name):
    assert_reads_as_litert(cases.RECURRENT[name], calls=3)


@pytest.mark.parametrize("name", cases.INTEGER_RECURRENT)
def test_an_integer_recurrent_layer_saturates_where_its_kernel_does(name):
    assert_reads_as_litert(cases.INTEGER_RECURRENT[name], calls=3, steps=2)


@pytest.mark.parametrize(("steps", "clip", "count"), [(1, 10.0, 1), (2, 10.0, 0), (1, 3.0, 0)])
def test_a_cell_clip_leaves_the_lstm_whole_where_it_only_bounds_the_state(tmp_path, steps, clip, count):
    """With its input and forget gates open, the cell gains 1 in each step, and meets the clip."""
    weights, states = cases.lstm_operands()
    weights[11:14] = [constant(np.full(4, 30, np.float32))] * 3
    net = single("UNIDIRECTIONAL_SEQUENCE_LSTM", floats(3, steps, 5), *weights, *states, cell_clip=clip, **cases.TANH)
    path = tmp_path / "m.onnx"
    assert irbridge.convert(net.content(), path).result.operators.get("LSTM", 0) == count
    cell = irbridge.load(net.content()).states[1].name
    y, _, new_cell = on_onnx_runtime(path, net.feeds)
    assert_close([y], on_litert(net.content(), net.feeds))
    np.testing.assert_allclose(new_cell, steps, rtol=1e-5)
    _, _, new_cell = on_onnx_runtime(path, net.feeds | {cell: np.full((3, 4), clip, np.float32)})
    np.testing.assert_array_equal(new_cell, clip)
    assert_reads_as_litert(net, calls=12)


def test_the_places_after_the_last_detection_are_zeros():
    net = cases.postprocess(least=0.975)
    got, want = on_irbridge(net.content(), net.feeds), on_litert(net.content(), net.feeds, kernels="AUTO")
    count = int(want[3][0])
    assert 0 < got[3][0] == count < 6
    assert_close([x[:, :count] for x in got[:3]], [x[:, :count] for x in want[:3]])
    assert not any(x[:, count:].any() for x in got[:3])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_dynamic_range_weights_are_signed_whatever_their_type(dtype):
    weight = constant(stored(np.int8, 8, 32).view(dtype), 0.01)
    net = single("FULLY_CONNECTED", floats(3, 32), weight, constant(floats(8)))
    assert_reads_as_litert(net, tolerance=0.01)
    assert [note.kind for note in irbridge.inspect(net.content()).notes] == ["dynamic_range"]


def test_a_bias_counts_in_the_scales_of_the_input_and_the_weight():
    """A widely used model names an axis that its biases lack. LiteRT refuses that, and TFLite Micro does not look."""
    scales, x = [0.01, 0.02], fed(stored(np.int8, 1, 3, 3, 2), 0.02, 3)

    def layer(axis):
        weight, bias = (
            constant(stored(np.int8, 1, 2, 2, 2), scales, 0, 3),
            constant(np.int32([900, -700]), np.multiply(scales, 0.02), 0, axis),
        )
        return single("DEPTHWISE_CONV_2D", x, weight, bias, stride_h=1, stride_w=1, results=[("INT8", 0.05, 0)])

    assert_close(
        on_irbridge(layer(3).content(), layer(3).feeds), on_litert(layer(0).content(), layer(0).feeds), steps=1
    )


def test_blockwise_weights():
    net, nibbles, scales = Net(), integers(-8, 8, 4, 64, dtype=np.int8), (np.abs(floats(4, 2)) + 0.1).astype(np.float16)
    weight = net.add(constant(nibbles, type="INT4"))
    net.subgraph.tensors[weight].quantization = Quantization(
        blockwise=Blockwise(scales=net.add(constant(scales)), block_size=32)
    )
    net.op("FULLY_CONNECTED", x := floats(3, 64), weight, None)
    assert_close(on_irbridge(net.content(), net.feeds), [x @ (nibbles * scales.astype(np.float32).repeat(32, 1)).T])
    assert_reads_as_litert(net, kernels="AUTO", tolerance=0.02)


def sparse_net(order=(0, 1, 2, 3)):
    """Stores three blocks of 2 by 3 of a matrix of 4 by 9."""
    net, inner = Net(), {2: SparseAxis(size=2), 3: SparseAxis(size=3)}
    axes = [
        SparseAxis(size=2),
        SparseAxis(segments=np.array([0, 2, 3]), indices=np.array([0, 2, 1])),
        *map(inner.get, order[2:]),
    ]
    weight = net.add(constant(floats(18)), sparsity=Sparsity(traversal_order=order, block_map=(0, 1), axes=axes))
    net.subgraph.tensors[weight].shape = (4, 9)
    net.op("FULLY_CONNECTED", floats(3, 9), net.op("DENSIFY", weight), None)
    return net


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_half_precision_weight_is_transposed_in_its_storage(tmp_path, is_sparse):
    net, values = Net(), floats(1, 2, 2, 3).astype(np.float16)
    weight = net.add(constant(values))
    if is_sparse:
        rows = SparseAxis(segments=np.array([0, 2, 3, 3, 5]), indices=np.array([0, 2, 1, 1, 2]))
        axes = [*(SparseAxis(size=size) for size in (1, 2, 2)), rows]
        weight = net.add(constant(values.ravel()[:5]), sparsity=Sparsity(traversal_order=range(4), axes=axes))
        net.subgraph.tensors[weight].shape = values.shape
        weight = net.op("DENSIFY", weight, results=["FLOAT16"])
    operands = floats(1, 4, 5, 3), net.op("DEQUANTIZE", weight), constant(floats(3))
    net.op("DEPTHWISE_CONV_2D", *operands, stride_h=1, stride_w=1)
    report = irbridge.convert(net.content(), tmp_path / "m.onnx")
    assert report.result.operators["Transpose"] == 2  # These are at the ports.
    assert_close(on_onnx_runtime(tmp_path / "m.onnx", net.feeds), on_litert(net.content(), net.feeds))


def test_sparse_weights_stay_sparse():
    assert_reads_as_litert(net := sparse_net())
    assert {weights.compression for weights in irbridge.inspect(net.content()).weights} == {"sparse"}


@pytest.mark.parametrize("lengths", [[1, 8], [4, 4]])
def test_a_spectrum_passes_through_a_reshape(lengths):
    net = Net()
    spectrum = net.op("RESHAPE", net.op("RFFT2D", MATRIX, lengths, results=["COMPLEX64"]), [-1], results=["COMPLEX64"])
    assert_reads_as_litert(net.gives(*(net.op(code, spectrum) for code in ("REAL", "IMAG", "COMPLEX_ABS"))))


def test_random_numbers_have_their_distribution(tmp_path):
    import onnxruntime

    net = Net()
    draws = [net.op(code, [4000], seed=1) for code in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")]
    draws.append(net.op("MULTINOMIAL", constant(np.log(np.float32([[1, 3]]))), np.int32(4000), results=["INT32"]))
    irbridge.convert(net.gives(*draws).content(), tmp_path / "m.onnx")
    results = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {})
    np.testing.assert_allclose([(x.mean(), x.std()) for x in results], [(0.5, 0.289), (0, 1), (0.75, 0.433)], atol=0.07)
