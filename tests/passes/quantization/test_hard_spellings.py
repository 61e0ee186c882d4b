"""Masks, spelled-out norms, detectors' heads and pixels, quantised for an NPU and run on Arm's reference model."""

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.ir.dtypes import BOOL, FLOAT32, INT32
from tests.support import tosa_reference
from tests.support.float_networks import FloatNet, decibels, run_as_application
from tests.support.onnx_runtime import run_onnx

LOWEST = float(np.finfo(np.float32).min)


def on_npu(model, b, path, **options):
    """The report, and the results and the float model's for a sample that calibration did not see."""
    options = {"quantize": "int8", "calibration": b.samples(8), "npu": "ethos-u85"} | options
    report, (feeds,) = irbridge.convert(model, path, **options), b.samples(1, seed=2)
    return report, run_as_application(path, report, feeds), list(irbridge.run(model, feeds).values())


def some_kept(random, shape):
    return np.arange(shape[-1]).reshape(shape) < random.integers(2, shape[-1])


def flags(b):
    return b.cast(b.feed(1, 6, dtype=INT32, draw=some_kept), FLOAT32)


def causal(b):
    return b.constant(np.triu(np.full((6, 6), LOWEST), 1), FLOAT32)


MASKS = {
    "floored": lambda b, x: b.maximum(b.add(x, causal(b)), LOWEST),
    "subtracted": lambda b, x: b.sub(x, b.mul(b.sub(1, flags(b)), 1e9)),
    "summed": lambda b, x: b.add(x, b.add(causal(b), b.mul(b.sub(1, flags(b)), LOWEST))),
    "selected_then_scaled": lambda b, x: b.mul(b.select(b.feed(1, 6, dtype=BOOL, draw=some_kept), x, -1e9), 0.25),
    "infinite_input": lambda b, x: b.add(x, b.feed(1, 6, draw=lambda *a: np.where(some_kept(*a), 0, -np.inf))),
}


@pytest.mark.parametrize("name", MASKS)
def test_masks(name, tmp_path):
    b = FloatNet()
    _, got, wanted = on_npu(b.model(b.softmax(MASKS[name](b, b.linear(b.feed(6, 8), 6)), 1)), b, tmp_path / "m.tosa")
    assert decibels(got, wanted) > 25


def test_a_mask_before_a_sigmoid(tmp_path):
    b = FloatNet()
    model = b.model(b.sigmoid(MASKS["subtracted"](b, b.linear(b.feed(6, 8), 6))))
    assert decibels(*on_npu(model, b, tmp_path / "m.tosa")[1:]) > 25


def test_a_mask_before_a_log_softmax(tmp_path):
    b = FloatNet()
    model = b.model(b.apply(ops.LogSoftmax(1), MASKS["subtracted"](b, b.linear(b.feed(6, 8), 6))))
    _, got, wanted = on_npu(model, b, tmp_path / "m.tosa")
    assert decibels(np.exp(got), np.exp(wanted)) > 22


def test_a_mask_that_no_sample_used_still_masks(tmp_path):
    b = FloatNet()
    model = b.model(b.softmax(MASKS["subtracted"](b, b.linear(b.feed(6, 8), 6)), 1))
    unmasked = [each | {"x1": np.ones((1, 6), np.int32)} for each in b.samples(8)]
    assert decibels(*on_npu(model, b, tmp_path / "m.tosa", calibration=unmasked)[1:]) > 22


def test_a_mask_that_reaches_an_output_stays_float(tmp_path):
    b = FloatNet()
    model, (feeds,) = b.model(MASKS["subtracted"](b, b.linear(b.feed(6, 8), 6))), b.samples(1, seed=2)
    irbridge.convert(model, tmp_path / "m.onnx", quantize="int8", calibration=b.samples(8))
    np.testing.assert_allclose(run_onnx(tmp_path / "m.onnx", feeds)["y0"], irbridge.run(model, feeds)["y0"], atol=0.1)


NORMS = {
    "reciprocal": lambda b, x: b.mul(x, b.reciprocal(b.sqrt(b.add(b.sum(b.mul(x, x), [1]), 1e-6)))),
    "power": lambda b, x: b.mul(b.pow(b.add(b.mean(b.pow(x, 2), [1]), 1e-5), -0.5), x),
    "floored": lambda b, x: b.div(x, b.clamp(b.sqrt(b.sum(b.mul(x, x), [1])), 1e-12)),
}


@pytest.mark.parametrize(("name", "bits"), [*((name, "int8") for name in NORMS), ("reciprocal", "int16")])
def test_norms_with_rows_of_zeros(name, bits, tmp_path):
    b = FloatNet()
    x = b.feed(6, 16, draw=lambda random, shape: random.standard_normal(shape) * (np.arange(6) < 4)[:, None])
    model = b.model(NORMS[name](b, b.apply(ops.Linear(), x, b.weight(16, 16))))
    assert decibels(*on_npu(model, b, tmp_path / "m.tosa", quantize=bits)[1:]) > 28


def in_place(b, x):
    scores = b.sigmoid(b.linear(x, 7))
    indices = b.constant(np.stack(np.indices((8, 4)), -1), INT32)
    return b.apply(ops.ScatterND(), scores, indices, b.mul(b.slice(scores, 1, 0, 4), 640))


HEADS = {
    "joined": lambda b, x: b.concat([b.mul(b.linear(x, 4), 200), b.sigmoid(b.linear(x, 3))], 1),
    "in_place": in_place,
    "by_factors": lambda b, x: b.mul(b.sigmoid(b.linear(x, 7)), b.constant([[640] * 4 + [1] * 3], FLOAT32)),
    "folded_factors": lambda b, x: b.mul(b.linear(x, 7), b.constant([[640] * 4 + [1] * 3], FLOAT32)),
}


@pytest.mark.parametrize("name", HEADS)
def test_an_integer_output_is_split_into_its_parts(name, tmp_path):
    b, path = FloatNet(), tmp_path / "m.tosa"
    model = b.model(HEADS[name](b, b.feed(8, 16)))
    report, got, (wanted,) = on_npu(model, b, path, rename={"y0": "found"})
    ports = [(port["name"], port["part_of"], port["axis"]) for port in report.to_dict()["result"]["outputs"]]
    assert ports == [("found_0", "y0", 1), ("found_1", "y0", 1)]
    assert decibels(got, np.split(wanted, [4], 1)) > 28
    assert [output.ok for output in irbridge.verify(model, path, data=b.samples(1, seed=2)).outputs] == [True, True]


def test_a_float_output_stays_whole_and_keeps_its_scores(tmp_path):
    b = FloatNet()
    model, (feeds,) = b.model(in_place(b, b.feed(8, 16))), b.samples(1, seed=2)
    report = irbridge.convert(model, tmp_path / "m.onnx", quantize="int8", calibration=b.samples(8), verify=True)
    got, wanted = run_onnx(tmp_path / "m.onnx", feeds)["y0"], irbridge.run(model, feeds)["y0"]
    np.testing.assert_allclose(got[:, 4:], wanted[:, 4:], atol=0.03)
    assert [(part.axis, part.start, part.stop) for part in report.loss.outputs[0].parts] == [(1, 0, 4), (1, 4, 7)]


@pytest.mark.parametrize(
    ("op", "indices"),
    [
        (ops.ScatterElements(1, "add"), [[1, 2]] * 3),
        (ops.ScatterElements(1), [[0, 4], [2, 1], [3, 3]]),
        (ops.ScatterND(), np.stack(np.meshgrid(range(3), [0, 3], indexing="ij"), -1)),
    ],
)
def test_scatters_at_constant_indices(op, indices, tmp_path):
    b = FloatNet()
    model = b.model(b.apply(op, b.feed(3, 5), b.constant(indices, INT32), b.feed(3, 2)))
    assert decibels(*on_npu(model, b, tmp_path / "m.tosa", npu="ethos-u55")[1:]) > 25


def test_a_scale_is_never_finer_than_its_integer_form_can_keep_to(tmp_path):
    b = FloatNet()
    x = b.feed(8, 8, draw=lambda random, shape: random.integers(-100, 100, shape))
    model = b.model(
        b.apply(ops.PRelu(), b.mul(b.feed(8, 8, draw=lambda r, shape: -r.random(shape)), x), b.weight(1, 8, gains=1e-6))
    )
    model = b.model(b.minimum(model.graph.outputs[0], b.constant(np.full((1, 8), 1e-5), FLOAT32)))
    assert decibels(*on_npu(model, b, tmp_path / "m.tosa", quantize="int16")[1:]) > 20


def test_pixels_lose_nothing_at_the_input(tmp_path):
    b, mean, std = FloatNet(), np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    weight = b.constant(np.eye(3)[:, :, None, None] * np.pad([[1]], 1), FLOAT32)
    model = b.model(b.apply(ops.Conv((1, 1), (1, 1), ((1, 1), (1, 1))), b.feed(1, 3, 4, 4), weight))
    *dim, bright = np.random.default_rng(0).integers(0, 256, (9, 1, 3, 4, 4), np.uint8)
    options = {"images": {"x0": {"mean": list(mean), "std": list(std)}}, "min_snr": 70}
    calibration = [{"x0": each} for each in dim]
    report = irbridge.convert(
        model, tmp_path / "m.tosa", quantize="int8", calibration=calibration, npu="ethos-u55", **options
    )
    (port,), (got,) = (
        report.result.outputs,
        tosa_reference.run(tmp_path / "m.tosa", {"x0": bright.view(np.int8)}).values(),
    )
    assert [each.readers for each in report.quantization.widened] == [()]
    np.testing.assert_allclose(port.scale * got, (bright / 255 - mean[:, None, None]) / std[:, None, None], atol=1e-3)
