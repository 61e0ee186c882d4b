"""Verdicts that numbers alone would get wrong: labels, colours, lossy options, random numbers and rounding."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import irbridge
from irbridge.ir import Port
from irbridge.runtimes import core_ml
from tests.support.coreml_cases import onnx_model
from tests.support.networks import normal
from tests.support.onnx_runtime import make_model

WEIGHTS = normal(3, 3, 4, 4, scale=0.3)


def classifier(weights=WEIGHTS):
    nodes = [make_node("Conv", ["x", "w"], ["maps"]), make_node("Flatten", ["maps"], ["y"])]
    return make_model(nodes, {"x": normal(1, 3, 4, 4)}, ["y"], {"w": weights})


def written(path, model, **options):
    irbridge.convert(model, path, **options)
    return path


@pytest.mark.parametrize("suffix", [".mlpackage", ".onnx"])
def test_classifiers_are_compared_by_label(tmp_path, suffix):
    first = written(tmp_path / f"a{suffix}", classifier(), labels=["a", "b", "c"])
    for labels in (["c", "b", "a"], ["a", "b", "d"]):
        other = written(tmp_path / f"b{suffix}", first, labels=labels, verify=True)
        assert "the labels differ" in irbridge.verify(first, other).outputs[0].problem
    assert irbridge.verify(first, written(other, classifier(WEIGHTS[[1, 2, 0]]), labels=["b", "c", "a"]))


def test_a_label_must_be_the_most_probable_class(tmp_path):
    package = written(tmp_path / "m.mlpackage", classifier(), labels=["a", "b", "c"])
    model = onnx.load(written(tmp_path / "m.onnx", package))
    assert irbridge.verify(classifier(), model)
    (choice,) = (node for node in model.graph.node if node.op_type == "ArgMax")
    choice.op_type = "ArgMin"
    assert "not the most probable" in irbridge.verify(classifier(), model).outputs[-1].problem
    assert not irbridge.verify(model, classifier())


def test_two_image_inputs_get_the_same_picture(tmp_path):
    first, other = written(tmp_path / "a.mlpackage", classifier(), images={"x": {"color": "rgb"}}), tmp_path / "b.onnx"
    assert not irbridge.verify(first, written(other, classifier(), images={"x": {"color": "bgr"}}))
    assert not irbridge.verify(first, written(other, classifier(), images={"x": {"mean": [0.5]}}))
    swapped = classifier(WEIGHTS[:, ::-1])
    assert irbridge.verify(first, written(other, swapped, images={"x": {"color": "bgr"}}, io_layout="nhwc"))


def layers(seed=0):
    constants = {"v": normal(64, 64, seed=seed, scale=0.1), "w": normal(64, 64, seed=9, scale=0.1)}
    return onnx_model("float[4, 64] x", "h = MatMul(x, v) r = Relu(h) y = MatMul(r, w)", **constants)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("m.onnx", {"weights": "int4"}),
        ("m.mlpackage", {"weights": "palette6"}),
        ("m.tosa", {"quantize": "int8", "integer_io": True, "calibration": {"x": normal(32, 4, 64) / 50}}),
    ],
)
def test_a_lossy_option_explains_its_loss_and_no_more(tmp_path, name, options):
    path = written(tmp_path / name, layers(), **options)
    result = irbridge.verify(layers(), path)
    assert result and 10 < result.outputs[0].snr_db < 50 and "dB" in str(result)
    assert irbridge.verify(path, layers())
    assert not irbridge.verify(layers(seed=1), path)
    assert not irbridge.convert(path, tmp_path / "onward.onnx", verify=True).verification.lossy


def test_float16_must_not_overflow_where_it_is_not_widened():
    wide = onnx_model("float[8] x", "h = Mul(x, k) s = Mul(h, h) y = Div(s, k)", k=np.float32(1000))
    body = "n = Cast<to = 10>(x) h = Mul(n, k) s = Mul(h, h) q = Div(s, k) y = Cast<to = 1>(q)"
    half = onnx_model("float[8] x", body, k=np.float16(1000))
    assert not irbridge.verify(wide, half)
    assert irbridge.verify(wide, half, {"x": np.linspace(0.05, 0.2, 8, dtype="f")})
    assert irbridge.verify(half, half)


def test_random_numbers_are_no_difference_and_hide_none(tmp_path):
    model, other = (onnx_model("float[8] x", f"r = RandomNormalLike(x) y = {op}(x, r)") for op in ("Add", "Sub"))
    for name in ("m.onnx", "m.mlpackage"):
        assert "random" in irbridge.convert(model, tmp_path / name, verify=True).verification.warnings[0]
        assert not irbridge.verify(other, tmp_path / name)


def test_a_norm_of_one_large_element_is_its_bias(tmp_path):
    def norm(bias):
        return onnx_model("float[1, 3, 1] x", "y = InstanceNormalization(x, s, b)", s=normal(3), b=np.float32(bias))

    data = {"x": np.float32([[[12345.678], [-98765.4], [3e5]]])}
    path = written(tmp_path / "m.mlpackage", norm([0.1, 0.2, 0.3]), verify=True, data=data)
    np.testing.assert_allclose(irbridge.run(path, data)["y"].ravel(), [0.1, 0.2, 0.3], rtol=1e-6)
    assert not irbridge.verify(norm([0.1, 0.2, 0.4]), path, data)


def test_core_ml_gets_numbers_for_scalars_and_is_not_asked_about_equal_labels():
    assert type(core_ml._as_feature("doubleType", Port("threshold"), np.array(0.5))) is float
    model = irbridge.load(classifier())
    model.labels, model.outputs = ["crane", "heron", "crane"], [Port("y", role="probabilities")]
    assert "labels are equal" in core_ml.RUNTIME.known_flaw(model)


def test_equal_labels_are_no_difference(tmp_path):
    source = written(tmp_path / "m.onnx", classifier(), labels=["crane", "heron", "crane"])
    assert irbridge.verify(source, written(tmp_path / "m.mlpackage", source))
