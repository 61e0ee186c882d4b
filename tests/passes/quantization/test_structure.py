"""What the fused graph is made of, and what is said about the parts that stay float."""

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.backends.tosa.backend import TosaBackend
from irbridge.ir.dtypes import FLOAT32, INT4, INT8, INT16, UINT8
from irbridge.ir.graph import Origin
from irbridge.ir.tensors import DeferredTensor
from irbridge.passes.quantization.to_integers.fuse import fuse_quantization
from tests.passes.quantization.judges import islands, on_onnx_runtime, on_reference_model, steps_apart
from tests.passes.quantization.layers import Net


def fused(model):
    fuse_quantization(model, TosaBackend.quantization)
    return [node.op.name for node in model.graph.nodes]


def test_a_clamp_at_the_ends_of_the_range_is_part_of_the_rescale():
    n = Net()
    y = n.clamp(n.conv(n.codes(1, 3, 5, 5), n.weight(4, 3, 3, 3), n.floats(4)), 0, 6)
    assert fused(n.model(n.quantize(y, 6 / 255, -128))) == ["IntegerConv", "Rescale"]


def test_a_quantised_sigmoid_times_its_input_is_one_exact_table():
    n = Net()
    x = n.codes(1000)
    model = n.model(n.clamp(n.mul(x, n.rounded(n.sigmoid(x))), -0.1, 2))
    expected = irbridge.run(model, n.feeds)["y0"]
    assert fused(model) == ["Table"]
    np.testing.assert_array_equal(irbridge.run(model, n.feeds)["y0"], expected)


def test_unsigned_codes_remain_only_at_the_ends():
    n = Net(UINT8)
    first = n.quantize(n.conv(n.codes(1, 3, 6, 6), n.weight(4, 3, 3, 3)), 0.1, 77)
    model = n.model(n.conv(n.dequantize(n.pool(ops.MaxPool, first, 2, 2), 0.1, 77), n.weight(2, 4, 3, 3)))
    assert fused(model) == ["Rescale", "IntegerConv", "Rescale", "MaxPool", "IntegerConv", "Rescale", "Rescale"]


def test_a_convolution_that_is_quantised_twice_is_computed_once():
    n = Net()
    y = n.conv(n.codes(1, 3, 5, 5), n.weight(100, 3, 3, 3, dtype=UINT8), n.floats(100))
    assert sorted(fused(n.model(n.quantize(y, 0.1), n.quantize(y, 0.3)))) == ["IntegerConv", "Rescale", "Rescale"]


def test_the_class_with_the_highest_score_is_found_among_codes():
    n = Net()
    assert fused(n.model(n.apply(ops.ArgMax(1), n.codes(2, 10)))) == ["ArgMax"]


def test_weights_are_not_read():
    n, reads = Net(), []
    lazy = DeferredTensor(UINT8, (40, 40, 3, 3), lambda: reads.append(1))
    y = n.conv(n.codes(1, 40, 5, 5), n.dequantize(n.constant(lazy), 0.01, 128), n.floats(40))
    assert fused(n.model(n.quantize(y, 0.1))) == ["IntegerConv", "Rescale"]
    assert reads == []


def test_a_long_chain_is_no_deep_recursion():
    n = Net()
    x = y = n.codes(4)
    for _ in range(2000):
        y = n.reverse(n.add(y, x), 0)
    model = n.model(n.quantize(y, 30))
    assert "Quantize" in fused(model)
    assert "operations follow each other" in model.notes[0].detail


def named(n, name, build):
    n.origin = Origin(name, name.title())
    result = build()
    n.origin = Origin("other")
    return result


def blockwise(n):
    scales = n.constant(n.random.uniform(0.1, 1, (3, 2)), FLOAT32)
    return n.apply(ops.Dequantize((1, 4)), n.constant(n.random.integers(-7, 8, (3, 8)), INT4), scales)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (lambda n, x: n.apply(ops.CumSum(1), x), "Culprit has no integer form"),
        (lambda n, x: n.apply(ops.Linear(), x, n.floats(3, 8)), "its weight is not quantised"),
        (lambda n, x: n.apply(ops.Linear(), x, n.weight(3, 8, dtype=INT16)), "its weight is int16"),
        (lambda n, x: n.apply(ops.Linear(), x, blockwise(n)), "more than one scale or zero point"),
        (lambda n, x: n.add(x, n.feed(np.ones((4, 8)), FLOAT32)), "an operand is not quantised"),
        (lambda n, x: n.quantize(n.add(x, n.codes(4, 8, span=1e12)), 0.01), "scales lie too far apart"),
    ],
)
def test_an_island_is_named_with_its_reason_and_still_right(layer, reason, tmp_path):
    n = Net()
    x = n.rounded(n.tanh(n.codes(4, 8)))
    model = n.model(named(n, "culprit", lambda: layer(n, x)))
    (note,) = islands(irbridge.save(model, tmp_path / "m.tosa"))
    assert note.startswith("node 'culprit': stays float") and reason in note
    irbridge.save(model, tmp_path / "m.onnx")
    (got,), (want,) = on_reference_model(tmp_path / "m.tosa", n.feeds), on_onnx_runtime(tmp_path / "m.onnx", n.feeds)
    assert steps_apart(got, want).max() <= 1


def test_a_float_tail_is_one_island():
    n = Net()
    x = n.codes(4, 8)
    y = named(n, "head", lambda: n.softmax(x, 1))
    model = n.as_it_is(n.log(y), n.transpose(x, (1, 0)))
    fuse_quantization(model, TosaBackend.quantization)
    assert model.notes == [("float_island", "node 'head' and 1 more", "stays float: its result is not quantised")]


def test_weight_only_and_dynamic_quantisation_are_left_alone():
    n = Net()
    hidden = n.apply(ops.Linear(), n.feed(np.ones((2, 8)), FLOAT32), n.weight(4, 8))
    codes, scale, zero_point = n.emit(ops.DynamicQuantize(), n.tanh(hidden))
    sums = n.apply(
        ops.IntegerMatMul(), codes, n.constant(np.ones((4, 3)), INT8), n.reshape(zero_point, [1]), n.scalar(0, INT8, 1)
    )
    model = n.as_it_is(n.mul(n.cast(sums, FLOAT32), scale))
    before = list(model.graph.nodes)
    fuse_quantization(model, TosaBackend.quantization)
    assert (model.graph.nodes, model.notes) == (before, [])
