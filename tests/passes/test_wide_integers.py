"""64-bit values inside a model whose ports fit 32 bits."""

import numpy as np
import pytest

import irbridge
from tests.support import coreml_runtime, tosa_reference
from tests.support.coreml_cases import assert_same, onnx_model
from tests.support.onnx_runtime import run_onnx

MOST = 2**31 - 1
FEEDS = {
    "a": np.int64([5, 160000, -480000, MOST, -MOST - 1, MOST, 70000, 0, -7]),
    "b": np.int64([9, 44100, 22050, MOST, -MOST - 1, -MOST, -70000, 3, 1]),
    "c": np.int64([2, 16000, -16000, MOST, -MOST - 1, 77777, 70001, 1, 2]),
    "n": np.int64([0, 1, 14, 15, 31, 32, 40, 63, 2]),
    "f": np.float32([1.5, 3000.25, -86400, 2.0**31, -(2.0**31), 2.0**31 - 128, -0.5, 5e9, -7e12]),
}
CONSTANTS = {
    **{name: np.int64(x) for name, x in {"two": 2, "three": 3, "m": 3071, "big": 1000003, "huge": 2**40 + 15}.items()},
    **{"zero": np.int64(0), "twenty": np.int64(20), "million": np.float32(1e6)},
}
BODIES = {
    "quotient": "p = Mul(a, b) q = Div(p, c) y = Mod(q, big)",
    "remainders": "p = Mul(a, b) y = Mod(p, c) y2 = Mod(p, m) y3 = Mod<fmod=1>(a, m)",
    "midpoint": "s = Add(a, c) y = Div(s, three) d = Sub(a, c) y2 = Div(d, m)",
    "hash that wraps": "p = Mul(a, huge) q = Mul(p, b) x = BitwiseXor(q, c) y = Mod(x, big)",
    "power": "w = Mod(a, big) p = Pow(w, two) y = Mod(p, m)",
    "comparisons": "p = Mul(a, b) q = Mul(c, c) y = Greater(p, q) y2 = Equal(p, q) s = Add(a, two) y3 = Less(n, s)",
    "clamps": "p = Mul(a, b) y = Clip(p, zero, big) q = Min(p, m) y2 = Max(q, zero) r = Abs(p) y3 = Min(r, n)",
    "to float": "p = Mul(a, b) y = Cast<to=1>(p) s = Sub(p, c) y2 = Cast<to=1>(s) y3 = Cast<to=9>(p)",
    "from float": "p = Mul(f, million) w2 = Cast<to=7>(p) y = Cast<to=1>(w2) y2 = Mod(w2, big) y3 = Clip(w2, zero, m)",
    "low bits": "i = Cast<to=7>(f) p = Mul(a, b) s = Sub(p, i) y = Cast<to=6>(s)",
    "sums": "s = CumSum(a, zero) y = Div(s, m) p = Mul(a, c) t = ReduceSum(b) y2 = Div(t, m) y3 = ArgMax(p)",
    "moves": "p = Mul(a, b) t = Less(a, b) s = Where(t, p, c) j = Concat<axis=0>(s, a) y = Mod(j, m)",
}


def model_of(body, feeds=FEEDS, opset=21):
    inputs = ", ".join(f"{'float' if x.dtype.kind == 'f' else x.dtype}[{x.size}] {name}" for name, x in feeds.items())
    return onnx_model(inputs, body, opset, **CONSTANTS)


def results(model, feeds, path):
    irbridge.convert(model, path)
    if path.suffix == ".tosa":
        return tosa_reference.run(path, {k: x.astype(np.int32) if x.dtype.kind != "f" else x for k, x in feeds.items()})
    return coreml_runtime.run(path, feeds)


both_targets = pytest.mark.parametrize("name", ["m.tosa", "m.mlpackage"])


@both_targets
@pytest.mark.parametrize("case", BODIES)
def test_values_beyond_32_bits_stay_right(tmp_path, case, name):
    model = model_of(BODIES[case])
    got = results(model, FEEDS, tmp_path / name)
    for output, want in run_onnx(model, FEEDS).items():
        assert_same(got[output], want)


@both_targets
def test_signed_shifts(tmp_path, name):
    """ONNX Runtime has no signed BitShift yet, so NumPy is the judge."""
    body = """y = BitShift<direction="RIGHT">(a, n) l = BitShift<direction="LEFT">(a, n) y2 = Mod(l, big)
        p = Mul(a, b) r = BitShift<direction="RIGHT">(p, n) y3 = Mod(r, big) y4 = Cast<to=6>(l)"""
    got, (a, b, _, n, _) = results(model_of(body, opset=28), FEEDS, tmp_path / name), FEEDS.values()
    wanted = a >> n, (a << n) % 1000003, (a * b >> n) % 1000003, (a << n).astype(np.int32)
    for y, want in zip(got.values(), wanted, strict=True):
        assert_same(y, want)


@both_targets
def test_a_long_sum(tmp_path, name):
    feeds = {"a": np.random.default_rng(0).integers(-1000, MOST, 70000)}
    got = results(model_of("s = ReduceSum(a) y = Div(s, big)", feeds), feeds, tmp_path / name)
    assert got["y"].tolist() == [feeds["a"].sum() // 1000003]


@both_targets
def test_what_has_no_long_arithmetic_is_refused_by_node(tmp_path, name):
    model = model_of("p = ReduceProd(a) y = Mod(p, m)")
    model.graph.node[0].name = "volume"
    with pytest.raises(irbridge.UnsupportedError, match="'volume': its ReduceProd works on values that may not fit"):
        irbridge.convert(model, tmp_path / name)


def test_arithmetic_that_provably_fits_costs_nothing(tmp_path):
    model = model_of("t = Less(a, b) i = Cast<to=7>(t) p = Mul(i, big) s = Add(p, m) y = Div(s, three)")
    assert sum(irbridge.convert(model, tmp_path / "m.tosa").result.operators.values()) < 12


def test_a_size_that_overflows_before_it_is_divided_is_refused(tmp_path):
    model = onnx_model("float[n] x", "s = Shape(x) p = Mul(s, big) y = Div(p, m)", **CONSTANTS)
    with pytest.raises(irbridge.UnsupportedError, match="lower its bound"):
        irbridge.convert(model, tmp_path / "m.mlpackage")
    irbridge.convert(model, tmp_path / "m.mlpackage", dims={"n": (1, 2000)})
    assert (
        coreml_runtime.run(tmp_path / "m.mlpackage", {"x": np.zeros(2000, np.float32)})["y"] == 2000 * 1000003 // 3071
    )


def test_an_output_that_nothing_bounds_is_not_refused(tmp_path):
    feeds = {"a": np.int64([1, 2, 3]), "f": np.float32([4, 5, 6])}
    assert results(model_of("y = Pow(a, f)", feeds), feeds, tmp_path / "m.tosa")["y"].tolist() == [1, 32, 729]


def counting_loop(limit, turn="goes_on = Less(i, twenty) next = Add(count, two)"):
    body = f"turn (int64 i, bool on, int64 count) => (bool goes_on, int64 next) {{ {turn} }}"
    loop = f"y = Loop(most, yes, zero) <body = {body}>"
    return f"yes = Constant<value = bool {{1}}>() {limit} most = Squeeze(wide) {loop}"


@both_targets
@pytest.mark.parametrize("limit", ["wide = Cast<to=7>(f)", "wide = Mul(a, b)"])
@pytest.mark.parametrize(("a", "b", "turns"), [(5, 2, 10), (65536, 65536, 21), (-65536, 65535, 0)])
def test_a_loop_whose_limit_outgrows_32_bits(tmp_path, limit, a, b, turns, name):
    """The low bits of the large limits are 0 and 65536, which would end the one loop early and start the other."""
    feeds = {"a": np.int64([a]), "b": np.int64([b]), "f": np.float32([a * b])}
    model = model_of(counting_loop(limit), feeds)
    assert results(model, feeds, tmp_path / name)["y"] == run_onnx(model, feeds)["y"] == 2 * turns


@both_targets
def test_a_limit_that_the_loop_also_computes_with_is_not_saturated(tmp_path, name):
    feeds = {"a": np.int64([1]), "b": np.int64([1])}
    model = model_of(counting_loop("wide = Mul(a, b)", "goes_on = Identity(on) next = Mod(most, big)"), feeds)
    with pytest.raises(irbridge.UnsupportedError, match="values that may not fit"):
        irbridge.convert(model, tmp_path / name)
