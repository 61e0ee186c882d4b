"""What another format had to spell out comes back as it was. ONNX Runtime judges the values."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import irbridge
from irbridge import ops
from irbridge.ir import dtypes
from tests.support import coreml_runtime, tosa_reference
from tests.support.graphs import as_model, build
from tests.support.networks import normal
from tests.support.onnx_runtime import DEFAULT_SESSION, UNSIGNED_WEIGHTS, make_model, run_onnx


def trip(folder, source, feeds, middle="m.tosa", tolerance=1e-4, **options):
    """The operators of the ONNX model that comes back."""
    irbridge.convert(source, folder / middle)
    irbridge.convert(folder / middle, folder / "back.onnx", **options)
    is_dynamic = any(node.op_type == "MatMulInteger" for node in getattr(getattr(source, "graph", None), "node", ()))
    (got,) = run_onnx(folder / "back.onnx", feeds).values()
    (want,) = run_onnx(source, feeds, UNSIGNED_WEIGHTS if is_dynamic else None).values()
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * np.abs(want).max())
    return Counter(node.op_type for node in onnx.load(folder / "back.onnx").graph.node)


@pytest.mark.parametrize(
    ("operator", "attributes", "parameters"),
    [
        ("Softmax", {"axis": 1}, []),
        ("LogSoftmax", {}, []),
        ("LayerNormalization", {"axis": 2}, [(5, 6), (5, 6)]),
        ("RMSNormalization", {}, [(6,)]),
        ("InstanceNormalization", {}, [(4,), (4,)]),
        ("Gelu", {}, []),
        ("Gelu", {"approximate": "tanh"}, []),
        ("HardSwish", {}, []),
        ("HardSigmoid", {}, []),
        ("LeakyRelu", {"alpha": 0.1}, []),
        ("LeakyRelu", {"alpha": 3.0}, []),
        ("Elu", {"alpha": 0.7}, []),
        ("Softplus", {}, []),
        ("Softsign", {}, []),
        ("ReduceMean", {}, []),
        ("Round", {}, []),
        ("MatMul", {}, [(6, 3)]),
    ],
)
def test_an_operator_comes_back_from_tosa(tmp_path, operator, attributes, parameters):
    feeds = {"x": normal(2, 4, 5, 6, scale=3)}
    constants = {f"p{i}": normal(*shape, seed=i) for i, shape in enumerate(parameters)}
    node = make_node(operator, ["x", *constants], ["y"], **attributes)
    assert trip(tmp_path, make_model([node], feeds, ["y"], constants, opset=23), feeds, opset=23) == {operator: 1}


def test_attention_comes_back_with_its_heads(tmp_path):
    feeds = {name: normal(2, 3, 5, 4, seed=seed) for seed, name in enumerate("qkv")}
    source = make_model([make_node("Attention", list("qkv"), ["y"])], feeds, ["y"], opset=23)
    assert trip(tmp_path, source, feeds, opset=23) == {"Attention": 1}
    irbridge.convert(tmp_path / "m.tosa", tmp_path / "m.mlpackage")
    assert coreml_runtime.operator_counts(tmp_path / "m.mlpackage")["scaled_dot_product_attention"] == 1


def test_a_convolutional_network_comes_back_without_slices_or_transposes(tmp_path):
    feeds = {"x": normal(1, 3, 8, 8)}
    constants = {"w": normal(4, 3, 1, 1), "scale": normal(4), "bias": normal(4, seed=1), "v": normal(2, 4, 4, 4)}
    nodes = [
        make_node("Conv", ["x", "w"], ["a"], strides=[2, 2]),
        make_node("InstanceNormalization", ["a", "scale", "bias"], ["b"]),
        make_node("Conv", ["b", "v"], ["y"], pads=[1] * 4),
    ]
    assert trip(tmp_path, make_model(nodes, feeds, ["y"], constants), feeds) == {"Conv": 2, "InstanceNormalization": 1}


@pytest.mark.parametrize(
    ("shape", "weight", "attributes"),
    [
        ((2, 6, 11), (9, 2, 3), {"group": 3, "strides": [2], "pads": [1, 2]}),
        ((1, 6, 5), (4, 3, 1), {"group": 2}),
        ((1, 6, 9), (6, 1, 3), {"group": 6}),
        ((1, 140, 4, 5), (140, 2, 3, 3), {"group": 70, "pads": [1] * 4}),
    ],
)
def test_a_convolution_gets_its_groups_and_its_rank_back(tmp_path, shape, weight, attributes):
    feeds, constants = {"x": normal(*shape)}, {"w": normal(*weight), "bias": normal(weight[0])}
    source = make_model([make_node("Conv", ["x", *constants], ["y"], **attributes)], feeds, ["y"], constants)
    assert trip(tmp_path, source, feeds) == {"Conv": 1}


def weights(dtype, shape, block, zero_point):
    rng, (low, high) = np.random.default_rng(0), dtype.range
    counts = (shape[0], -(-shape[1] // block))

    def dequantized(b):
        parts = [b.constant(rng.integers(low, high + 1, shape), dtype), b.constant(np.abs(normal(*counts)) + 0.1)]
        parts += [b.constant(rng.integers(low, high + 1, counts), dtype)] * zero_point
        return b.apply(ops.Dequantize((1, block)), *parts)

    return dequantized


def stored_types(path):
    return {tensor.data_type: np.prod(tensor.dims) for tensor in sorted(onnx.load(path).graph.initializer, key=size)}


def size(tensor):
    return np.prod(tensor.dims)


@pytest.mark.parametrize(
    ("dtype", "shape", "block", "zero_point"),
    [
        (dtypes.UINT4, (288, 256), 32, True),
        (dtypes.INT4, (288, 256), 64, False),
        (dtypes.INT4, (24, 64), 16, False),
        (dtypes.UINT4, (288, 240), 32, True),
        (dtypes.UINT8, (96, 64), 32, True),
        (dtypes.INT8, (96, 64), 64, False),
    ],
)
def test_blockwise_weights_come_back_from_tosa(tmp_path, dtype, shape, block, zero_point):
    feeds, weight = {"x0": normal(1, 3, shape[1])}, weights(dtype, shape, block, zero_point)
    source = tmp_path / "source.onnx"
    irbridge.save(as_model(build(lambda b, x: b.apply(ops.Linear(), x, weight(b)), feeds["x0"])), source)
    back = trip(tmp_path, source, feeds)
    assert back == {"DequantizeLinear": 1, "MatMul": 1} if dtype.bits < 8 else back["Mul"] == back["MatMul"] == 1
    assert stored_types(tmp_path / "back.onnx") == stored_types(source)
    irbridge.convert(tmp_path / "m.tosa", tmp_path / "m.mlpackage")
    assert "mul" not in coreml_runtime.operator_counts(tmp_path / "m.mlpackage")


@pytest.mark.parametrize(
    ("dtype", "block", "expected"),
    [
        (dtypes.UINT4, 32, {"GatherBlockQuantized": 1}),
        (dtypes.INT8, 96, {"Gather": 3, "Reshape": 2, "DequantizeLinear": 1}),
    ],
)
def test_a_table_of_embeddings_is_never_expanded(tmp_path, dtype, block, expected):
    feeds, table = {"x0": np.array([[0, 799, -3, 5]], np.int32)}, weights(dtype, (800, 96), block, True)
    source = tmp_path / "source.onnx"
    irbridge.save(as_model(build(lambda b, x: b.gather(table(b), x, 0, wraps=True), feeds["x0"])), source)
    assert trip(tmp_path, source, feeds) == expected


def dynamic_layer(operator, x, weight, zero_point, **attributes):
    channels = (-1, 1, 1) if operator == "ConvInteger" else (-1,)
    scale = np.abs(normal(weight.shape[-1 if operator == "MatMulInteger" else 0])).reshape(channels)
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["codes", "step", "zero"]),
        make_node(operator, ["codes", "w", "zero", "w_zero"], ["sums"], **attributes),
        make_node("Cast", ["sums"], ["wide"], to=onnx.TensorProto.FLOAT),
        make_node("Mul", ["step", "scale"], ["factor"]),
        make_node("Mul", ["wide", "factor"], ["y"]),
    ]
    return make_model(nodes, {"x": x}, ["y"], {"w": weight, "w_zero": zero_point, "scale": scale})


def integers(dtype, *shape):
    info = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(info.min, info.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("middle", ["m.tosa", "m.mlpackage"])
@pytest.mark.parametrize(
    ("operator", "shape", "weight", "zero_point", "attributes"),
    [
        ("MatMulInteger", (1, 5, 1200), integers(np.int8, 1200, 7), np.int8(0), {}),
        ("MatMulInteger", (3, 5, 40), integers(np.int8, 40, 7), np.int8(0), {}),
        ("MatMulInteger", (5, 40), integers(np.uint8, 40, 7), np.uint8(117), {}),
        ("MatMulInteger", (1, 5, 40), integers(np.uint8, 40, 7), integers(np.uint8, 7), {}),
        ("ConvInteger", (1, 3, 6, 6), integers(np.uint8, 4, 3, 3, 3), np.uint8(131), {"pads": [1] * 4}),
        ("ConvInteger", (2, 3, 6, 6), integers(np.uint8, 4, 3, 1, 1), np.uint8(131), {}),
    ],
)
def test_dynamic_quantisation_stays_compact(tmp_path, middle, operator, shape, weight, zero_point, attributes):
    feeds = {"x": normal(*shape)}
    source = dynamic_layer(operator, feeds["x"], weight, zero_point, **attributes)
    back = trip(tmp_path, source, feeds, middle, tolerance=1e-3)
    assert back - Counter(Reshape=2) == Counter(node.op_type for node in source.graph.node)
    runtime = tosa_reference if middle == "m.tosa" else coreml_runtime
    counts = runtime.operator_counts(tmp_path / middle)
    assert sum(count for name, count in counts.items() if not name.lower().startswith("const")) <= 50
    want = run_onnx(source, feeds, UNSIGNED_WEIGHTS)["y"]
    np.testing.assert_allclose(runtime.run(tmp_path / middle, feeds)["y"], want, atol=1e-3 * np.abs(want).max())


@pytest.mark.parametrize(("divisor", "stored"), [(1, onnx.TensorProto.UINT8), (2, onnx.TensorProto.INT8)])
def test_weights_come_back_signed_only_if_they_cannot_saturate(tmp_path, divisor, stored):
    feeds = {"x": normal(1, 5, 40)}
    source = dynamic_layer("MatMulInteger", feeds["x"], integers(np.int8, 40, 7) // divisor, np.int8(0))
    irbridge.convert(source, tmp_path / "m.tosa")
    irbridge.convert(tmp_path / "m.tosa", tmp_path / "back.onnx", verify=True)
    assert [x.data_type for x in onnx.load(tmp_path / "back.onnx").graph.initializer if len(x.dims) == 2] == [stored]
    want = tosa_reference.run(tmp_path / "m.tosa", feeds)["y"]
    got = run_onnx(tmp_path / "back.onnx", feeds, DEFAULT_SESSION)["y"]
    np.testing.assert_allclose(got, want, atol=1e-3 * np.abs(want).max())


def test_int8_matrices_share_no_zero_point(tmp_path):
    """ONNX Runtime could not load them with the option that prevents saturation."""
    feeds = {"x": integers(np.uint8, 5, 40)}
    weights = {"v": integers(np.int8, 40, 7), "w": ~integers(np.int8, 40, 7)}
    nodes = [make_node("MatMulInteger", ["x", name, "", f"{name}_zero"], [f"{name}_sums"]) for name in weights]
    constants = weights | {"v_zero": np.int8(1), "w_zero": np.int8(1)}
    irbridge.convert(make_model(nodes, feeds, ["v_sums", "w_sums"], constants), tmp_path / "m.onnx")
    for got, weight in zip(run_onnx(tmp_path / "m.onnx", feeds, UNSIGNED_WEIGHTS).values(), weights.values()):
        np.testing.assert_array_equal(got, feeds["x"] @ (weight.astype(np.int32) - 1))
    products = [node for node in onnx.load(tmp_path / "m.onnx").graph.node if node.op_type == "MatMulInteger"]
    assert len({node.input[3] for node in products}) == 2


def test_a_dynamically_quantised_residual_is_not_offered_for_fusion(tmp_path):
    feeds = {"x": normal(1, 5, 8)}
    layer = dynamic_layer("MatMulInteger", feeds["x"], integers(np.int8, 8, 8), np.int8(0)).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in layer.initializer}
    tail = [make_node("Add", ["y", "x"], ["total"]), make_node("LayerNormalization", ["total", "scale"], ["z"])]
    back = trip(tmp_path, make_model([*layer.node, *tail], feeds, ["z"], constants), feeds, tolerance=1e-3)
    assert (back["Sum"], back["Add"], back["LayerNormalization"]) == (1, 0, 1)
