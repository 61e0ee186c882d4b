import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import irbridge
from tests.support import tosa_reference
from tests.support.networks import attention_network, normal, residual_network
from tests.support.onnx_runtime import make_model, run_onnx

COUNTS = {"x": np.array([5, -7])}


def with_constant(op, number):
    return make_model([make_node(op, ["x", "k"], ["y"], "the node")], COUNTS, ["y"], {"k": np.int64(number)})


def test_int64_becomes_int32_and_says_so(tmp_path):
    report = irbridge.convert(with_constant("Min", 2**63 - 1), tmp_path / "m.tosa")
    assert tosa_reference.run(tmp_path / "m.tosa", {"x": np.int32([5, -7])})["y"].tolist() == [5, -7]
    assert ("retyped", "input 'x'", "int64 became int32") in report.notes


@pytest.mark.parametrize("op", ["Add", "Max", "Equal"])
@pytest.mark.parametrize("name", ["m.tosa", "m.mlpackage"])
def test_a_constant_beyond_int32_is_refused(tmp_path, op, name):
    with pytest.raises(irbridge.UnsupportedError, match="'the node': the constant 1099511627776 does not fit int32"):
        irbridge.convert(with_constant(op, 2**40), tmp_path / name)


def test_half_precision_halves_the_weights_and_keeps_the_ports(tmp_path):
    model, feeds = residual_network(channels=32)
    full, half = (irbridge.convert(model, tmp_path / f"{p}.tosa", precision=p) for p in ("keep", "fp16"))
    got = tosa_reference.run(tmp_path / "fp16.tosa", feeds)["logits"]
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, run_onnx(model, feeds)["logits"], rtol=0.02, atol=0.05)
    assert half.result.size < 0.56 * full.result.size


@pytest.mark.parametrize("gain", [1e-4, 400])
@pytest.mark.parametrize(("name", "run"), [("m.onnx", run_onnx), ("m.tosa", tosa_reference.run)])
def test_half_precision_survives_masks_epsilons_and_large_squares(tmp_path, gain, name, run):
    model, feeds = attention_network(gain=gain)
    want = run_onnx(model, feeds)["logits"]
    report = irbridge.convert(model, tmp_path / name, precision="fp16")
    got = run(tmp_path / name, feeds if name == "m.onnx" else {k: x.astype(np.int32) for k, x in feeds.items()})
    np.testing.assert_allclose(got["logits"], want, atol=0.02 * np.abs(want).max())
    assert "precision" in {note.kind for note in report.notes}


def test_half_precision_keeps_index_arithmetic_exact(tmp_path):
    nodes = [
        make_node("Mul", ["position", "half"], ["scaled"]),
        make_node("Floor", ["scaled"], ["whole"]),
        make_node("Cast", ["whole"], ["index"], to=7),
        make_node("Cast", ["count"], ["angle"], to=1),
        make_node("Sin", ["angle"], ["wave"]),
    ]
    feeds = {"position": np.float32([8195, 20003]), "count": np.array([4097, 70001])}
    model = make_model(nodes, feeds, ["index", "wave"], {"half": np.float32(0.5)})
    irbridge.convert(model, tmp_path / "m.onnx", precision="fp16")
    got = run_onnx(tmp_path / "m.onnx", feeds)
    assert got["index"].tolist() == [4097, 10001]
    np.testing.assert_allclose(got["wave"], np.sin([4097, 70001]), atol=1e-3)


def test_full_precision_widens_everything_inside(tmp_path):
    nodes = [make_node("Mul", ["x", "k"], ["large"]), make_node("Div", ["large", "j"], ["y"])]
    feeds = {"x": (normal(4) * 100).astype(np.float16)}
    model = make_model(nodes, feeds, ["y"], {"k": np.float16([6e4] * 4), "j": np.float16(3e4)})
    irbridge.convert(model, tmp_path / "m.onnx", precision="fp32")
    np.testing.assert_array_equal(run_onnx(tmp_path / "m.onnx", feeds)["y"], feeds["x"] * 2, strict=True)
    assert {tensor.data_type for tensor in onnx.load(tmp_path / "m.onnx").graph.initializer} == {onnx.TensorProto.FLOAT}


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_an_output_beyond_int32_is_refused_if_certain_and_else_warned_of(tmp_path, dtype):
    nodes = [make_node("Cast", ["x"], ["wide"], to=7), make_node("Mul", ["wide", "k"], ["y"], "scale")]
    model = make_model(nodes, {"x": (dtype, [3])}, ["y"], {"k": np.int64(1 << 30)})
    if dtype is np.int8:
        with pytest.raises(irbridge.UnsupportedError, match="'scale': its results do not fit int32"):
            irbridge.convert(model, tmp_path / "m.tosa")
    else:
        assert "large inputs would overflow" in str(irbridge.convert(model, tmp_path / "m.tosa"))
