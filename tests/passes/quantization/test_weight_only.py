import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.ir.dtypes import FLOAT32, INT32
from irbridge.passes.quantization.core.rounding import best_scales, rounded
from tests.support import coreml_runtime, tosa_reference
from tests.support.float_networks import FloatNet, decibels
from tests.support.onnx_runtime import run_onnx

RUNNERS = {".onnx": run_onnx, ".tosa": tosa_reference.run, ".mlpackage": coreml_runtime.run}


def layers():
    """Channels of very unequal sizes, an axis that blocks of 32 do not divide, and every kind of weight."""
    b = FloatNet()
    x = b.conv(b.feed(1, 40, 4, 4), 64, gains=np.geomspace(0.01, 1, 64))
    y = b.apply(ops.ConvTranspose((2, 2), (1, 1), ((0, 0), (0, 0))), x, b.weight(64, 32, 2, 2))
    tokens = b.feed(1, 3, dtype=INT32, draw=lambda random, shape: random.integers(0, 100, shape))
    return b.model(b.slice(x, 1, 0, 8), y, b.linear(b.gather(b.weight(100, 96), tokens, 0), 128)), b


def notes(report, kind):
    return [f"{note.subject}: {note.detail}" for note in report.notes if note.kind == kind]


@pytest.mark.parametrize("suffix", RUNNERS)
@pytest.mark.parametrize(
    ("kind", "least", "share"),
    [("int8", 34, 0.3), ("int4", 13, 0.2), ("palette4", 14, 0.18), ("palette6", 25, 0.3), ("palette8", 35, 0.33)],
)
def test_each_form_in_each_target(kind, least, share, suffix, tmp_path):
    (model, b), path = layers(), tmp_path / f"m{suffix}"
    dense, report = irbridge.save(model, path), irbridge.save(model, path, weights=kind)
    (feeds,) = b.samples(1)
    assert least < decibels(RUNNERS[suffix](path, feeds).values(), irbridge.run(model, feeds).values()) < least + 10
    assert (
        report.result.size < (0.35 if suffix == ".tosa" else share) * dense.result.size
    )  # It packs only large weights.
    if suffix == ".mlpackage":
        assert ("constexpr_lut_to_dense" in report.result.operators) == kind.startswith("palette")
        assert not {"mul", "cast", "transpose"} & report.result.operators.keys()


@pytest.mark.parametrize("kind", ["int4", "palette4"])
def test_with_half_precision(kind, tmp_path):
    model, b = layers()
    report = irbridge.save(model, tmp_path / "m.mlpackage", weights=kind, block_size=8, precision="fp16")
    (feeds,) = b.samples(1)
    assert (
        decibels(coreml_runtime.run(tmp_path / "m.mlpackage", feeds).values(), irbridge.run(model, feeds).values()) > 15
    )
    assert notes(report, "kept_wide") == []


def test_the_search_beats_the_extreme():
    rows = np.random.default_rng(0).standard_normal((2000, 32), np.float32)
    scales, errors = best_scales(rows, 4)
    np.testing.assert_array_less(
        np.square(rounded(rows, scales[:, None], 4) * scales[:, None] - rows).sum(1), errors * 1.001
    )
    extreme = np.take_along_axis(rows, np.abs(rows).argmax(1)[:, None], 1) / -8
    assert errors.sum() < 0.92 * np.square(rounded(rows, extreme, 4) * extreme - rows).sum()


def test_errors_cancel_within_a_kernel():
    weight = np.random.default_rng(0).standard_normal((50, 8, 3, 3), np.float32)
    scale = np.full((50, 1, 1, 1), 0.05, np.float32)
    plain, cancelling = (
        np.square((rounded(weight, scale, 8, axes) * scale - weight).sum((2, 3))).sum() for axes in ((), (2, 3))
    )
    assert cancelling < 0.3 * plain


def test_the_gains_of_a_norm_guide_the_search(tmp_path):
    b, gains = FloatNet(), np.where(np.arange(64) % 32 == 3, 20, 1).astype(np.float32)
    x, weight = b.feed(64, 64), b.weight(256, 64)
    model = b.model(b.apply(ops.Linear(), b.apply(ops.RmsNorm(1, 1e-5), x, b.constant(gains)), weight))
    irbridge.save(model, tmp_path / "m.onnx", weights="int4")
    (feeds,) = b.samples(1)
    assert decibels(run_onnx(tmp_path / "m.onnx", feeds).values(), irbridge.run(model, feeds).values()) > 25


def test_small_sensitive_and_exempt_weights_stay(tmp_path):
    b = FloatNet()
    x, uneven = b.feed(2, 512), np.random.default_rng(0).standard_normal((8, 512))
    uneven[:, 0] = 12
    results = b.linear(x, 2), b.linear(x, 8), b.apply(ops.Linear(), x, b.constant(uneven, FLOAT32)), b.linear(x, 16)
    model = b.model(*results, b.conv(b.feed(1, 3, 8, 8), 96))
    report = irbridge.save(model, tmp_path / "m.onnx", weights="int4", block_size=512, keep_float=["*1"])
    assert notes(report, "kept_float") == [
        "weight 'weight0' of node 'linear0': stays float, since it has fewer than 2048 elements",
        "weight 'weight1' of node 'linear1': stays float, as `keep_float` asks",
    ]
    assert notes(report, "kept_wide") == [
        "the weight of node 'linear2': gets int8, since its values are too uneven for int4",
        "weight 'weight4' of node 'conv0': gets int8, since each of its filters reads few channels",
    ]
    (feeds,) = b.samples(1)
    got, wanted = run_onnx(tmp_path / "m.onnx", feeds), irbridge.run(model, feeds)
    assert decibels([got["y0"], got["y1"]], [wanted["y0"], wanted["y1"]]) > 100


@pytest.mark.parametrize("suffix", RUNNERS)
def test_a_tied_table_is_stored_once_in_8_bits(suffix, tmp_path):
    b = FloatNet()
    table, tokens = (
        b.weight(1000, 64),
        b.feed(1, 3, dtype=INT32, draw=lambda random, shape: random.integers(0, 1000, shape)),
    )
    model, path = b.model(b.apply(ops.Linear(), b.gather(table, tokens, 0), table)), tmp_path / f"m{suffix}"
    report, (feeds,) = irbridge.save(model, path, weights="int4"), b.samples(1)
    assert 64_000 < report.result.size < 80_000
    assert decibels(RUNNERS[suffix](path, feeds).values(), irbridge.run(model, feeds).values()) > 35


def test_keep_float_under_half_precision(tmp_path):
    b = FloatNet()
    x = b.feed(4, 64)
    model = b.model(b.linear(x, 8), b.linear(x, 8))
    irbridge.save(model, tmp_path / "m.onnx", precision="fp16", keep_float="linear1")
    (feeds,) = b.samples(1)
    half, kept = (
        decibels([got], [want])
        for got, want in zip(run_onnx(tmp_path / "m.onnx", feeds).values(), irbridge.run(model, feeds).values())
    )
    assert half < 80 and kept > 110


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block_size": 32}, "`block_size` needs `weights`"),
        ({"weights": "int4", "block_size": 0}, "2 or more"),
        ({"weights": "int8", "quantize": "int8", "calibration": "x.npz"}, "cannot be given together"),
        ({"keep_float": ["conv0"]}, "`keep_float` needs"),
    ],
)
def test_options_that_make_no_sense(options, message, tmp_path):
    with pytest.raises(irbridge.UsageError, match=message):
        irbridge.save(layers()[0], tmp_path / "m.onnx", **options)
