"""Quantised sums of very many terms are right on every runtime, although a single kernel would overflow."""

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.formats.tflite.accuracy import ALLOWED_STEPS
from irbridge.ir.dtypes import FLOAT32, INT8, INT16
from irbridge.passes.quantization.core.parameters import QuantParams
from tests.support.graphs import as_model, build
from tests.support.litert import KERNELS, on_litert, on_npu, operators_in
from tests.support.networks import normal
from tests.support.vela import compiled

GIVEN = {8: QuantParams(INT8, 0.04, -20), 16: QuantParams(INT16, 6 / 32768, 0)}
WEIGHTS = QuantParams(INT8, 0.01, 0)


def instance_norm(b, x):
    return b.apply(ops.InstanceNorm(1e-5), x, b.constant([1.5], FLOAT32), b.constant([0.2], FLOAT32))


def dense(b, x):
    return b.apply(ops.Linear(), x, WEIGHTS.dequantize(b, b.constant(np.full((2, x.shape[1]), 9, np.int8))))


def pool(b, x):
    return b.apply(ops.AvgPool((1, 1), (1, 1), ((0, 0), (0, 0)), ops.Layout.CHANNELS_LAST, (350, 350)), x)


MEAN = (lambda b, x: b.mean(x, [1]), lambda x: x.mean(1, keepdims=True))
SUMS = {
    "a mean of a plane": (16, (1, 384, 384, 1), lambda b, x: b.mean(x, [1, 2]), lambda x: x.mean((1, 2))),
    "a mean of a row": (16, (1, 140_000), *MEAN),
    "a mean of neighbouring bytes": (8, (2, 20_000), *MEAN),
    "a sum": (16, (1, 140_000), lambda b, x: b.sum(x, [1]), np.sum),
    "a sum of bytes": (8, (1, 70_000, 2), lambda b, x: b.sum(x, [1]), lambda x: x.sum(1)),
    "a norm of bytes": (8, (1, 1, 384, 384), instance_norm, lambda x: (x - x.mean()) / x.std() * 1.5 + 0.2),
    "a norm": (16, (1, 1, 384, 384), instance_norm, lambda x: (x - x.mean()) / x.std() * 1.5 + 0.2),
    "a dense layer": (8, (1, 70_000), dense, lambda x: np.full(2, x.sum() * 0.09)),
}
FLOAT_SUMS = {
    "a prime length": (16, (1, 140_009), *MEAN),
    "a pool": (16, (1, 351, 350, 1), pool, lambda x: np.array([x[0, :-1].mean(), x[0, 1:].mean()])),
}


def modelled(bits, shape, function, exact, named=None):
    """Returns the model, an input far from zero, and a check of the results."""
    given = GIVEN[bits]
    x = given.quantized(0.7 * normal(*shape) + 4)
    real = exact(given.scale * (x - np.float64(given.zero_point)))
    result = QuantParams(given.dtype, float(np.float32(1.2 * np.abs(real).max() / given.dtype.range[1])), 0)
    graph = build(lambda b, x: result.quantize(b, function(b, given.dequantize(b, x))), x, named=named)

    def check(results):
        np.testing.assert_allclose(results[0].ravel(), np.rint(real / result.scale).ravel(), 0, ALLOWED_STEPS[bits])

    return as_model(graph), x, check


@pytest.mark.parametrize("name", SUMS | FLOAT_SUMS)
def test_on_litert(name):
    model, x, check = modelled(*(SUMS | FLOAT_SUMS)[name])
    content = irbridge.export(model, "tflite")
    for kernels in KERNELS:
        check(on_litert(content, [x], kernels))
    assert ("DEQUANTIZE" in operators_in(content)) == (name in FLOAT_SUMS)


@pytest.mark.parametrize("unit", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize("name", ["a mean of a row", "a sum of bytes", "a dense layer"])
def test_on_an_npu(name, unit, tmp_path):
    model, x, check = modelled(*SUMS[name])
    irbridge.convert(model, path := tmp_path / "m.tflite", npu=unit)
    content = compiled(path, unit).read_bytes()
    check(on_npu(content, [x]))
    assert set(operators_in(content)) == {"ethos-u"}


def test_a_flexible_length_may_be_a_long_one():
    model, x, check = modelled(*SUMS["a mean of a row"], named={140_000: "samples"})
    check(on_litert(irbridge.export(model, "tflite"), [x]))
