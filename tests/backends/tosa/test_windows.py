import itertools

import numpy as np
import pytest

from irbridge import ops
from irbridge.ir.dtypes import FLOAT16, FLOAT32, INT4, INT8, INT16, INT32, INT48, UINT8
from tests.support import tosa_reference


def random_window(rng, rank, kernel, *, dilates=True):
    strides = tuple(rng.integers(1, 4, rank).tolist())
    dilations = tuple(rng.integers(1, 3, rank).tolist()) if dilates and rng.random() < 0.3 else (1,) * rank
    return strides, dilations, tuple(tuple(rng.integers(0, size + 1, 2).tolist()) for size in kernel)


def random_convolutions(rng, channels=4):
    """(op, the input's shape, the weight's shape, output channels)"""
    for kind, rank, groups in itertools.product((ops.Conv, ops.ConvTranspose), (1, 2, 3), (1, 2, channels)):
        kernel, outputs = rng.integers(1, 4, rank).tolist(), 2 * channels
        pair = (outputs, channels // groups) if kind is ops.Conv else (channels, outputs // groups)
        op = kind(*random_window(rng, rank, kernel), groups=groups)
        yield op, (2, channels, *rng.integers(6, 9, rank).tolist()), (*pair, *kernel), outputs


@pytest.mark.parametrize("seed", range(2))
def test_float_convolutions(bench, seed):
    for op, shape, weight, outputs in random_convolutions(np.random.default_rng(seed)):
        bias = [bench.constant((outputs,))] * seed
        bench.expect(bench.b.apply(op, bench.input(shape), bench.constant(weight), *bias))
    bench.check()


@pytest.mark.parametrize(
    ("dtype", "weight_dtype", "zero_points"),
    [(INT8, INT8, "constant"), (UINT8, UINT8, "run time"), (UINT8, INT8, "by channel"), (INT8, INT4, "constant")],
)
def test_integer_convolutions_are_exact(bench, dtype, weight_dtype, zero_points):
    parameter = bench.input if zero_points == "run time" else bench.constant
    for op, shape, weight, outputs in random_convolutions(np.random.default_rng(2)):
        count = outputs if zero_points == "by channel" else 1
        operands = bench.input(shape, dtype), bench.constant(weight, weight_dtype)
        offsets = parameter((1,), dtype), parameter((count,), weight_dtype)
        bias = bench.b.constant(np.arange(outputs) + 10**9, INT32)
        bench.expect(bench.b.apply(ops.IntegerConv(op), *operands, *offsets, bias))
    bench.check()


@pytest.mark.parametrize(("least", "extensions"), [(-7, ["int4"]), (-8, [])])
def test_int4_weights_stay_int4_unless_one_is_minus_eight(bench, least, extensions):
    b, conv = bench.b, ops.IntegerConv(ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0))))
    weight = b.constant(np.arange(least, 8).reshape(-1, 1, 1, 1), INT4)
    bench.expect(b.apply(conv, bench.input((1, 1, 2, 2), INT8), weight, b.constant([3], INT8), b.constant([0], INT4)))
    assert bench.check().requirements["extensions"] == extensions


def test_int48_sums_are_rescaled_before_they_move(bench):
    b = bench.b
    for op, shape, weight, outputs in random_convolutions(np.random.default_rng(3)):
        if isinstance(op, ops.ConvTranspose) and (len(shape) > 4 or max(op.dilations) > 1):
            continue  # TOSA has no such operator, and no int48 arithmetic to make up for it.
        zeros = b.constant([0], INT16), b.constant([0], INT8)
        sums = b.apply(ops.IntegerConv(op, INT48), bench.input(shape, INT16), bench.constant(weight, INT8), *zeros)
        factors = b.constant(np.arange(outputs) + 20000, INT16), b.constant([24] * outputs, INT8)
        bench.expect(b.apply(ops.Rescale(INT16, axis=1), sums, *factors))
    bench.check()


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16, INT8, UINT8, INT32])
def test_pools(bench, dtype):
    rng = np.random.default_rng(4)
    for rank, _ in itertools.product((1, 2, 3), range(3)):
        kernel = tuple(rng.integers(1, 4, rank).tolist())
        x, window = bench.input((2, 3, *rng.integers(5, 9, rank).tolist()), dtype), random_window(rng, rank, kernel)
        bench.expect(bench.b.apply(ops.MaxPool(*window, kernel=kernel), x))
        if dtype.is_float or (dtype.bits == 8 and rank < 3 and max(window[1]) == 1):
            bench.expect(bench.b.apply(ops.AvgPool(*window, kernel=kernel, count_pads=True), x))
            inside = tuple((min(before, k - 1), min(after, k - 1)) for (before, after), k in zip(window[2], kernel))
            bench.expect(bench.b.apply(ops.AvgPool(*window[:2], inside, kernel=kernel), x))
    bench.check(2e-3)


def test_uneven_strides_give_up_padding_before_input(bench):
    conv = ops.Conv((2, 2), (1, 1), ((1, 1), (1, 1)), ops.Layout.CHANNELS_LAST)
    bench.expect(bench.b.apply(conv, bench.input((1, 8, 8, 3)), bench.constant((4, 3, 3, 3))))
    assert bench.check().result.operators == {"CONV2D": 1}


def test_windows_at_the_limits(bench):
    b, long = bench.b, bench.input((1, 2, 9000))
    bench.expect(b.apply(ops.Conv((3,), (1,), ((1, 1),)), bench.input((1, 2, 1)), bench.constant((2, 2, 1))))
    bench.expect(b.apply(ops.Conv((10000,), (1,), ((0, 0),)), long, bench.constant((2, 2, 3))))
    bench.expect(b.apply(ops.Conv((7,), (1,), ((8200, 0),)), long, bench.constant((2, 2, 3))))
    bench.expect(b.apply(ops.AvgPool((1,), (1,), ((0, 0),), kernel=(9000,)), long))
    bench.expect(b.apply(ops.MaxPool((1,), (1,), ((0, 0),), kernel=(9000,)), long))
    assert sum(bench.check().result.operators.values()) < 50


def test_a_global_mean_after_a_convolution_is_one_pool(bench):
    y = bench.b.apply(
        ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0))), bench.input((1, 3, 5, 6)), bench.constant((4, 3, 1, 1))
    )
    bench.expect(bench.b.mean(y, [2, 3], keep=False))
    assert bench.check().result.operators == {"TRANSPOSE": 1, "CONV2D": 1, "AVG_POOL2D": 1, "RESHAPE": 1}


@pytest.mark.parametrize("coordinates", ["half_pixel", "half_pixel_or_origin", "align_corners", "asymmetric"])
def test_resize_is_one_operator_in_every_rounding(bench, coordinates):
    modes = [("linear", "floor"), *(("nearest", way) for way in ("floor", "ceil", "half_down", "half_up"))]
    cases = [
        ((1, 2, 4, 5), (1, 2, 8, 10)),
        ((1, 2, 9, 7), (1, 2, 4, 10)),
        ((1, 6, 5, 2), (1, 4, 9, 2)),
        ((2, 3, 5), (2, 3, 8)),
    ]
    for (mode, rounding), (before, after) in itertools.product(modes, cases):
        bench.expect(bench.b.apply(ops.Resize(after, mode, coordinates, rounding), bench.input(before)))
    assert bench.check().result.operators["RESIZE"] == len(modes) * len(cases)


def test_doubling_is_spelled_as_vela_takes_it(bench):
    bench.expect(
        bench.b.apply(ops.Resize((1, 6, 8, 2), "nearest", "asymmetric", "floor"), bench.input((1, 3, 4, 2), INT8))
    )
    bench.check()
    shapes = [
        np.frombuffer(bytes(shape["data"]), "<i8").tolist() for shape in tosa_reference.main_block(bench.path)["shapes"]
    ]
    assert shapes == [[4, 2, 4, 2], [-1, -1], [1, 1]]


def test_resize_beyond_the_operator(bench):
    x = bench.input((1, 2, 40, 3))
    bench.expect(bench.b.apply(ops.Resize((1, 2, 2, 3), "linear"), x))
    bench.expect(bench.b.apply(ops.Resize((1, 2, 40, 900), "nearest"), x))
    bench.expect(bench.b.apply(ops.Resize((1, 2, 20, 3), "linear", antialias=True), x))
    assert "RESIZE" not in bench.check().result.operators
