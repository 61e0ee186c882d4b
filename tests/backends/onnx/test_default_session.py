"""Quantised results keep their accuracy once ONNX Runtime's optimiser has fused them."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import irbridge
from irbridge import ops
from irbridge.ir.dtypes import FLOAT32
from tests.support.float_networks import FloatNet, built, decibels
from tests.support.onnx_runtime import DEFAULT_SESSION, run_onnx


def assert_optimiser_costs_nothing(model, path, feeds):
    want = irbridge.run(model, feeds).values()
    plain, fused = (decibels(run_onnx(path, feeds, settings).values(), want) for settings in (None, DEFAULT_SESSION))
    assert fused > plain - 1.5 and plain > 20


def optimised_operators(path):
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(path.with_name("optimised.onnx")), 4
    ort.InferenceSession(path, options)
    return {node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node}


@pytest.mark.parametrize(("name", "opset"), [("residual", None), ("gated", None), ("transformer", 21), ("lstm", 23)])
def test_every_product_is_fused_and_none_can_saturate(name, opset, tmp_path):
    (model, b), path = built(name), tmp_path / "m.onnx"
    irbridge.convert(model, path, quantize="int8", calibration=b.samples(8), opset=opset, verify=True)
    assert not optimised_operators(path) & {"Conv", "FusedConv", "Gemm", "MatMul", "MatMulNBits"}
    assert onnx.TensorProto.INT8 not in {tensor.data_type for tensor in onnx.load(path).graph.initializer}
    assert_optimiser_costs_nothing(model, path, *b.samples(1, seed=2))


def test_integer_ports_stay_signed(tmp_path):
    (model, b), path = built("residual"), tmp_path / "m.onnx"
    report = irbridge.convert(model, path, quantize="int8", calibration=b.samples(8), integer_io=True, verify=True)
    (given,), (returned,), (feeds,) = report.result.inputs, report.result.outputs, b.samples(1, seed=2)
    pixels = np.clip(np.rint(feeds[given.name] / given.scale) + given.zero_point, -128, 127).astype(np.int8)
    (got,) = run_onnx(path, {given.name: pixels}, DEFAULT_SESSION).values()
    assert got.dtype == np.int8 and not optimised_operators(path) & {"Conv", "Gemm"}
    assert decibels([returned.scale * (got - float(returned.zero_point))], irbridge.run(model, feeds).values()) > 22


@pytest.mark.parametrize("options", [{"weights": "int8"}, {"weights": "int8", "block_size": 32}, {"quantize": "int16"}])
def test_wide_activations_are_not_rounded_to_bytes(options, tmp_path):
    b, gains = FloatNet(), np.tile([300, *[1] * 15], 4)
    x = b.feed(1, 6, 64, draw=lambda random, shape: random.standard_normal(shape) + gains - 1)
    weight = b.constant(np.random.default_rng(0).standard_normal((64, 64)) * (gains == 1), FLOAT32)
    model, samples = b.model(b.apply(ops.Linear(), x, weight)), {"calibration": b.samples(8)}
    irbridge.convert(model, tmp_path / "m.onnx", **options, **samples if "quantize" in options else {})
    assert_optimiser_costs_nothing(model, tmp_path / "m.onnx", *b.samples(1, seed=2))


def test_bytes_spelled_by_arithmetic_stay_compressed_on_the_way_on(tmp_path):
    b = FloatNet()
    irbridge.convert(b.model(b.linear(b.feed(1, 6, 64), 64)), tmp_path / "m.onnx", weights="int8")
    operators = irbridge.convert(tmp_path / "m.onnx", tmp_path / "m.mlpackage").result.operators
    assert any(name.startswith("constexpr") for name in operators)


def test_a_bias_beyond_int32_survives_16_bits(tmp_path):
    b = FloatNet()
    weight = b.constant(np.array([1e-6, 1]).reshape(2, 1, 1, 1) * np.ones((1, 2, 1, 1)), FLOAT32)
    conv = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)))
    model = b.model(b.apply(conv, b.feed(1, 2, 8, 8), weight, b.constant([3, 0], FLOAT32)))
    irbridge.convert(model, tmp_path / "m.onnx", quantize="int16", calibration=b.samples(8))
    assert_optimiser_costs_nothing(model, tmp_path / "m.onnx", *b.samples(1, seed=2))
