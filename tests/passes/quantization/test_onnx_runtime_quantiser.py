"""Networks that ONNX Runtime's own quantiser made."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import irbridge
from tests.passes.quantization.judges import float_tensors, islands, on_onnx_runtime, on_reference_model, steps_apart

CNN = """
cnn (float[1,3,16,16] x) => (float[1,10] y) {
    a = Conv <pads = [1,1,1,1]> (x, w1, b1)
    r = Relu (a)
    p = MaxPool <kernel_shape = [2,2], strides = [2,2]> (r)
    d = Conv <pads = [1,1,1,1], group = 8> (p, w2, b2)
    g = Sigmoid (d)
    m = Mul (d, g)
    s = Add (m, p)
    l = LeakyRelu <alpha = 0.1> (s)
    c = Concat <axis = 1> (l, p)
    v = AveragePool <kernel_shape = [3,3], pads = [1,1,1,1]> (c)
    k = Conv <strides = [2,2]> (v, w3)
    o = GlobalAveragePool (k)
    f = Flatten (o)
    z = Gemm <transB = 1> (f, w4, b4)
    y = Softmax (z)
}""", {
    "w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "b2": (8,), "w3": (12, 16, 1, 1), "w4": (10, 12), "b4": (10,),
}  # fmt: skip

TRANSFORMER = """
block (float[1,6,16] x) => (float[1,6,16] y)
<int64[4] split = {1,6,2,8}, int64[3] join = {1,6,16}, float rate = {0.35}> {
    n = LayerNormalization (x, gain, bias)
    q = MatMul (n, wq)
    k = MatMul (n, wk)
    v = MatMul (n, wv)
    q4 = Reshape (q, split)
    k4 = Reshape (k, split)
    v4 = Reshape (v, split)
    qt = Transpose <perm = [0,2,1,3]> (q4)
    kt = Transpose <perm = [0,2,3,1]> (k4)
    vt = Transpose <perm = [0,2,1,3]> (v4)
    s = MatMul (qt, kt)
    z = Mul (s, rate)
    p = Softmax (z)
    h = MatMul (p, vt)
    t = Transpose <perm = [0,2,1,3]> (h)
    j = Reshape (t, join)
    r = Add (x, j)
    u = MatMul (r, w1)
    e = Add (u, b1)
    g = Gelu (e)
    o = MatMul (g, w2)
    y = Add (o, r)
}""", {
    "gain": (16,), "bias": (16,), "wq": (16, 16), "wk": (16, 16), "wv": (16, 16),
    "w1": (16, 32), "b1": (32,), "w2": (32, 16),
}  # fmt: skip


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def float_model(network, path):
    """Returns sample inputs."""
    (text, shapes), random = network, np.random.default_rng(0)
    graph = onnx.parser.parse_graph(text)
    for name, shape in shapes.items():
        graph.initializer.append(numpy_helper.from_array(0.4 * random.standard_normal(shape, np.float32), name))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)
    shape = [dim.dim_value for dim in graph.input[0].type.tensor_type.shape.dim]
    return [{"x": random.standard_normal(shape, np.float32)} for _ in range(8)]


def cut_into_layers(path):
    """Make each quantised activation an output, and feed its users from a new input, so that errors cannot add up."""
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    graph, types = model.graph, {value.name: value.type for value in model.graph.value_info}
    names = [node.output[0] for node in graph.node if node.op_type == "QuantizeLinear"]
    for node in graph.node:
        node.input[:] = [f"{name}_given" if name in names else name for name in node.input]
    del graph.output[:]
    graph.output.extend(helper.make_value_info(name, types[name]) for name in names)
    whole = onnx.load(path)
    whole.graph.output.extend(graph.output)
    graph.input.extend(helper.make_value_info(f"{name}_given", types[name]) for name in names)
    return model, whole, names


@pytest.mark.parametrize("network", [CNN, TRANSFORMER], ids=["cnn", "transformer"])
@pytest.mark.parametrize("activations", [QuantType.QInt8, QuantType.QUInt8, QuantType.QInt16, QuantType.QUInt16])
def test_each_layer_of_a_qdq_model_is_within_one_step(network, activations, tmp_path):
    samples = float_model(network, tmp_path / "float.onnx")
    quantization.quantize_static(
        tmp_path / "float.onnx", tmp_path / "q.onnx", Samples(samples), per_channel=True, activation_type=activations
    )
    layers, whole, names = cut_into_layers(tmp_path / "q.onnx")
    expected = on_onnx_runtime(whole.SerializeToString(), samples[0])[1:]
    feeds = samples[0] | {f"{name}_given": codes for name, codes in zip(names, expected)}
    assert islands(irbridge.convert(layers, tmp_path / "m.tosa")) == []
    for name, got, want in zip(names, on_reference_model(tmp_path / "m.tosa", feeds), expected, strict=True):
        assert steps_apart(got, want).max() <= 1, name


@pytest.mark.parametrize("network", [CNN, TRANSFORMER], ids=["cnn", "transformer"])
@pytest.mark.parametrize(
    ("form", "types", "per_channel"),
    [(QuantFormat.QDQ, QuantType.QInt8, False), (QuantFormat.QOperator, QuantType.QUInt8, True)],
)
def test_a_whole_network_becomes_integer(network, form, types, per_channel, tmp_path):
    samples = float_model(network, tmp_path / "float.onnx")
    options = {"quant_format": form, "activation_type": types, "weight_type": types, "per_channel": per_channel}
    quantization.quantize_static(tmp_path / "float.onnx", tmp_path / "q.onnx", Samples(samples), **options)
    (want,) = on_onnx_runtime(tmp_path / "q.onnx", samples[0])
    report = irbridge.convert(tmp_path / "q.onnx", tmp_path / "m.tosa")
    (got,) = on_reference_model(tmp_path / "m.tosa", samples[0])
    assert np.abs(got - want).max() <= 4 * np.ptp(want) / 255
    if network is TRANSFORMER and form is QuantFormat.QOperator:
        assert len(islands(report)) == 1  # This form leaves the norm of the float input unquantised.
        return
    assert islands(irbridge.convert(tmp_path / "q.onnx", tmp_path / "m.tosa", integer_io=True)) == []
    assert float_tensors(tmp_path / "m.tosa") == []


@pytest.mark.parametrize("network", [CNN, TRANSFORMER], ids=["cnn", "transformer"])
def test_dynamic_quantisation_can_be_dequantised(network, tmp_path):
    samples = float_model(network, tmp_path / "float.onnx")
    quantization.quantize_dynamic(
        tmp_path / "float.onnx", tmp_path / "q.onnx", per_channel=True, weight_type=QuantType.QUInt8
    )
    (want,) = on_onnx_runtime(tmp_path / "q.onnx", samples[0])
    assert islands(irbridge.convert(tmp_path / "q.onnx", tmp_path / "m.tosa")) == []
    irbridge.convert(tmp_path / "q.onnx", tmp_path / "dense.onnx", dequantize=True)
    assert not {"MatMulInteger", "ConvInteger"} & {
        node.op_type for node in onnx.load(tmp_path / "dense.onnx").graph.node
    }
    np.testing.assert_allclose(on_onnx_runtime(tmp_path / "dense.onnx", samples[0])[0], want, atol=np.ptp(want) / 100)
