"""Integer TOSA with --requantize: within one step of Arm's reference model, in operators that runtimes fuse."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime import quantization

import irbridge
from irbridge import ops
from irbridge.ir.dtypes import INT8, INT16, INT32, UINT8
from irbridge.report.text import report_text
from tests.passes.quantization.layers import Net
from tests.passes.quantization.test_layers import FAMILIES
from tests.support import coreml_runtime, tosa_reference
from tests.support.graphs import as_model, build
from tests.support.networks import normal, residual_network
from tests.support.onnx_runtime import run_onnx

LAST = ops.Layout.CHANNELS_LAST
PADS = ((1, 1), (1, 1))
CODES = np.arange(-128, 128)


def integers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-128, 128, shape, np.int8)


def rescale(b, x, factor, to=INT8, before=0, after=0, rounding="single"):
    fraction, exponent = np.frexp(np.atleast_1d(factor))
    op = ops.Rescale(to, before, after, rounding, x.rank - 1 if np.ndim(factor) else None)
    return b.apply(op, x, b.constant(fraction * 2**31, INT32), b.constant(31 - exponent, INT8))


def convolution(conv, *shape, factors=(1e-3, 2e-3, 0, 5e-4)):
    def layer(b, x, _):
        zero_points, bias = (b.constant([-5], INT8), b.constant([0], INT8)), b.constant([900, -7000, 3, 0], INT32)
        sums = b.apply(ops.IntegerConv(conv), x, b.constant(integers(*shape)), *zero_points, bias)
        return rescale(b, sums, np.array(factors), after=9, rounding="double")

    return layer


plain_convolution = convolution(ops.Conv((1, 1), (1, 1), PADS, LAST), 4, 3, 3, 4)


def addition(b, x, y, headroom=2**20):
    left = rescale(b, rescale(b, x, headroom, INT32, before=3), 0.37, INT32)
    return rescale(b, b.add(left, rescale(b, y, headroom / 2, INT32, before=-20)), 1.3 / headroom, after=-7)


def product(b, x, y):
    return rescale(b, b.apply(ops.FixedMul(), rescale(b, x, 1, INT32, 4), rescale(b, y, 1, INT32, -9)), 0.008, after=2)


def matrices(b, x, y):
    operands = b.reshape(x, (2, 6, 12)), b.reshape(y, (2, 12, 6)), b.constant([3], INT8), b.constant([-8], INT8)
    return rescale(b, b.apply(ops.IntegerMatMul(), *operands), 0.002)


def mean(b, x, _):
    return rescale(b, b.sum(b.sum(rescale(b, x, 1, INT32, before=11), [1]), [2]), 3 / 36, after=-3)


def choices(b, x, y):
    pooled = b.apply(ops.MaxPool((2, 2), (1, 1), ((0, 0), (0, 0)), LAST, (2, 2)), plain_convolution(b, x, y))
    return b.reshape(b.pad(b.clamp(pooled, 20, 90), {1: (1, 2)}, value=-77), (6, 12))


def table(op, scale, zero_point, step, offset):
    entries = np.clip(np.rint(op.evaluate((CODES - zero_point) * scale) / step) + offset, -128, 127)
    return lambda b, x, _: b.apply(ops.Table(), x, b.constant(entries, INT8))


@pytest.fixture
def compared(tmp_path):
    def compare(function, target="m.onnx"):
        feeds = {"x0": integers(1, 6, 6, 4), "x1": integers(1, 6, 6, 4, seed=1)}
        irbridge.save(as_model(build(function, *feeds.values())), tmp_path / "m.tosa")
        report = irbridge.convert(tmp_path / "m.tosa", tmp_path / target, requantize=True)
        got = (run_onnx if target == "m.onnx" else coreml_runtime.run)(tmp_path / target, feeds)["y0"]
        want = tosa_reference.run(tmp_path / "m.tosa", feeds)["y0"]
        assert got.shape == want.shape and np.ptp(want.astype(int)) > 10
        assert np.abs(got.astype(int) - want).max() <= 1
        return report

    return compare


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (plain_convolution, "Conv"),
        (convolution(ops.Conv((1, 1), (1, 1), PADS, ops.Layout.DEPTHWISE_LAST, 4), 3, 3, 4, 1), "Conv"),
        (convolution(ops.ConvTranspose((2, 2), (1, 1), PADS, LAST), 4, 3, 3, 4), "ConvTranspose"),
        (addition, "Add"),
        (product, "Mul"),
        (matrices, "MatMul"),
        (mean, "ReduceMean"),
        (lambda b, x, _: b.apply(ops.AvgPool((1, 1), (1, 1), PADS, LAST, (3, 3), False, 5, -9), x), "AveragePool"),
        (choices, "Clip Conv MaxPool Pad"),
        (table(ops.Sigmoid(), 0.07, 13, 1 / 256, -128), "Sigmoid"),
        (table(ops.Tanh(), 0.02, -31, 1 / 140, 0), "Tanh"),
        (table(ops.HardSwish(), 0.11, 40, 0.04, -119), "HardSwish"),
        (table(ops.Silu(), 0.05, -3, 0.027, -118), "Mul Sigmoid"),
        (table(ops.LeakyRelu(0.1), 0.05, 6, 0.027, -100), "LeakyRelu"),
        (table(ops.Sin(), 0.05, 0, 0.01, 0), "Cast Gather Sub"),
    ],
)
def test_each_result_is_within_one_step(compared, function, expected):
    operators = set(compared(function).result.operators) - {"Transpose", "Reshape"}
    assert sorted(operators - {"QuantizeLinear", "DequantizeLinear"}) == expected.split()


@pytest.mark.parametrize(
    "idle",
    [
        lambda b, x: b.apply(ops.Tile((1, 1, 1, 1)), x),
        lambda b, x: b.maximum(x, INT32.range[0]),
        lambda b, x: b.minimum(x, INT32.range[1]),
    ],
    ids=["tile", "maximum", "minimum"],
)
def test_an_operator_that_changes_nothing_is_no_obstacle(idle, tmp_path):
    def summed(b, x):
        return rescale(b, idle(b, b.sum(rescale(b, x, 1, INT32, before=11), [1])), 1 / 6, after=-3)

    feeds = {"x0": integers(1, 6, 6, 4)}
    model = as_model(build(summed, feeds["x0"], literal=True))
    model.format = "tosa"  # A TOSA source is written as it was read.
    irbridge.save(model, source := tmp_path / "m.tosa")
    assert len(irbridge.load(source).graph.nodes) == 4
    report = irbridge.convert(source, tmp_path / "m.onnx", requantize=True)
    assert set(report.result.operators) == {"DequantizeLinear", "ReduceMean", "QuantizeLinear"}
    got, want = run_onnx(tmp_path / "m.onnx", feeds)["y0"], tosa_reference.run(source, feeds)["y0"]
    assert np.abs(got.astype(int) - want).max() <= 1


@pytest.mark.parametrize("function", [plain_convolution, addition])
def test_core_ml_gets_its_own_quantisation(compared, function):
    operators = compared(function, "m.mlpackage").result.operators
    assert operators["quantize"] and "floor_div" not in operators


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x, y: addition(b, x, y, headroom=0.25),
        lambda b, x, y: rescale(b, b.add(b.cast(x, INT32), b.cast(y, INT32)), 100.3, INT16),
    ],
)
def test_what_would_miss_by_more_stays_exact(compared, function):
    kinds = {note.kind for note in compared(function).notes}
    assert "requantized" not in kinds and "warning" in kinds


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """A network that ONNX Runtime quantised, its TOSA form, and inputs."""
    folder, (model, feeds) = tmp_path_factory.mktemp("network"), residual_network(size=10)
    irbridge.convert(model, folder / "float.onnx")

    class Samples(quantization.CalibrationDataReader):
        samples = iter({"image": normal(1, 3, 10, 10, seed=seed)} for seed in range(4))

        def get_next(self):
            return next(self.samples, None)

    quantization.quantize_static(folder / "float.onnx", folder / "source.onnx", Samples(), per_channel=True)
    irbridge.convert(folder / "source.onnx", folder / "m.tosa")
    return folder / "source.onnx", folder / "m.tosa", feeds


def test_a_network_comes_back_in_operators_that_onnx_runtime_fuses(network, tmp_path):
    source, middle, feeds = network
    irbridge.convert(middle, tmp_path / "back.onnx", requantize=True)
    got, want = (run_onnx(path, feeds)["logits"] for path in (tmp_path / "back.onnx", source))
    np.testing.assert_allclose(got, want, atol=0.02 * np.abs(want).max())
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    ort.InferenceSession(tmp_path / "back.onnx", options, providers=["CPUExecutionProvider"])
    fused = Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"], fused["DequantizeLinear"]) == (3, 2, 1, 1)


def test_the_default_is_exact_and_names_the_option(network, tmp_path):
    source, middle, feeds = network
    assert "requantize=True" in report_text(irbridge.convert(middle, tmp_path / "exact.onnx"))
    got, want = run_onnx(tmp_path / "exact.onnx", feeds), tosa_reference.run(middle, feeds)
    np.testing.assert_array_equal(got["logits"], want["logits"])
    for start, name in ((middle, "same.tosa"), (source, "plain.mlpackage")):
        assert "requantize=True" not in report_text(irbridge.convert(start, tmp_path / name))


@pytest.mark.parametrize("dtype", [INT8, UINT8], ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_kind_of_layer_is_within_one_step(family, dtype, tmp_path):
    n = Net(dtype)
    irbridge.save(n.model(*family(n)), tmp_path / "m.tosa")
    irbridge.convert(tmp_path / "m.tosa", tmp_path / "m.onnx", requantize=True)
    feeds = {name: x.view(np.int8) if x.dtype == np.uint8 else x for name, x in n.feeds.items()}
    results = run_onnx(tmp_path / "m.onnx", feeds), tosa_reference.run(tmp_path / "m.tosa", feeds)
    for name, want in results[1].items():
        got, want = (x.view(dtype.numpy) if x.dtype == np.int8 else x for x in (results[0][name], want))
        assert np.abs(got.astype(int) - want).max() <= 1, name


def test_the_groups_of_a_convolution_are_joined_again(compared):
    def grouped(b, x, _):
        layer = convolution(ops.Conv((1, 1), (1, 1), PADS, LAST), 4, 3, 3, 2)
        return b.concat([layer(b, part, None) for part in b.split(x, 3, 2)], 3)

    assert compared(grouped).result.operators["Conv"] == 1
