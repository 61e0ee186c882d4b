"""One formula, computed by NumPy and through a custom rule on ONNX Runtime."""

import coremltools as ct
import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import irbridge
from irbridge.cli import run_command
from irbridge.frontends.custom_rules import CUSTOM_RULES
from tests.support import coreml_runtime, tosa_reference
from tests.support.networks import normal
from tests.support.onnx_runtime import make_model, run_onnx

X, K = normal(2, 3, 4), np.int32([3, -1, 0, 2])
FORMULAS = [
    lambda np, x, k: (2 - x) * x / 3 + 1 / (x**2 + 1) + 2**x - abs(-x),
    lambda np, x, k: k / 2 + k * 0.5 + x,
    lambda np, x, k: (k // 2 + k % 3) ^ (k & 1) | ~k,
    lambda np, x, k: np.where((x > 0) & (k != 0) | (x <= -1), x, k),
    lambda np, x, k: np.clip(x, -0.5, 0.5) + np.clip(k, 0, None) + np.maximum(x, [0, 1, 2, 3]),
    lambda np, x, k: np.mean(x, axis=-1, keepdims=True) + np.max(x) + np.min(x, (0, 1)) + np.prod(x, 0),
    lambda np, x, k: np.sum(x > 0, 1) + np.cumsum(k, 0) + np.argmax(x, 1),
    lambda np, x, k: x @ np.transpose(x, (0, -1, 1)) + np.matmul(np.transpose(x[0])[:3], x[1, :, :3]),
    lambda np, x, k: x[-1, None, ::-1, 1:] + x[..., 0][0],
    lambda np, x, k: np.reshape(np.concatenate(np.split(x, 2, -1), 0), (x.shape[0] * 2, -1)),
    lambda np, x, k: np.squeeze(np.expand_dims(np.stack([x, x * 2], 1), 0), 0) + np.broadcast_to(k, (3, 4)),
    lambda np, x, k: np.take(np.pad(x, [(0, 0), (1, 2), (0, 0)], mode="edge"), k, 1),
    lambda np, x, k: np.exp(k) + np.tanh(x) + np.sqrt(np.square(x)) + np.floor(x) + np.arctan(x) + np.sign(x),
    lambda np, x, k: np.astype(x * 5, "int32") + np.arange(4) + np.full((4,), 2, "int32") + np.asarray([1, 2, 3, 4]),
]


@pytest.fixture(autouse=True)
def no_rules_left_behind():
    earlier = dict(CUSTOM_RULES)
    yield
    CUSTOM_RULES.clear()
    CUSTOM_RULES.update(earlier)


def model_with(inputs, outputs=("y",), **attributes):
    node = make_node("Mine", list(inputs), outputs, "mine", domain="com.example", **attributes)
    return make_model([node], inputs, outputs, domains=["com.example"])


@pytest.mark.parametrize("formula", FORMULAS)
def test_operations_mean_what_numpy_s_do(formula):
    irbridge.register_operator("com.example", "Mine", formula)
    got = run_onnx(irbridge.export(model_with({"x": X, "k": K}), "onnx"), {"x": X, "k": K})["y"]
    expected = formula(np, X, K)
    assert got.dtype.kind == expected.dtype.kind
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5, strict=False)
    assert got.shape == expected.shape


def test_attributes_several_outputs_and_flexible_sizes(tmp_path):
    def rule(ops, x, *, factors, table, word):
        return x * factors[1] + table, ops.sum(x, 0) / x.shape[0] + len(word)

    irbridge.register_operator("com.example", "Mine", rule)
    table = onnx.numpy_helper.from_array(X[0, 0])
    model = model_with({"x": (np.float32, ["n", 4])}, ["y", "z"], factors=[1.0, 2.0], table=table, word="abc")
    irbridge.convert(model, tmp_path / "m.mlpackage", verify=True)
    y, z = coreml_runtime.run(tmp_path / "m.mlpackage", {"x": X[0]}).values()
    np.testing.assert_allclose(y, X[0] * 2 + X[0, 0], rtol=1e-6)
    np.testing.assert_allclose(z, X[0].mean(0) + 3, rtol=1e-6)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda ops, x: x, "unexpected keyword argument 'beta'"),
        (lambda ops, x, beta: x + x[0, 0, :3], r"test_rules.py, line \d+: .*do not broadcast"),
        (lambda ops, x, beta: x if x > 0 else -x, "ops.where"),
        (lambda ops, x, beta: x[2], "outside the shape"),
        (lambda ops, x, beta: None, "must give a tensor"),
    ],
)
def test_a_fault_in_a_rule_is_named(rule, message):
    irbridge.register_operator("com.example", "Mine", rule)
    with pytest.raises(irbridge.UsageError, match=f"node 'mine': the rule for 'com.example.Mine'.*{message}"):
        irbridge.load(model_with({"x": X}, beta=2.0))


def test_the_refusal_points_to_a_plug_in_that_works(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    onnx.save(model_with({"x": X}), "m.onnx")
    assert run_command(["convert", "m.onnx", "-o", "m.tosa"]) == 3
    assert "'Mine' of the domain 'com.example' with --plugin" in capsys.readouterr().err
    (tmp_path / "broken.py").write_text("\n1 / 0")
    assert run_command(["convert", "m.onnx", "-o", "m.tosa", "--plugin", "broken.py"]) == 2
    assert "broken.py, line 2: ZeroDivisionError" in capsys.readouterr().err
    (tmp_path / "mine.py").write_text(
        "import irbridge\nirbridge.register_operator('com.example', 'Mine', lambda ops, x: -x)"
    )
    for command in (
        ["convert", "m.onnx", "-o", "m.tosa"],
        ["verify", "m.onnx", "m.tosa"],
        ["run", "m.onnx", "-o", "y.npz"],
    ):
        CUSTOM_RULES.clear()
        assert run_command([*command, "--plugin", "mine.py"]) == 0
    np.testing.assert_array_equal(tosa_reference.run(tmp_path / "m.tosa", {"x": X})["y"], -X)


def test_a_custom_layer_of_a_legacy_network():
    ports = [[(name, ct.models.datatypes.Array(4))] for name in "xy"]
    network = ct.models.neural_network.NeuralNetworkBuilder(*ports, disable_rank5_shape_mapping=True)
    custom = ct.proto.NeuralNetwork_pb2.CustomLayerParams(className="Affine")
    custom.parameters["offset"].doubleValue = 2
    custom.weights.add().floatValue.extend([1, 2, 3, 4])
    network.add_custom("affine", ["x"], ["y"], custom)
    irbridge.register_operator("coreml", "Affine", lambda ops, x, *, offset, weights: x * weights[0] + offset)
    assert irbridge.run(network.spec.SerializeToString(), {"x": np.ones(4)})["y"].tolist() == [3, 4, 5, 6]


def test_operators_of_programs_and_of_tosa(tmp_path):
    model = make_model([make_node("Abs", ["x"], ["y"])], {"x": X}, ["y"])
    edits = {
        "m.mil": ("abs(", "mine("),
        "m.json": (
            '"ABS", "attribute_type": "AbsAttribute", "attribute": {}',
            '"CUSTOM", "attribute_type": "CustomAttribute", "attribute": {"operator_name": "mine", "domain_name": "d"}',
        ),
    }
    for domain in ("coreml", "d"):
        irbridge.register_operator(domain, "mine", lambda ops, x: x * 3)
    for name, edit in edits.items():
        irbridge.convert(model, tmp_path / name)
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(*edit))
        np.testing.assert_array_equal(irbridge.run(tmp_path / name, {"x": X})["y"], X * 3)
