"""A quantised softmax is right for long rows, on which TFLite's own kernels are not."""

import numpy as np
import pytest

import irbridge
from irbridge.formats.tflite.accuracy import ALLOWED_STEPS
from irbridge.ir.dtypes import INT8, INT16
from irbridge.passes.quantization.core.parameters import QuantParams
from tests.support.graphs import as_model, build
from tests.support.litert import on_litert, on_micro, on_npu, operators_in
from tests.support.networks import normal
from tests.support.vela import compiled

SCORES = {8: QuantParams(INT8, 0.15, -60), 16: QuantParams(INT16, 0.001, 0)}
SHARES = {8: QuantParams(INT8, 1 / 256, -128), 16: QuantParams(INT16, 1 / 32768, 0)}


def softmax_of_rows(length, bits=16, result_bits=16, axis=1):
    """Returns a model, rows from flat to certain, and their probabilities as integers."""
    rows = np.concatenate([np.zeros((40, length)), normal(40, length)])
    rows[:, 3] += np.tile(np.arange(40) / 2, 2)
    given, result = SCORES[bits], SHARES[result_bits]
    scores = given.quantized(np.moveaxis(rows, 1, axis).copy())
    powers = np.exp(scores * np.float64(given.scale))
    graph = build(lambda b, x: result.quantize(b, b.softmax(given.dequantize(b, x), axis)), scores)
    return as_model(graph), scores, result.quantized(powers / powers.sum(axis, keepdims=True)).astype(int)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("result_bits", [8, 16])
@pytest.mark.parametrize("length", [10, 50, 128, 1000, 1500])
def test_16_bit_scores_stay_integers_and_keep_their_probabilities(length, result_bits, axis):
    model, scores, wanted = softmax_of_rows(length, result_bits=result_bits, axis=axis)
    content = irbridge.export(model, "tflite")
    assert np.abs(on_litert(content, [scores])[0] - wanted).max() <= ALLOWED_STEPS[result_bits]
    assert "DEQUANTIZE" not in operators_in(content)
    assert ("SOFTMAX" in operators_in(content)) == (length <= (50 if result_bits == 8 else 10))


@pytest.mark.parametrize("unit", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize("bits", [8, 16])
def test_long_rows_lie_wholly_on_an_npu_and_can_be_verified_there(bits, unit, tmp_path):
    model, scores, wanted = softmax_of_rows(1000, bits, bits)
    report = irbridge.convert(model, path := tmp_path / "m.tflite", npu=unit)
    content = compiled(path, unit).read_bytes()
    assert set(operators_in(content)) == set(report.requirements["register"]) == {"ethos-u"}
    assert np.abs(on_npu(content, [scores])[0] - wanted).max() <= ALLOWED_STEPS[bits]
    assert irbridge.verify(path, content, data=[{"x0": scores}])


@pytest.mark.parametrize(("length", "options"), [(128, {"integer_io": True}), (20_000, {})])
def test_it_stays_float_where_no_integer_form_is_right(length, options, tmp_path):
    model, scores, wanted = softmax_of_rows(length)
    report = irbridge.convert(model, path := tmp_path / "m.tflite", **options)
    assert any("inaccurate on such long rows" in note.detail for note in report.notes)
    run = on_micro if options else on_litert
    assert np.abs(run(path.read_bytes(), [scores])[0] - wanted).max() <= ALLOWED_STEPS[16]


@pytest.mark.parametrize("scale", [0.3, 8, 100])
def test_scores_may_have_the_coarse_scale_that_a_mask_gives_them(scale):
    given, scores = QuantParams(INT16, scale, 0), np.int16([[7, 7, *[-32768] * 98]])
    model = as_model(build(lambda b, x: SHARES[16].quantize(b, b.softmax(given.dequantize(b, x), 1)), scores))
    (shares,) = on_litert(irbridge.export(model, "tflite"), [scores])
    np.testing.assert_allclose(shares, [[16384, 16384, *[0] * 98]], atol=ALLOWED_STEPS[16])
