"""Quantised models follow TFLite's specification, and keep their accuracy on LiteRT, TFLite Micro and an NPU."""

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.formats.tflite.reader import read_file
from irbridge.ir.dtypes import BOOL, FLOAT32, INT8, INT16, UINT8
from irbridge.passes.quantization.core.parameters import QuantParams
from tests.support.float_networks import NETWORKS, FloatNet, built, decibels
from tests.support.graphs import as_model, assert_results, build
from tests.support.litert import KERNELS, as_application, on_litert, on_micro, on_npu, operators_in
from tests.support.networks import normal
from tests.support.vela import compiled

SMALL = [name for name in NETWORKS if name not in ("bilinear_of_a_long_row", "lstm")]


def quantized(name, path, quantize="int8", **options):
    model, b = built(name)
    samples = b.samples(8)
    report = irbridge.convert(model, path, quantize=quantize, calibration=samples, **options)
    return model, samples[0], report


@pytest.mark.parametrize(
    ("name", "quantize"), [*((name, "int8") for name in SMALL), *((name, "int16") for name in SMALL[8::2])]
)
def test_a_network_runs_on_micro_or_the_report_says_why_not(tmp_path, name, quantize):
    model, feeds, report = quantized(name, path := tmp_path / "m.tflite", quantize, integer_io=True)
    content, wanted = path.read_bytes(), irbridge.run(model, feeds).values()
    is_lacking = any("TFLite Micro does not run" in note.detail for note in report.notes)
    for run in (on_litert, *[on_micro] * (not is_lacking)):
        assert decibels(as_application(run, content, report, feeds), wanted) > (5 if name == "classified" else 15)
    if is_lacking:
        with pytest.raises((RuntimeError, ValueError)):
            as_application(on_micro, content, report, feeds)


@pytest.mark.parametrize("unit", ["ethos-u55", "ethos-u85"])
@pytest.mark.parametrize("name", SMALL)
def test_vela_keeps_the_values_and_leaves_to_the_cpu_what_the_report_lists(tmp_path, name, unit):
    _, feeds, report = quantized(name, path := tmp_path / "m.tflite", npu=unit)
    content = compiled(path, f"{unit}-256").read_bytes()
    assert set(operators_in(content)) == set(report.requirements["register"])
    wanted = as_application(on_litert, path.read_bytes(), report, feeds)
    assert decibels(as_application(on_npu, content, report, feeds), wanted) > 25


@pytest.mark.parametrize("unit", ["ethos-u55", "ethos-u85"])
def test_vela_neither_mixes_up_biases_nor_spoils_int32_or_reductions(tmp_path, unit):
    qparams = QuantParams(INT8, 0.02, 0)

    def function(b, x, counts):
        conv = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)), ops.Layout.CHANNELS_LAST)
        weight = qparams.dequantize(b, b.constant(qparams.quantized(normal(4, 1, 1, 4, scale=0.3))))
        layers = (b.apply(conv, qparams.dequantize(b, x), weight, b.constant([n] * 4, FLOAT32)) for n in (0.4, -0.8))
        return [*(qparams.quantize(b, y) for y in layers), b.add(counts, 7), b.apply(ops.ArgMax(2), counts)]

    arrays = qparams.quantized(normal(1, 3, 3, 4)), np.int32([[[5, 70000, -9], [3, 2, 1]]])
    report = irbridge.convert(as_model(build(function, *arrays)), path := tmp_path / "m.tflite", npu=unit)
    content = compiled(path, f"{unit}-256").read_bytes()
    assert set(operators_in(content)) == set(report.requirements["register"])
    assert_results(on_npu(content, arrays), on_litert(path.read_bytes(), arrays, "BUILTIN_REF"))


def test_a_boolean_port_is_int8_for_a_unit_without_booleans(tmp_path):
    b = FloatNet()
    keeps = b.feed(1, 6, dtype=BOOL, draw=lambda random, shape: random.random(shape) < 0.7)
    model, samples = b.model(b.select(b.unsqueeze(keeps, 2), b.linear(b.feed(1, 6, 8), 4), 0)), b.samples(8)
    report = irbridge.convert(
        model, path := tmp_path / "m.tflite", quantize="int8", calibration=samples, npu="ethos-u55"
    )
    assert set(operators_in(compiled(path, "ethos-u55-128").read_bytes())) == set(report.requirements["register"])
    results = as_application(on_micro, path.read_bytes(), report, samples[0])
    assert decibels(results, irbridge.run(model, samples[0]).values()) > 30


def test_a_float_model_is_refused_for_an_npu():
    with pytest.raises(irbridge.UnsupportedError, match="an NPU has no floats; add quantize='int8'"):
        irbridge.export(built("residual")[0], "tflite", npu="ethos-u85")


def steps_off(function, given, result, integers, **options):
    """Returns the greatest difference from the float ops' rounded result, and the file's operators."""
    model = as_model(build(lambda b, x: result.quantize(b, function(b, given.dequantize(b, x))), integers))
    content, (wanted,) = irbridge.export(model, "tflite", **options), irbridge.run(model, {"x0": integers}).values()
    results = [on_litert(content, [integers], kernels)[0] for kernels in KERNELS]
    return np.abs(np.int32(results) - wanted).max(), operators_in(content)


FUNCTIONS = {
    "silu": lambda b, x: b.apply(ops.Silu(), x),
    "gelu": lambda b, x: b.apply(ops.Gelu(), x),
    "hard swish": lambda b, x: b.apply(ops.HardSwish(), x),
    "elu": lambda b, x: b.apply(ops.Elu(), x),
    "softplus": lambda b, x: b.apply(ops.Softplus(), x),
    "leaky": lambda b, x: b.apply(ops.LeakyRelu(0.1), x),
    "steep tanh": lambda b, x: b.mul(b.tanh(x), 4),
    "affine": lambda b, x: b.clamp(b.sub(b.mul(x, 0.7), 1), -0.5, 3),
    "exp": lambda b, x: b.exp(b.clamp(x, None, 1)),
    "softmax": lambda b, x: b.mul(b.softmax(x, 1), 20),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("bits", [8, 16])
def test_values_that_the_model_leaves_unrounded_cost_at_most_a_step(name, bits):
    given, result = QuantParams(INT8, 0.05, 10), QuantParams(INT8, 0.03, -20)
    if bits == 16:
        given, result = QuantParams(INT16, 0.0002, 0), QuantParams(INT16, 0.0002, 0)
    integers = np.linspace(*given.dtype.range, 256).astype(given.dtype.numpy).reshape(8, 32)
    error, operators = steps_off(FUNCTIONS[name], given, result, integers)
    assert error <= (1 if bits == 8 else 32)
    assert "DEQUANTIZE" not in operators or (name in ("exp", "softmax") and bits == 16)


@pytest.mark.parametrize("function", [Builder.exp, Builder.reciprocal, lambda b, x: b.log(b.abs(x))])
def test_huge_and_infinite_results_saturate(function):
    integers = np.int16([0, 1, 900, 3000, 32767] * 8)
    assert steps_off(function, QuantParams(INT16, 0.03, 0), QuantParams(INT8, 0.1, -9), integers)[0] <= 1


AFTER_AN_UNBOUNDED_OP = {
    "factor": lambda b, x: b.mul(b.reciprocal(x), 3),
    "sum": lambda b, x: b.add(b.exp(x), x),
    "reshape": lambda b, x: b.reshape(b.reciprocal(x), (5, 8)),
    "decibels": lambda b, x: b.mul(b.log(b.abs(x)), 10),
}


@pytest.mark.parametrize("zero_point", [-9, 0, 9])
@pytest.mark.parametrize("name", AFTER_AN_UNBOUNDED_OP)
def test_infinities_saturate_after_further_float_ops(name, zero_point):
    given, result = QuantParams(INT16, 0.03, 0), QuantParams(INT8, 0.1, zero_point)
    assert steps_off(AFTER_AN_UNBOUNDED_OP[name], given, result, np.int16([0, 1, 900, 3000, 32767] * 8))[0] <= 1


@pytest.mark.parametrize("unit", ["ethos-u55-128", "ethos-u85-256"])
def test_huge_exponentials_saturate_on_an_npu(unit, tmp_path):
    given, result, integers = QuantParams(INT8, 0.5, 0), QuantParams(INT8, 0.1, -128), np.int8([[-128, 0, 2, 60, 127]])
    model = as_model(build(lambda b, x: result.quantize(b, b.exp(given.dequantize(b, x))), integers))
    assert irbridge.convert(model, path := tmp_path / "m.tflite", npu=unit).requirements["register"] == ["ethos-u"]
    assert on_npu(compiled(path, unit).read_bytes(), [integers])[0].tolist() == [[-128, -118, -101, 127, 127]]


def test_a_hard_swish_may_have_a_far_finer_scale_than_its_operand():
    given, result = QuantParams(INT8, 0.5, 0), QuantParams(INT8, 0.003, 0)
    assert steps_off(FUNCTIONS["hard swish"], given, result, np.arange(-128, 128, dtype=np.int8))[0] <= 1


def test_a_root_of_a_tensor_that_may_be_negative_runs():
    given, result, integers = QuantParams(INT8, 0.05, 0), QuantParams(INT8, 0.02, -128), np.int8([-3, 5, 100])
    model = as_model(build(lambda b, x: result.quantize(b, b.rsqrt(b.clamp(given.dequantize(b, x), -1, 4))), integers))
    assert on_litert(irbridge.export(model, "tflite"), [integers])[0][1:].tolist() == [-28, -103]


def test_any_function_of_8_bits_is_an_exact_table():
    integers = np.arange(-128, 128, dtype=np.int8)
    error, operators = steps_off(
        lambda b, x: b.sin(x), QuantParams(INT8, 0.05, 0), QuantParams(INT8, 0.01, 3), integers
    )
    assert (error, operators["GATHER"]) == (0, 1)


@pytest.mark.parametrize("norm", [ops.LayerNorm(1, 1e-5), ops.RmsNorm(1, 1e-6), ops.LayerNorm(1, 0.1)])
@pytest.mark.parametrize(
    ("given", "faintest"), [(QuantParams(INT8, 0.1, -5), 0.3), (QuantParams(INT16, 0.002, 0), 0.1)]
)
def test_a_norm_is_right_for_faint_rows_and_for_rows_with_outliers(norm, given, faintest):
    rows = normal(12, 384) * np.geomspace(faintest, 4, 12)[:, None]
    rows[::3, 7], rows[1] = 1e3, 0
    scale = normal(384, scale=0.2) + 1
    error, operators = steps_off(
        lambda b, x: b.apply(norm, x, b.constant(scale)), given, QuantParams(INT8, 0.04, 0), given.quantized(rows)
    )
    assert error <= 1
    assert "DEQUANTIZE" not in operators


def test_uint8_becomes_int8_inside_and_weights_lose_their_zero_point(tmp_path):
    given, result = QuantParams(UINT8, 0.02, 120), QuantParams(UINT8, 0.05, 100)
    weight = np.random.default_rng(0).integers(0, 256, (4, 16))

    def function(b, x):
        stored = QuantParams(UINT8, 0.005, 90).dequantize(b, b.constant(weight, UINT8), FLOAT32)
        return result.quantize(b, b.apply(ops.Linear(), given.dequantize(b, x), stored))

    model = as_model(build(function, x := given.quantized(normal(3, 16))))
    report = irbridge.convert(model, path := tmp_path / "m.tflite")
    (graph,) = read_file(path.read_bytes()).subgraphs
    assert [operator.code for operator in graph.operators] == ["QUANTIZE", "FULLY_CONNECTED", "QUANTIZE"]
    source, weights, _ = (graph.tensors[index] for index in graph.operators[1].inputs)
    assert (source.type, weights.type, weights.quantization.zero_point.any()) == ("INT8", "INT8", False)
    assert "requantized" in {note.kind for note in report.notes}
    assert np.abs(on_micro(path.read_bytes(), [x])[0] - np.int32(irbridge.run(model, {"x0": x})["y0"])).max() <= 1


def test_verify_tells_weights_that_were_rounded_again_from_wrong_ones(tmp_path):
    given, result = QuantParams(UINT8, 0.02, 0), QuantParams(UINT8, 0.02, 128)
    weight = np.random.default_rng(0).normal(40, 3, (8, 64)).round()
    weight[:, 0], x = 255, given.quantized(np.abs(normal(30, 64, scale=2)) * (np.arange(64) > 0))

    def layer(weight):
        def function(b, x):
            stored = QuantParams(UINT8, 0.005, 40).dequantize(b, b.constant(weight, UINT8), FLOAT32)
            return result.quantize(b, b.apply(ops.Linear(), given.dequantize(b, x), stored))

        return as_model(build(function, x))

    irbridge.convert(layer(weight), path := tmp_path / "m.tflite")
    steps = on_litert(path.read_bytes(), [x])[0] - np.int32(irbridge.run(layer(weight), {"x0": x})["y0"])
    found = irbridge.verify(layer(weight), path, {"x0": x})
    assert np.abs(steps).max() > 1 and found.ok and "rounded again" in found.warnings[0]
    weight[3, 5] += 4
    assert not irbridge.verify(layer(weight), path, {"x0": x}).ok


@pytest.mark.parametrize("unit", ["ethos-u55", "ethos-u85"])
def test_the_report_lists_a_resized_row_and_a_transpose_of_int32_where_they_run(tmp_path, unit):
    qparams = QuantParams(INT8, 0.02, 0)

    def function(b, x, counts):
        row = b.apply(ops.Resize((1, 1, 10, 3), "linear"), qparams.dequantize(b, x))
        return [qparams.quantize(b, row), b.transpose(counts, (2, 0, 1)), b.transpose(counts, (0, 2, 1))]

    model = as_model(build(function, qparams.quantized(normal(1, 1, 5, 3)), np.int32(normal(3, 4, 5))))
    report = irbridge.convert(model, path := tmp_path / "m.tflite", npu=unit)
    assert set(operators_in(compiled(path, f"{unit}-256").read_bytes())) == set(report.requirements["register"])


def test_micro_takes_every_second_element_of_five_axes():
    qparams = QuantParams(INT8, 0.05, 0)
    x = qparams.quantized(normal(2, 3, 7, 2, 3))
    model = as_model(build(lambda b, x: qparams.quantize(b, b.abs(b.slice(qparams.dequantize(b, x), 2, 1, 3, 2))), x))
    assert_results(on_micro(irbridge.export(model, "tflite", integer_io=True), [x]), [np.abs(x[:, :, 1::2])])


def test_a_dead_channel_with_a_huge_bias_stays_in_8_bits():
    def layer(b, x):
        scales = b.constant([[0.01], [1e-12]], FLOAT32)
        weight = b.apply(ops.Dequantize((1, 0)), b.constant([[50, -20], [127, 3]], INT8), scales)
        return b.apply(ops.Linear(), x, weight, b.constant([0.1, 1.0], FLOAT32))

    qparams = QuantParams(INT8, 0.02, 0)
    assert steps_off(layer, qparams, qparams, np.int8([[7, -90]])) == (0, {"FULLY_CONNECTED": 1})


def test_pixels_are_int8_under_integer_ports(tmp_path):
    model, b = built("residual")
    pictures = [{"x0": np.uint8(np.clip(sample["x0"] * 60 + 128, 0, 255))} for sample in b.samples(8)]
    options = {"quantize": "int8", "calibration": pictures, "images": {"x0": {}}, "integer_io": True}
    report = irbridge.convert(model, path := tmp_path / "m.tflite", **options, verify=True)
    port = report.result.inputs[0]
    assert (port.dtype, port.zero_point) == ("int8", -128)
    wanted = irbridge.run(model, {"x0": pictures[0]["x0"] / np.float32(255)}).values()
    assert decibels(as_application(on_micro, path.read_bytes(), report, pictures[0]), wanted) > 20


@pytest.mark.parametrize("unit", ["ethos-u55", "ethos-u85"])
def test_the_norms_of_a_batch_stay_on_the_npu_and_pass_verification(tmp_path, unit):
    b = FloatNet()
    model = b.model(b.apply(ops.RmsNorm(2, 1e-5), b.linear(b.feed(2, 30, 8), 4), b.weight(4)))
    options = {"quantize": "int16", "calibration": b.samples(8), "npu": unit, "verify": True}
    report = irbridge.convert(model, path := tmp_path / "m.tflite", **options)
    assert not [note for note in report.notes if note.kind == "cpu_operator"]
    assert set(operators_in(compiled(path, f"{unit}-256").read_bytes())) == set(report.requirements["register"])


@pytest.mark.parametrize("unit", ["ethos-u55", "ethos-u85"])
@pytest.mark.parametrize("dtype", [INT8, INT16])
def test_vela_compiles_two_tables_in_a_row_and_integers_that_are_read_with_another_scale(tmp_path, unit, dtype):
    given, other = (QuantParams(dtype, peak / dtype.range[1], 0) for peak in (1, 1.5))

    def function(b, x):
        tables = other.quantize(b, b.log(b.add(b.exp(given.dequantize(b, x)), 1)))
        return [tables, other.quantize(b, b.tanh(given.dequantize(b, tables)))]

    arrays = [np.linspace(*dtype.range, 16).astype(dtype.numpy).reshape(1, 16)]
    report = irbridge.convert(as_model(build(function, *arrays)), path := tmp_path / "m.tflite", npu=unit)
    content = compiled(path, f"{unit}-256").read_bytes()
    assert set(operators_in(content)) == set(report.requirements["register"])
    found = on_npu(content, arrays)
    assert np.abs(np.int32(found) - on_litert(path.read_bytes(), arrays, "BUILTIN_REF")).max() <= 2


def interpolated(size, coordinates="half_pixel"):
    return lambda b, x: b.apply(ops.Resize((1, size, size, 2), "linear", coordinates), x)


@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize(("size", "new_size"), [(20, 300), (30, 90), (65, 257), (16, 64), (40, 30)])
def test_a_bilinear_resize_does_not_drift_in_firmware(size, new_size, coordinates):
    qparams = QuantParams(INT8, 0.02, 3)
    image = qparams.quantized(normal(1, size, size, 2))
    steps, used = steps_off(interpolated(new_size, coordinates), qparams, qparams, image, integer_io=True)
    is_exact = size == (65 if coordinates == "align_corners" else 16)
    assert steps <= 1 and ("DEQUANTIZE" not in used) == is_exact


def test_a_bilinear_resize_stays_int8_for_xnnpack_and_where_the_source_has_that_kernel():
    qparams = QuantParams(INT8, 0.02, 3)
    image = qparams.quantized(normal(1, 20, 20, 2))
    model = as_model(build(lambda b, x: qparams.quantize(b, interpolated(300)(b, qparams.dequantize(b, x))), image))
    content, (wanted,) = irbridge.export(model, "tflite"), irbridge.run(model, {"x0": image}).values()
    assert set(operators_in(content)) == {"RESIZE_BILINEAR"}
    assert np.abs(np.int32(on_litert(content, [image])[0]) - wanted).max() <= 1
    (drifted,) = on_micro(content, [image])
    assert np.abs(np.int32(drifted) - wanted).max() > 10
    again = irbridge.export(irbridge.load(content), "tflite", integer_io=True)
    assert_results(on_micro(again, [image]), [drifted])
