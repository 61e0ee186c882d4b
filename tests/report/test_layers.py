"""What a report says about each layer and each option, as JSON and in the terminal."""

import json

import numpy as np
import pytest

import irbridge
from tests.report.networks import CALIBRATION, convolutional, transformer
from tests.support.networks import normal
from tests.support.onnx_runtime import run_onnx


def content(folder):
    return json.loads((folder / "report.json").read_text())


def layers(folder):
    return {layer["node"]: layer for layer in content(folder)["layers"]}


def test_a_fused_or_rewritten_node_has_no_error_and_names_its_host(encoder):
    found, path = layers(encoder), "/encoder/layer.1"
    assert max(layer["error"] for layer in content(encoder)["verification"]["layers"]) < 1e-4
    assert found[f"{path}/norm/Sqrt"]["error"] is found[f"{path}/mlp/up/MatMul"]["error"] is None
    assert found[found[f"{path}/norm/Sqrt"]["part_of"]]["became"] == {"layer_norm": 1}
    assert found[f"{path}/mlp/up/MatMul"]["became"] == {"linear": 1}
    assert found[f"{path}/mlp/up/Add"]["part_of"] == f"{path}/mlp/up/MatMul"
    assert found[f"{path}/mlp/up/MatMul"]["multiply_accumulates"] == 6 * 16 * 48
    assert found[f"{path}/mlp/up/MatMul"]["weight_bytes"] == 4 * 16 * 48


@pytest.mark.parametrize(
    ("target", "operator"), [("m.onnx", "Tanh"), ("m.tosa", "TANH"), ("m.tflite", "TANH"), ("m.mil", "tanh")]
)
def test_nodes_became_the_written_operators(tmp_path, target, operator):
    report = irbridge.convert(transformer(1), tmp_path / target, dims={"tokens": 6}, report=tmp_path / "report.json")
    assert layers(tmp_path)["/encoder/layer.0/mlp/Tanh"]["became"] == {operator: 1}
    assert sum(report.origins.values()) == sum(report.result.operators.values())


def test_half_precision_gives_a_product_before_its_bias_no_error(tmp_path):
    options = {"dims": {"tokens": 6}, "precision": "fp16", "verify": True, "report": tmp_path / "report.json"}
    irbridge.convert(transformer(1), tmp_path / "m.mil", **options)
    found = layers(tmp_path)
    assert found["/encoder/layer.0/mlp/up/MatMul"]["error"] is None
    assert 1e-5 < found["/encoder/layer.0/mlp/up/Add"]["error"] < 1e-2


def test_quantised_layers_have_their_error_against_float_with_or_without_a_page(on_npu, tmp_path):
    options = {"quantize": "int8", "calibration": CALIBRATION, "report": tmp_path / "report.json"}
    irbridge.convert(convolutional(), tmp_path / "m.tosa", npu="ethos-u55", **options)
    errors = {name: layer["error"] for name, layer in layers(tmp_path).items() if layer["error"]}
    assert errors == {layer["node"]: layer["error"] for layer in content(on_npu)["verification"]["layers"]}
    assert all(0.001 < errors[f"/block{index}/{name}"] < 0.1 for index in range(3) for name in ("Relu", "Add"))
    irbridge.convert(convolutional(), tmp_path / "m.onnx", **options)
    sample = {"x": CALIBRATION["x"][0]}
    (exact,), (rounded,) = (run_onnx(model, sample).values() for model in (convolutional(), tmp_path / "m.onnx"))
    expected = np.sqrt(np.mean(np.square(rounded - exact))) / exact.std()
    assert layers(tmp_path)["/block2/Add"]["error"] == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize(
    ("options", "kind", "text"),
    [
        ({"dims": {"tokens": 6}}, "pinned", "dimension 'tokens': is fixed at 6"),
        ({"shapes": {"x": (1, 6, 16)}}, "pinned", "has the fixed shape [1, 6, 16]"),
        ({"dims": {"tokens": (2, 9)}}, "bounded", "is bounded to 2..9"),
        ({"dims": {"tokens": {2, 9}}}, "bounded", "is one of 2, 9"),
        ({"outputs": ["/Mul_out"]}, "cut", "ends at '/Mul_out'"),
        ({"constants": {"mask": normal(1, 1, 6)}}, "frozen", "input 'mask': became a constant"),
        ({"metadata": {"author": "A"}}, "metadata", "is set to 'A'"),
        ({"opset": 19}, "targeted", "opset 19"),
    ],
)
def test_every_option_that_changes_the_model_leaves_a_note(tmp_path, options, kind, text):
    for source in (transformer(1), irbridge.load(transformer(1))):
        report = irbridge.convert(source, tmp_path / "m.onnx", **options)
        assert [note.kind for note in report.notes] == [kind]
        assert text in str(report)


def test_an_option_that_changes_nothing_leaves_none(tmp_path):
    options = {"shapes": {"x": (1, 8, 8, 8)}, "outputs": ["/block2/Add_out"]}
    assert not irbridge.convert(convolutional(), tmp_path / "m.onnx", **options).notes
