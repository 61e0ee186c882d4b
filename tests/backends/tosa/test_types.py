import itertools

import numpy as np
import pytest

from irbridge import ops
from irbridge.ir import dtypes
from irbridge.ir.dtypes import BOOL, FLOAT32, INT4, INT8, INT16, INT32, UINT4, UINT8, UINT16, UINT32

INTEGERS = [INT8, INT16, INT32, UINT8, UINT16, UINT32, INT4, UINT4, dtypes.UINT2]
FLOATS = [dtypes.FLOAT16, dtypes.BFLOAT16, FLOAT32, dtypes.FLOAT8E4M3, dtypes.FLOAT8E5M2]
MISSING_FLOATS = [dtypes.FLOAT8E4M3FNUZ, dtypes.FLOAT8E5M2FNUZ, dtypes.FLOAT4E2M1]


def edges(dtype):
    low, high = dtype.range
    return np.array([low, low + 1, 0, 1, high // 2, high // 2 + 1, high - 1, high], dtype.numpy)


def test_integer_casts_wrap_and_keep_unsigned_values(bench):
    for source in INTEGERS:
        x = bench.feed(edges(source), source)
        for result in INTEGERS:
            bench.expect(bench.b.cast(x, result), dtypes.wrap_to(edges(source), result))
        bench.expect(bench.b.cast(x, BOOL), edges(source) != 0)
        bench.expect(bench.b.cast(x, FLOAT32), edges(source).astype(np.float32))
    bench.check(0)


def test_floats_truncate_or_round_to_even_and_saturate(bench):
    numbers = np.array([-3e10, -200.5, -2.5, -1.7, -0.5, 0.5, 1.5, 2.7, 254.5, 7e4, 2.0**31, 3e9, 3e10], np.float32)
    x = bench.feed(numbers)
    for dtype, (rounding, whole) in itertools.product(INTEGERS, [("trunc", np.trunc), ("nearest", np.rint)]):
        bench.expect(bench.b.cast(x, dtype, rounding=rounding), np.clip(whole(numbers.astype(float)), *dtype.range))
    bench.check()


def test_casts_among_floats_and_bool(bench):
    for source in FLOATS + MISSING_FLOATS + [BOOL]:
        numbers = np.array([-5, -1.5, 0, 0.3, 1, 2.6], np.float32).astype(source.numpy)
        x = bench.feed(numbers, source)
        for result in FLOATS + MISSING_FLOATS + [BOOL, INT8]:
            bench.expect(bench.b.cast(x, result), numbers.astype(np.float32).astype(result.numpy))
    bench.check(0)


def test_float4_has_no_nan(bench):
    bench.expect(bench.b.cast(bench.feed([np.nan, np.inf], FLOAT32), dtypes.FLOAT4E2M1), [0, 6])
    bench.check(0)


def test_powers_of_two_arrive_as_they_are(bench):
    bench.expect(bench.b.cast(bench.feed([0.25, 2.0**100], dtypes.FLOAT8E8M0), FLOAT32), [0.25, 2.0**100])
    assert bench.check(0).result.operators == {"IDENTITY": 1}


@pytest.mark.parametrize(("dtype", "zero_point"), [(INT8, -3), (UINT8, 131)])
def test_quantizing_rounds_before_it_adds_the_zero_point(bench, dtype, zero_point):
    b, numbers = bench.b, np.array([-1e9, -300, -0.75, -0.25, 0.25, 0.75, 1.3, 1e9], np.float32)
    y = b.apply(
        ops.Quantize((0,), dtype), bench.feed(numbers), b.constant([0.5], FLOAT32), b.constant([zero_point], dtype)
    )
    bench.expect(y, np.clip(np.rint(numbers * 2) + zero_point, *dtype.range))
    assert bench.check().result.operators == {"MUL": 1, "CAST": 1, "RESCALE": 1}


def test_saturating_casts_stay_finite(bench):
    x = bench.feed([-np.inf, -1e6, 1, 1e6], FLOAT32)
    for dtype in [dtypes.FLOAT16, dtypes.FLOAT8E4M3, dtypes.FLOAT8E5M2, *MISSING_FLOATS]:
        low, high = dtype.range
        bench.expect(bench.b.cast(x, dtype, saturate=True), [low, low, 1, high])
    bench.check(0)


@pytest.mark.parametrize("dtype", [INT8, INT16, UINT8, UINT16, UINT32])
def test_integer_arithmetic_over_the_whole_range(bench, dtype):
    first, second = edges(dtype)[:, None], np.where(edges(dtype) == 0, 3, edges(dtype))[None]
    b, x, y = bench.b, bench.feed(first), bench.feed(second)
    for op in (ops.Add, ops.Sub, ops.Mul, ops.Mod, ops.Remainder, ops.Equal, ops.Greater, ops.GreaterEqual, ops.BitXor):
        bench.expect(b.apply(op(), x, y), op.function(first, second))
    bench.expect(b.floordiv(x, y), first // second)
    bench.expect(b.maximum(x, y), np.maximum(first, second))
    bench.expect(b.minimum(x, y), np.minimum(first, second))
    bench.expect(b.apply(ops.ShiftRight(), x, 3), first >> 3)
    bench.expect(b.clamp(x, 2, dtype.range[1] - 1), np.clip(first, 2, dtype.range[1] - 1))
    bench.expect(b.sign(x), np.sign(first))
    bench.expect(b.sum(x, [0]), first.sum(0, dtype.numpy, keepdims=True))
    bench.expect(b.reduce(ops.ReduceMin, x, [0]), first.min(0, keepdims=True))
    bench.expect(b.apply(ops.ArgMax(0), x), first.argmax(0))
    bench.expect(b.apply(ops.ArgMin(0), x), first.argmin(0))
    bench.check()


def test_data_of_any_type_moves(bench):
    b, picks, choices = bench.b, bench.feed([2, -1, 0], INT32), bench.input((4, 1), BOOL)
    for dtype in [BOOL, *INTEGERS, *FLOATS, *MISSING_FLOATS]:
        x = bench.input((4, 3), dtype)
        moved = b.concat([b.gather(x, picks, 1, wraps=True), b.select(choices, x, b.reverse(x, 0))], 0)
        bench.expect(b.pad(b.transpose(moved, (1, 0)), {0: (1, 0)}, value=1))
    bench.check(0)


def test_unsigned_data_moves_without_conversion(bench):
    bench.expect(bench.b.pad(bench.input((2, 3), UINT8), {0: (1, 0)}, value=200))
    assert bench.check().result.operators == {"PAD": 1}


def test_powers_of_any_base(bench):
    bases = np.array([-3, -1, -0.5, 0, 1, 2, np.inf, np.nan], np.float32)[:, None]
    exponents = np.array([[-2, -0.5, 0, 1, 2, 2.5, 3, 70]], np.float32)
    x = bench.feed(bases)
    with np.errstate(all="ignore"):
        bench.expect(bench.b.pow(x, bench.feed(exponents)), bases**exponents)
        for exponent in exponents[0]:
            bench.expect(bench.b.pow(x, float(exponent)), bases**exponent)
    bench.check()


def test_quotients_and_roots_are_exact_where_a_floor_follows(bench):
    b, counts = bench.b, np.arange(1, 300, dtype=np.float32)
    x, squares = bench.feed(counts), bench.feed(counts**2)
    bench.expect(b.floor(b.div(squares, x)), counts)
    bench.expect(b.cast(b.reverse(b.div(b.mul(x, 41), 41), 0), INT32), counts[::-1])
    bench.expect(b.ceil(b.sqrt(squares)), counts)
    bench.check(0)


def test_half_sums_accumulate_in_float32(bench):
    x = bench.feed(np.ones((1, 1, 4096), np.float16))
    bench.expect(bench.b.sum(x, [2]), [[[4096]]])
    bench.expect(bench.b.matmul(x, bench.b.reshape(x, (1, 4096, 1))), [[[4096]]])
    bench.check(0)
