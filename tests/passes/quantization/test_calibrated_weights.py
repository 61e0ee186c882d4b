"""`weights` with `calibration`, and weights that a source stores twice or in bfloat16."""

import ml_dtypes
import numpy as np
import pytest

import irbridge
from tests.support import coreml_runtime
from tests.support.coreml_cases import onnx_model
from tests.support.onnx_runtime import run_onnx

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def correlated(*shape):
    """Each axis varies slowly, as pixels and the channels of a trained network do."""
    x = normal(*shape).cumsum(-1).cumsum(-2)
    return {"x": x / x.std()}


CASES = {
    "layers": ((8, 64), "h = MatMul(x, w) r = Relu(h) y = MatMul(r, v)", {"w": normal(64, 96), "v": normal(96, 48)}),
    "convolution": (
        (1, 16, 9, 11),
        "y = Conv<pads=[1,2,1,0], strides=[2,1], dilations=[1,2]>(x, w)",
        {"w": normal(24, 16, 3, 3)},
    ),
}


@pytest.mark.parametrize("weights", ["int4", "palette4"])
@pytest.mark.parametrize("case", CASES)
def test_samples_lower_the_error_on_other_data_at_the_same_size(tmp_path, case, weights):
    shape, body, constants = CASES[case]
    model, unseen = onnx_model(f"float{list(shape)} x", body, **constants), [correlated(*shape) for _ in range(8)]
    errors, sizes = [], []
    for samples in (None, (correlated(*shape) for _ in range(128))):
        sizes.append(irbridge.convert(model, tmp_path / "m.onnx", weights=weights, calibration=samples).result.size)
        errors.append(np.std([run_onnx(tmp_path / "m.onnx", x)["y"] - run_onnx(model, x)["y"] for x in unseen]))
    assert errors[1] < 0.92 * errors[0] and sizes[1] <= sizes[0]


def test_samples_of_zeros_change_nothing():
    model = onnx_model("float[8,64] x", "y = MatMul(x, w)", w=normal(64, 96))
    zeros = [{"x": np.zeros((8, 64), np.float32)}]
    assert irbridge.export(model, "tosa", weights="int4", calibration=zeros) == irbridge.export(
        model, "tosa", weights="int4"
    )


@pytest.mark.parametrize("name", ["m.onnx", "m.tosa", "m.mlpackage"])
@pytest.mark.parametrize("weights", [None, "int8"])
def test_a_transposed_copy_is_stored_once(tmp_path, name, weights):
    table, sizes = normal(500, 64), []
    shuffled = table.copy()
    shuffled[[1, 2]] = table[[2, 1]]
    for head in (table, shuffled):
        model = onnx_model("int64[3] i", "e = Gather(t, i) y = MatMul(e, h)", t=table, h=head.T.copy())
        sizes.append(irbridge.convert(model, tmp_path / name, weights=weights, verify=True).result.size)
    assert sizes[0] < 0.56 * sizes[1]


@pytest.mark.parametrize("weights", ["int4", "palette4"])
def test_bfloat16_gets_four_bits_in_core_ml(tmp_path, weights):
    w, x = normal(256, 256).astype(ml_dtypes.bfloat16), normal(2, 256).astype(ml_dtypes.bfloat16)
    model = onnx_model("bfloat16[2,256] x", "y = MatMul(x, w)", w=w)
    assert irbridge.convert(model, tmp_path / "m.mlpackage", weights=weights).result.size < 0.7 * w.size
    got, want = (
        coreml_runtime.run(tmp_path / "m.mlpackage", {"x": x.astype(np.float32)})["y"],
        x.astype(float) @ w.astype(float),
    )
    assert np.std(got - want) < 0.12 * np.std(want)
