import json
import sys
import types

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.helper import make_node

import irbridge
from irbridge.driver.drawn_samples import seeded_data
from irbridge.passes import layer_folding
from tests.support.networks import attention_network, normal, residual_network
from tests.support.onnx_runtime import make_model, run_onnx

RUNTIMES = {"m.onnx": "ONNX Runtime", "m.tosa": "Arm's reference model", "m.mlpackage": "irbridge's evaluator"}


def changed(model, name, change):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    tensor = next(tensor for tensor in copy.graph.initializer if tensor.name == name)
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), name))
    return copy


@pytest.mark.parametrize("name", RUNTIMES)
@pytest.mark.parametrize("options", [{}, {"precision": "fp16"}, {"io_layout": "nhwc"}])
def test_good_conversions_are_accepted(source, tmp_path, name, options):
    result = irbridge.convert(source, tmp_path / name, verify=True, **options).verification
    assert (result.ok, result.warnings, result.runtimes[0]) == (True, (), "ONNX Runtime")
    assert result.runtimes[1] == RUNTIMES[name] or sys.platform == "darwin"
    assert result.outputs[0].cosine > 0.9999


@pytest.mark.parametrize("name", RUNTIMES)
@pytest.mark.parametrize(
    ("network", "weight", "nodes"),
    [(residual_network, "w1", {"conv1"}), (residual_network, "head", {"classify"}), (attention_network, "wv", {"/v"})],
)
def test_a_planted_fault_is_found_from_the_files_alone(command, tmp_path, name, network, weight, nodes):
    model, _ = network()
    onnx.save(model, tmp_path / "a.onnx")
    irbridge.convert(changed(model, weight, lambda w: w * np.float32(1.05)), tmp_path / name)
    status, text = command("verify", tmp_path / "a.onnx", tmp_path / name, "--json")
    found = json.loads(text)
    assert (status, found["ok"], found["first_divergence"]["kind"]) == (1, False, "step")
    assert found["first_divergence"]["node"] in nodes


def chain(factor):
    nodes = [make_node("Mul", [f"x{i}", "k"], [f"x{i + 1}"], f"step{i}") for i in range(200)]
    return make_model(nodes, {"x0": normal(64)}, ["x200"], {"k": np.float32(factor)})


def test_drift_is_told_from_a_wrong_step():
    assert irbridge.verify(chain(1.01), chain(1.01001)).first_divergence.kind == "drift"
    assert irbridge.verify(chain(1.01), chain(1.01001), rtol=0.01)


def test_the_diverging_node_is_saved_with_its_data(source, tmp_path):
    wrong = changed(onnx.load(source), "w1", np.negative)
    assert not irbridge.verify(source, wrong, save_divergence=tmp_path / "case")
    data, small = np.load(tmp_path / "case" / "node.npz"), tmp_path / "case" / "node.onnx"
    assert [node.name for node in onnx.load(small).graph.node] == ["conv1"]
    np.testing.assert_allclose(run_onnx(small, {"x1": data["in/x1"]})["c1"], data["out/c1"], atol=1e-4)


@pytest.mark.parametrize(
    ("op", "outputs", "problem"),
    [
        ("Sqrt", ["y"], "infinite or NaN on one side"),
        ("Transpose", ["y"], "shape"),
        ("Abs", ["y", "x"], "no such output"),
    ],
)
def test_other_kinds_of_difference(op, outputs, problem):
    feeds = {"x": normal(2, 3)}
    a, b = (
        make_model([make_node("Abs", ["x"], ["y"])], feeds, ["y"]),
        make_model([make_node(op, ["x"], ["y"])], feeds, outputs),
    )
    result = irbridge.verify(a, b, feeds)
    assert not result
    assert problem in str(result)


def test_seeded_inputs_suit_their_uses():
    data = seeded_data(irbridge.load(attention_network(vocabulary=9, length=40)[0]), seed=0)
    assert set(data["ids"].flat) == set(range(9))
    assert set(data["mask"].flat) == {0, 1}
    assert data["mask"][:, 0].all()


@pytest.fixture
def faulty_converter(monkeypatch):
    """Batch norms are folded without their offset."""
    rebuilt = layer_folding._rebuilt_layer
    monkeypatch.setattr(layer_folding, "_rebuilt_layer", lambda b, y, factor, offset: rebuilt(b, y, factor, None))


def test_a_wrong_conversion_does_not_reach_the_destination(command, source, tmp_path, faulty_converter):
    (tmp_path / "m.tosa").write_text("earlier")
    status, text = command("convert", source, "-o", tmp_path / "m.tosa", "--verify", "--report", tmp_path / "r.json")
    assert (status, (tmp_path / "m.tosa").read_text()) == (1, "earlier")
    assert "first divergence: node 'conv0'" in text
    assert json.loads((tmp_path / "r.json").read_text())["verification"]["ok"] is False


def test_a_failed_round_trip_names_the_step_and_the_node(source, faulty_converter):
    with pytest.raises(AssertionError, match=r"(?s)to coreml,.*node 'conv0'") as caught:
        irbridge.testing.assert_round_trip(source, via=["coreml", "tosa"])
    assert isinstance(caught.value, irbridge.VerificationError)


def test_a_round_trip_through_every_form():
    result = irbridge.testing.assert_round_trip(attention_network()[0], via="mil,json,textproto,coreml,tosa", opset=18)
    assert result.models[1] == "step6.onnx"


def test_core_ml_runs_packages_on_macos(source, tmp_path, monkeypatch):
    irbridge.convert(source, tmp_path / "m.mlpackage")
    device = types.SimpleNamespace(
        predict=lambda feeds: {"logits": run_onnx(source, feeds)["logits"] + 1},
        get_spec=lambda: types.SimpleNamespace(description=types.SimpleNamespace(input=[], state=[])),
    )
    library = types.SimpleNamespace(
        models=types.SimpleNamespace(MLModel=lambda path, compute_units: device),
        ComputeUnit=types.SimpleNamespace(CPU_ONLY=0),
    )
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setitem(sys.modules, "coremltools", library)
    result = irbridge.verify(source, tmp_path / "m.mlpackage")
    assert (result.runtimes[1], result.ok) == ("Core ML", False)
    assert result.outputs[0].max_error == pytest.approx(1)


def test_a_seeded_mask_spans_the_cache_and_the_new_tokens(tmp_path):
    shapes = {"past": (1, 2, "old", 1), "token": (1, 2, "new", 1), "attention_mask": (1, "total")}
    nodes = [
        make_node("Concat", ["past", "token"], ["present"], axis=2),
        make_node("MatMul", ["attention_mask", "present"], ["y"]),
    ]
    model = make_model(nodes, {name: (np.float32, shape) for name, shape in shapes.items()}, ["y"])
    assert run_onnx(model, seeded_data(irbridge.load(model), 0))["y"].shape == (1, 2, 1, 1)
    assert irbridge.convert(model, tmp_path / "m.mlpackage", verify=True).verification.ok


def test_unsuitable_seeded_inputs_point_to_data():
    model = make_model([make_node("Reshape", ["x", "shape"], ["y"])], {"x": (np.float32, ["n"])}, ["y"], {"shape": [7]})
    with pytest.raises(irbridge.UsageError, match="seeded, so pass your own with `data`"):
        irbridge.verify(model, model)


def test_half_precision_may_turn_a_few_near_ties(tmp_path):
    def labels(operator):
        return make_model([make_node(operator, ["x"], ["y"], axis=1)], {"x": (np.float32, (1, 20, 64, 64))}, ["y"])

    result = irbridge.convert(labels("ArgMax"), tmp_path / "m.mlpackage", precision="fp16", verify=True).verification
    assert result.ok
    assert not irbridge.verify(labels("ArgMax"), tmp_path / "m.mlpackage", atol=0)
    assert not irbridge.verify(labels("ArgMin"), tmp_path / "m.mlpackage")


def test_a_seeded_waveform_fills_the_windows():
    node = make_node("Conv", ["x", "w"], ["y"], strides=[320])
    model = make_model([node], {"x": (np.float32, (1, 1, "time"))}, ["y"], {"w": np.ones((2, 1, 400), np.float32)})
    assert run_onnx(model, seeded_data(irbridge.load(model), 0))["y"].shape == (1, 2, 1)
