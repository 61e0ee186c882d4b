"""Nearly dead channels and absurd scales. The reference model refuses a graph that overflows or breaks a rule."""

import numpy as np
import pytest

from irbridge import ops
from irbridge.ir.dtypes import FLOAT32, INT8, INT16, UINT8
from tests.passes.quantization.judges import assert_within_one_step
from tests.passes.quantization.layers import Net
from tests.support import tosa_reference


def worst_case_layer(n, scales):
    """One sample of the input and one channel pair of the weight drive the accumulator to each of its extremes."""
    x = n.codes(3, 64, 3, 3)
    n.feeds["x0"][0], n.feeds["x0"][1] = n.dtype.range
    data = n.random.integers(-127, 128, (len(scales), 64, 3, 3))
    data[0::3], data[1::3] = 127, -127
    return x, n.dequantize(n.constant(data, INT8), np.reshape(scales, (-1, 1, 1, 1)))


@pytest.mark.parametrize("dtype", [INT8, UINT8], ids=str)
def test_biases_at_the_edge_of_int32(dtype, tmp_path):
    n = Net(dtype)
    x, weight = worst_case_layer(n, [2e-9, 2e-9, 2e-8, 1e-5, 4e-8, 1e-13, 1e-8])
    bias = n.integer_bias(x, weight, [2**31 - 1, -(2**31), 2147269145, 1000, -2147269145, 2**31 - 1, 0])
    path = assert_within_one_step(n.model(n.conv(x, weight, bias, pad=0)), n.feeds, tmp_path)
    assert set(tosa_reference.operator_counts(path)) <= {"CONV2D", "RESCALE", "TRANSPOSE", "RESHAPE"}


@pytest.mark.parametrize("dtype", [INT8, INT16], ids=str)
def test_float_biases_far_beyond_the_accumulator(dtype, tmp_path):
    n = Net(dtype, symmetric=True)
    x, weight = worst_case_layer(n, [1e-12, 1e-20, 1e-38, 0, 1e-5, 1e-9, 1e-5])
    bias = n.constant([1.5, -2, 0.7, 1, 0.1, 1e30, -1e9], FLOAT32)
    y = n.quantize(n.conv(x, weight, bias, pad=0), 5 / 2**dtype.bits)
    assert "ADD" not in tosa_reference.operator_counts(assert_within_one_step(n.model(y), n.feeds, tmp_path))


@pytest.mark.parametrize("dtype", [INT8, INT16], ids=str)
def test_factors_that_saturate_or_vanish(dtype, tmp_path):
    n = Net(dtype, symmetric=True)
    x, weight = worst_case_layer(n, [1e6, 30, 1e-30, 1e-2, 1])
    results = [n.quantize(x, 1e-12), n.quantize(n.concat([x, n.mul(x, 1e30)], 1), 1e20)]
    if dtype is INT8:
        results.append(n.quantize(n.conv(x, weight, pad=0), 1e-4))
    assert_within_one_step(n.model(*results), n.feeds, tmp_path)


def test_negative_weight_scales(tmp_path):
    n = Net()
    x, weight = worst_case_layer(n, [1e-3, -1e-3, -2e-3])
    assert_within_one_step(n.model(n.conv(x, weight, n.floats(3))), n.feeds, tmp_path)


def test_a_sum_too_long_to_bound_by_its_types(tmp_path):
    n = Net()
    y = n.apply(ops.Linear(), n.codes(2, 100_000), n.weight(3, 100_000), n.floats(3))
    assert_within_one_step(n.model(y), n.feeds, tmp_path)
