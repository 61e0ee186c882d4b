"""Sizes that depend on the data, held at their bounds. The true part of each result is ONNX Runtime's."""

import numpy as np
import pytest

import irbridge
from tests.support import tosa_reference
from tests.support.coreml_cases import noise, onnx_model
from tests.support.onnx_runtime import run_onnx

NUMBERS = {"zero": [0], "one": [1], "two": [2], "three": [3], "last": [-1], "far": [2**62], "near": [-(2**62)]}
PICKED = """best = ReduceMax<keepdims=0>(x, one) high = Greater(best, t) where = NonZero(high)
    rows = Squeeze(where, zero)
    p = Gather(x, rows) again = NonZero(high) column = Transpose(again) s = GatherND(best, column) """
"""`p` are the rows of x whose largest element `s` is above t."""
USES = {
    "listed": "above = Greater(x, t) y0 = NonZero(above) y1 = Identity(p) y2 = Shape(p)",
    "elementwise": """u = Unsqueeze(s, one) y0 = Div(p, u) v = Unsqueeze(s, zero) y1 = Sub(u, v)
        n = Add(rows, one) y2 = Div(rows, n)""",
    "reduced": """y0 = ReduceSum(p, zero) both = Concat<axis=0>(s, t) y1 = ReduceMin(both) y2 = ReduceMean(both)
        y3 = ArgMin(both) y4 = Softmax(both) y5 = CumSum(both, axis) q = Transpose(p) y6 = MatMul(q, p)""",
    "moved": """q = Transpose(p) y0 = Reshape(q, last) y1 = Reshape(p, last) y2 = Concat<axis=0>(p, x, p)
        y3 = Slice(p, one, three, zero) y4 = Slice(p, last, near, zero, last) y5 = Tile(s, two) y6 = Pad(s, pads)""",
    "ranked": """both = Concat<axis=0>(s, t) n = Shape(both) k = Min(n, three)
        y0, y1 = TopK(both, k) y2 = Gather(both, last)""",
    "scattered": 'e = Exp(p) y0 = ScatterND(x, column, e) y1 = ScatterElements<reduction="add">(best, rows, s)',
    "twice": "low = Less(p, t) y0 = NonZero(low)",
    "branched": """n = Size(s) none = Equal(n, axis)
        y0 = If<then_branch=a () => (float[?] r) { r = Neg(t) },
                else_branch=b () => (float[?] r) { r = Exp(s) }>(none)""",
}


def model_of(inputs, body, **constants):
    numbers = NUMBERS | {"axis": 0, "pads": [1, 2]}
    return onnx_model(inputs, body, **{name: x for name, x in numbers.items() if name in body}, **constants)


def assert_padded(results, expected, notes=()):
    for name, wanted in expected.items():
        got, true = results[name].copy(), tuple(map(slice, wanted.shape))
        np.testing.assert_allclose(got[true], wanted, rtol=1e-5, atol=1e-5, err_msg=name)
        for note in (note for note in notes if note[:2] == ("padded", f"output '{name}'")):
            assert results[note.detail.split("'")[1]].tolist() == [wanted.shape[int(note.detail.split()[1])]], name
        got[true] = 0
        assert not got.any(), name


@pytest.mark.parametrize("use", USES)
def test_the_padding_reaches_no_result(use, tmp_path):
    model, x = model_of("float[7,3] x, float[1] t", PICKED + USES[use]), noise(7, 3)
    report = irbridge.convert(model, path := tmp_path / "m.tosa", fixed_size=True)
    for threshold in (-9, 1.2, np.sort(x.max(1))[-2], 9):
        feeds = {"x": x, "t": np.float32([threshold])}
        results = tosa_reference.run(path, feeds) if threshold == 1.2 else irbridge.run(path, feeds)
        assert_padded(results, run_onnx(model, feeds), report.notes)


def test_results_of_fixed_size_need_no_option(tmp_path):
    model, feeds = (
        model_of("float[7,3] x, float[1] t", PICKED + USES["scattered"]),
        {"x": noise(7, 3), "t": np.float32([1])},
    )
    irbridge.convert(model, tmp_path / "m.tosa")
    results = tosa_reference.run(tmp_path / "m.tosa", feeds)
    assert list(results) == ["y0", "y1"]
    assert_padded(results, run_onnx(model, feeds))


@pytest.mark.parametrize("name", ["m.tosa", "m.onnx", "m.mlpackage"])
def test_a_detector_that_filters_and_then_suppresses(tmp_path, name):
    body = """boxes = Slice(p, zero, four, one) scores = Slice(p, four, far, one) b = Unsqueeze(boxes, zero)
        by_class = Transpose(scores) c = Unsqueeze(by_class, zero) y0 = NonMaxSuppression(b, c, three, overlap)
        kept = Gather<axis=1>(y0, two) y1 = Gather(p, kept)"""
    model = model_of("float[20,6] x, float[1] t", PICKED + body, four=[4], overlap=np.float32([0.1]))
    report = irbridge.convert(model, tmp_path / name, fixed_size=True)
    assert [port.shape for port in report.result.outputs] == [(6, 3), (6, 1, 6), (1,)]
    for threshold in (1.5, 1.95):
        feeds = {"x": noise(20, 6), "t": np.float32([threshold])}
        run = {"m.tosa": tosa_reference.run, "m.onnx": run_onnx}.get(name, irbridge.run)
        assert_padded(run(tmp_path / name, feeds), run_onnx(model, feeds), report.notes)


def test_a_window_that_starts_at_run_time_may_pass_the_end(tmp_path):
    body = "end = Add(start, three) w = Slice(x, start, end, one, two) y = "
    model, x = model_of("float[2,9] x, int64[1] start", f"{body}ReduceSum(w)"), noise(2, 9)
    assert "GATHER" in irbridge.convert(model, tmp_path / "m.tosa").result.operators
    for start in (4, 8, 9, -2, -5):
        feeds = {"x": x, "start": np.int64([start])}
        got = tosa_reference.run(tmp_path / "m.tosa", feeds)["y"]
        np.testing.assert_allclose(got, run_onnx(model, feeds)["y"], atol=1e-6)
    model = model_of("float[2,9] x, int64[1] start", f"{body}Relu(w)")
    with pytest.raises(irbridge.UnsupportedError, match="output 'y': has no fixed size"):
        irbridge.convert(model, tmp_path / "m.tosa")
    irbridge.convert(model, tmp_path / "m.onnx")
    assert run_onnx(tmp_path / "m.onnx", feeds | {"start": np.int64([8])})["y"].shape == (2, 1)


def test_what_has_no_bound_is_refused(tmp_path):
    with pytest.raises(irbridge.UnsupportedError, match="nothing bounds it"):
        irbridge.convert(model_of("int64[1] n", "y = ConstantOfShape(n)"), tmp_path / "m.tosa", fixed_size=True)
    with pytest.raises(irbridge.UnsupportedError, match="dimension 'n' has no fixed size"):
        irbridge.convert(model_of("float[n] x", "y = NonZero(x)"), tmp_path / "m.onnx", fixed_size=True)


def test_verification_compares_the_true_part(tmp_path):
    model = model_of("float[3,4] x", "r = Relu(x) y = NonZero(r)")
    assert irbridge.convert(model, tmp_path / "m.tosa", fixed_size=True, verify=True).verification
    assert not irbridge.verify(model_of("float[3,4] x", "y = NonZero(x)"), tmp_path / "m.tosa")
