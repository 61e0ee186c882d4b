"""Types that MIL does not compute in."""

import ml_dtypes
import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import TensorType, dtypes
from tests.support import coreml_runtime
from tests.support.coreml_cases import convert_and_compare, noise, onnx_model, save_graph
from tests.support.graphs import as_model, build
from tests.support.onnx_runtime import run_onnx


def spanning(dtype, count):
    info = np.iinfo(dtype)
    return np.concatenate(
        [np.array([info.min, info.max], dtype), noise(count - 2, dtype=dtype, low=info.min, high=info.max)]
    )


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16"])
def test_arithmetic_wraps_around(name, tmp_path):
    body = "y0 = Add(a, b) y1 = Sub(a, b) y2 = Mul(a, b) y3 = BitwiseXor(a, b) y4 = BitwiseNot(a) y5 = Less(y0, a)"
    feeds = {"a": spanning(name, 30), "b": spanning(name, 31)[1:]}
    convert_and_compare(onnx_model(f"{name}[30] a, {name}[30] b", body), tmp_path, feeds)


def test_casts_keep_the_low_bits(tmp_path):
    model = onnx_model("int32[30] x", "y0 = Cast<to=3>(x) y1 = Cast<to=2>(x) y2 = Cast<to=5>(x) y3 = Cast<to=9>(x)")
    convert_and_compare(model, tmp_path, {"x": spanning("int32", 30)})


def test_division_of_negative_integers(tmp_path):
    model = onnx_model("int32[6] a, int32[6] b", "y0 = Div(a, b) y1 = Mod(a, b) y2 = Mod<fmod=1>(a, b)")
    feeds = {"a": np.int32([7, -7, 7, -7, -(2**31), 2**31 - 1]), "b": np.int32([2, 2, -2, -2, 3, -5])}
    assert "mod" not in coreml_runtime.operator_counts(convert_and_compare(model, tmp_path, feeds))


def test_moving_narrow_integers_costs_no_cast(tmp_path):
    path = convert_and_compare(onnx_model("int8[2,3] x", "y = Transpose(x)"), tmp_path)
    assert coreml_runtime.operator_counts(path) == {"transpose": 1}


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_casts_round_to_narrow_floats(name, tmp_path):
    x = np.concatenate([noise(50) * 10.0 ** noise(50, low=-4, high=2), [0, 1.0625, 1.1875, 1e6, np.inf]]).astype("f")
    b = Builder()
    save_graph(
        b, [b.cast(b.input(TensorType(dtypes.FLOAT32, x.shape), "x"), dtypes.named(name))], tmp_path / "m.mlpackage"
    )
    (y,) = coreml_runtime.run(tmp_path / "m.mlpackage", {"x": x}).values()
    np.testing.assert_array_equal(y, x.astype(getattr(ml_dtypes, name)).astype("f"))


def test_integer_products_are_exact_beyond_the_digits_of_float32(tmp_path):
    model = onnx_model("uint8[2,1200] x", "y = MatMulInteger(x, w)", w=noise(1200, 3, dtype="uint8", low=200, high=256))
    convert_and_compare(model, tmp_path, {"x": noise(2, 1200, dtype="uint8", low=200, high=256)})


def test_dynamic_quantisation(tmp_path):
    body = "q, y0, z = DynamicQuantizeLinear(x) y1 = MatMulInteger(q, w, z)"
    convert_and_compare(
        onnx_model("float[n,8] x", body, w=noise(8, 3, dtype="int8", low=-60, high=60)), tmp_path, {"n": 3}
    )


def test_a_result_of_48_bits_is_refused(tmp_path):
    b = Builder()
    x, zero = b.input(TensorType(dtypes.INT16, (1, 4, 4)), "x"), b.constant([0], dtypes.INT16)
    with pytest.raises(irbridge.UnsupportedError, match="int48"):
        save_graph(b, [b.apply(ops.IntegerMatMul(dtypes.INT48), x, x, zero, zero)], tmp_path / "m.mlpackage")


def test_integer_matrices_avoid_the_operator_that_does_not_load(tmp_path):
    model = onnx_model("int32[2,3] x", "y = MatMul(x, w)", w=noise(3, 4, dtype="int32", low=-(2**27), high=2**27))
    assert "matmul" not in coreml_runtime.operator_counts(convert_and_compare(model, tmp_path))


def test_uint32_keeps_its_upper_half(tmp_path):
    body = """y0 = Add(a, b) y1 = Div(a, b) y2 = Mod(a, b) y3 = Greater(a, b) y4 = Max(a, c) y5 = BitwiseXor(a, b)
        y6 = BitShift<direction="RIGHT">(a, n) y7 = Cast<to=1>(a) h = Floor(y7) g = Mul(h, f) y8 = Cast<to=12>(g)
        y9 = Cast<to=2>(a)"""
    constants = {"c": np.uint32(3 << 30), "n": np.arange(32, dtype="u4"), "f": np.float32(0.75)}
    model = onnx_model("uint32[32] a, uint32[32] b", body, **constants)
    feeds = {"a": spanning("uint32", 32), "b": (spanning("uint32", 33)[1:] >> constants["n"] % 16 * 2) | 1}
    irbridge.convert(model, tmp_path / "m.mlpackage")
    results = coreml_runtime.run(tmp_path / "m.mlpackage", feeds)
    for name, want in run_onnx(model, feeds).items():
        np.testing.assert_array_equal(results[name].astype(want.dtype), want, name)


def test_uint32_is_clamped_by_its_unsigned_value(tmp_path):
    x = np.uint32([0, 5, 40, 2**31 + 9, 2**32 - 1])
    model = as_model(build(lambda b, x: [b.clamp(x, 3, 31), b.clamp(x, None, 2**31 + 20)], x))
    irbridge.save(model, tmp_path / "m.mlpackage")
    results = coreml_runtime.run(tmp_path / "m.mlpackage", {"x0": x.view(np.int32)}).values()
    assert [y.view(np.uint32).tolist() for y in results] == [[3, 5, 31, 31, 31], [0, 5, 40, 2**31 + 9, 2**31 + 20]]
