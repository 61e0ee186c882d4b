"""`verify` for conversions that quantise: the result is held to the quantised graph, and the loss is reported."""

import json

import numpy as np
import pytest

import irbridge
from irbridge.passes.quantization.to_integers import arithmetic
from tests.support.float_networks import FloatNet, built, decibels_by_sample, run_as_application


def test_the_loss_is_that_of_the_written_model_on_the_given_data(tmp_path):
    (model, b), path = built("gated"), tmp_path / "m.tosa"
    options = {"quantize": "int8", "npu": "ethos-u55"}
    irbridge.convert(model, tmp_path / "plain.tosa", calibration=b.samples(8), **options)
    reports, data = [tmp_path / "r.json", tmp_path / "r.html"], b.samples(2, seed=2)
    report = irbridge.convert(
        model, path, calibration=iter(b.samples(8)), verify=True, data=iter(data), report=reports, **options
    )
    assert path.read_bytes() == (tmp_path / "plain.tosa").read_bytes()
    got = zip(*(run_as_application(path, report, feeds) for feeds in data))
    wanted = zip(*(irbridge.run(model, feeds).values() for feeds in data))
    loss = json.loads(reports[0].read_text())["loss"]
    assert (loss["data"], loss["samples"]) == ("given", 2)
    assert loss["outputs"][0]["snr_db"] == pytest.approx(np.median(decibels_by_sample(*got, *wanted)), abs=0.1)
    for text in (str(report), reports[1].read_text()):
        assert (
            f"{report.loss.outputs[0].snr_db:.1f} dB" in text and report.quantization.costliest_layers[0].node in text
        )


def test_a_fault_after_quantising_is_caught(tmp_path, monkeypatch):
    exact = arithmetic.multiplier_and_shift
    monkeypatch.setattr(arithmetic, "multiplier_and_shift", lambda factor, bits: exact(factor * 1.05, bits))
    model, b = built("gated")
    with pytest.raises(irbridge.VerificationError, match="conv0"):
        irbridge.convert(model, tmp_path / "m.tosa", quantize="int8", calibration=b.samples(8), verify=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".onnx", ".mlpackage", ".tosa"])
def test_coarse_weights_pass_and_their_loss_is_reported(suffix, tmp_path):
    b = FloatNet()
    report = irbridge.convert(
        b.model(b.linear(b.feed(16, 64), 64)), tmp_path / f"m{suffix}", weights="int4", verify=True
    )
    assert report.verification.outputs[0].max_error < 1e-5
    assert report.loss.data == "seeded" and 19 < report.loss.outputs[0].snr_db < 25


@pytest.mark.parametrize("name", ["m.onnx", "m.tosa"])
def test_with_pixels_and_labels(name, tmp_path):
    model = built("residual")[0]
    samples = [{"x0": np.random.default_rng(seed).integers(0, 256, (1, 3, 8, 8), np.uint8)} for seed in range(8)]
    options = {"images": {"x0": {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.25, 0.3]}}, "labels": list("abcde")}
    options |= {"npu": "ethos-u55"} if name == "m.tosa" else {}
    report = irbridge.convert(model, tmp_path / name, quantize="int8", calibration=samples, verify=True, **options)
    assert report.loss.data == "calibration" and report.loss.outputs[0].snr_db > 30
