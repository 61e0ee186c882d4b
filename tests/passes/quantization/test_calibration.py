"""Float networks through the quantiser, judged on outside software with samples that calibration did not see."""

import numpy as np
import onnx
import pytest

import irbridge
from irbridge import ops
from irbridge.ir.dtypes import FLOAT16, FLOAT32, INT32, UINT8
from irbridge.passes.quantization.calibration import equalization, mixing, quantize
from tests.support import coreml_runtime
from tests.support.float_networks import FloatNet, built, decibels, decibels_by_sample, run_as_application
from tests.support.onnx_runtime import DEFAULT_SESSION, run_onnx


def held_out_decibels(model, b, path):
    samples = b.samples(4, seed=2)
    wanted = zip(*(irbridge.run(model, feeds).values() for feeds in samples))
    return decibels(zip(*(run_onnx(path, feeds, DEFAULT_SESSION).values() for feeds in samples)), wanted)


def quantized(model, b, path, **options):
    return irbridge.convert(model, path, **{"quantize": "int8", "calibration": b.samples(16)} | options)


def range_after(path, operator):
    """(lowest, highest) of the first QuantizeLinear that follows such a node."""
    graph = onnx.load(path).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    results = {node.output[0] for node in graph.node if node.op_type == operator}
    node = next(node for node in graph.node if node.op_type == "QuantizeLinear" and node.input[0] in results)
    scale, zero_point = (constants[name].item() for name in node.input[1:])
    return scale * -zero_point, scale * (255 - zero_point)


@pytest.mark.parametrize(
    "name", ["residual", "gated", "transformer", "lstm", "gru", "masked_at_run_time", "masked_by_selection"]
)
def test_onnx_runtime_runs_the_result(name, tmp_path):
    model, b = built(name)
    report = quantized(model, b, tmp_path / "m.onnx")
    assert 22 < held_out_decibels(model, b, tmp_path / "m.onnx") < 60
    assert not {"LSTM", "GRU"} & report.result.operators.keys()


def test_core_ml_gets_quantise_and_dequantise(tmp_path):
    model, b = built("gated")
    report = quantized(model, b, tmp_path / "m.mlpackage")
    (feeds,) = b.samples(1, seed=2)
    assert (
        25
        < decibels(coreml_runtime.run(tmp_path / "m.mlpackage", feeds).values(), irbridge.run(model, feeds).values())
        < 60
    )
    assert {"quantize", "dequantize"} <= report.result.operators.keys()


@pytest.mark.parametrize("suffix", [".tosa", ".mlpackage"])
def test_a_source_of_any_format_and_float_type(suffix, tmp_path):
    model, b = built("residual")
    irbridge.convert(model, source := tmp_path / f"half{suffix}", precision="fp16")
    report = quantized(source, b, tmp_path / "m.tosa", integer_io=True)
    (feeds,) = b.samples(1, seed=2)
    assert report.requirements["profiles"] == ["pro_int"]
    assert decibels(run_as_application(tmp_path / "m.tosa", report, feeds), irbridge.run(model, feeds).values()) > 25


def test_the_report_has_the_true_loss(tmp_path):
    model, b = built("gated")
    report, samples = quantized(model, b, tmp_path / "m.onnx"), b.samples(16)
    got, wanted = (np.array([run(feeds)["y0"] for feeds in samples], float) for run in (
        lambda feeds: run_onnx(tmp_path / "m.onnx", feeds), lambda feeds: irbridge.run(model, feeds)
    ))  # fmt: skip
    (output,), each = report.to_dict()["quantization"]["outputs"], decibels_by_sample(got, wanted)
    assert [output["snr_db"], output["worst_snr_db"]] == pytest.approx([np.median(each), each.min()], abs=0.1)
    assert f"y0: {output['snr_db']:.1f} dB" in str(report)


def test_the_costliest_layer_is_found_and_can_be_kept(tmp_path):
    b = FloatNet()
    hidden = b.linear(b.linear(b.feed(8, 16), 16), 16)
    ruinous = b.constant(np.hstack([np.eye(16) * 0.3, np.full((16, 1), 100)]), FLOAT32)
    model = b.model(b.linear(b.apply(ops.Linear(), b.pad(hidden, {1: (0, 1)}), ruinous), 4))
    with pytest.raises(
        irbridge.AccuracyError, match=r"(?s)'linear2' \(Linear\) alone.*keep_float=\['linear2'\]"
    ) as caught:
        quantized(model, b, tmp_path / "m.onnx")
    assert caught.value.exit_status == 1 and not list(tmp_path.iterdir())
    assert quantized(model, b, tmp_path / "m.onnx", min_snr=-10).quantization.outputs[0].snr_db < 5
    report = quantized(model, b, tmp_path / "m.tosa", keep_float=["linear2"])
    assert report.quantization.outputs[0].snr_db > 25
    assert [note.subject for note in report.notes if note.kind == "float_island"] == ["node 'linear2'"]


def test_rows_in_another_order_are_not_called_useless(tmp_path):
    b = FloatNet()
    _, order = b.emit(ops.TopK(0, 2000), b.sigmoid(b.feed(2000)))
    report = quantized(b.model(b.gather(b.feed(2000, 4), order, 0)), b, tmp_path / "m.onnx")
    assert report.quantization.outputs[0].snr_db < 5
    assert "follows a ranking" in str(report) and report.quantization.outputs[1].snr_db > 30


def test_a_small_part_that_a_layer_weighs_gets_no_warning(tmp_path):
    b = FloatNet()
    x = b.feed(8, 16)
    model = b.model(b.linear(b.concat([b.mul(b.linear(x, 4), 200), b.sigmoid(b.linear(x, 3))], 1), 4))
    assert not any(note.kind == "warning" for note in quantized(model, b, tmp_path / "m.onnx").notes)


def test_a_constant_output_is_not_split_into_parts(tmp_path):
    b = FloatNet()
    model = b.model(b.linear(b.feed(8, 16), 4), b.constant(np.float32([[0.01, 0.02, 300, 400]])))
    quantized(model, b, tmp_path / "m.onnx")
    results = run_onnx(tmp_path / "m.onnx", b.samples(1)[0])
    np.testing.assert_allclose(results["y1"], [[0.01, 0.02, 300, 400]])


def test_a_range_ends_where_its_reader_stops_caring(tmp_path):
    b = FloatNet()
    model = b.model(b.apply(ops.HardSwish(), b.conv(b.feed(1, 3, 16, 16), 4, gains=5)))
    quantized(model, b, tmp_path / "m.onnx")
    low, high = range_after(tmp_path / "m.onnx", "Conv")
    assert -3.3 < low < -2.5 and high > 12


def test_rare_outliers_are_clipped(tmp_path):
    b = FloatNet()
    x = b.feed(1, 500_000, draw=lambda random, shape: random.laplace(size=shape))
    samples, model = b.samples(2), b.model(b.add(x, x))
    report = quantized(model, b, tmp_path / "m.onnx", calibration=samples, integer_io=True)
    assert 127 * report.result.inputs[0].scale < 0.85 * max(np.abs(each["x0"]).max() for each in samples)


def test_rare_extremes_of_an_output_are_not_clipped(tmp_path):
    b = FloatNet()
    x = b.feed(1, 500_000, draw=lambda random, shape: random.laplace(size=shape))
    samples = b.samples(2)
    (port,) = quantized(
        b.model(b.add(x, x)), b, tmp_path / "m.onnx", calibration=samples, integer_io=True
    ).result.outputs
    assert (127.5 - port.zero_point) * port.scale >= 2 * max(each["x0"].max() for each in samples)


def test_pixels_keep_their_own_steps(tmp_path):
    b = FloatNet()
    x = b.feed(1, 3, 16, 16, draw=lambda random, shape: random.integers(20, 200, shape) / 255)
    (port,) = quantized(b.model(b.conv(x, 4)), b, tmp_path / "m.tosa", integer_io=True).result.inputs
    assert (port.scale, port.zero_point) == (pytest.approx(1 / 255), -128)


def test_equalisation_saves_weak_channels(tmp_path, monkeypatch):
    b, gains = FloatNet(), np.geomspace(1, 30, 8)
    x = b.clamp(b.conv(b.feed(1, 3, 16, 16), 8, gains=gains), 0)
    model = b.model(b.conv(x, 8, groups=8, gains=1 / gains))
    monkeypatch.setattr(mixing, "cheap_steps", lambda *_: [])
    quantized(model, b, tmp_path / "with.onnx")
    monkeypatch.setattr(equalization, "find_groups", lambda *_: [])
    quantized(model, b, tmp_path / "without.onnx")
    assert (
        held_out_decibels(model, b, tmp_path / "with.onnx") > held_out_decibels(model, b, tmp_path / "without.onnx") + 8
    )


def test_bias_correction_takes_back_the_mean_error(tmp_path, monkeypatch):
    b = FloatNet()
    x = b.feed(64, 256, draw=lambda random, shape: 5 + 0.1 * random.standard_normal(shape))
    model = b.model(b.linear(x, 8))
    quantized(model, b, tmp_path / "with.onnx", quantize="int16")
    monkeypatch.setattr(quantize, "correct_biases", lambda *_: 0)
    quantized(model, b, tmp_path / "without.onnx", quantize="int16")
    assert (
        held_out_decibels(model, b, tmp_path / "with.onnx")
        > held_out_decibels(model, b, tmp_path / "without.onnx") + 15
    )


def test_shared_scales_need_no_rescale(tmp_path):
    b = FloatNet()
    x = b.feed(1, 3, 8, 8)
    joined = b.concat([b.clamp(b.conv(x, 4), 0), b.conv(x, 4, gains=3)], 1)
    pooled = b.apply(ops.MaxPool((2, 2), (1, 1), ((0, 0), (0, 0)), kernel=(2, 2)), joined)
    report = quantized(b.model(b.conv(b.mul(pooled, 0.25), 2)), b, tmp_path / "m.tosa", integer_io=True)
    assert report.result.operators["RESCALE"] == report.result.operators["CONV2D"] == 3
    assert "TABLE" not in report.result.operators


def test_dead_channels_and_tensors(tmp_path):
    b = FloatNet()
    x = b.feed(1, 2, 8, 8)
    weight = b.constant(np.array([0, 1e-20, 1]).reshape(3, 1, 1, 1) * np.ones((1, 2, 1, 1)), FLOAT32)
    y = b.apply(ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0))), x, weight, b.constant([1, -2, 0], FLOAT32))
    model = b.model(b.add(y, b.conv(b.clamp(b.sub(b.neg(b.abs(x)), 1), 0), 3)))
    report, (feeds,) = quantized(model, b, tmp_path / "m.tosa", npu="ethos-u55"), b.samples(1, seed=2)
    assert decibels(run_as_application(tmp_path / "m.tosa", report, feeds), irbridge.run(model, feeds).values()) > 25


def test_a_table_keeps_the_rows_that_no_sample_used(tmp_path):
    b = FloatNet()
    tokens = b.feed(4, dtype=INT32, draw=lambda random, shape: random.integers(0, 8, shape))
    model = b.model(b.gather(b.weight(16, 32, gains=np.repeat([1, 3], 8)), tokens, 0))
    quantized(model, b, tmp_path / "m.onnx")
    feeds = {"x0": np.int32([8, 10, 12, 15])}
    assert decibels(run_onnx(tmp_path / "m.onnx", feeds).values(), irbridge.run(model, feeds).values()) > 30


def test_positions_stay_exact_and_ports_keep_their_types(tmp_path):
    b = FloatNet()
    x = b.cast(b.feed(50, 8, dtype=FLOAT16), FLOAT32)
    places = b.feed(50, dtype=UINT8, draw=lambda random, shape: random.integers(0, 256, shape))
    model = b.model(b.cast(b.linear(x, 4), FLOAT16), b.cast(b.mul(b.cast(places, FLOAT32), 37.5), INT32))
    report, (feeds,) = quantized(model, b, tmp_path / "m.onnx"), b.samples(1, seed=2)
    scores, scaled = run_onnx(tmp_path / "m.onnx", feeds).values()
    assert scores.dtype == np.float16 and np.array_equal(scaled, (feeds["x1"] * 37.5).astype(np.int32))
    assert report.quantization.outputs[1].agreement == 1


def test_sizes_stay_flexible(tmp_path):
    b, random = FloatNet(), np.random.default_rng(0)
    model = b.model(b.softmax(b.linear(b.feed(1, b.new_symbol("seq"), 8), 4), 1))
    samples = [{"x0": random.standard_normal((1, length, 8), np.float32)} for length in range(2, 20)]
    irbridge.convert(model, tmp_path / "m.onnx", quantize="int8", calibration=samples)
    feeds = {"x0": random.standard_normal((1, 5, 8), np.float32)}
    assert decibels(run_onnx(tmp_path / "m.onnx", feeds).values(), irbridge.run(model, feeds).values()) > 25


def test_what_cannot_be_quantised_is_said(tmp_path):
    model, b = built("residual")
    quantized(model, b, tmp_path / "m.onnx")
    with pytest.raises(irbridge.UsageError, match="quantised already"):
        quantized(tmp_path / "m.onnx", b, tmp_path / "again.onnx")
    with pytest.raises(irbridge.UsageError, match=r"'conv7', which is no node that computes; similar names are 'conv"):
        quantized(model, b, tmp_path / "m.onnx", keep_float=["conv7"])
    with pytest.raises(irbridge.UsageError, match="no float layer"):
        quantized(model, b, tmp_path / "m.onnx", keep_float=["*"])
