"""What Vela's SUPPORTED_OPS.md excludes for an Ethos-U55 is written in another form, with the same results."""

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.ir.dtypes import INT8, INT16, INT32, INT48, UINT8
from tests.passes.quantization.judges import on_reference_model
from tests.passes.quantization.layers import Net
from tests.support.vela import assert_vela_compiles

EXTREMES = np.array([-(2**31), -(2**31) + 1, -(2**30) - 1, -32769, -129, -3, -1, 0, 1, 3, 128, 255, 32768, 2**31 - 1])
NO_PADS = ((0, 0), (0, 0))


def written(b, result, folder):
    """Checks the result on the reference model and with Vela, and returns the nodes of the file."""
    model = b.model(result)
    (want,) = irbridge.run(model, b.feeds).values()
    irbridge.save(model, path := folder / "m.tosa", npu="ethos-u55")
    (got,) = on_reference_model(path, b.feeds)
    np.testing.assert_array_equal(got.astype(want.dtype), want)
    assert_vela_compiles(path)
    return irbridge.load(path).graph.nodes


def numbers(*shape):
    return np.random.default_rng(0).integers(-100, 100, shape)


@pytest.mark.parametrize("is_constant", [True, False])
def test_right_shifts_all_round(is_constant, tmp_path):
    b, amounts = Net(), np.array([[0, 1, 2, 7, 30, 31]])
    x, amount = b.feed(EXTREMES[:, None], INT32), (b.constant if is_constant else b.feed)(amounts, INT32)
    nodes = written(b, b.apply(ops.ShiftRight(), x, amount), tmp_path)
    assert {node.op for node in nodes if isinstance(node.op, ops.ShiftRight)} == {ops.ShiftRight(round=True)}


@pytest.mark.parametrize(("dtype", "to"), [(INT32, INT8), (INT32, INT16), (INT32, UINT8), (INT16, INT8)])
def test_narrowing_casts_wrap_without_a_cast(dtype, to, tmp_path):
    b = Net()
    nodes = written(b, b.cast(b.feed(EXTREMES.clip(*dtype.range), dtype), to), tmp_path)
    assert all(node.op.to is INT32 for node in nodes if isinstance(node.op, ops.Cast))


@pytest.mark.parametrize(("shape", "axis"), [((2, 70_000), 1), ((3, 70_000), 0)])
def test_long_sums_are_split(shape, axis, tmp_path):
    b = Net()
    nodes = written(b, b.sum(b.feed(numbers(*shape), INT32), [axis]), tmp_path)
    sums = [node for node in nodes if isinstance(node.op, ops.ReduceSum)]
    assert all(node.op.axes == (1,) and node.inputs[0].shape[1] <= 65536 for node in sums)


def convolved(b, dtype, kernel, *bias):
    op = ops.IntegerConv(ops.Conv((2, 1), (1, 1), NO_PADS, ops.Layout.CHANNELS_LAST), INT32 if dtype is INT8 else INT48)
    x, weight = b.feed(numbers(1, kernel[0] + 4, kernel[1] + 1, 2), dtype), b.constant(numbers(3, *kernel, 2), INT8)
    sums = b.apply(op, x, weight, b.constant([0], dtype), b.constant([0], INT8), *bias)
    return b.apply(ops.Rescale(INT16), sums, b.constant([1 << 14], INT16), b.constant([18], INT8))


def test_a_tall_kernel_is_split(tmp_path):
    b = Net()
    nodes = written(b, convolved(b, INT8, (71, 2), b.constant([5, -500, 5000], INT32)), tmp_path)
    assert [node.inputs[1].shape[1] for node in nodes if isinstance(node.op, ops.IntegerConv)] == [35, 36]


def test_a_bias_beyond_40_bits_is_refused(tmp_path):
    b = Net()
    with pytest.raises(irbridge.UnsupportedError, match="bias of more than 40 bits"):
        model = b.model(convolved(b, INT16, (1, 1), b.constant([1 << 39, 0, 0], INT48)))
        irbridge.save(model, tmp_path / "m.tosa", npu="ethos-u55")


def test_a_tall_pool_is_turned(tmp_path):
    b, pool = Net(), ops.MaxPool((1, 1), (1, 1), NO_PADS, ops.Layout.CHANNELS_LAST, (300, 2))
    nodes = written(b, b.apply(pool, b.feed(numbers(1, 302, 3, 2) + np.arange(2), INT8)), tmp_path)
    assert {node.op.kernel for node in nodes if isinstance(node.op, ops.Pool)} == {(1, 2), (1, 300)}


def test_the_order_of_the_rules_is_stated():
    from irbridge.backends.tosa.npu import backend

    rules = backend.NpuBackend.rules
    assert rules.rejects.undecided() + rules.lowers.undecided() == []
