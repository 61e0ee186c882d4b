"""`precision="fp16"`, judged on a Core ML evaluator that rounds every operation to float16."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import irbridge
from tests.support import coreml_runtime, tosa_reference
from tests.support.coreml_cases import noise, onnx_model
from tests.support.onnx_runtime import run_onnx

LOWEST = np.finfo(np.float32).min
X = noise(4, 16)
WEIGHTS = {"u": noise(16, 16) * 40, "v": noise(16, 17)[:, :16] * 40, "g": np.ones(16, np.float32)}
RMS = "q = Mul(r, r) m = ReduceMean(q, last) e = Add(m, eps) s = Sqrt(e) y = Div(r, s)"
NUMBERS = {"last": np.int64([-1]), "eps": np.float32(1e-6), "one": np.float32(1), "lowest": LOWEST}


def converted(tmp_path, model, feeds, name="m.mlpackage", **options):
    """Holds the result to the source, and returns the operations that compute in float32, and the notes on them."""
    report = irbridge.convert(model, path := tmp_path / name, precision="fp16", **options)
    got = (tosa_reference if name == "m.tosa" else coreml_runtime).run(path, feeds)["y"]
    want = run_onnx(model, feeds)["y"]
    np.testing.assert_allclose(got, want, atol=0.01 * np.abs(want).max())
    graph = irbridge.load(path).graph
    wide = [n.op.name for n in graph.walk() if n.output.dtype.name == "float32" and n.op.name != "Cast"]
    return wide, " ".join(note.detail for note in report.notes if note.kind == "kept_wide")


@pytest.mark.parametrize("norm", ["y = LayerNormalization(r, g)", RMS])
@pytest.mark.parametrize("name", ["m.mlpackage", "m.tosa"])
def test_a_residual_stream_beyond_float16_is_scaled(tmp_path, norm, name):
    body = f"a = MatMul(x, u) h = Relu(a) c = MatMul(x, v) p = Mul(h, c) d = MatMul(p, u) r = Add(x, d) {norm}"
    wide, notes = converted(tmp_path, onnx_model("float[4,16] x", body, **WEIGHTS, **NUMBERS), {"x": X}, name)
    assert not notes and (name == "m.tosa" or not wide)


def test_a_scaled_norm_survives_a_runtime_that_squares_in_float16():
    body = "a = MatMul(x, u) c = MatMul(x, v) p = Mul(a, c) d = MatMul(p, u) y = LayerNormalization(d, g)"
    model = onnx_model("float[4,16] x", body, **WEIGHTS, **NUMBERS)
    half = irbridge.export(model, "onnx", precision="fp16")
    (got,), (want,) = (ReferenceEvaluator(each).run(None, {"x": X}) for each in (half, model))
    np.testing.assert_allclose(got, want, atol=0.02)


@pytest.mark.parametrize("body", ["t = Tanh(x) y = LogSoftmax(t)", "t = Tanh(x) y = BatchNormalization(t, g, g, g, g)"])
def test_what_core_ml_lacks_is_spelled_in_float16(tmp_path, body):
    assert converted(tmp_path, onnx_model("float[4,16] x", body, **WEIGHTS), {"x": X}) == ([], "")


def test_a_token_that_no_sample_holds_may_be_far_larger(tmp_path):
    table = np.random.default_rng(0).standard_normal((5000, 16), np.float32) * 10
    table[3001] *= 100
    model = onnx_model("int64[2] i", f"t = Gather(table, i) r = MatMul(t, u) {RMS}", table=table, **WEIGHTS, **NUMBERS)
    assert converted(tmp_path, model, {"i": np.int64([3001, 7])}) == ([], "")


def test_a_large_output_is_scaled_back_in_float32(tmp_path):
    model = onnx_model("float[4,16] x", "a = MatMul(x, u) c = MatMul(a, v) y = MatMul(c, u)", **WEIGHTS)
    assert converted(tmp_path, model, {"x": X})[0] == ["Mul"]


def test_what_cannot_be_scaled_stays_float32_and_says_why(tmp_path):
    body = "a = MatMul(x, u) c = MatMul(a, v) d = MatMul(c, u) p = Abs(d) y = Log(p)"
    wide, notes = converted(tmp_path, onnx_model("float[4,16] x", body, **WEIGHTS), {"x": X})
    assert "Log" in wide and "Linear" not in wide and "may overflow" in notes


def test_a_norm_of_an_input_needs_samples(tmp_path):
    model, feeds = onnx_model("float[4,16] r", RMS, **NUMBERS), {"r": X * 1e5}
    assert "pass `calibration`" in converted(tmp_path, model, feeds)[1]
    assert converted(tmp_path, model, feeds, calibration=iter([feeds])) == (["Mul"], "")


def test_an_input_that_meets_no_layer_keeps_its_range(tmp_path):
    assert converted(tmp_path, onnx_model("float[4,16] x", "y = Abs(x)"), {"x": X * 1e9})[0] == ["Abs"]


def test_a_mask_and_the_guard_of_a_mean_are_float16(tmp_path):
    body = """k = Cast<to=1>(mask) o = Sub(one, k) m = Mul(o, lowest) t = Tanh(x) s = Add(t, m) p = Softmax(s)
        n = ReduceSum(k, last) c = Max(n, eps) y = Div(p, c)"""
    feeds = {"x": X, "mask": np.arange(16) < np.array([[16], [9], [1], [5]])}
    model = onnx_model("float[4,16] x, int64[4,16] mask", body, **NUMBERS)
    assert converted(tmp_path, model, feeds | {"mask": feeds["mask"].astype(np.int64)}) == ([], "")


def test_a_mask_that_reaches_the_output_keeps_its_value(tmp_path):
    model = onnx_model("float[4,16] x", "c = Less(x, one) t = Tanh(x) y = Where(c, t, lowest)", **NUMBERS)
    assert converted(tmp_path, model, {"x": X})[0]


def test_angles_of_positions_stay_float32(tmp_path):
    model = onnx_model("int64[4] i", "p = Cast<to=1>(i) a = Mul(p, f) y = Sin(a)", f=np.float32(0.77))
    feeds = {"i": np.int64([1, 100, 333, 500])}
    assert "positions" in converted(tmp_path, model, feeds, calibration=[feeds])[1]


def test_a_branch_that_no_sample_takes_stays_float32(tmp_path):
    branch = "t () => (float[4,16] {0}) {{ {0}1 = MatMul(x, {1}) {0} = MatMul({0}1, {1}) }}".format
    body = f"y = If(c) <then_branch = {branch('a', 'u')}, else_branch = {branch('b', 'v')}>"
    model, feeds = onnx_model("float[4,16] x, bool[1] c", body, **WEIGHTS), {"x": X, "c": np.array([False])}
    assert "no sample reached" in converted(tmp_path, model, feeds, calibration=[feeds | {"c": np.array([True])}])[1]
