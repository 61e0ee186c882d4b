"""Valid TOSA that Vela would miscompile or fail on for an Ethos-U55, around slices, concatenations and transposes."""

import re

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.ir.dtypes import INT8, INT16, INT32, UINT8
from tests.passes.quantization.judges import on_reference_model
from tests.passes.quantization.layers import Net
from tests.support.vela import assert_vela_compiles

WIDE = [(INT8, INT32), (INT32, INT8), (INT32, INT16)]
LOWER_HALF = "[0, 16, 0, 0 - 1, 32, 8, 16]"


def numbers(*shape):
    return np.random.default_rng(0).integers(0, 100, shape)


def three_quarters(b, x, to):
    return b.apply(ops.Rescale(to), x, b.constant([3 << 29], INT32), b.constant([31], INT8))


def rounded_three_quarters(x):
    return (3 * x + 2) // 4


def compiled(b, result, wanted, folder):
    irbridge.save(b.model(result), path := folder / "m.tosa", npu="ethos-u55")
    np.testing.assert_array_equal(*on_reference_model(path, b.feeds), wanted)
    return assert_vela_compiles(path)


@pytest.mark.parametrize(("dtype", "to"), WIDE)
def test_a_rescale_reads_a_slice_at_its_offset(dtype, to, tmp_path):
    b, x = Net(), numbers(1, 32, 8, 16)
    result = three_quarters(b, b.slice(b.feed(x, dtype), 1, 16, 16), to)
    assert f"IFM {LOWER_HALF}" in compiled(b, result, rounded_three_quarters(x[:, 16:]), tmp_path)


def test_a_change_of_sign_does_not_hide_a_slice(tmp_path):
    b, x = Net(), numbers(1, 32, 8, 16)
    result = three_quarters(b, b.cast(b.slice(b.feed(x, UINT8), 1, 16, 16), INT8), INT32)
    assert f"IFM {LOWER_HALF}" in compiled(b, result, rounded_three_quarters(x[:, 16:]), tmp_path)


@pytest.mark.parametrize(("dtype", "to"), WIDE)
def test_a_rescale_writes_its_own_part_of_a_concatenation(dtype, to, tmp_path):
    b, (x, y) = Net(), numbers(2, 1, 16, 8, 16)
    result = b.concat([b.feed(x, to), three_quarters(b, b.feed(y, dtype), to)], 1)
    wanted = np.concatenate([x, rounded_three_quarters(y)], 1)
    assert f"OFM area {LOWER_HALF}" in compiled(b, result, wanted, tmp_path)


@pytest.mark.parametrize(("dtype", "to"), WIDE)
def test_a_rescale_of_a_concatenation_writes_all_of_its_result(dtype, to, tmp_path):
    b, (x, y) = Net(), numbers(2, 1, 16, 8, 16)
    result = three_quarters(b, b.concat([b.feed(x, dtype), b.feed(y, dtype)], 1), to)
    log = compiled(b, result, rounded_three_quarters(np.concatenate([x, y], 1)), tmp_path)
    rows = re.findall(r"Mul OFM area \[0, (\d+), 0, 0 - 1, (\d+),", log)
    assert {row for start, end in rows for row in range(int(start), int(end))} == set(range(32))


def test_a_slice_of_a_batch_is_read_without_its_first_axis(tmp_path):
    b, x = Net(), numbers(3, 2, 4, 6, 16)
    part = b.reshape(b.slice(b.feed(x, INT8), 0, 1, 1), x.shape[1:])
    compiled(b, b.clamp(part, 0, 50), x[1].clip(0, 50), tmp_path)


@pytest.mark.parametrize(
    ("shape", "perm", "dtype"),
    [
        ((1, 28, 2, 28, 2, 96), (0, 1, 3, 4, 2, 5), INT8),
        ((1, 2, 70_000), (0, 2, 1), INT8),
        ((3, 1, 40, 3, 7, 40), (2, 0, 1, 5, 3, 4), INT32),
    ],
)
def test_large_transposes(shape, perm, dtype, tmp_path):
    b, x = Net(), numbers(*shape)
    compiled(b, b.transpose(b.feed(x, dtype), perm), x.transpose(perm), tmp_path)
