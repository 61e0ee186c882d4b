"""What is written for an NPU computes what the quantised model does, with none of what Vela refuses."""

import re

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.ir.dtypes import BOOL, INT8, INT16, INT32, UINT8, UINT16
from irbridge.passes.quantization.calibration import quantize
from tests.passes.quantization.judges import on_onnx_runtime, on_reference_model, steps_apart
from tests.passes.quantization.layers import Net
from tests.support import tosa_reference
from tests.support.float_networks import NETWORKS, FloatNet, built, decibels, run_as_application
from tests.support.vela import assert_vela_compiles

ON_EVERY_UNIT = {
    *("ABS", "ADD", "ARGMAX", "ARITHMETIC_RIGHT_SHIFT", "AVG_POOL2D", "CAST", "CLAMP", "CLZ", "CONCAT", "CONV2D"),
    *("DEPTHWISE_CONV2D", "IDENTITY", "LOGICAL_LEFT_SHIFT", "MATMUL", "MAXIMUM", "MAX_POOL2D", "MINIMUM", "MUL"),
    *("NEGATE", "PAD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_SUM", "RESCALE", "RESHAPE", "REVERSE", "SLICE", "SUB"),
    *("TABLE", "TILE", "TRANSPOSE"),
}
NATIVE_FORMS = {
    ("transposed_by_1", "int8"): "TRANSPOSE_CONV2D",
    ("nearest_by_2", "int8"): "RESIZE",
    ("transposed_by_2", "int8"): "TRANSPOSE_CONV2D",
}
IN_16_BITS = [
    "bilinear_by_2",
    "transposed_by_1",
    "transposed_by_2",
    "gated",
    "transformer",
    "log_probabilities",
    "compared",
    "gru",
]


@pytest.mark.parametrize(
    ("name", "kind"), [*((name, "int8") for name in NETWORKS), *((n, "int16") for n in IN_16_BITS)]
)
def test_float_networks_reach_the_smallest_unit(name, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(quantize, "layer_losses", lambda *_: [])
    (model, b), path = built(name), tmp_path / "m.tosa"
    samples = b.samples(8)
    report = irbridge.convert(model, path, quantize=kind, calibration=samples, npu="ethos-u55")
    assert report.result.operators.keys() - {NATIVE_FORMS.get((name, kind))} <= ON_EVERY_UNIT
    tosa_reference.validate(path, "pro_int", "int16")
    results, wanted = run_as_application(path, report, samples[0]), list(irbridge.run(model, samples[0]).values())
    for got, want in zip(results, wanted):
        if want.dtype.kind == "i":
            assert np.mean(got == want) > 0.8
        else:
            assert decibels([got], [want]) > (25 if kind == "int8" else 40)
    assert_vela_compiles(path)


@pytest.mark.parametrize("unit", ["ethos-u65", "ethos-u85"])
@pytest.mark.parametrize("name", ["residual", "bilinear_by_2", "transposed_by_2", "transformer", "compared", "gru"])
def test_float_networks_reach_the_larger_units(name, unit, tmp_path, monkeypatch):
    monkeypatch.setattr(quantize, "layer_losses", lambda *_: [])
    model, b = built(name)
    irbridge.convert(model, tmp_path / "m.tosa", quantize="int8", calibration=b.samples(8), npu=unit)
    assert_vela_compiles(tmp_path / "m.tosa", unit)


def _resize(*arguments):
    return lambda b: b.apply(ops.Resize(*arguments), b.codes(1, 3, 5, 6))


def _transposed(b):
    op = ops.ConvTranspose((4, 3), (1, 1), ((2, 1), (0, 3)))
    return b.apply(op, b.codes(1, 3, 4, 4), b.weight(3, 2, 7, 4, axis=1))


QUANTISED_LAYERS = {
    "bilinear": _resize((1, 3, 10, 12), "linear"),
    "bilinear_with_corners": _resize((1, 3, 9, 13), "linear", "align_corners"),
    "nearest": _resize((1, 3, 15, 18), "nearest"),
    "reflected": lambda b: b.pad(b.codes(1, 3, 5, 6), {2: (2, 2), 3: (1, 3)}, "reflect"),
    "transposed": _transposed,
    "padded_convolution": lambda b: b.apply(
        ops.Conv((1, 1), (1, 1), ((1, 1), (1, 1))), b.codes(1, 3, 5, 6), b.weight(4, 3, 3, 3)
    ),
    "product": lambda b: b.matmul(b.codes(2, 5, 24), b.codes(2, 24, 3)),
    "hard_swish": lambda b: b.apply(ops.HardSwish(), b.codes(4, 5000, span=20)),
    "steps": lambda b: b.floor(b.codes(4, 5000)),
    "quotient": lambda b: b.div(b.codes(4, 50), b.exp(b.codes(4, 50, span=3, dtype=INT8))),
}


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16, UINT16])
@pytest.mark.parametrize("name", QUANTISED_LAYERS)
def test_models_that_arrive_quantised_stay_within_one_step(name, dtype, tmp_path):
    b = Net(dtype)
    model = b.model(b.quantize(QUANTISED_LAYERS[name](b)))
    irbridge.save(model, tmp_path / "m.onnx")
    report = irbridge.save(model, tmp_path / "m.tosa", npu="ethos-u55")
    assert report.result.operators.keys() <= ON_EVERY_UNIT
    (got,), (want,) = on_reference_model(tmp_path / "m.tosa", b.feeds), on_onnx_runtime(tmp_path / "m.onnx", b.feeds)
    assert steps_apart(got, want).max() <= 1
    assert_vela_compiles(tmp_path / "m.tosa")


def test_integer_comparisons_are_exact_at_the_extremes(tmp_path):
    b, numbers = Net(), np.array([-(2**31), -(2**31) + 1, -2, -1, 0, 1, 2, 2**31 - 2, 2**31 - 1])
    x, y = b.feed(numbers[:, None], INT32), b.feed(numbers[None], INT32)
    truths = b.greater(x, y), b.greater_equal(x, y), b.logical_or(b.not_equal(x, y), b.cast(x, BOOL))
    irbridge.save(
        b.model(*(b.select(each, x, y) for each in truths), *(b.cast(each, INT8) for each in truths)),
        tmp_path / "m.tosa",
        npu="ethos-u65",
    )
    x, y = b.feeds.values()
    truths = x > y, x >= y, (x != y) | (x != 0)
    wanted = [*(np.where(each, x, y) for each in truths), *truths]
    np.testing.assert_array_equal(on_reference_model(tmp_path / "m.tosa", b.feeds), wanted)


def refusal(model, b, path, unit="ethos-u55", **options):
    with pytest.raises(irbridge.UnsupportedError) as caught:
        irbridge.convert(model, path, quantize="int8", calibration=b.samples(8), npu=unit, **options)
    return str(caught.value)


def test_a_float_tail_is_refused_with_a_cut_that_works(tmp_path):
    b = FloatNet()
    model = b.model(b.tanh(b.apply(ops.CumSum(3), b.clamp(b.conv(b.conv(b.feed(1, 3, 8, 8), 8), 4), 0))))
    message = refusal(model, b, tmp_path / "m.tosa", "ethos-u85")
    assert "node 'cumsum0': stays float: CumSum has no integer form" in message and "conv" not in message
    cut = re.search(r"outputs=\['(\S+)'\]", message)[1]
    assert cut == "clamp0_out"
    irbridge.save(model, tmp_path / "source.onnx")
    options = {"quantize": "int8", "calibration": b.samples(8), "npu": "ethos-u85"}
    report = irbridge.convert(tmp_path / "source.onnx", tmp_path / "m.tosa", outputs=[cut], **options)
    assert report.requirements["profiles"] == ["pro_int"]


def test_no_cut_ends_in_a_type_that_the_unit_does_not_store(tmp_path):
    b = FloatNet()
    y = b.tanh(b.linear(b.feed(4, 8), 8))
    model = b.model(b.select(b.greater(y, 0), b.apply(ops.CumSum(1), y), 0))
    assert "outputs=['tanh0_out']" in refusal(model, b, tmp_path / "m.tosa")
    assert "greater0_out" in refusal(model, b, tmp_path / "m.tosa", "ethos-u85")


def test_an_embedding_is_refused_only_where_there_is_no_gather(tmp_path):
    b = FloatNet()
    tokens = b.feed(4, dtype=INT32, draw=lambda random, shape: random.integers(0, 16, shape))
    model = b.model(b.linear(b.gather(b.weight(16, 8), tokens, 0), 32))
    message = refusal(model, b, tmp_path / "m.tosa")
    assert "node 'gather0': an Ethos-U55 has no lookup by indices" in message and "inputs=['gather0_out']" in message
    report = irbridge.convert(model, tmp_path / "m.tosa", quantize="int8", calibration=b.samples(8), npu="ethos-u85")
    assert "GATHER" in report.result.operators


def test_outputs_that_no_unit_stores(tmp_path):
    b = FloatNet()
    y = b.linear(b.feed(4, 4), 4)
    message = refusal(b.model(y, b.weight(3), b.greater(y, 0)), b, tmp_path / "m.tosa")
    assert (
        "output 'y1': no quantised node computes it" in message
        and "output 'y2': an Ethos-U55 stores no bool" in message
    )


def test_a_float_model_is_pointed_to_the_quantiser(tmp_path):
    with pytest.raises(irbridge.UnsupportedError, match="add quantize='int8' and calibration="):
        irbridge.convert(built("residual")[0], tmp_path / "m.tosa", npu="ethos-u55")
    with pytest.raises(irbridge.UsageError, match="applies only when the target is TOSA"):
        irbridge.convert(built("residual")[0], tmp_path / "m.onnx", npu="ethos-u55")
