"""Branches, loops and state."""

import numpy as np
import pytest

import irbridge
from irbridge.build.builder import Builder
from irbridge.ir import ArrayTensor, Model, Port, State, TensorType, dtypes
from tests.support import coreml_runtime
from tests.support.coreml_cases import convert_and_compare, noise, onnx_model

BOTH_WAYS = {"c": np.array(True)}, {"c": np.array(False)}


def branches(then, otherwise):
    return f"y = If(c) <then_branch = t () => (a) {{ {then} }}, else_branch = e () => (b) {{ {otherwise} }}>"


@pytest.mark.parametrize(
    ("then", "otherwise"),
    [
        ("a = MatMul(x, w)", "b = Identity(x)"),
        ("a = Identity(w)", "b = Neg(w)"),
        ("a = Concat<axis=0>(x, x)", "b = Relu(x)"),
    ],
)
def test_branches(then, otherwise, tmp_path):
    model = onnx_model("bool c, float[4,4] x", branches(then, otherwise), w=noise(4, 4))
    assert coreml_runtime.operator_counts(convert_and_compare(model, tmp_path, *BOTH_WAYS))["cond"] == 1


LOOP = """y0, y1 = Loop(n, , x) <body =
  b (int64 i, bool go, float[2,4] v) => (bool again, float[2,4] next, float[2,4] out) {
    again = Identity(go) p = MatMul(v, w) next = Tanh(p) out = Neg(next) }>"""


def test_a_loop_keeps_its_weight_constant(tmp_path):
    model = onnx_model("int64 n, float[2,4] x", LOOP, w=noise(4, 4))
    counts = coreml_runtime.operator_counts(
        convert_and_compare(model, tmp_path, {"n": np.array(3)}, {"n": np.array(1)})
    )
    assert (counts["while_loop"], counts["linear"]) == (1, 1)


def accumulator(dtype, initial=None):
    b = Builder()
    x, total = (b.input(TensorType(dtype, (2,)), name) for name in ("x", "total"))
    new = b.add(total, x)
    return Model(b.finish([new, new]), [Port("x")], [Port("y")], [State("my total", initial)])


@pytest.mark.parametrize("start", [0, 5])
@pytest.mark.parametrize("dtype", [dtypes.FLOAT16, dtypes.INT8, dtypes.INT32], ids=str)
def test_state_persists_from_its_initial_value(dtype, start, tmp_path):
    irbridge.save(accumulator(dtype, ArrayTensor(np.full(2, start), dtype)), tmp_path / "m.mlpackage")
    state = {}
    calls = [coreml_runtime.run(tmp_path / "m.mlpackage", {"x": np.array([1, -5])}, state)["y"] for _ in range(3)]
    np.testing.assert_array_equal(calls, start + np.array([[1, -5], [2, -10], [3, -15]]))


@pytest.mark.parametrize("dtype", [dtypes.INT16, dtypes.UINT16, dtypes.INT32], ids=str)
def test_an_integer_state_is_exact_over_its_whole_range(dtype, tmp_path):
    (low, high), path, b = dtype.range, tmp_path / "m.mlpackage", Builder()
    numbers = np.array([[low, high, 0, 2047], [low + 1, high - 1, 2048, 2049], [low + 2049, 4095, 1, 30001]])
    x, earlier = (b.input(TensorType(dtype, (3, 4)), name) for name in ("x", "earlier"))
    initial = ArrayTensor(numbers[::-1], dtype)
    delay = Model(b.finish([earlier, x]), [Port("x")], [Port("y")], [State("earlier", initial)])
    assert irbridge.convert(delay, path, verify=True).verification
    state = {}
    calls = [coreml_runtime.run(path, {"x": numbers}, state)["y"] for _ in range(2)]
    np.testing.assert_array_equal(calls, [numbers[::-1], numbers])
    assert irbridge.load(path).graph.inputs[1].type == earlier.type


def test_state_is_not_rounded_unasked(tmp_path):
    with pytest.raises(irbridge.UnsupportedError, match=r"my total.*precision='fp16'"):
        irbridge.save(accumulator(dtypes.FLOAT32), tmp_path / "m.mlpackage")
    irbridge.save(accumulator(dtypes.FLOAT32), tmp_path / "m.mlpackage", precision="fp16")
    assert coreml_runtime.run(tmp_path / "m.mlpackage", {"x": np.array([1, 2])})["y"].tolist() == [1, 2]


def test_state_needs_ios_18(tmp_path):
    with pytest.raises(irbridge.UnsupportedError, match="deployment_target='ios18'"):
        irbridge.save(accumulator(dtypes.FLOAT16), tmp_path / "m.mlpackage", deployment_target="ios17")


def test_values_of_rank_6_cross_into_blocks(tmp_path):
    then, otherwise = "a = Transpose<perm=[5,1,2,3,4,0]>(h)", "b = Neg(h)"
    body = "h = Reshape(x, s) " + branches(then, otherwise).replace("y =", "r =") + " y = Flatten(r)"
    convert_and_compare(onnx_model("bool c, float[12] x", body, s=[2, 1, 3, 1, 1, 2]), tmp_path, *BOTH_WAYS)
