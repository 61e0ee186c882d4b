"""Under int8, the tensors that need 16 bits get them, and the figure of accuracy says what is true."""

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.ir.dtypes import FLOAT32, INT32
from irbridge.ir.loss import Parts
from irbridge.passes.quantization.calibration import sensitivity
from irbridge.passes.quantization.calibration.noise import Noise
from tests.support import coreml_runtime
from tests.support.float_networks import FloatNet, built, decibels, run_as_application
from tests.support.onnx_runtime import DEFAULT_SESSION, run_onnx


def quantized(model, b, path, **options):
    return irbridge.convert(model, path, **{"quantize": "int8", "calibration": b.samples(8)} | options)


def with_outlier_in_its_residual(blocks=1):
    """One row of the residual stream holds a huge element, as a transformer's separator token does."""
    b, spike = FloatNet(), np.zeros((1, 8, 32))
    spike[0, 0, 0] = 300
    x = b.add(b.linear(b.feed(1, 8, 16), 32), b.constant(spike, FLOAT32))
    for _ in range(blocks):
        x = b.add(x, b.linear(b.apply(ops.LayerNorm(2, 1e-5), x), 32))
    return b.model(b.linear(b.apply(ops.LayerNorm(2, 1e-5), x), 8)), b


@pytest.mark.parametrize("suffix", [".onnx", ".tosa", ".mlpackage"])
def test_a_residual_stream_gets_16_bits_and_the_layers_keep_8(suffix, tmp_path):
    (model, b), path = with_outlier_in_its_residual(), tmp_path / f"m{suffix}"
    report, (feeds,) = quantized(model, b, path, integer_io=suffix == ".tosa", verify=True), b.samples(1, seed=2)
    if suffix == ".tosa":
        got = run_as_application(path, report, feeds)
        assert [port.dtype for port in (*report.result.inputs, *report.result.outputs)] == ["int8", "int8"]
    else:
        got = (
            run_onnx(path, feeds, DEFAULT_SESSION) if suffix == ".onnx" else coreml_runtime.run(path, feeds)
        ).values()
    assert decibels(got, irbridge.run(model, feeds).values()) > 24
    readers = {reader for each in report.quantization.widened if not each.smoothed for reader in each.readers}
    assert {"layernorm0", "layernorm1"} <= readers and not any(name.startswith("linear") for name in readers)
    assert ("stays float" if suffix == ".mlpackage" else "has 16 bits") in str(report)


def test_with_few_runs_alike_tensors_are_measured_together(tmp_path, monkeypatch):
    monkeypatch.setattr(sensitivity, "_WORK", 0)
    monkeypatch.setattr(sensitivity, "_FEWEST_RUNS", 14)
    model, b = with_outlier_in_its_residual(blocks=4)
    assert quantized(model, b, tmp_path / "m.onnx").quantization.outputs[0].snr_db > 22


def test_a_good_model_stays_in_8_bits_until_more_is_asked(tmp_path):
    model, b = built("gated")
    plain = quantized(model, b, tmp_path / "m.onnx").quantization
    report = quantized(model, b, tmp_path / "m.tosa", min_snr=plain.outputs[0].snr_db + 4, npu="ethos-u55")
    assert not plain.widened and {each.reason for each in report.quantization.widened} == {"min_snr"}
    (feeds,) = b.samples(1, seed=2)
    got = run_as_application(tmp_path / "m.tosa", report, feeds)
    assert decibels(got, irbridge.run(model, feeds).values()) > plain.outputs[0].snr_db + 3


def test_channels_that_no_layer_can_even_out_are_smoothed(tmp_path):
    b, gains = FloatNet(), np.tile([15, *[1] * 15], 16)
    hidden = b.apply(ops.Linear(), b.feed(128, 64), b.weight(256, 64, gains=gains))
    weight = b.constant(np.random.default_rng(0).standard_normal((4096, 256)) / gains**2, FLOAT32)
    model = b.model(b.apply(ops.Linear(), hidden, weight), b.mean(hidden, [1]))
    found = quantized(model, b, tmp_path / "m.onnx", calibration=b.samples(2)).quantization
    (feeds,) = b.samples(1, seed=2)
    assert [each.readers for each in found.widened if each.smoothed] == [("linear1",)]
    assert decibels([run_onnx(tmp_path / "m.onnx", feeds)["y0"]], [irbridge.run(model, feeds)["y0"]]) > 25


def figure(got, wanted, **options):
    noise = Noise(**options)
    for index, pair in enumerate(zip(got, wanted)):
        noise.add(*pair, label=f"sample {index}")
    return noise.loss("y", is_float=True)


def test_neither_an_offset_nor_one_huge_sample_nor_a_large_part_flatters():
    signal = np.random.default_rng(0).standard_normal((16, 1, 64))
    assert figure(np.full_like(signal, 1000), signal + 1000).snr_db == pytest.approx(0, abs=0.5)
    wanted, got = signal + 1, np.ones_like(signal)
    wanted[3] = got[3] = 255 * wanted[3]
    assert figure(got, wanted).snr_db == pytest.approx(0, abs=0.5)
    wanted = signal * np.repeat([640, 1], 32)
    loss = figure(wanted * np.repeat([1.01, 0], 32), wanted, parts=Parts(1, (0, 32, 64)))
    assert [part.snr_db for part in loss.parts] == pytest.approx([40, 0], abs=0.5) and loss.snr_db < 1


def test_the_worst_sample_is_named_and_classes_are_compared():
    wanted = np.eye(4)[:, None] * 5
    got = wanted + 0.01
    got[2] = wanted[1]
    loss = figure(got, wanted, is_classifier=True)
    assert (loss.worst_sample, loss.top1_agreement) == ("sample 2", 0.75) and loss.worst_snr_db < 0 < 40 < loss.snr_db


def test_padded_rows_do_not_count(tmp_path):
    b = FloatNet()
    x = b.feed(1, 6, 4)
    keeps = b.feed(1, 6, dtype=INT32, draw=lambda random, shape: np.arange(6).reshape(shape) < random.integers(3, 5))
    off = b.sub(1, b.cast(keeps, FLOAT32))
    weights = b.softmax(b.add(b.matmul(x, b.transpose(x, (0, 2, 1))), b.unsqueeze(b.mul(off, -1e9), 1)), 2)
    model = b.model(b.add(b.matmul(weights, x), b.unsqueeze(b.mul(off, 20), 2)))
    (loss,) = quantized(model, b, tmp_path / "m.onnx").quantization.outputs
    pairs = [
        [run["y0"][feeds["x1"] == 1] for run in (run_onnx(tmp_path / "m.onnx", feeds), irbridge.run(model, feeds))]
        for feeds in b.samples(8)
    ]
    assert loss.snr_db == pytest.approx(figure(*zip(*pairs)).snr_db, abs=0.1)


def test_a_sample_far_outside_the_rest_is_named_unless_it_does_no_harm(tmp_path):
    b = FloatNet()
    model, samples = b.model(b.linear(b.feed(4, 16), 8)), b.samples(12)
    samples[5]["x0"] *= 100
    with pytest.raises(irbridge.UsageError, match=r"sample [56].*'x0' reaches"):
        quantized(model, b, tmp_path / "m.onnx", calibration=samples)
    accepted = quantized(model, b, tmp_path / "m.onnx", calibration=samples, min_snr=-20)
    assert any(note.kind == "warning" and "reaches" in note.detail for note in accepted.notes)
    assert quantized(model, b, tmp_path / "m.onnx", calibration=samples, quantize="int16").quantization


def test_an_input_that_never_changes_is_named(tmp_path):
    b = FloatNet()
    model = b.model(b.linear(b.concat([b.feed(1, 4), b.feed(1, 4, draw=lambda _, shape: np.zeros(shape))], 1), 4))
    with pytest.raises(irbridge.UsageError, match=r"input 'x1' is 0 throughout.*constants="):
        quantized(model, b, tmp_path / "m.onnx")
